"""Translate the clauses of a WHERE into the engine's filters, one clause at a time."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from datetime import datetime
from functools import partial
from typing import Any

from django.core.exceptions import FieldError
from django.db import connections
from django.db.models import Field, Q, Value
from django.db.models.sql import Query
from django.utils import timezone

from ..compat import queries, where_tree
from ..compat.where_tree import (
    Clause,
    Comparison,
    Excluded,
    Inner,
    Junction,
    Moment,
    Note,
    SameRow,
    Scored,
    Unreadable,
    leaves,
)
from ..db import clock
from ..engine.filters import NOTHING, And, Filter, Not, Or, Xor
from ..engine.related import Unjoined
from ..engine.scores import Score
from ..exceptions import QueryTooLarge
from ..schema.as_indexed import is_encoded
from ..schema.binding import Answer, Schema
from ..schema.filters import (
    LACKS_KEY,
    DeferredPredicate,
    resolve_deferred,
)
from ..schema.paths import Column, Prepared, WrongType, can_be_null, canonical_path
from ..storage.encoding import codec_for
from .advice import advise, column_at, computed, declarations_in
from .clauses import grouped_by_join, implies, mark_of, requires_join, to_many_aliases
from .guarantees import is_guaranteed
from .lookups import BAD_VALUE, answer_for, node_for, related, resolve
from .marks import OwnLookup
from .score_filters import COMPARISONS, score_filter

# A subquery with more values than this is quicker to leave to SQL than to fetch.
MAX_SUBQUERY = 1000
_BRANCHES = {Q.AND: And, Q.OR: Or, Q.XOR: Xor}
_EQUALITY, _ORDER = {"exact", "in"}, {"gt", "gte", "lt", "lte", "range"}
_PATTERNS = {"startswith", "endswith", "contains"}
# The lookups on text in which a database, left to itself, agrees with an index.
_SAME_AS_DATABASE = {
    "postgresql": _EQUALITY | _PATTERNS,
    "sqlite": _EQUALITY | _ORDER,
    "mysql": _PATTERNS,
}


class Translator:
    """Continues after a clause that fails, so that ``missing`` names every index to add."""

    def __init__(self, schema: Schema, alias: str, query: Any) -> None:
        self.schema, self.alias, self.model = schema, alias, query.model
        # Only a manager's own filters may become case-sensitive where the database ignores case.
        self.may_be_case_sensitive = not getattr(query, "is_wrapped", False)
        self.missing: list[str] = []
        self.missing_in_subqueries: list[str] = []  # Even under STRICT, SQL answers for these.
        self.only_sql = False
        self.groups: defaultdict[str, set[str]] = defaultdict(set)  # By the alias of their join.

    @property
    def indexes_would_help(self) -> bool:
        """Tell whether Redis would answer, once the indexes that ``missing`` names were added."""
        lacking = self.missing + self.missing_in_subqueries
        return not self.only_sql and all(map(declarations_in, lacking))

    @property
    def is_answered(self) -> bool:
        return not (self.missing or self.missing_in_subqueries or self.only_sql)

    def filters(self, query: Query) -> list[Filter]:
        clauses = where_tree.conjuncts(query)
        whole = Junction(Q.AND, False, tuple(clauses))
        # Redis knows of no join that drops rows by itself.
        needs = [partial(requires_join, alias) for alias in where_tree.narrowing_joins(query)]
        self.only_sql |= not all(implies(whole, need, False) for need in needs)
        return self.conjunction([each for each in clauses if not is_guaranteed(self.schema, each)])

    def conjunction(self, clauses: Sequence[Clause]) -> list[Filter]:
        """Lookups through one to-many join are about the same related row."""
        nodes = []
        for part in grouped_by_join(clauses):
            joins, first = to_many_aliases(part), part[0]
            splits = len(joins) > 1 and len(part) == 1
            if splits and type(first) is Junction and first[:2] == (Q.AND, False):
                nodes += self.conjunction(first.children)
            elif splits and type(first) is Junction and first[:2] == (Q.OR, False):
                nodes.append(Or([And(self.conjunction([each])) for each in first.children]))
            else:
                found = [self.node(clause, False, 1) for clause in part]
                nodes.append(self._related(found[0] if len(found) == 1 else And(found), joins))
        return nodes

    def _related(self, node: Filter, joins: set[str]) -> Filter:
        groups = [group for alias in sorted(joins) for group in self.groups[alias]]
        if len(set(groups)) < len(groups) or any(len(self.groups[alias]) > 1 for alias in joins):
            return self._give_up()  # A record has each path's related rows once, and by that path.
        for group in groups:
            node = related(group, node)
        return node

    def node(self, clause: Clause, odd: bool, sign: int) -> Filter:
        """``odd`` if SQL's unknown must count as true here, since an odd number of NOTs follow.

        ``sign`` is -1 under an odd number of NOTs, 0 under an XOR, and otherwise 1.
        """
        if isinstance(clause, Junction):
            if clause.negated:
                odd, sign = not odd, -sign
            if clause.connector == Q.XOR:
                odd, sign = False, 0
                # MySQL's XOR is unknown if any part is. Elsewhere such a part counts as false.
                native = connections[self.alias].features.supports_logical_xor
                self.only_sql |= native and any(map(self._may_be_unknown, leaves(clause)))
            children = [self._child(child, odd, sign) for child in clause.children]
            node = children[0] if len(children) == 1 else _BRANCHES[clause.connector](children)
            return Not(node) if clause.negated else node
        if isinstance(clause, Unreadable):
            return self._give_up(None if clause.outer else _unreadable(clause.what))
        if isinstance(clause, Scored):
            return self._scored(clause)
        if isinstance(clause, Comparison) and clause.lookup == "range":
            ends = clause.value
            if isinstance(ends, list | tuple) and len(ends) != 2:
                raise ValueError(f"{clause.paths[0]}__range takes two values, not {len(ends)}.")
        try:
            if isinstance(clause, Comparison):
                return self._comparison(clause, odd, sign)
            return self._note(clause) if isinstance(clause, Note) else self._same_row(clause)
        except (QueryTooLarge, WrongType):
            raise
        except (FieldError, *BAD_VALUE):  # SQL refuses it too, or has a meaning of its own for it.
            return self._give_up()

    def _child(self, clause: Clause, odd: bool, sign: int) -> Filter:
        """A search is over all related rows, also where it stands beside a lookup of one."""
        node = self.node(clause, odd, sign)
        return Unjoined(node) if isinstance(mark_of(clause), Score) else node

    def _may_be_unknown(self, leaf: Clause) -> bool:
        if type(leaf) is not Comparison or isinstance(leaf.value, Inner):
            return not is_guaranteed(self.schema, leaf)
        if leaf.lookup == "in" and isinstance(leaf.value, list | tuple) and None in leaf.value:
            return True
        known = leaf.lookup == "isnull" or (leaf.null_is_false and not self._is_key(leaf))
        return not known and all(can_be_null(self.schema.model, path) for path in leaf.paths)

    def _is_key(self, test: Comparison) -> bool:
        """A key of a JSONField may be missing when the field is not NULL."""
        return any(answer_for(self.schema, path, LACKS_KEY) for path in test.paths)

    def _give_up(self, advice: str | None = None) -> Filter:
        if advice:
            self.missing.append(advice)
        else:
            self.only_sql = True
        return NOTHING

    def _same_row(self, clause: SameRow) -> Filter:
        query = queries.as_compiled(clause.query, self.alias)
        if query is None or not queries.yields_one_item_per_row(query):
            return self._give_up()
        return Unjoined(And(self.filters(query)))

    def _scored(self, test: Scored) -> Filter:
        score, lookup, value = test
        numbers = value if lookup == "range" and isinstance(value, list | tuple) else [value]
        is_plain = all(type(each) is float for each in numbers) and score.field() is None
        if score.schema is not self.schema or lookup not in COMPARISONS or not is_plain:
            return self._give_up(_no_comparison(f"{score.name}__{lookup}", "this kind of value"))
        return score_filter(score, lookup, value, self.alias)

    def _note(self, note: Note) -> Filter:
        mark = note.mark
        if isinstance(mark, Excluded):
            return self._excluded(mark, note.tied)
        if getattr(mark, "schema", None) is not self.schema:
            return self._give_up()
        return mark.filter if isinstance(mark, OwnLookup | Score) else And(())

    def _excluded(self, mark: Excluded, tied: bool) -> Filter:
        if (found := resolve(self.schema, mark.key)) is None:
            path, _, lookup = mark.key.rpartition("__")
            if not (path and where_tree.lookup_origin(self.schema, path, lookup)):
                path, lookup = mark.key, "exact"
            return self._give_up(advise(self.schema, path, lookup))
        column, value = found.column, mark.value
        items = list(value) if found.lookup in ("in", "range") and not _is_computed(value) else []
        if tied or any(map(_is_computed, [value, *items])) or not (column and column.group):
            return self._give_up()
        if not (
            mark.as_indexed or value is None or self._matches_database(column, found.lookup, 0)
        ):
            return self._give_up(_collation_advice(mark.key))
        return Unjoined(related(column.group, node_for(found.make, column, value)))

    def _comparison(self, test: Comparison, odd: bool, sign: int) -> Filter:
        answers = ((path, answer_for(self.schema, path, test.lookup)) for path in test.paths)
        path, answer = next((pair for pair in answers if pair[1]), (test.paths[0], None))
        if answer is None:
            return self._give_up(self._advice(test, path, sign))
        key, column, value = f"{path}__{test.lookup}", answer.column, test.value
        if isinstance(value, Unreadable):
            return self._give_up(None if value.outer else _no_comparison(key, value.what))
        if bool(test.many) != bool(column and column.group):
            return self._give_up()
        if test.many and column and column.group:
            self.groups[test.many].add(column.group)
        columns = [column] if column else self.schema.key.columns
        agrees = test.as_indexed or all(
            self._matches_database(each, test.lookup, sign) for each in columns
        )
        if not (agrees or isinstance(value, Inner)):
            return self._give_up(_collation_advice(key))
        # The lookup that finds the rows for which SQL's answer is unknown, if they count.
        counts = odd and test.lookup != "isnull" and can_be_null(self.schema.model, path)
        unknown = answer_for(self.schema, path, LACKS_KEY if test.null_is_false else "isnull")
        make = partial(self._make, answer, unknown if counts else None)
        ends = value if isinstance(value, list | tuple) else [value]
        if any(type(end) is Moment for end in ends):
            if test.transformed or not (column and column.kind == "datetime"):
                return self._give_up()
            at = partial(_at_moment, test, column, make)
            at(timezone.now())  # So that a value which only SQL takes raises here.
            return DeferredPredicate(
                lambda: at(clock.now(connections[self.alias], self.model)), is_clock=True
            )
        if not isinstance(value, Inner):
            return make(_values(column, test.lookup, value, test.transformed))
        if not value.is_on(self.alias):
            return self._give_up()
        if test.lookup == "in" and self._has_own_keys(path, value):
            inner = Translator(self.schema, self.alias, value.query)
            inner.may_be_case_sensitive = False
            node = inner._same_row(value.as_same_row())
            self.missing_in_subqueries += inner.missing + inner.missing_in_subqueries
            self.only_sql |= inner.only_sql
            return node
        # SQL compares the subquery's values as they are, where a literal would be converted.
        alike = list(map(_kind, value.fields)) == [each.codec.kind for each in columns]
        if test.lookup not in _EQUALITY or not (agrees and alike):
            return self._give_up()
        return DeferredPredicate(partial(self._run, value, test.lookup, make, bool(column)))

    def _advice(self, test: Comparison, path: str, sign: int) -> str:
        """Advise an index only if it could answer this lookup with this kind of value."""
        key, value = f"{path}__{test.lookup}", test.value
        if isinstance(value, Unreadable) and not value.outer:
            return _no_comparison(key, value.what)
        advice = advise(self.schema, path, test.lookup)
        column = declarations_in(advice) and column_at(self.schema, path)
        ends = value if isinstance(value, list | tuple) else [value]
        is_moment = column and column.kind == "datetime" and not test.transformed
        if any(type(end) is Moment for end in ends) and not is_moment:
            return _no_comparison(key, "Now()")
        if column and not (test.chosen or self._matches_database(column, test.lookup, sign)):
            return _collation_advice(key)
        return advice

    def _has_own_keys(self, path: str, inner: Inner) -> bool:
        """Tell whether this is ``pk__in=Model.objects.filter(...)``, as in permission systems."""
        query, models = inner.query, (self.model, self.schema.model)
        is_same = any(query.model._meta.concrete_model is m._meta.concrete_model for m in models)
        is_whole = not (queries.is_sliced(query) or getattr(query, "collapse", None))
        is_key = canonical_path(self.schema.model, path) == "pk"
        return is_key and is_same and is_whole and inner.selects_own_key

    def _make(self, answer: Answer, unknown: Answer | None, value: object) -> Filter:
        node = node_for(*answer, value)
        return Or([node, unknown.make(True)]) if unknown else node

    def _run(
        self, inner: Inner, lookup: str, make: Callable[[Any], Filter], single: bool
    ) -> Filter | None:
        if len(found := inner.values(self.alias, MAX_SUBQUERY + 1)) > MAX_SUBQUERY:
            return None
        if not found or None in found:  # SQL has rules of its own for these.
            return NOTHING if found == [] and lookup == "in" else None
        try:
            if single:
                prepare = inner.fields[0].get_prep_value
                found = [Prepared(prepare(value)) for value in found]
            node = make(found if lookup == "in" else found[0])
        except BAD_VALUE:
            return None
        return resolve_deferred(node)

    def _matches_database(self, column: Column, lookup: str, sign: int) -> bool:
        """Tell whether an index gives the same answer as the database's own comparison."""
        kind, vendor = column.kind, connections[self.alias].vendor
        if kind == "key":
            return lookup == "isnull" or (vendor == "postgresql" and lookup in _EQUALITY)
        if kind != "text" or lookup == "isnull":
            return not (lookup in _ORDER and is_encoded(kind, vendor))
        # MySQL's equality ignores case. Ours is stricter, so it can only hide more rows.
        only_narrows = lookup in _EQUALITY and sign == 1 and self.may_be_case_sensitive
        return lookup in _SAME_AS_DATABASE.get(vendor, ()) or only_narrows


def _at_moment(
    test: Comparison, column: Column, make: Callable[[Any], Filter], now: datetime
) -> Filter | None:
    def fixed(value: object) -> object:
        return now + value.offset if type(value) is Moment else value

    several = isinstance(test.value, list | tuple)
    value = list(map(fixed, test.value)) if several else fixed(test.value)
    return resolve_deferred(make(_values(column, test.lookup, value, test.transformed)))


def _values(column: Column | None, lookup: str, value: Any, transformed: bool) -> Any:
    if lookup in ("in", "range") and column:
        known = [item for item in value if item is not None or lookup == "range"]
        return [_value(column, item, transformed) for item in known]
    if column is None:  # A composite key.
        if any(map(_is_computed, value if isinstance(value, list | tuple) else ())):
            raise TypeError
        return value
    return _value(column, value, transformed or lookup not in _EQUALITY | _ORDER)


def _value(column: Column, value: object, as_given: bool) -> object:
    if type(value) is Value:  # SQL compares it as it is, so it must have the column's type.
        codec = None if value.value is None else codec_for(value.output_field)
        if codec is None or codec.kind != column.codec.kind:
            raise TypeError
        value = value.output_field.get_prep_value(value.value)
    if value is None:
        raise TypeError
    return value if as_given else Prepared(value)


def _kind(field: Field | None) -> str | None:
    codec = field and codec_for(field)
    return codec.kind if codec else None


def _is_computed(value: object) -> bool:
    return hasattr(value, "resolve_expression")


def _unreadable(what: str) -> str:
    if what.startswith("'"):
        return computed(what, "filter")
    return f"No index answers {what}. Use to_queryset().filter() for it."


def _no_comparison(key: str, what: str) -> str:
    return f"No index can compare {key} with {what}. Use to_queryset().filter() for it."


def _collation_advice(key: str) -> str:
    return (
        f"No index answers {key!r} by this database's own rules for text, which apply to the "
        "filters of the model's manager, of a subquery and of a wrapped QuerySet. Call filter() "
        "on the redis_objects query instead, or put it in the RedisManager's condition as well."
    )

"""From a Query that Django has built to the filter tree and the order that Redis can answer."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from datetime import datetime
from functools import lru_cache, partial
from typing import Any

from django.core.exceptions import FieldError
from django.db import connections
from django.db.models import Q, Value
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
from ..db.column_types import retyped_cells
from ..engine.filters import NOTHING, And, Filter, Not, Or, Xor
from ..engine.related import Unjoined
from ..engine.scores import Order, Score
from ..exceptions import NotIndexed, QueryTooLarge
from ..schema.as_indexed import is_encoded
from ..schema.binding import Answer, Schema
from ..schema.filters import (
    LACKS_KEY,
    DeferredPredicate,
    at_this_time,
    has_deferred,
    resolve_deferred,
)
from ..schema.paths import Column, Prepared, WrongType, can_be_null, canonical_path, split_path
from ..storage.encoding import codec_for
from .advice import advise, column_at, computed, declarations_in, joined
from .fallback import OnlySQL
from .fitting import parts_of
from .guarantees import implies_condition, is_guaranteed
from .lookups import BAD_VALUE, answer_for, node_for, related, resolve
from .marks import Condition, OwnLookup, needs_keys
from .reading import needs_index
from .score_filters import COMPARISONS, score_filter
from .spec import Spec, group_cell, lookups_order, parse_ordering

# With more values than this, a subquery is quicker where it stands than by way of Python.
MAX_SUBQUERY = 1000
_BRANCHES = {Q.AND: And, Q.OR: Or, Q.XOR: Xor}
_EQUALITY, _ORDER = {"exact", "in"}, {"gt", "gte", "lt", "lte", "range"}
_PATTERNS = {"startswith", "endswith", "contains"}
# The lookups on text in which a database, left to itself, agrees with an index.
_AGREES = {"postgresql": _EQUALITY | _PATTERNS, "sqlite": _EQUALITY | _ORDER, "mysql": _PATTERNS}


def translate(schema: Schema, given: Any, alias: str, ordered: bool) -> Spec:
    """Raise NotIndexed if an index is lacking, and OnlySQL if that is not the reason."""
    query = _of_rows(schema, given, alias)
    translator, outline = Translator(schema, alias, query), queries.outline(query)
    filters = translator.filters(query)
    translator.only_sql |= not _is_within_index(schema, query)
    named = annotations_of(schema, outline)
    order = None
    try:
        if ordered and outline.order_by is not None:
            order = parse_ordering(schema, outline.order_by, named)
        elif ordered and outline.grouped:  # The ORM drops Meta.ordering, so it needs no index.
            order = _meta_order_if_indexed(schema)
        elif ordered and translator.missing and not lookups_order(filters):
            parse_ordering(schema, schema.model._meta.ordering or (), {})  # To name all at once.
    except NotIndexed as error:
        translator.missing.append(error.args[0])
    except FieldError:
        raise OnlySQL from None
    try:
        if query.collapse:
            group_cell(schema, query.collapse.name)
    except NotIndexed as error:
        translator.missing.append(error.args[0])
    if translator.is_answered:
        return _spec(schema, query, filters, order)
    lacking = translator.missing + translator.missing_in_subqueries
    if query.lenient or not lacking:
        raise OnlySQL
    # Beside a search, each filter that Redis can test leaves SQL fewer rows to check.
    helps = translator.is_curable or any(map(needs_index, filters))
    if translator.missing:
        raise NotIndexed(joined(lacking, helps))
    raise OnlySQL(joined(lacking, helps))


def _of_rows(schema: Schema, given: Any, alias: str) -> Any:
    is_ours = getattr(given, "index_schema", None) is schema
    query = queries.as_compiled(given, alias) if is_ours else None
    if query is None or not queries.picks_rows(query):
        raise OnlySQL
    return query


def _spec(schema: Schema, query: Any, filters: Sequence[Filter], order: Order | None) -> Spec:
    outline = queries.outline(query)
    scores = [each for each in annotations_of(schema, outline).values() if isinstance(each, Score)]
    scores += [by for by, *_ in order or () if isinstance(by, Score) and by not in scores]
    window, deferred = (outline.reverse, outline.start, outline.stop), has_deferred(*filters)
    return Spec(schema, tuple(filters), order, *window, tuple(scores), deferred, query.collapse)


def _is_within_index(schema: Schema, query: Any) -> bool:
    """Tell whether every match meets the manager's condition, as every row in Redis does."""
    if not schema.condition:
        return True
    clauses, condition = where_tree.conjuncts(query), Note(Condition(schema), False)

    def is_only_of_indexed_rows(leaf: Clause, negated: bool) -> bool:
        return not negated and (leaf == condition or needs_keys(mark_of(leaf)))

    whole = Junction(Q.AND, False, tuple(clauses))
    return _implies(whole, is_only_of_indexed_rows, False) or implies_condition(schema, clauses)


def indexed_part(schema: Schema, given: Any, alias: str) -> Spec:
    """Return a query without the filters that only SQL can test, and with none deferred.

    Raise OnlySQL if the rest cannot be answered, or if those filters need an index too.
    """
    query, filters = _of_rows(schema, given, alias), list[Filter]()
    outline, clauses = queries.outline(query), where_tree.conjuncts(query)
    try:
        named = annotations_of(schema, outline)
        order = outline.order_by and parse_ordering(schema, outline.order_by, named)
        if query.collapse:
            group_cell(schema, query.collapse.name)
    except FieldError:
        raise OnlySQL from None
    if not _is_within_index(schema, query):
        raise OnlySQL
    for part in _components([each for each in clauses if not is_guaranteed(schema, each)]):
        translator = Translator(schema, alias, query)
        found = translator.conjunction(part)
        now = list(map(resolve_deferred, found)) if translator.is_answered else [None]
        if None not in now:
            filters += filter(None, now)
        elif any(map(lists_keys, part)):
            raise OnlySQL
        elif _many(part) and not (query.distinct or all(is_indexed(schema, c) for c in part)):
            raise OnlySQL  # The join repeats rows, as in the ORM, and a count would have them all.
    return _spec(schema, query, filters, () if outline.grouped and not order else order)


def _meta_order_if_indexed(schema: Schema) -> Any:
    try:
        return parse_ordering(schema, schema.model._meta.ordering or (), {})
    except FieldError:
        return ()


def annotations_of(schema: Schema, outline: queries.Outline) -> dict[str, Any]:
    """Return each annotation by its name, or the score that it stands for."""
    found = {}
    for name, annotation in outline.annotations.items():
        score = getattr(annotation, "score", None)
        ours = isinstance(score, Score) and (score.schema, score.name) == (schema, name)
        found[name] = score if ours else annotation
    return found


def context_of(schema: Schema, query: Any, alias: str) -> tuple[list[Filter], bool]:
    """Return those of a query's filters that an index can test now, and whether that is all.

    They narrow the list of keys that SQL is given for a lookup which it lacks.
    """
    nodes, whole = [], queries.picks_rows(query) and not where_tree.narrowing_joins(query)
    retyped = retyped_cells(connections[alias], schema)
    for part in _components(where_tree.conjuncts(query)):
        translator = Translator(schema, alias, query)
        found = at_this_time(translator.conjunction(part))
        # Under NOT, a list that its own filter had narrowed would let other rows in.
        nested = any(type(clause) is not Note and lists_keys(clause) for clause in part)
        deferred = has_deferred(*found)
        for_sql = any(retyped & parts_of(node) for node in found)
        if nested or deferred or for_sql or not translator.is_answered:
            whole = False
        else:
            nodes += found
    return nodes, whole


def filters_without(
    schema: Schema, rows: Any, paths: Sequence[str | None]
) -> tuple[list[Filter], list[set[int]]]:
    """Return some filters, and for each path those that stand if its own are left out."""
    if (query := queries.as_compiled(rows.query, rows.db)) is None:
        raise OnlySQL
    clauses = [each for each in where_tree.conjuncts(query) if not is_guaranteed(schema, each)]
    translator, nodes, found = Translator(schema, rows.db, query), list[Filter](), list[set[int]]()
    places: dict[tuple[int, ...], int] = {}
    for path in paths:
        found.append(set())
        kept = [each for each in clauses if not (path and is_own_filter(rows.model, path, each))]
        for part in _components(kept):
            if (key := tuple(map(id, part))) not in places:
                places[key], own = len(nodes), translator.conjunction(part)
                nodes.append(own[0] if len(own) == 1 else And(own))
            found[-1].add(places[key])
    if not translator.is_answered:
        raise OnlySQL
    return nodes, found


def is_own_filter(model: Any, path: str, clause: Clause) -> bool:
    """Tell whether the caller chose a filter, and it is about one field alone."""
    if isinstance(clause, Junction):
        parts = [clause.written] if clause.written else clause.children
        return bool(parts) and all(is_own_filter(model, path, part) for part in parts)
    if not (isinstance(clause, Comparison | Note) and clause.chosen):
        return False
    keys = clause.paths if isinstance(clause, Comparison) else [getattr(clause.mark, "key", "")]
    return any(is_about(model, key, path) for key in keys)


@lru_cache(maxsize=4096)
def is_about(model: Any, key: str, path: str) -> bool:
    """The key may go on with transforms and a lookup, and not with other fields."""
    key, path = canonical_path(model, key), canonical_path(model, path)
    return (
        f"{key}__".startswith(f"{path}__")
        and split_path(model, key)[0] == split_path(model, path)[0]
    )


def is_indexed(schema: Schema, clause: Clause) -> bool:
    """Tell whether an index answers each lookup of the clause that goes through a to-many join."""

    def passes(leaf: Clause) -> bool:
        if not isinstance(leaf, Comparison):
            return not isinstance(leaf, Unreadable | Scored)
        computes = isinstance(leaf.value, Unreadable) and not leaf.value.outer
        answered = any(answer_for(schema, path, leaf.lookup) for path in leaf.paths)
        return not computes and (answered or not leaf.many)

    return all(map(passes, leaves(clause)))


def lists_keys(clause: Clause) -> bool:
    """Tell whether making SQL of the clause takes a list of keys from an index."""
    return any(map(_lists_keys, leaves(clause)))


def _lists_keys(leaf: Clause) -> bool:
    if type(leaf) is SameRow:
        return any(map(lists_keys, where_tree.conjuncts(leaf.query)))
    if type(leaf) is Comparison and leaf.in_python:
        return True
    return leaf.score.sql() is None if type(leaf) is Scored else needs_keys(mark_of(leaf))


def mark_of(clause: Clause) -> object:
    """Return the score or the lookup of our own that a clause stands for, if any."""
    mark = getattr(clause, "mark", None)
    return mark.mark if isinstance(mark, Excluded) else mark


class Translator:
    """Goes on past what it cannot translate, so that ``missing`` names every index to add."""

    def __init__(self, schema: Schema, alias: str, query: Any) -> None:
        self.schema, self.alias, self.model = schema, alias, query.model
        # Only a manager's own filters may be made to mind case, where the database does not.
        self.may_mind_case = getattr(query, "minds_case", False)
        self.missing: list[str] = []
        self.missing_in_subqueries: list[str] = []  # Even under STRICT, SQL answers for these.
        self.only_sql = False
        self.groups: defaultdict[str, set[str]] = defaultdict(set)  # By the alias of their join.

    @property
    def is_curable(self) -> bool:
        """Tell whether Redis would answer, once the indexes that ``missing`` names were added."""
        lacking = self.missing + self.missing_in_subqueries
        return not self.only_sql and all(map(declarations_in, lacking))

    @property
    def is_answered(self) -> bool:
        return not (self.missing or self.missing_in_subqueries or self.only_sql)

    def filters(self, query: Any) -> list[Filter]:
        clauses = where_tree.conjuncts(query)
        whole = Junction(Q.AND, False, tuple(clauses))
        # Redis knows of no join that drops rows by itself.
        needs = [partial(_is_joined, alias) for alias in where_tree.narrowing_joins(query)]
        self.only_sql |= not all(_implies(whole, need, False) for need in needs)
        return self.conjunction([each for each in clauses if not is_guaranteed(self.schema, each)])

    def conjunction(self, clauses: Sequence[Clause]) -> list[Filter]:
        """Lookups through one to-many join are about the same related row."""
        nodes = []
        for part in _components(clauses):
            joins, first = _many(part), part[0]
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

        ``sign`` is 1 if rows that fail the clause can only fail the query, and otherwise not.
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
        if query is None or not queries.picks_rows(query):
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
        if not (mark.as_indexed or value is None or self._agrees(column, found.lookup, 0)):
            return self._give_up(_by_own_rules(mark.key))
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
        agrees = test.as_indexed or all(self._agrees(each, test.lookup, sign) for each in columns)
        if not (agrees or isinstance(value, Inner)):
            return self._give_up(_by_own_rules(key))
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
            inner.may_mind_case = False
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
        """Name no index that could not answer for what the column is compared with, or how."""
        key, value = f"{path}__{test.lookup}", test.value
        if isinstance(value, Unreadable) and not value.outer:
            return _no_comparison(key, value.what)
        advice = advise(self.schema, path, test.lookup)
        column = declarations_in(advice) and column_at(self.schema, path)
        ends = value if isinstance(value, list | tuple) else [value]
        is_moment = column and column.kind == "datetime" and not test.transformed
        if any(type(end) is Moment for end in ends) and not is_moment:
            return _no_comparison(key, "Now()")
        if column and not (test.chosen or self._agrees(column, test.lookup, sign)):
            return _by_own_rules(key)
        return advice

    def _has_own_keys(self, path: str, inner: Inner) -> bool:
        """Tell whether this is ``pk__in=Model.objects.filter(...)``, as in permission systems."""
        query, models = inner.query, (self.model, self.schema.model)
        is_same = any(query.model._meta.concrete_model is m._meta.concrete_model for m in models)
        is_whole = not (query.is_sliced or getattr(query, "collapse", None))
        is_key = canonical_path(self.schema.model, path) == "pk"
        return is_key and is_same and is_whole and inner.selects_own_key

    def _make(self, answer: Answer, unknown: Answer | None, value: Any) -> Filter:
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

    def _agrees(self, column: Column, lookup: str, sign: int) -> bool:
        """Tell whether an index may answer a lookup that is meant by the database's own rules."""
        kind, vendor = column.kind, connections[self.alias].vendor
        if kind == "key":
            return lookup == "isnull" or (vendor == "postgresql" and lookup in _EQUALITY)
        if kind != "text" or lookup == "isnull":
            return not (lookup in _ORDER and is_encoded(kind, vendor))
        # MySQL's equality ignores case and ours does not, which shows no row that it hides.
        only_narrows = lookup in _EQUALITY and sign == 1 and self.may_mind_case
        return lookup in _AGREES.get(vendor, ()) or only_narrows


def _at_moment(
    test: Comparison, column: Column, make: Callable[[Any], Filter], now: datetime
) -> Filter | None:
    def fixed(value: Any) -> Any:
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


def _value(column: Column, value: Any, as_given: bool) -> Any:
    if type(value) is Value:  # SQL compares it as it is, so it must have the column's type.
        codec = None if value.value is None else codec_for(value.output_field)
        if codec is None or codec.kind != column.codec.kind:
            raise TypeError
        value = value.output_field.get_prep_value(value.value)
    if value is None:
        raise TypeError
    return value if as_given else Prepared(value)


def _kind(field: Any) -> str | None:
    codec = field and codec_for(field)
    return codec.kind if codec else None


def _is_computed(value: Any) -> bool:
    return hasattr(value, "resolve_expression")


def _many(clauses: Sequence[Clause]) -> set[str]:
    found = (leaf for clause in clauses for leaf in leaves(clause))
    return {leaf.many for leaf in found if type(leaf) is Comparison and leaf.many}


def _components(clauses: Sequence[Clause]) -> list[list[Clause]]:
    """Bring together the clauses that share a to-many join."""
    parts: list[tuple[set[str], list[Clause]]] = []
    for clause in clauses:
        joins, members = _many([clause]), [clause]
        for other in [part for part in parts if part[0] & joins] if joins else ():
            parts = [part for part in parts if part is not other]
            joins, members = joins | other[0], other[1] + members
        parts.append((joins, members))
    return [members for _, members in parts]


def _implies(clause: Clause, test: Callable[[Clause, bool], bool], negated: bool) -> bool:
    """Tell whether the clause can hold only if a leaf does that passes the test."""
    if not isinstance(clause, Junction):
        return test(clause, negated)
    negated ^= clause.negated
    found = (_implies(child, test, negated) for child in clause.children)
    if clause.connector == Q.XOR:
        return not negated and all(found)
    return any(found) if (clause.connector == Q.AND) != negated else all(found)


def _is_joined(alias: str, leaf: Clause, negated: bool) -> bool:
    """Tell whether a leaf holds only for rows that have a row in this join."""
    if not isinstance(leaf, Comparison) or alias not in leaf.joins:
        return False
    if leaf.lookup == "isnull":
        return leaf.value is negated
    return not (negated and leaf.null_is_false)


def _unreadable(what: str) -> str:
    if what.startswith("'"):
        return computed(what, "filter")
    return f"No index answers {what}. Use to_queryset().filter() for it."


def _no_comparison(key: str, what: str) -> str:
    return f"No index can compare {key} with {what}. Use to_queryset().filter() for it."


def _by_own_rules(key: str) -> str:
    return (
        f"No index answers {key!r} by this database's own rules for text, which apply to the "
        "filters of the model's manager, of a subquery and of a wrapped QuerySet. Call filter() "
        "on the redis_objects query instead, or put it in the RedisManager's condition as well."
    )

"""Turn hits into instances or values: from Redis's records if possible, else by one query."""

import json
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from itertools import groupby
from operator import itemgetter, methodcaller
from typing import Any, NamedTuple

from django.core.exceptions import FieldError
from django.db import connections
from django.db.models import DateTimeField, QuerySet

from ..compat import projections, queries, querysets, where_tree
from ..compat.projections import Projection
from ..db.caches import uncached
from ..db.rows import RowsByKey, content_types, is_backend_converter
from ..engine.paging import page, with_order_scores
from ..engine.planner import Plan
from ..engine.records import MARK
from ..engine.scores import Hit, Score, SortKey, sort
from ..engine.structures import Cell
from ..schema.binding import NOT_STORED, Schema
from ..schema.paths import Column, canonical_path
from ..storage.encoding import END, NULL, has_conversion, overrides, value_field
from ..storage.steps import Steps
from ..sync.handle import IndexHandle, handle_of
from ..text.collation import ORDERS
from .behind import MAX_CHECKED, still_matching
from .clauses import needs_key_list
from .evaluation import Evaluation, T
from .fallback import OnlySQL, writing
from .marks import Collapsed, Condition
from .reading import FromRedis, LiveReader, resolved
from .rewriting import has_premises
from .sifting import Sieve, id_of, sift
from .spec import Spec, group_cell
from .sql.keysets import PlaceInList, key_in
from .sql.query import IndexedQuery
from .translate import indexed_part

Convert = Callable[[Any], Any]
MAX_PAGE = 300  # The keys of so many rows fit in any database's statement.
FIRST_COLLAPSE_BATCH = 32  # The rows that collapse() looks at first.
CANDIDATES_PER_ROW = 7  # So the first batch mostly fills a page, if a fifth of the rows pass.
MAX_REJECTED = 4000
_parse = json.JSONDecoder().raw_decode
_MARKS = re.compile(rf"{MARK}[\d.]+")


def _from_db(field: Any, alias: str) -> list[Convert]:
    """Return what turns a value as it is stored into the one that the ORM gives."""
    plain, connection = value_field(field), connections[alias]
    steps: list[Convert] = []
    if isinstance(plain, DateTimeField) and connection.settings_dict["TIME_ZONE"]:
        steps.append(partial(_unless_none, methodcaller("astimezone", connection.timezone)))
    column = field.get_col(field.model._meta.db_table) if hasattr(field, "model") else field
    own = any(not is_backend_converter(each) for each in column.get_db_converters(connection))
    if own or has_conversion(field) or has_conversion(plain):
        steps.append(partial(_convert, column, alias))
    return steps


def _convert(column: Any, alias: str, value: Any) -> Any:
    """Ask for the converters each time, since they may depend on the request."""
    connection = connections[alias]
    for convert in column.get_db_converters(connection):
        value = value if is_backend_converter(convert) else convert(value, column, connection)
    return value


def _unless_none(convert: Convert, value: object) -> object:
    return None if value is None else convert(value)


def _converted(rows: list[Any], conversions: Sequence[tuple[int, Convert]]) -> list[Any]:
    for position, convert in conversions:
        for row in rows:
            row[position] = convert(row[position])
    return rows


class _Stored(NamedTuple):
    """How to get some fields out of records."""

    first: int  # The slot of the first stored value.
    places: list[int] | None  # Of the fields among the stored values, unless those are just these.
    conversions: list[tuple[int, Convert]]

    def values(self, hits: Sequence[Hit]) -> list[Any] | None:
        """Return None if Redis lacks one of the values."""
        first, places = self.first, self.places
        text = "],[".join([hit[0].split(END, first)[first] for hit in hits])
        if MARK in text:  # A large value that nobody has asked for.
            text = _MARKS.sub("null", text)
        rows, _ = _parse(f"[[{text.replace(END, ',')}]]")
        if places is not None:
            rows = [[row[at] for at in places] for row in rows]
        if NOT_STORED in text and any({} in row for row in rows):
            return None
        return _converted(rows, self.conversions) if self.conversions else rows


@lru_cache(maxsize=1024)
def _stored(schema: Schema, alias: str, places: tuple[int, ...]) -> _Stored:
    steps: list[tuple[int, Convert]] = []
    for position, item in enumerate(schema.stored[at] for at in places):
        loads: list[Convert] = [partial(_unless_none, item.codec.load)] if item.codec.load else []
        steps += [(position, convert) for convert in (*loads, *_from_db(item.field, alias))]
    is_all = places == tuple(range(len(schema.stored)))
    return _Stored(len(schema.blank), None if is_all else list(places), steps)


@lru_cache(maxsize=1024)
def decoder(column: Column, alias: str) -> Convert:
    """Return the function from a column's encoded value to the value that the ORM gives."""
    conversions, plain = _from_db(column.field, alias), column.codec.decode

    def decode(key: str) -> object:
        value = None if key == NULL else plain(key)
        for convert in conversions:
            value = convert(value)
        return value

    return decode


class _Sources(NamedTuple):
    """Where Redis has what a projection asks for."""

    places: tuple[int, ...]  # Among the stored values. An instance's fields come first.
    columns: list[int | Cell | str]  # For each other value: one of those, a cell or a score's name.
    slots: tuple[int, ...]  # Of the record.


@lru_cache(maxsize=1024)
def _sources(
    schema: Schema, projection: Projection, scores: tuple[str, ...], retyped: frozenset[Cell]
) -> _Sources | None:
    """Return None if only SQL has some of it."""
    (kind, names, computed), paths = projection, [item.path for item in schema.stored]
    whole, attnames = kind is projections.INSTANCES, [item.field.attname for item in schema.stored]
    if names is None or (whole and not set(names) <= set(attnames)):
        return None
    places, meant = [attnames.index(name) for name in names] if whole else [], dict(computed)
    columns: list[int | Cell | str] = []
    for name in (meant.get(name, name) for name in (meant if whole else names)):
        cell = schema.cells.get(path := canonical_path(schema.model, name))
        column = cell and cell.column
        if name in scores:
            columns.append(name)
        elif path in paths:
            columns.append(len(places))
            places.append(paths.index(path))
        elif (
            not (cell and column)
            or cell.group
            or column.zoned
            or column.key
            or cell in retyped
            or column.has_loose_equality
        ):
            return None
        else:
            columns.append(cell)
    slots = [len(schema.blank) + at for at in places]
    slots += [each.position for each in columns if isinstance(each, Cell)]
    return _Sources(tuple(places), columns, tuple(slots))


def _has_custom_select_sql(field: Any) -> bool:
    """Tell whether a field writes its own SQL, which may differ from one request to the next."""
    selected = field.get_col(field.model._meta.db_table).output_field
    return overrides(field, "get_col") or overrides(selected, "get_col", "select_format")


@lru_cache(maxsize=256)
def _compiled_page(
    handle: IndexHandle, names: tuple[str, ...], _: Any
) -> tuple[RowsByKey, Any] | None:
    """Compile a page's query once, since compiling takes longer than both servers' answers.

    A change of settings brings a new handle, and so a new query.
    """
    schema, alias = handle.schema, handle.alias
    fields = list(map(schema.model._meta.get_field, names))
    if any(map(_has_custom_select_sql, fields)):
        return None
    conversions = [(n, each) for n, field in enumerate(fields) for each in _from_db(field, alias)]
    return RowsByKey(schema, names, connections[alias]), conversions


def _needs_full_sort_in_sql(schema: Schema, key: SortKey, alias: str) -> bool:
    """Tell whether SQL would have to sort every match, to have them in the order of an index."""
    if not isinstance(key.by, Cell) or not key.by.in_sql:
        return True
    kinds = {column.kind for column in schema.columns_of(key.by)}
    return bool(kinds & {*ORDERS} or ("text" in kinds and connections[alias].vendor != "sqlite"))


class Results(Evaluation):
    """A read of the rows themselves."""

    most_rejected = 0  # After so many of Redis's rows have failed SQL's test, SQL takes over.

    @property
    def checks_in_sql(self) -> bool:
        """Whether SQL tests Redis's rows against the filters that Redis lacks."""
        return self.most_rejected > 0

    def _while_behind(self, from_redis: FromRedis[T], reader: LiveReader, spec: Spec) -> Steps[T]:
        return from_redis(reader, spec)

    def hits(self, reader: LiveReader, spec: Spec) -> Steps[list[Hit]]:
        plan, self.scores = self.plan(spec), spec.scores
        self.projection: Projection = self.queryset._redis_projection
        names = tuple([score.name for score in spec.scores]) if spec.scores else ()
        self.sources = _sources(self.live_schema, self.projection, names, self.retyped)
        reader.slots = self.sources.slots if self.sources else ()
        if reader.is_behind or spec.collapse or self.checks_in_sql:
            return self._sifted(reader, plan, spec)
        ids_suffice = not (self.sources or reader.unreadable)
        return page(reader, plan, spec.scores, spec.start, spec.stop, ids_suffice)

    def uses_functions(self, spec: Spec) -> bool:
        _, names, computed = self.queryset._redis_projection
        selected = {*(names or ()), *(name for _, name in computed)}
        return super().uses_functions(spec) or not selected.isdisjoint(self.schema.function_cells)

    def may_check_in_sql(self) -> bool:
        rows = self.queryset
        if rows._redis_is_for_write or writing.get():
            return False
        stop = self.lazy.spec.stop if self.lazy else queries.outline(rows.query).stop
        return stop is not None and not self._is_empty()

    def resolve(self, spec: Spec | None) -> Spec:
        with suppress(OnlySQL):
            if spec:
                return resolved(spec)
        if not self.may_check_in_sql():
            raise OnlySQL
        query = (self.queryset._redis_built() if self.lazy else self.queryset).query
        try:
            order = query.asked_order() if isinstance(query, IndexedQuery) else ()
        except FieldError:
            raise OnlySQL from None
        # Without a search, SQL is quicker by itself, unless no index of its own has the order.
        is_search = order and any(map(needs_key_list, where_tree.conjuncts(query)))
        if not (
            is_search or (order and _needs_full_sort_in_sql(self.schema, order[0], self.alias))
        ):
            raise OnlySQL
        spec = indexed_part(self.schema, query, self.alias)
        if has_premises(spec):  # A premise's rows must pass every filter, even SQL's.
            raise OnlySQL
        self.most_rejected = MAX_REJECTED if is_search else 1
        return spec

    def _sifted(self, reader: LiveReader, plan: Plan, spec: Spec) -> Steps[list[Hit]]:
        collapse, wanted = spec.collapse, spec.stop
        is_reversed = collapse and collapse.reverse != spec.reverse
        sieve = Sieve(
            FIRST_COLLAPSE_BATCH, group=collapse and group_cell(self.schema, collapse.name)
        )
        if reader.is_behind:
            check = partial(still_matching, handle_of(self.schema, self.alias), reader, plan)
            sieve = Sieve((wanted or 0) + 10, [check], sieve.group, MAX_CHECKED)
        if self.checks_in_sql:
            first = CANDIDATES_PER_ROW * min(wanted or 0, MAX_PAGE) + 10
            sieve = Sieve(first, [*sieve.checks, self._passing], sieve.group, self.most_rejected)
        hits, is_whole = yield from sift(
            reader, plan, spec.scores, None if is_reversed else wanted, sieve
        )
        if self.checks_in_sql and not is_whole:
            raise OnlySQL
        if reader.is_behind:  # The records have been replaced.
            hits = sort(hits, plan.order, with_order_scores(spec.scores, plan.order))
        hits = (hits[::-1] if is_reversed else hits)[spec.start : wanted]
        if not is_reversed and any(score.is_approximate for score in spec.scores):
            return sort(hits, plan.order, with_order_scores(spec.scores, plan.order))
        return hits

    def _passing(self, hits: Sequence[Hit]) -> list[Hit]:
        """Have the database test some rows by the query's filters."""
        by_id = {id_of(hit): hit for hit in hits}
        rows = self._among(self.queryset._redis_built(), by_id, hide_scores=True)
        with uncached():
            keys = projections.fetch(QuerySet.values_list(rows, "pk", flat=True))
        passing = set(map(self.schema.key.id_for, keys))
        return [hit for row_id, hit in by_id.items() if row_id in passing]

    def _among(
        self, built: querysets.BaseQuerySet[Any], by_id: dict[str, Hit], hide_scores: bool
    ) -> Any:
        """Return a plain QuerySet of some rows, without the filters that only an index has."""
        rows: Any = querysets.on_database(built._redis_as_own_class(), self.alias)
        querysets.without_order_and_slice(
            rows, needs_key_list, [each.name for each in self.scores if hide_scores]
        )
        queries.add_q(rows.query, key_in(self.schema, list(by_id)))
        rows.query.numbers = {
            score.name: {row_id: score.to_sql(hit[n]) for row_id, hit in by_id.items()}
            for n, score in enumerate(self.scores, 1)
        }
        return rows

    def items(self, hits: Sequence[Hit]) -> Steps[list[Any]]:
        if not hits and self.projection.names is not None:  # Otherwise let Django raise any error.
            return []
        self.runs_user_code = projections.runs_user_code(self.model)
        if self.runs_user_code:  # That code may run SQL, and so block.
            rows = yield partial(self._from_records, hits)
        else:
            rows = self._from_records(hits)
        return (yield from self.reconnecting(self._from_database, hits)) if rows is None else rows

    def _from_records(self, hits: Sequence[Hit]) -> list[Any] | None:
        """Return None if Redis does not hold all that is asked for."""
        (kind, names, computed), sources = self.projection, self.sources
        if names is None or sources is None:
            return None
        rows: list[Any] | None = []
        if sources.places:
            rows = _stored(self.live_schema, self.alias, sources.places).values(hits)
        elif any(map(self._unreadable_in, hits)):
            return None
        if rows is None:
            return None
        columns = [self._column(source, hits, rows) for source in sources.columns]
        if kind is not projections.INSTANCES:
            return self.projection.items(columns)
        made = self._instances(
            names, [row[: len(names)] for row in rows] if columns else rows, hits
        )
        for (name, _), column in zip(computed, columns, strict=True):
            for instance, value in zip(made, column, strict=True):
                setattr(instance, name, value)
        return made

    def _instances(self, names: Sequence[str], rows: list[Any], hits: Sequence[Hit]) -> list[Any]:
        made = projections.instances(self.queryset, self.alias, names, rows, self.runs_user_code)
        return self._scored(made, hits) if self.scores else made

    def _scored(self, instances: list[Any], hits: Sequence[Hit]) -> list[Any]:
        for position, score in enumerate(self.scores, 1):
            name, present = score.name, score.present
            for instance, hit in zip(instances, hits, strict=True):
                setattr(instance, name, present(hit[position]))
        return instances

    def _column(self, source: int | Cell | str, hits: Sequence[Hit], rows: list[Any]) -> list[Any]:
        if isinstance(source, int):
            return list(map(itemgetter(source), rows))
        if isinstance(source, str):
            at = [score.name for score in self.scores].index(source)
            return [self.scores[at].present(hit[at + 1]) for hit in hits]
        decode, at = decoder(source.column, self.alias), source.position
        return [decode(hit[0].split(END, at + 1)[at]) for hit in hits]

    def _from_database(self, hits: Sequence[Hit]) -> Steps[list[Any]]:
        """An instance defers a field whose value cannot be read, so that the page does not fail."""
        runs = [(fields, list(run)) for fields, run in groupby(hits, self._unreadable_fields)]
        items: list[Any] = []
        for fields, run in runs or [([], [])]:
            items += yield partial(self._by_keys, run, fields)
        return items

    def _unreadable_in(self, hit: Hit) -> list[str]:
        at = self.schema.unreadable.position
        cells = hit[0].split(END, at + 1)
        return self.schema.unreadable_in(cells) if len(cells) > at else []

    def _unreadable_fields(self, hit: Hit) -> list[str]:
        if not ((names := self._unreadable_in(hit)) and self.projection.has_instances):
            return []
        model = self.schema.model
        fields = (field.name for field in model._meta.concrete_fields)
        return [name for name in fields if canonical_path(model, name) in names]

    def _needs_no_filter_in_sql(self) -> bool:
        """Tell whether the page's SQL can do without filters. Only the manager's are retested."""
        rows = self.queryset
        if self.lazy and not self.checks_in_sql:
            return self.lazy.has_every_row
        query = self.lazy.query if self.lazy else rows.query
        is_usual = rows._redis_overrides_nothing and queries.is_plain(query)
        if not is_usual or self.model._meta.concrete_model in self.schema.children:
            return False
        marks = where_tree.marks_of_manager_filters(query)
        return self.checks_in_sql or all(
            isinstance(m, Score | Condition | Collapsed) for m in marks
        )

    def _by_keys(self, hits: Sequence[Hit], deferred: Sequence[str]) -> list[Any]:
        """A row that was deleted, or hidden from the manager, a moment ago is left out."""
        schema = self.schema
        by_id = {id_of(hit): hit for hit in hits}
        kind, names, computed = self.projection
        plain, ready = kind is projections.INSTANCES and names and not (computed or deferred), None
        if plain and len(hits) <= MAX_PAGE and self._needs_no_filter_in_sql():
            ready = _compiled_page(handle_of(schema, self.alias), names, content_types(schema))
        if names and ready:
            select, conversions = ready
            loaded = select.rows(connections[self.alias], list(by_id))
            values = [*loaded.values()]
            values = _converted(list(map(list, values)), conversions) if conversions else values
            return self._instances(names, values, [by_id[row_id] for row_id in loaded])
        instances = self.projection.has_instances
        # Scores are set afterwards if they can be, since SQL is slow to give many of them.
        rows = self._among(self.queryset._redis_built(False), by_id, hide_scores=instances)
        rows = QuerySet.defer(rows, *deferred) if deferred else rows
        with uncached():
            if not (instances or self.projection.is_djangos):  # Its items may not tell their keys.
                queries.set_order(rows.query, [PlaceInList(schema, tuple(by_id)).asc()])
                return projections.fetch(rows)
            found = {schema.key.id_for(pk): row for pk, row in projections.fetch_with_keys(rows)}
        kept = [row_id for row_id in by_id if row_id in found]
        made = [found[row_id] for row_id in kept]
        return self._scored(made, [by_id[i] for i in kept]) if instances else made

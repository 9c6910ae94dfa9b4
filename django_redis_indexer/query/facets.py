"""facets(): what is asked for, and which rows each facet counts."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property, partial
from itertools import pairwise
from typing import Any

from django.db.models import QuerySet, Value

from ..compat import queries, querysets, where_tree
from ..compat.expressions import is_overridden
from ..compat.where_tree import Clause, Comparison, Inner, Junction, Moment, Note, Unreadable
from ..engine.counting import Wanted, count_values
from ..engine.filters import NOTHING, And, Between, Filter, cells_in, conjuncts
from ..engine.planner import Plan
from ..engine.reader import Reader
from ..engine.structures import Cell
from ..exceptions import NotIndexed
from ..schema.binding import Schema
from ..schema.filters import has_deferred, resolve_deferred
from ..schema.jsonkeys import JSON_NULL, MISSING
from ..schema.paths import Prepared, canonical_path
from ..storage.encoding import NULL
from ..storage.steps import Steps
from . import advice, summaries
from .clauses import is_lookup_on, is_own_filter
from .evaluation import Evaluation
from .fallback import OnlySQL
from .lookups import node_for, related, resolve
from .spec import Spec
from .sql import summaries as sql_summaries
from .translate import filters_without

MAX_EDGES = 200
_OF_ARRAYS = ("contains", "overlap", "contained_by")
Counts = dict[Any, int]


@dataclass(frozen=True)
class Facet:
    """A field to count rows by: for each of its values, or each range between ``edges``."""

    field: str
    _: KW_ONLY
    ignore_own_filter: bool = False
    limit: int | None = None
    edges: Sequence[Any] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.field, str):
            raise TypeError(
                f"facets() takes names of fields or Facets, one to an argument, not {self.field!r}."
            )
        if self.limit is not None and (type(self.limit) is not int or self.limit < 1):
            raise ValueError(f"The limit of a facet is 1 or more, not {self.limit!r}.")
        if self.edges is None:
            return
        vars(self)["edges"] = edges = tuple(self.edges)
        if self.limit:
            raise ValueError("A facet takes edges or a limit, not both.")
        if not 0 < len(edges) <= MAX_EDGES:
            raise ValueError(f"A facet takes 1 to {MAX_EDGES} edges, not {len(edges)}.")
        if any(edge is None or isinstance(edge, str) for edge in edges):
            raise TypeError(f"Edges are numbers, dates, times or durations, not {edges!r}.")
        if not all(low < high for low, high in pairwise(edges)):
            raise ValueError(f"Each edge must be greater than the one before, unlike {edges!r}.")

    @property
    def ranges(self) -> dict[tuple[Any, Any], dict[str, Any]]:
        """Return the lookups for each range, from its low edge up to but not including its high."""
        spans = pairwise([None, *self.edges, None]) if self.edges else ()
        ends = f"{self.field}__gte", f"{self.field}__lt"
        return {s: {k: v for k, v in zip(ends, s, strict=True) if v is not None} for s in spans}


class Faceting(Evaluation):
    def __init__(self, queryset: querysets.BaseQuerySet[Any], facets: Sequence[Facet]) -> None:
        super().__init__(queryset, ordered=False)
        self.names = [facet.field for facet in facets]
        for name, count in Counter(facet.field for facet in set(facets)).items():
            if count > 1:
                raise ValueError(f"One call of facets() cannot count {name!r} in two ways.")
        real = zip(facets, querysets.rewritten_field_names(queryset, self.names), strict=True)
        self.facets = [f if f.field == name else replace(f, field=name) for f, name in real]
        self.wanted = list(map(self._wanted, self.facets))
        self.used = [each.cell for each in self.wanted if each]
        self.kept: list[set[int]] = []  # For each facet, which of the spec's filters count.

    def _wanted(self, facet: Facet) -> Wanted | None:
        """Return None if no index answers it."""
        if not self.lazy and is_overridden(queries.annotations(self.queryset.query), facet.field):
            return None
        if not facet.edges:
            cell = summaries.facet_cell(self.schema, facet.field)
            nulls = (JSON_NULL, MISSING, NULL) if cell and cell.column.key else ()
            return Wanted(cell, nulls=nulls) if cell else None
        if not all(resolve(self.schema, f"{facet.field}__{name}") for name in ("gte", "lt")):
            return None
        ranges = list(map(self._range, facet.ranges.values()))
        return Wanted(cells_in(ranges[0]).pop(), ranges=ranges)

    def _range(self, lookups: dict[str, Any]) -> Filter:
        found: Any = [(resolve(self.schema, key), edge) for key, edge in lookups.items()]
        node = And([node_for(end.make, None, edge) for end, edge in found])
        group, now = found[0][0].column.group, resolve_deferred(node) or node
        return related(group, now) if group else now

    def read_spec(self) -> Spec:
        lacking = [f for f, each in zip(self.facets, self.wanted, strict=True) if not each]
        if lacking:
            self.queryset.all().values(*(f.field for f in lacking))  # Refuses an unknown name.
        missing = [advice.advise_facet(self.schema, f.field, bool(f.edges)) for f in lacking]
        try:
            spec = super().read_spec()
        except NotIndexed as error:
            missing.insert(0, error.args[0])
        except OnlySQL:
            if not missing:
                raise
        if missing:
            raise NotIndexed(advice.joined(missing))
        if not any(facet.ignore_own_filter for facet in self.facets):
            self.kept = [set(range(len(spec.filters)))] * len(self.facets)
            return spec
        paths = [facet.field if facet.ignore_own_filter else None for facet in self.facets]
        self.spec = spec._replace(filters=())  # For SQL, which leaves out filters by itself.
        # Lookups that match nothing share one node, so only the Query can tell their fields.
        if self.lazy and NOTHING not in And(spec.filters).walk():
            chosen = self.queryset._redis_caller_lookups
            nodes = list(conjuncts(spec.filters, chosen))
            self.kept = [
                {
                    n
                    for n, node in enumerate(nodes)
                    if not (path and self._is_own(node, path, chosen))
                }
                for path in paths
            ]
        else:
            nodes, self.kept = filters_without(self.schema, self.queryset, paths)
        deferred = has_deferred(*nodes)
        # Wrap NOTHING, since a facet may ignore that filter and then still have rows to count.
        filters = (And([node]) if node is NOTHING else node for node in nodes)
        return spec._replace(filters=tuple(filters), deferred=deferred)

    def _is_own(self, node: Filter, path: str, chosen: dict[Filter, str]) -> bool:
        """Like is_own_filter(), without the time that it takes to build the Query."""
        if node in chosen:
            return is_lookup_on(self.model, chosen[node], path)
        return bool(node.below()) and all(self._is_own(n, path, chosen) for n in node.below())

    def counts(self) -> Steps[dict[str, Counts]]:
        may_hide_rows = querysets.may_hide_rows_on_fetch(self.queryset._redis_own_class)
        from_redis = None if may_hide_rows else self._from_redis
        found = yield from self.answer("facets", from_redis, self._from_sql)
        return dict(zip(self.names, found, strict=True))

    def _from_redis(self, reader: Reader, spec: Spec) -> Steps[list[Counts]]:
        """The filters that all the facets have are tested once, and so is each of the others."""
        shared = set(range(len(spec.filters))).intersection(*self.kept)
        wanted = [
            each._replace(filters=[spec.filters[n] for n in sorted(kept - shared)])
            for each, kept in zip(self.wanted, self.kept, strict=True)
            if each
        ]
        plan = Plan(spec.schema, [spec.filters[n] for n in sorted(shared)])
        found = yield from count_values(reader, plan, wanted)
        return [
            {span: counts[str(n)] for n, span in enumerate(facet.ranges)}
            or self._by_value(spec, facet, each.cell, counts)
            for facet, each, counts in zip(self.facets, wanted, found, strict=True)
        ]

    def _by_value(self, spec: Spec, facet: Facet, cell: Cell, counts: Counter[str]) -> Counts:
        # Finding the chosen values needs a Query, which is slow. Skip it if each has a count.
        tests = (t for t in And(spec.filters).walk() if type(t) is Between and t.cell is cell)
        all_listed = (
            self.queryset._redis_lazy
            and not (facet.limit and len(counts) > facet.limit)
            and all(low in counts for test in tests for low, _ in test.ranges)
        )
        choices = [] if all_listed else self._choices(facet)
        limit = facet.limit
        return summaries.largest_first(self.schema, cell.column, self.alias, counts, limit, choices)

    def _from_sql(self, rows: QuerySet[Any]) -> list[Counts]:
        return [
            self._one_from_sql(querysets.without_overrides(rows), facet) for facet in self.facets
        ]

    def _one_from_sql(self, rows: QuerySet[Any], facet: Facet) -> Counts:
        if facet.ignore_own_filter:
            rows = queries.without_filters(rows, partial(is_own_filter, self.model, facet.field))
        if facet.edges:
            return sql_summaries.ranges(rows, self.schema, facet.field, facet.ranges)
        return sql_summaries.facet(
            rows, self.schema, facet.field, facet.limit, self._choices(facet)
        )

    def _choices(self, facet: Facet) -> list[Any]:
        """Return the values that the filters which a facet ignores ask for."""
        if not facet.ignore_own_filter:
            return []
        own = (each for each in self._clauses if is_own_filter(self.model, facet.field, each))
        return [value for each in own for value in _values_in(self.schema, facet.field, each)]

    @cached_property
    def _clauses(self) -> list[Clause]:
        if self.queryset._redis_lazy and not self.queryset._redis_caller_lookups:
            return []
        return where_tree.conjuncts(self.queryset.all().query)  # Of a copy, so that it stays lazy.


def _values_in(schema: Schema, path: str, clause: Clause) -> list[Any]:
    """Return the values that a filter names. Those of a subquery may be hidden, so are left out."""
    if isinstance(clause, Junction):
        parts = () if clause.negated else clause.children
        return [value for part in parts for value in _values_in(schema, path, part)]
    path = canonical_path(schema.model, path)
    if isinstance(clause, Note):  # A lookup of an array, or of a value that Python computes.
        name, _, lookup = clause.mark.key.rpartition("__")
        if clause.mark.key in (path, f"{path}__exact"):
            return [clause.mark.value]
        if clause.mark.key == f"{path}__in":
            return [value for value in clause.mark.value if value is not None]
        is_listing = canonical_path(schema.model, name) == path and lookup in _OF_ARRAYS
        return list(clause.mark.value) if is_listing and schema.columns[path].is_array else []
    if not isinstance(clause, Comparison) or isinstance(clause.value, Inner | Moment | Unreadable):
        return []
    if all(canonical_path(schema.model, name) != path for name in clause.paths):
        return []  # It is about a part of the value, such as its year.
    if clause.lookup == "isnull":
        return [None] if clause.value else []
    if clause.lookup == "in":
        return [_as_chosen(value) for value in clause.value if value is not None]
    return [_as_chosen(clause.value)] if clause.lookup == "exact" else []


def _as_chosen(value: object) -> object:
    return value.value if type(value) is Value else Prepared(value)

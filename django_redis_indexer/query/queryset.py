"""The QuerySet that ``Model.redis_objects`` makes. These methods choose rows and their order."""

from collections.abc import Sequence
from typing import Any, Self

from django.contrib.gis.measure import D
from django.core.exceptions import FieldError
from django.db.models import Q

from ..exceptions import NotIndexed
from ..indexes import geometry
from ..indexes.base import Measure, SortKey
from ..indexes.filters import NOTHING, And, Node, Or, Xor
from ..indexes.geo import Distance, GeoIndex
from ..indexes.search import Search
from .combining import combined
from .fetching import Fetching
from .handoff import Handoff
from .lazy import M, unless_changed
from .lookups import Builder
from .ordering import asked_order, parse_ordering
from .spec import Spec


class RedisQuerySet(Fetching[M], Handoff[M]):
    # Choosing rows.

    @unless_changed
    def filter(self, *args: Any, **kwargs: Any) -> Self:
        return self._filtered(args, kwargs, False)

    @unless_changed
    def exclude(self, *args: Any, **kwargs: Any) -> Self:
        return self._filtered(args, kwargs, True)

    @unless_changed
    def complex_filter(self, filter_obj: Any) -> Self:
        return (
            self.filter(**filter_obj) if isinstance(filter_obj, dict) else self.filter(filter_obj)
        )

    def _filtered(self, args: Sequence[Any], kwargs: dict[str, Any], negated: bool) -> Self:
        spec = self._unsliced("filter") if args or kwargs else self._spec
        builder = Builder(spec.schema)
        try:
            filters = (*spec.filters, *builder.build((*args, *kwargs.items()), negated))
        except FieldError:
            wanted = Q(*args, *kwargs.items())
            if "instance" in self._hints:  # Prefetching filters by a relation, indexed or not.
                return self._plain().filter(~wanted if negated else wanted)  # type: ignore[no-any-return]
            self._refuse_computed(wanted, "filter")
            raise
        return self._with(Spec(spec.schema, filters, *spec[2:7], spec.late or builder.late))

    def _refuse_computed(self, wanted: Q, method: str) -> None:
        """Say so if the name that no index knows is an annotation, and not a typing mistake."""
        computed = {*self._shape.annotations(), *(measure.name for measure in self._spec.measures)}
        for name in sorted(computed & wanted.referenced_base_fields):
            raise NotIndexed(
                f"No index holds {name!r}, which is computed. Use to_queryset().{method}() for it."
            ) from None

    @unless_changed
    def none(self) -> Self:
        return self._with(self._spec._replace(filters=(NOTHING,), late=False))

    def search(self, text: str, *, fuzzy: bool = False) -> Self:
        """Keep the rows that match a search box's text, best first, each with ``search_rank``."""
        if not isinstance(text, str):
            raise TypeError(f"search() takes a string, not {text!r}.")
        search = Search(self._spec.schema, text, fuzzy)
        return self._measured(search, search.filter, descending=True)

    def nearest(self, name: str, centre: Any, *, to_attr: str = "distance") -> Self:
        """Keep the rows that have a location, nearest first, each with its distance as a D."""
        index = self._geo_index(name)
        distance = Distance(index, index.point(centre), to_attr)
        return self._measured(distance, index.located, descending=False)

    def distance(self, name: str, first: Any, second: Any) -> D:
        """Return the distance between two points or instances."""
        start, end = map(self._geo_index(name).point, (first, second))
        return Distance.present(geometry.haversine_from(start)(end.lat, end.lon))

    def _geo_index(self, name: str) -> GeoIndex:
        index = self._spec.schema.named.get(name)
        if not isinstance(index, GeoIndex):
            raise NotIndexed(f'Add GeoIndex("{name}", lat=..., lon=...) to {self.model.__name__}.')
        return index

    def _measured(self, measure: Measure, matching: Node, descending: bool) -> Self:
        if self._built is not None and self._became_plain():
            raise TypeError("This QuerySet's query was changed, so only SQL can answer it.")
        spec = self._unsliced("reorder")
        measures = (*(other for other in spec.measures if other.name != measure.name), measure)
        fields = self.model._meta._forward_fields_map  # type: ignore[attr-defined]
        new = len(measures) > len(spec.measures)
        if measure.name in fields or (new and measure.name in self._shape.annotations()):
            raise ValueError(f"{measure.name!r} would overwrite a field or an annotation.")
        order = (SortKey(measure, descending),)
        filters = (*spec.filters, matching)
        return self._with(Spec(spec.schema, filters, order, False, 0, None, measures, spec.late))

    # Combining.

    def __and__(self, other: Any) -> Any:
        return combined(self.all(), other.all(), And, "__and__")

    def __or__(self, other: Any) -> Any:
        return combined(self.all(), other.all(), Or, "__or__")

    def __xor__(self, other: Any) -> Any:
        return combined(self.all(), other.all(), Xor, "__xor__")

    # Ordering and slicing.

    @unless_changed
    def order_by(self, *field_names: Any) -> Self:
        spec = self._unsliced("reorder")
        try:
            order = parse_ordering(spec.schema, field_names, {m.name: m for m in spec.measures})
        except FieldError:
            names = [name.removeprefix("-") for name in field_names if isinstance(name, str)]
            measured = {measure.name for measure in spec.measures}
            self._refuse_computed(Q(*((n, None) for n in names if n not in measured)), "order_by")
            raise
        return self._with(Spec(spec.schema, spec.filters, order, *spec[3:]))

    @unless_changed
    def reverse(self) -> Self:
        return self._with(self._unsliced("reverse")._replace(reverse=not self._spec.reverse))

    @property
    def ordered(self) -> bool:
        if self._built is not None and self._became_plain():
            return self.ordered
        spec = self._spec
        inherits = spec.order is None and bool(self.model._meta.ordering)
        return inherits or NOTHING in spec.filters or bool(asked_order(spec, self.model))

    @property
    def totally_ordered(self) -> bool:
        """Ties always break by primary key."""
        if self._built is not None and self._became_plain():
            return self.totally_ordered
        return self.ordered

    @unless_changed
    def __getitem__(self, key: Any) -> Any:
        if not isinstance(key, int | slice):
            raise TypeError(
                f"QuerySet indices must be integers or slices, not {type(key).__name__}."
            )
        start, stop = (key, key + 1) if isinstance(key, int) else (key.start or 0, key.stop)
        if start < 0 or (stop is not None and stop < 0):
            raise ValueError("Negative indexing is not supported.")
        if self._result_cache is not None:
            return self._result_cache[key]
        part = self._with(self._spec.slice(int(start), None if stop is None else int(stop)))
        if isinstance(key, int):
            return list(part)[0]  # noqa: RUF015
        return list(part)[:: key.step] if key.step else part

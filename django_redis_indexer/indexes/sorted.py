"""The base of the index kinds that keep a field's values in order."""

from functools import partial
from typing import TYPE_CHECKING, ClassVar

from .base import Index
from .comparisons import BOUNDS, Comparisons

if TYPE_CHECKING:
    from .schema import Schema


class SortedIndex(Index):
    kinds: ClassVar[tuple[str, ...]] = ()

    def bind(self, schema: "Schema") -> None:
        self.source = self.column(schema, self.field, self.kinds)
        self.cell = schema.value_cell(self.source)
        parts = [self.cell]
        if per := self.options.get("per"):
            parts.insert(0, schema.value_cell(self.column(schema, per)))
        self.sorted_set = schema.sorted_by(*parts)
        self.comparisons = Comparisons(self.source, self.cell, self.source.codec.encode)

    def bind_order(self, schema: "Schema") -> None:
        """Answer comparisons and order_by()."""
        lookups = {name: partial(self.comparisons.compare, name) for name in BOUNDS}
        schema.answer(self.source.path, range=self.comparisons.range, **lookups)
        if not self.source.group:
            schema.orderings[self.source.path] = self.cell

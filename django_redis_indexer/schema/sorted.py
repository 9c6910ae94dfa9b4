"""The base of the index kinds that keep a field's values in order."""

from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

from ..engine.structures import Cell, SortedSet
from .binding import Index, Schema, ValueSource
from .filters import BOUNDS, Comparisons
from .jsonkeys import rank_of
from .paths import Column

Per = str | tuple[str, ...] | list[str] | None


# The kinds of values that a ScoreIndex takes.
SCORED_KINDS = (
    *("integer", "float", "decimal", "boolean"),
    *("date", "datetime", "time", "duration", "ip", "key"),
)


class SortedIndex(Index):
    kinds: ClassVar[tuple[str, ...]] = ()

    def __init__(
        self, field: str, source: ValueSource | None = None, *, per: Per = None, **options: object
    ) -> None:
        super().__init__(field, source, per=per, **options)
        paths = () if per in (None, "") else per if isinstance(per, tuple | list) else (per,)
        self.per = tuple(path for path in paths if isinstance(path, str))
        if len(self.per) != len(paths):
            raise TypeError(f"per is the name of a field, or a tuple or list of them, not {per!r}.")

    def bind(self, schema: Schema) -> None:
        self.source = self.column(schema, self.field, self.kinds)
        self.cell = schema.value_cell(self.source)
        self.leading = [schema.value_cell(self.column(schema, path)) for path in self.per]
        self.comparisons = Comparisons(self.source, self.cell, self.source.codec.encode)
        self.sorted_set = None if self.source.key else self._sorted(schema, self.cell)
        if self.source.key:
            self.bind_own_order(schema, self.source, rank_of)

    def _sorted(self, schema: Schema, cell: Cell) -> SortedSet | None:
        schema.pack(cell)
        # A to-many path sorts no rows, so its postings do all that a sorted set could.
        return schema.sorted_by(*self.leading, cell) if self.leading or not cell.group else None

    def bind_order(self, schema: Schema, comparisons: Comparisons | None = None) -> None:
        """Answer comparisons and order_by(), unless an index of this field already does."""
        comparisons = comparisons or self.comparisons
        column, cell = comparisons.column, comparisons.cell
        lookups = {name: partial(comparisons.compare, name) for name in BOUNDS}
        schema.answer(column.path, column, range=comparisons.range, **lookups)
        if not column.group:
            schema.orderings.setdefault(column.path, cell)

    def bind_own_order(self, schema: Schema, column: Column, rank: Callable[[Any], str]) -> None:
        """Give the field another order than that of its cell, whatever its other indexes have."""
        # The name tells the orders apart, so that a change from one to the other is rebuilt.
        prefix = "natural" if column.order == "natural" else "order"
        cell = schema.mapped_cell(f"{prefix}:{column.path}", column, rank, sorts=column)
        self._sorted(schema, cell)
        schema.orderings.pop(column.path, None)
        for name in (*BOUNDS, "range"):
            schema.lookups.get(column.path, {}).pop(name, None)
        self.bind_order(schema, Comparisons(column, cell, rank))

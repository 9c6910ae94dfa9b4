"""The base of the index kinds that keep a field's values in order."""

from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

from .base import Index
from .comparisons import BOUNDS, Comparisons

if TYPE_CHECKING:
    from .schema import Schema

Per = str | tuple[str, ...] | list[str] | None


class SortedIndex(Index):
    kinds: ClassVar[tuple[str, ...]] = ()

    def __init__(self, field: str, *, per: Per = None, **options: Any) -> None:
        super().__init__(field, per=per, **options)
        paths = () if per in (None, "") else per if isinstance(per, tuple | list) else (per,)
        self.per = tuple(path for path in paths if isinstance(path, str))
        if len(self.per) != len(paths):
            raise TypeError(f"per is the name of a field, or a tuple or list of them, not {per!r}.")

    def bind(self, schema: "Schema") -> None:
        self.source = self.column(schema, self.field, self.kinds)
        self.cell = schema.value_cell(self.source)
        leading = [schema.value_cell(self.column(schema, path)) for path in self.per]
        schema.pack(self.cell)
        # A to-many path sorts no rows, so its postings do all that a sorted set could.
        parts = (*leading, self.cell)
        self.sorted_set = schema.sorted_by(*parts) if leading or not self.cell.group else None
        self.comparisons = Comparisons(self.source, self.cell, self.source.codec.encode)

    def bind_order(self, schema: "Schema") -> None:
        """Answer comparisons and order_by()."""
        lookups = {name: partial(self.comparisons.compare, name) for name in BOUNDS}
        schema.answer(self.source.path, range=self.comparisons.range, **lookups)
        if not self.source.group:
            schema.orderings[self.source.path] = self.cell

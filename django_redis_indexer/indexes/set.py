from typing import Any

from ..schema.binding import Index, Schema


class SetIndex(Index):
    """Equality and facets, and the elements of an array."""

    def __init__(self, field: str, *, expression: Any = None) -> None:
        super().__init__(field, expression=expression)

    def bind(self, schema: Schema) -> None:
        column = schema.column(self.field)
        column = column if column.is_array else self.column(schema, self.field)
        schema.list_values(schema.value_cell(column))

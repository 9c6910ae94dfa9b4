from typing import Unpack

from ..schema.binding import Index, Schema, ValueSource


class SetIndex(Index):
    """Equality and facets, and the elements of an array."""

    def __init__(self, field: str, **source: Unpack[ValueSource]) -> None:
        super().__init__(field, source)

    def bind(self, schema: Schema) -> None:
        column = schema.column(self.field)
        column = column if column.is_array else self.column(schema, self.field)
        schema.list_values(schema.value_cell(column))

from typing import TYPE_CHECKING

from .base import Index

if TYPE_CHECKING:
    from .schema import Schema


class SetIndex(Index):
    """Equality and facets."""

    def __init__(self, field: str) -> None:
        super().__init__(field)

    def bind(self, schema: "Schema") -> None:
        schema.list_values(schema.value_cell(self.column(schema, self.field)))

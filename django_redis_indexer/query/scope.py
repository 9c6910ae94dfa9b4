"""The rows that a model's manager shows, from which a search takes its statistics."""

from collections.abc import Sequence
from typing import Any

from django.db.models.sql import Query

from ..engine.filters import Filter
from ..schema.binding import Schema
from ..storage.steps import Steps
from .translate import indexed_filters


class ManagerScope:
    def __init__(self, schema: Schema, query: Query, alias: str) -> None:
        self.schema, self.query, self.alias = schema, query, alias
        self.known: tuple[Sequence[Filter], bool] | None = None  # And whether those are all.

    def __reduce__(self) -> tuple[Any, ...]:
        return ManagerScope, (self.schema, self.query, self.alias)

    def __deepcopy__(self, memo: object) -> "ManagerScope":
        return self

    def filters(self) -> Steps[Sequence[Filter] | None]:
        known = self.known or (yield lambda: indexed_filters(self.schema, self.query, self.alias))
        self.known = known
        return known[0] if known[1] else None

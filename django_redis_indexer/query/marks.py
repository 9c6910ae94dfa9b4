"""The marks on the filters of a Query that Django has no lookup for. A Score is a mark too."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ..engine.filters import Filter, Predicate
from ..engine.related import Unjoined
from ..engine.scores import Score
from ..schema.binding import Schema
from ..schema.paths import Column
from .lookups import Resolved, node_for, related, resolve


@dataclass(frozen=True)
class Condition:
    """The manager's ``condition``, which every row in Redis meets."""

    schema: Schema


@dataclass(frozen=True)
class Collapsed:
    """Marks a query that has a collapse(). It tests nothing."""

    schema: Schema


@dataclass(eq=False)
class OwnLookup:
    """A lookup that only an index has, such as ``contains_word``."""

    schema: Schema
    key: str
    value: Any

    @cached_property
    def _resolved(self) -> Resolved:
        found = resolve(self.schema, self.key)
        assert found
        return found

    @property
    def joined_column(self) -> Column | None:
        """The column that it tests, if that is of a to-many relation."""
        column = self._resolved.column
        return column if column and column.group else None

    @cached_property
    def test(self) -> Filter:
        """The filter for a row, or for one related row."""
        return node_for(self._resolved.make, self._resolved.column, self.value)

    @cached_property
    def filter(self) -> Filter:
        group = self.joined_column and self.joined_column.group
        return Unjoined(related(group, self.test)) if group else self.test

    def __reduce__(self) -> tuple[Any, ...]:
        return OwnLookup, (self.schema, self.key, self.value)


def has_sql(node: Filter) -> bool:
    return type(node) is Predicate and node.sql is not None


def needs_keys(mark: object) -> bool:
    """Tell whether SQL has to be given the keys of the rows that pass."""
    return isinstance(mark, OwnLookup | Score) and not has_sql(mark.filter)

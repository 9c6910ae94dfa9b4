"""Notes on the filters in a Query that Django has no lookup for. A score is such a note too."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ..schema.binding import Schema
from ..schema.filters import Node, Predicate, Score, Unjoined
from .lookups import node_for, related, resolve


@dataclass(frozen=True)
class Condition:
    """The manager's ``condition``, which every row in Redis meets."""

    schema: Schema


@dataclass(eq=False)
class OwnLookup:
    """One that only an index has, such as ``contains_word``."""

    schema: Schema
    key: str
    value: Any

    @cached_property
    def filter(self) -> Node:
        found = resolve(self.schema, self.key)
        assert found
        node, column = node_for(found.make, found.column, self.value), found.column
        return (
            Unjoined(related(self.schema, column.group, node)) if column and column.group else node
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return OwnLookup, (self.schema, self.key, self.value)


def has_sql(node: Node) -> bool:
    return type(node) is Predicate and node.sql is not None


def needs_keys(mark: Any) -> bool:
    """Tell whether SQL has to be given the keys of the rows that pass."""
    return isinstance(mark, OwnLookup | Score) and not has_sql(mark.filter)

"""The filter tree, and the comparisons that most of its leaves come from.

A node judges one row's cells. query/redis/masks.py does the same for whole columns.
"""

import math
from bisect import bisect_right
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import Any, NamedTuple

from django.db.models import FloatField, Q

from ..storage.encoding import NOT_NULL, NULL, PAST, SEP, Range, complement, decode_text, equal_to
from .jsonkeys import MISSING
from .paths import Column
from .structures import AccessPath, Cell, Cells, Terms

_LOW = itemgetter(0)


class Score:
    """A number that a query computes for each row, and sets on its instance as ``name``."""

    name: str
    schema: Any  # Whose rows it is for.
    filter: "Node"  # The rows that have it.

    def sql(self) -> Any:
        """Return the expression for it, or None if only an index can compute it."""

    @staticmethod
    def field() -> Any:
        """Return the output field of that expression."""
        return FloatField()

    @staticmethod
    def to_sql(number: float) -> float:
        """Turn the number that rows are sorted by into the one that SQL works with."""
        return number

    @staticmethod
    def present(number: float) -> Any:
        """Turn it into the value of the attribute."""
        return number


class SortKey(NamedTuple):
    by: Cell | Score
    descending: bool = False
    nulls_least: bool = False  # As a rule, NULL is greater than every value.


class Node:
    __slots__ = ()

    def holds(self, cells: Cells) -> bool:
        raise NotImplementedError

    def below(self) -> Sequence["Node"]:
        return ()

    def walk(self) -> Iterator["Node"]:
        yield self
        for child in self.below():
            yield from child.walk()


@dataclass(slots=True, eq=False)
class Test(Node):
    cell: Cell


@dataclass(slots=True, eq=False)
class Between(Test):
    ranges: Sequence[Range]  # In order, and apart.

    def holds(self, cells: Cells) -> bool:
        value = cells[self.cell.position]
        found = bisect_right(self.ranges, value, key=_LOW)
        return found > 0 and value < self.ranges[found - 1][1]


@dataclass(slots=True, eq=False)
class Contains(Test):
    text: str

    def holds(self, cells: Cells) -> bool:
        return self.text in cells[self.cell.position]


@dataclass(slots=True, eq=False)
class EndsWith(Test):
    text: str

    def holds(self, cells: Cells) -> bool:
        return cells[self.cell.position].endswith(self.text)


@dataclass(slots=True, eq=False)
class Folded(Test):
    """Compares with a text in which case has been folded."""

    matches: Callable[[str, str], bool]
    text: str

    def holds(self, cells: Cells) -> bool:
        cell = cells[self.cell.position]
        return cell != NULL and self.matches(decode_text(cell).casefold(), self.text)


@dataclass(slots=True, eq=False)
class Branch(Node):
    children: Sequence[Node]

    def below(self) -> Sequence[Node]:
        return self.children


class And(Branch):
    def holds(self, cells: Cells) -> bool:
        for child in self.children:  # noqa: SIM110  Twice as quick as all().
            if not child.holds(cells):
                return False
        return True


class Or(Branch):
    def holds(self, cells: Cells) -> bool:
        return any(child.holds(cells) for child in self.children)


class Xor(Branch):
    def holds(self, cells: Cells) -> bool:
        return sum(child.holds(cells) for child in self.children) % 2 == 1


@dataclass(slots=True, eq=False)
class Wrapper(Node):
    child: Node

    def below(self) -> Sequence[Node]:
        return (self.child,)

    def holds(self, cells: Cells) -> bool:
        return self.child.holds(cells)


class Not(Wrapper):
    def holds(self, cells: Cells) -> bool:
        return not self.child.holds(cells)


@dataclass(slots=True, eq=False)
class Related(Wrapper):
    """Holds if the child does for one related row, as with a join. ``cells`` are that row's."""

    cells: Sequence[Cell]

    def holds(self, cells: Cells) -> bool:
        # Other relations' cells stay whole, for the Related nodes further down.
        row = list(cells)
        columns = ((cell.split_texts or _values_in)(cells[cell.position]) for cell in self.cells)
        for values in zip(*columns, strict=True):
            for cell, value in zip(self.cells, values, strict=True):
                row[cell.position] = value
            if self.child.holds(_Joined(row, getattr(cells, "whole", cells))):
                return True
        return False


def _values_in(cell: str) -> list[str]:
    return cell.split(SEP)


def for_one_related_row(node: Node, group: Sequence[Cell]) -> Node:
    """Return a filter that holds if the node does for some one row of a to-many relation.

    The postings of words are for all related rows together. They narrow the rows down, and where
    several tests must be about the same related row, the records then decide.
    """
    tested = cells_in(node)
    words = {cell for cell in group if cell.split_texts and cell in tested}
    values = [cell for cell in group if not cell.split_texts]
    if not words:
        return node if node is NOTHING else Related(node, values)
    if tested == words and all(isinstance(each, Or | Predicate | Test) for each in node.walk()):
        return node

    def loosened(part: Node) -> Node:
        if type(part) is And or type(part) is Or:
            return type(part)(list(map(loosened, part.children)))
        if not cells_in(part) & words:
            return Related(part, values)
        return part if type(part) is Predicate else And(())

    return And([loosened(node), Related(node, [*values, *words])])


def cells_in(node: Node) -> set[Cell]:
    return {each.cell for each in node.walk() if isinstance(each, Test)}


class Unjoined(Wrapper):
    """Sees all related rows again, as a subquery does."""

    def holds(self, cells: Cells) -> bool:
        return self.child.holds(getattr(cells, "whole", cells))


class _Joined(list[str]):
    def __init__(self, cells: Cells, whole: Cells) -> None:
        super().__init__(cells)
        self.whole = whole


@dataclass(slots=True, eq=False)
class Predicate(Wrapper):
    """What an index makes of one argument of filter()."""

    # For a lookup that Django lacks: from the vendor to a filter that is never unknown.
    sql: Callable[[str], Q] | None = None
    accesses: Sequence[AccessPath] = ()  # A Between needs none: the planner finds its sorted sets.
    order: tuple[SortKey, ...] = ()  # The order to use if the query asks for none.
    terms: Sequence[Terms] = ()  # Every match is in each of these.
    exact: bool = False  # Every row that is in each of them matches.


@dataclass(slots=True, eq=False)
class DeferredPredicate(Node):
    """A lookup that is known only when the query runs: by a subquery, or the active time zone.

    ``resolve`` returns None if only SQL can answer it.
    """

    resolve: Callable[[], Node | None]


NOTHING = Or(())


LACKS_KEY = "lacks key"  # In a document that is not NULL. No filter() can spell this lookup.
BOUNDS: dict[str, Callable[[str], Range]] = {
    "gt": lambda key: (key + PAST, NULL),
    "gte": lambda key: (key, NULL),
    "lt": lambda key: ("", key),
    "lte": lambda key: ("", key + PAST),
}


@dataclass(frozen=True)
class Comparisons:
    column: Column
    cell: Cell
    encode: Callable[[Any], str]

    def equality(self) -> dict[str, Callable[[Any], Predicate]]:
        return {"exact": self.exact, "in": self.among, "isnull": self.isnull}

    def exact(self, value: Any) -> Predicate:
        prepared = None if value is None else self.column.prepare(value)
        if prepared is None:
            return self.isnull(True)
        return Predicate(Between(self.cell, (equal_to(self.encode(prepared)),)))

    def among(self, values: Iterable[Any]) -> Predicate:
        prepared = [self.column.prepare(value) for value in values if value is not None]
        keys = sorted({self.encode(value) for value in prepared if value is not None})
        return Predicate(Between(self.cell, [equal_to(key) for key in keys]))

    def isnull(self, value: Any) -> Predicate:
        if not isinstance(value, bool):
            raise ValueError("The QuerySet value for an isnull lookup must be True or False.")
        return Predicate(Between(self.cell, (equal_to(NULL) if value else NOT_NULL,)))

    def compare(self, lookup: str, value: Any) -> Predicate:
        # The ORM rounds a float up for these two, and otherwise drops its fraction.
        rounds = isinstance(value, float) and lookup in ("gte", "lt") and not self.column.relation
        if rounds and self.column.codec.kind == "integer":
            value = math.ceil(value)
        return Predicate(Between(self.cell, (BOUNDS[lookup](self._key(value)),)))

    def range(self, bounds: Iterable[Any]) -> Predicate:
        low, high = bounds
        start, end = self._key(low), self._key(high) + PAST
        return Predicate(Between(self.cell, ((start, end),) if start < end else ()))

    def _key(self, value: Any) -> str:
        if value is None:
            raise ValueError("Cannot use None as a query value")
        return self.encode(self.column.prepare(value))


class KeyComparisons(Comparisons):
    """For a key of a JSONField, where None is JSON's null, and NULL is a key that is not there."""

    def equality(self) -> dict[str, Callable[[Any], Predicate]]:
        missing = Predicate(Between(self.cell, (equal_to(MISSING),)))
        return super().equality() | {LACKS_KEY: lambda _: missing}

    def exact(self, value: Any) -> Predicate:
        return Predicate(Between(self.cell, (equal_to(self.column.prepare(value)),)))

    def isnull(self, value: Any) -> Predicate:
        super().isnull(value)
        absent = [equal_to(MISSING), equal_to(NULL)]
        return Predicate(Between(self.cell, absent if value else complement(absent)))


def conjuncts(nodes: Iterable[Node], whole: Container[Node] = ()) -> Iterator[Node]:
    for node in nodes:
        if type(node) is And and node not in whole:
            yield from conjuncts(node.children, whole)
        else:
            yield node


def resolve_deferred(node: Node) -> Node | None:
    """Return the tree as it is now, or None if only SQL can answer it."""
    if type(node) is DeferredPredicate:
        return node.resolve()
    children = [resolve_deferred(child) for child in node.below()]
    if None in children:
        return None
    if all(new is old for new, old in zip(children, node.below(), strict=True)):
        return node
    changes = {"children": children} if hasattr(node, "children") else {"child": children[0]}
    return replace(node, **changes)  # type: ignore[type-var]

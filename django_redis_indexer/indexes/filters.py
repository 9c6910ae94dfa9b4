"""The filter tree. A node judges one row's cells, and query/redis/masks.py whole columns."""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from django.db.models import Q

from ..storage.encoding import NULL, SEP, Range, decode_text
from .base import Cell, Cells, SortKey
from .structures import Scan, Terms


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
        found = bisect_right(self.ranges, value, key=lambda span: span[0])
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
        for values in zip(*(cells[cell.position].split(SEP) for cell in self.cells), strict=True):
            for cell, value in zip(self.cells, values, strict=True):
                row[cell.position] = value
            if self.child.holds(_Joined(row, getattr(cells, "whole", cells))):
                return True
        return False


class Unjoined(Wrapper):
    """Sees all related rows again, as a subquery does."""

    def holds(self, cells: Cells) -> bool:
        return self.child.holds(getattr(cells, "whole", cells))


class _Joined(list[str]):
    def __init__(self, cells: Cells, whole: Cells) -> None:
        super().__init__(cells)
        self.whole = whole


@dataclass(slots=True, eq=False)
class Lookup(Wrapper):
    """What an index makes of one argument of filter()."""

    # For a lookup that Django lacks: from the vendor to a filter that is never unknown.
    sql: Callable[[str], Q] | None = None
    scans: Sequence[Scan] = ()  # A Between needs none: the planner finds its sorted sets.
    order: tuple[SortKey, ...] = ()  # The order to use if the query asks for none.
    terms: Sequence[Terms] = ()  # Every match is in each of these.
    exact: bool = False  # Every row that is in each of them matches.


@dataclass(slots=True, eq=False)
class Late(Node):
    """A lookup that is known only when the query runs: by a subquery, or the active time zone.

    ``resolve`` returns None if only SQL can answer it.
    """

    resolve: Callable[[], Node | None]


NOTHING = Or(())

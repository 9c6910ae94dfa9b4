"""Calls to the partitions of one generation. Each call checks that its partition is fresh."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import chain
from typing import Any, NamedTuple

from ..exceptions import IndexUnavailable
from ..storage.encoding import END, PAST, SEP
from ..storage.server import Argument, Call, Script, Server
from ..storage.steps import Steps
from .layout import Layout
from .structures import Cell


class Stale(Exception):
    """A partition may lack a committed change, or is gone."""


class Lost(IndexUnavailable):
    """Redis does not have all that was written to it, so the index must be built again."""


class Partition(NamedTuple):
    server: Server
    key: str


class Translation(NamedTuple):
    """How to read the records of a generation that was built from another declaration."""

    # Where its records have each slot of the current layout, or None.
    positions: Sequence[int | None]
    cells: int  # How many of its slots are cells.

    def of(self, record: str) -> str:
        slots = record.split(END)
        return END.join(["" if at is None else slots[at] for at in self.positions])


class Reader:
    """Runs read scripts on the partitions.

    Once one call has found the index fresh, the reader is ``trusted``, so that a long read does not
    fail for the time that it has taken.
    """

    __slots__ = ("context", "layout", "partitions", "slots", "translation", "trusted", "unreadable")

    def __init__(
        self,
        layout: Layout,
        partitions: Sequence[Partition],
        context: str,  # The partitions must have been verified in this context.
        trusted: bool,
        unreadable: frozenset[str],
        translation: Translation | None,
    ) -> None:
        self.layout, self.partitions = layout, partitions
        self.context, self.trusted = context, trusted
        self.unreadable, self.translation = unreadable, translation
        # The slots that fetched records must include, even if large.
        self.slots: tuple[int, ...] = ()

    def position(self, cell: Cell) -> int:
        return self.translation.positions[cell.position] or 0 if self.translation else cell.position

    def positions(self, slots: Sequence[int]) -> str:
        """Return where Redis has some slots, as lua/large.lua takes them."""
        if self.translation:
            there = self.translation.positions
            return _listed(tuple(at for slot in slots if (at := there[slot]) is not None))
        return _listed(tuple(slots))

    def calls(self, script: Script, partitions: Sequence[Partition], *args: Argument) -> list[Call]:
        """Return the step that runs a script. Its first argument is for lua/guard.lua."""
        guard = "1" if self.trusted else self.context
        if self.slots:
            guard += PAST + self.positions(self.slots)
        if self.unreadable:
            guard = SEP.join([guard, *self.unreadable])
        return [(server, script(key, guard, *args)) for server, key in partitions]

    def ask(
        self, script: Script, partitions: Sequence[Partition], *args: Argument
    ) -> Steps[list[Any]]:
        replies: list[Any] = yield self.calls(script, partitions, *args)
        if None in replies:
            raise Stale
        self.trusted = True
        return replies

    def records(
        self, script: Script, partitions: Sequence[Partition], *args: Argument
    ) -> Steps[list[str] | None]:
        """Run a script that returns records. Return None if any partition had too many."""
        replies = yield from self.ask(script, partitions, *args)
        return None if 0 in replies else self.checked(list(chain(*replies)))

    def checked(self, records: list[str]) -> list[str]:
        if not all(records):  # An entry with no record means that a key is damaged.
            raise Stale
        return list(map(self.translation.of, records)) if self.translation else records

    def decoded(self, records: Sequence[bytes | None]) -> list[str | None]:
        texts = [record.decode() if record else None for record in records]
        translation = self.translation
        return [text and translation.of(text) for text in texts] if translation else texts


@lru_cache(maxsize=4096)
def _listed(positions: tuple[int, ...]) -> str:
    return " ".join(map(str, sorted(set(positions))))

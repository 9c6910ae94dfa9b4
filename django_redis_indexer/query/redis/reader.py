"""Calls to the partitions of a live generation, each of which first checks that it is fresh."""

from collections.abc import Iterable, Sequence
from typing import Any

from ...storage.encoding import are_points
from ...storage.keys import partition_of
from ...storage.server import Script
from ...storage.steps import Steps
from ...sync.generations import LiveGeneration, Partition
from .planner import Plan

SIZES = Script(__package__, "sizes")


class Stale(Exception):
    """A partition may lack a committed change, or is gone."""


class Reader:
    __slots__ = ("generation", "partitions", "trusted")

    def __init__(self, generation: LiveGeneration, trusted: bool) -> None:
        self.generation, self.partitions, self.trusted = generation, generation.partitions, trusted

    def gathered(self, replies: Iterable[Iterable[Any]]) -> list[str]:
        """Join the partitions' records. An entry with no record means that a key is damaged."""
        records = [record for reply in replies for record in reply]
        if None in records:
            raise Stale
        return (
            list(map(self.generation.overlap.translate, records))
            if self.generation.overlap
            else records
        )

    def decoded(self, records: Iterable[bytes | None]) -> list[Any]:
        texts: list[Any] = [record and record.decode() for record in records]
        overlap = self.generation.overlap
        return [text and overlap.translate(text) for text in texts] if overlap else texts

    def holding(self, plan: Plan) -> Sequence[Partition]:
        """Return the partitions that may have the plan's rows."""
        partitions = self.partitions
        keys = plan.bounds.get(plan.schema.key.cell) if len(partitions) > 1 else None
        if not keys or not are_points(keys):
            return partitions
        return [partitions[n] for n in {partition_of(key, len(partitions)) for key, _ in keys}]

    def flag(self) -> str:
        """Return the first argument of every script: see lua/guard.lua."""
        return "1" if self.trusted else self.generation.verified_field

    def ask(self, script: Script, partitions: Sequence[Partition], *args: Any) -> Steps[Any]:
        flag = self.flag()
        replies = yield [(server, script(key, flag, *args)) for server, key in partitions]
        if None in replies:
            raise Stale
        # The later calls of a long read must not fail for the time that it has taken.
        self.trusted = True
        return replies

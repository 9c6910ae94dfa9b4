"""Read from the live generation. Each call checks that it is fresh, and if not it is made so."""

import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import chain
from typing import Any, TypeVar

from django.db import connections

from ...conf import config
from ...db.connections import in_test_case
from ...exceptions import IndexUnavailable
from ...schema.filters import Node, Predicate, resolve_deferred
from ...schema.manifest import with_unreadable
from ...storage.encoding import SEP, are_points
from ...storage.keys import partition_of
from ...storage.server import Call, RedisFailure, Script
from ...storage.steps import Steps
from ...sync import health, sessions
from ...sync.capture import tracker_of
from ...sync.generations import LiveGeneration, Partition
from ...sync.handle import IndexHandle
from ..fallback import OnlySQL
from ..spec import Spec
from .fitting import Incomplete, fitted
from .planner import Plan

T = TypeVar("T")
FromRedis = Callable[["Reader", Spec], Steps[T]]
ATTEMPTS = 4


class Stale(Exception):
    """A partition may lack a committed change, or is gone."""


class Reader:
    """Once one call has found the index fresh, it is ``trusted``.

    The later calls of a long read must not fail for the time that it has taken.
    """

    __slots__ = ("generation", "partitions", "trusted", "unreadable")

    def __init__(self, generation: LiveGeneration, trusted: bool) -> None:
        self.generation, self.partitions, self.trusted = generation, generation.partitions, trusted
        self.unreadable = generation.unreadable  # Another thread may change the generation's.

    def calls(self, script: Script, partitions: Sequence[Partition], *args: Any) -> list[Call]:
        """Return the step that runs a script. Its first argument is for lua/guard.lua."""
        trust = "1" if self.trusted else self.generation.verified_field
        trust = SEP.join([trust, *self.unreadable]) if self.unreadable else trust
        return [(server, script(key, trust, *args)) for server, key in partitions]

    def ask(self, script: Script, partitions: Sequence[Partition], *args: Any) -> Steps[Any]:
        replies = yield self.calls(script, partitions, *args)
        if None in replies:
            raise Stale
        self.trusted = True
        return replies

    def records(self, replies: Sequence[Any]) -> list[str] | None:
        """Join the records in the partitions' replies, or return None if any had too many."""
        if None in replies:
            raise Stale
        self.trusted = True
        if 0 in replies:
            return None
        records: list[Any] = replies[0] if len(replies) == 1 else list(chain(*replies))
        if not all(records):  # An entry with no record means that a key is damaged.
            raise Stale
        overlap = self.generation.overlap
        return list(map(overlap.translate, records)) if overlap else records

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


def refuses_writes(failure: Exception) -> bool:
    """Such a Redis cannot catch up, but still has every row that the journal does not name."""
    return isinstance(failure, RedisFailure) and failure.refused


def resolved(spec: Spec) -> Spec:
    filters: Any = tuple(map(resolve_deferred, spec.filters))
    if None in filters:
        raise OnlySQL
    return spec._replace(filters=filters)


def read(
    handle: IndexHandle,
    spec: Spec,
    from_redis: FromRedis[T],
    unsure: bool = False,
    must_wait: bool = False,
    strict: bool = False,
) -> Steps[T]:
    """Return what ``from_redis`` finds. health.for_reading() explains the last arguments."""
    may_differ = handle.shadowed or handle.unsure_sessions
    own = (yield partial(_for_session, handle)) if may_differ else handle
    generation = None if unsure or strict else own.current
    for attempt in range(ATTEMPTS):
        reader = Reader(
            generation or (yield partial(_caught_up, own, spec, unsure, must_wait, strict)),
            trusted=not generation,
        )
        if own is not handle:
            handle.known = handle.current = reader.generation
        elif reader.generation.shadowed:  # The catch-up has found a table of the same name.
            handle.shadowed = True
            own = yield partial(_for_session, handle)
            generation = None if strict else own.current
            continue
        try:
            overlap = reader.generation.overlap
            now = fitted(spec, overlap.readable) if overlap else spec
            if reader.unreadable:
                now = fitted(now, with_unreadable(now.schema, reader.unreadable))
            return (yield from from_redis(reader, now))
        except Stale:
            generation = None
        except Incomplete:
            yield reader.generation.probe  # The rows may have been corrected since the last one.
            if reader.generation.unreadable == reader.unreadable:
                raise
        except RedisFailure as failure:
            # A cluster or Sentinel may by now name another server.
            moved = failure.moved or (generation and generation.topology.discovers)
            own.doubt()
            if not moved or attempt == ATTEMPTS - 1:
                raise
            yield partial(time.sleep, 0.01 * attempt)
            generation = own.known = None
    raise IndexUnavailable(
        f"{handle.schema.label} is being replaced, changes too quickly, or is damaged."
    )


def _for_session(handle: IndexHandle) -> IndexHandle:
    if in_test_case(connections[handle.alias]):
        raise OnlySQL
    return sessions.for_session(handle)


def _caught_up(
    handle: IndexHandle, spec: Spec, unsure: bool, must_wait: bool, strict: bool
) -> LiveGeneration:
    connection = connections[handle.alias]
    if in_test_case(connection):
        raise OnlySQL
    must_wait = must_wait or not config().fallback or any(map(needs_index, spec.filters))
    tracker = tracker_of(connection)
    generation = health.for_reading(handle, must_wait, unsure, tracker.is_pinned, strict)
    tracker.unsure.discard(handle.schema)
    return generation


def needs_index(node: Node) -> bool:
    """Tell whether a filter has a lookup that SQL lacks."""
    return any(type(each) is Predicate and each.terms and not each.sql for each in node.walk())

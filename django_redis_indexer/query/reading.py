"""Read from the live generation, and have it brought up to date if a call finds it stale."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from django.db import connections

from ..conf import config
from ..db.connections import in_test_case
from ..engine.filters import Filter, cells_in
from ..engine.reader import Reader, Stale
from ..exceptions import IndexUnavailable
from ..schema.filters import resolve_deferred
from ..schema.manifest import with_unreadable
from ..storage.server import RedisFailure
from ..storage.steps import Steps
from ..sync import health, sessions
from ..sync.capture import tracker_of
from ..sync.generations import LiveGeneration
from ..sync.handle import IndexHandle
from .fallback import OnlySQL
from .fitting import Incomplete, fitted
from .spec import Spec

T = TypeVar("T")
FromRedis = Callable[["LiveReader", Spec], Steps[T]]
ATTEMPTS = 4


class LiveReader(Reader):
    __slots__ = ("generation",)

    def __init__(self, generation: LiveGeneration, trusted: bool) -> None:
        self.generation, overlap = generation, generation.overlap
        super().__init__(
            overlap.readable if overlap else generation.declared,
            generation.partitions,
            generation.verified_field,
            trusted,
            generation.unreadable,
            overlap.translation if overlap else None,
        )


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
        reader = LiveReader(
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


def needs_index(test: Filter) -> bool:
    """Tell whether a filter has a lookup that SQL lacks."""
    return not all(cell.in_sql for cell in cells_in(test))

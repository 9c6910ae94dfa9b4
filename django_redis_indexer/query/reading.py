"""Read from the live generation, and have it brought up to date if a call finds it stale."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from django.db import connections

from ..db.connections import in_test_case
from ..engine.filters import Filter, cells_in
from ..engine.reader import Reader, Stale
from ..exceptions import IndexUnavailable
from ..schema.filters import resolve_deferred
from ..schema.manifest import with_unreadable
from ..storage.server import RedisFailure
from ..storage.steps import Steps, gather
from ..sync import freshness, health, sessions
from ..sync.capture import tracker_of
from ..sync.catchup import Behind
from ..sync.generations import LiveGeneration
from ..sync.handle import IndexHandle
from .fallback import OnlySQL, allow_fallback
from .fitting import Incomplete, fitted
from .rewriting import with_premises_from_redis
from .spec import Spec

T = TypeVar("T")
FromRedis = Callable[["LiveReader", Spec], Steps[T]]
ATTEMPTS = 4


class LiveReader(Reader):
    """If ``is_behind``, the index has not yet applied a large write: see behind.py."""

    __slots__ = ("generation", "is_behind")

    def __init__(self, generation: LiveGeneration, trusted: bool, is_behind: bool = False) -> None:
        self.generation, self.is_behind, overlap = generation, is_behind, generation.overlap
        super().__init__(
            overlap.readable if overlap else generation.declared,
            generation.partitions,
            generation.context,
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
    may_have_uncommitted_writes: bool = False,
    needs_redis: bool = False,
    strict: bool = False,
) -> Steps[T]:
    """Return what ``from_redis`` finds. health.for_reading() explains ``strict``.

    ``needs_redis`` says that SQL cannot answer instead. A word lookup implies it.
    """
    if spec.schema.has_premises:
        from_redis = partial(with_premises_from_redis, from_redis)
    if not handle.lookup_attempted:
        yield partial(freshness.prepare, handle)
    own = (
        (yield partial(_for_session, handle)) if sessions.may_differ_by_session(handle) else handle
    )
    generation = None if may_have_uncommitted_writes or strict else own.current
    for attempt in range(ATTEMPTS):
        if generation:
            reader = LiveReader(generation, trusted=False)
        else:
            reader = yield partial(
                _caught_up, own, spec, may_have_uncommitted_writes, needs_redis, strict
            )
        if own is not handle:
            handle.known = handle.current = reader.generation
        elif reader.generation.visible.shadowed:  # The catch-up has found a table of the same name.
            handle.shadowed = True
            own = yield partial(_for_session, handle)
            generation = None if strict else own.current
            continue
        try:
            overlap = reader.generation.overlap
            now = fitted(spec, overlap.readable) if overlap else spec
            if reader.unreadable:
                now = fitted(now, with_unreadable(now.schema, reader.unreadable))
            if not generation or time.monotonic() < own.fresh_until:
                return (yield from from_redis(reader, now))
            both: list[Steps[Any]] = [freshness.check(own, generation), from_redis(reader, now)]
            found: T = (yield from gather(both))[1]
            return found
        except Stale:
            generation = None
        except Incomplete:
            yield reader.generation.probe  # The rows may have been corrected since the last one.
            if reader.generation.unreadable == reader.unreadable:
                raise
        except RedisFailure as failure:
            # A cluster or Sentinel may by now name another server.
            moved = failure.moved or (generation and generation.topology.discovers)
            own.require_catch_up()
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
    handle: IndexHandle,
    spec: Spec,
    may_have_uncommitted_writes: bool,
    needs_redis: bool,
    strict: bool,
) -> LiveReader:
    connection = connections[handle.alias]
    if in_test_case(connection):
        raise OnlySQL
    tracker = tracker_of(connection)
    try:
        generation = health.for_reading(
            handle, may_have_uncommitted_writes, tracker.holds_old_snapshot, strict
        )
    except Behind as reason:
        known, needs_redis = reason.generation, needs_redis or any(map(needs_index, spec.filters))
        if strict or not (known and needs_redis):
            raise
        if known.may_hold_rows_of_copy:  # Those rows cannot serve as candidates, so wait.
            return _caught_up(handle, spec, may_have_uncommitted_writes, needs_redis, strict=True)
        if known.visible.has_policies:
            sessions.for_session(handle)
        allow_fallback(handle.schema, handle.alias, reason)
        return LiveReader(known, trusted=True, is_behind=True)
    if generation.visible.has_policies:  # Another thread may have just found row-level security.
        sessions.for_session(handle)
    tracker.maybe_written.discard(handle.schema)
    return LiveReader(generation, trusted=True)


def needs_index(test: Filter) -> bool:
    """Tell whether a filter has a lookup that SQL lacks."""
    return not all(cell.in_sql for cell in cells_in(test))

"""Decide who answers a read: Redis if it is fresh, and otherwise SQL."""

import logging
import time
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from django.db import connections

from ..conf import config
from ..db.connections import in_test_case
from ..exceptions import IndexUnavailable
from ..schema.binding import Schema
from ..schema.filters import Node, Predicate
from ..signals import fallback_used
from ..storage.server import RedisFailure
from ..storage.steps import Steps, blocking
from ..sync import health, sessions
from ..sync.capture import has_own_writes, is_unsure, may_have_own_writes, tracker_of
from ..sync.catchup import Unapplied
from ..sync.generations import LiveGeneration
from ..sync.handle import IndexHandle, handle_of
from .lookups import resolve_deferred
from .redis.fitting import Lacking, fitted
from .redis.reader import Reader, Stale
from .spec import Spec

T = TypeVar("T")
FromRedis = Callable[[Reader, Spec], Steps[T]]
logger = logging.getLogger("django_redis_indexer.query")
ATTEMPTS = 4


class OnlySQL(Exception):
    """Nothing is wrong, but Redis does not have what this caller must see."""


def answer(
    spec: Spec, alias: str, from_redis: FromRedis[T], from_sql: Callable[[bool], T]
) -> Steps[tuple[T, str]]:
    """Return the answer and its source. ``from_sql`` is told whether Redis may help it."""
    try:
        unsure = may_have_own_writes() and (yield partial(_is_unsure, spec.schema, alias))
        now = (yield partial(resolved, spec)) if spec.deferred else spec
        return (yield from read(handle_of(spec.schema, alias), now, from_redis, unsure)), "redis"
    except (OnlySQL, Unapplied):
        use_redis = True
    except IndexUnavailable as failure:
        yield from blocking(partial(allow_fallback, spec.schema, alias, failure))
        use_redis = isinstance(failure, Lacking) or refuses_writes(failure)
        handle_of(spec.schema, alias).failure = str(failure)
    return (yield partial(from_sql, use_redis)), "sql"


def refuses_writes(failure: Exception) -> bool:
    """Such a Redis cannot catch up, but still has every row that the journal does not name."""
    return isinstance(failure, RedisFailure) and failure.refused


def _is_unsure(schema: Schema, alias: str) -> bool:
    if has_own_writes(schema, alias):
        raise OnlySQL
    return is_unsure(handle_of(schema, alias))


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
) -> Steps[T]:
    own = (yield partial(_for_session, handle)) if sessions.may_differ(handle) else handle
    generation = None if unsure else own.current
    for attempt in range(ATTEMPTS):
        reader = Reader(
            generation or (yield partial(_refresh, own, spec, unsure, must_wait)),
            trusted=not generation,
        )
        if own is not handle:
            handle.known = handle.current = reader.generation
        elif reader.generation.shadowed:  # The refresh has found a table of the same name.
            handle.shadowed = True
            own = yield partial(_for_session, handle)
            generation = own.current
            continue
        try:
            now = (
                fitted(spec, reader.generation.overlap.readable)
                if reader.generation.overlap
                else spec
            )
            return (yield from from_redis(reader, now))
        except Stale:
            generation = None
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


def _refresh(handle: IndexHandle, spec: Spec, unsure: bool, must_wait: bool) -> LiveGeneration:
    connection = connections[handle.alias]
    if in_test_case(connection):
        raise OnlySQL
    must_wait = must_wait or not config().fallback or any(map(needs_index, spec.filters))
    tracker = tracker_of(connection)
    generation = health.for_reading(handle, must_wait, unsure, tracker.is_pinned)
    tracker.unsure.discard(handle.schema)
    return generation


def needs_index(node: Node) -> bool:
    """Tell whether a filter has a lookup that SQL lacks."""
    return any(type(each) is Predicate and each.terms and not each.sql for each in node.walk())


def allow_fallback(schema: Schema, alias: str, failure: IndexUnavailable) -> None:
    """Raise the failure, or report that SQL will answer."""
    if in_test_case(connections[alias]):
        return
    if not config().fallback:
        raise IndexUnavailable(*failure.args) from failure
    logger.warning("SQL answers for %s: %s", schema.label, failure)
    fallback_used.send_robust(schema.model, using=alias, reason=str(failure), declarations=())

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
from ..indexes.schema import Schema
from ..signals import fallback_used
from ..storage.server import RedisFailure
from ..storage.steps import Steps, blocking
from ..sync import sessions
from ..sync.copies import Copy
from ..sync.freshness import refresh
from ..sync.mirror import Mirror, mirror_of
from ..sync.tracking import has_own_writes, may_have_own_writes
from .lookups import resolve_late
from .redis.reader import Reader, Stale
from .redis.searching import without_unknown_guesses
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
        if may_have_own_writes() and (yield partial(has_own_writes, spec.schema, alias)):
            raise OnlySQL
        now = (yield partial(resolved, spec)) if spec.late else spec
        return (yield from read(mirror_of(spec.schema, alias), now, from_redis)), "redis"
    except OnlySQL:
        return (yield partial(from_sql, True)), "sql"
    except IndexUnavailable as failure:
        yield from blocking(partial(allow_fallback, spec.schema, alias, failure))
    return (yield partial(from_sql, False)), "sql"


def resolved(spec: Spec) -> Spec:
    filters: Any = tuple(map(resolve_late, spec.filters))
    if None in filters:
        raise OnlySQL
    return spec._replace(filters=filters)


def read(mirror: Mirror, spec: Spec, from_redis: FromRedis[T]) -> Steps[T]:
    own = (yield partial(_for_session, mirror)) if sessions.may_differ(mirror) else mirror
    copy = own.copy
    for attempt in range(ATTEMPTS):
        reader = Reader(copy or (yield partial(_refresh, own, time.monotonic())), trusted=not copy)
        if own is not mirror:
            mirror.copy = reader.copy
        elif reader.copy.shadowed:  # The refresh has found a table of the same name.
            mirror.shadowed = True
            own = yield partial(_for_session, mirror)
            copy = own.copy
            continue
        try:
            now = (yield from without_unknown_guesses(reader, spec)) if spec.measures else spec
            return (yield from from_redis(reader, now))
        except Stale:
            copy = None
        except RedisFailure as failure:
            # A cluster or Sentinel may by now name another server.
            moved = failure.moved or (copy and copy.topology.discovers)
            if not moved or attempt == ATTEMPTS - 1:
                raise
            yield partial(time.sleep, 0.01 * attempt)
            copy = None
    raise IndexUnavailable(
        f"{mirror.schema.label} is being replaced, changes too quickly, or is damaged."
    )


def _for_session(mirror: Mirror) -> Mirror:
    if in_test_case(connections[mirror.alias]):
        raise OnlySQL
    return sessions.for_session(mirror)


def _refresh(mirror: Mirror, asked: float) -> Copy:
    if in_test_case(connections[mirror.alias]):
        raise OnlySQL
    return refresh(mirror, asked)


def allow_fallback(schema: Schema, alias: str, failure: IndexUnavailable) -> None:
    """Raise the failure, or report that SQL will answer."""
    if in_test_case(connections[alias]):
        return
    if not config().fallback:
        raise IndexUnavailable(*failure.args) from failure
    logger.warning("SQL answers for %s: %s", schema.label, failure)
    fallback_used.send_robust(schema.model, using=alias, reason=str(failure))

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
from ..indexes.filters import Lookup, Node
from ..indexes.schema import Schema
from ..signals import fallback_used
from ..storage.server import RedisFailure
from ..storage.steps import Steps, blocking
from ..sync import health, sessions
from ..sync.catchup import Unapplied
from ..sync.live import LiveCopy
from ..sync.mirror import Mirror, mirror_of
from ..sync.tracking import has_own_writes, is_unsure, may_have_own_writes, tracker_of
from .lookups import resolve_late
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
        now = (yield partial(resolved, spec)) if spec.late else spec
        return (yield from read(mirror_of(spec.schema, alias), now, from_redis, unsure)), "redis"
    except (OnlySQL, Unapplied):
        use_redis = True
    except IndexUnavailable as failure:
        yield from blocking(partial(allow_fallback, spec.schema, alias, failure))
        use_redis = isinstance(failure, Lacking) or refuses_writes(failure)
        mirror_of(spec.schema, alias).failure = str(failure)
    return (yield partial(from_sql, use_redis)), "sql"


def refuses_writes(failure: Exception) -> bool:
    """Such a Redis cannot catch up, but still has every row that the journal does not name."""
    return isinstance(failure, RedisFailure) and failure.refused


def _is_unsure(schema: Schema, alias: str) -> bool:
    if has_own_writes(schema, alias):
        raise OnlySQL
    return is_unsure(mirror_of(schema, alias))


def resolved(spec: Spec) -> Spec:
    filters: Any = tuple(map(resolve_late, spec.filters))
    if None in filters:
        raise OnlySQL
    return spec._replace(filters=filters)


def read(
    mirror: Mirror,
    spec: Spec,
    from_redis: FromRedis[T],
    unsure: bool = False,
    patient: bool = False,
) -> Steps[T]:
    own = (yield partial(_for_session, mirror)) if sessions.may_differ(mirror) else mirror
    copy = None if unsure else own.copy
    for attempt in range(ATTEMPTS):
        reader = Reader(
            copy or (yield partial(_refresh, own, spec, unsure, patient)), trusted=not copy
        )
        if own is not mirror:
            mirror.known = mirror.copy = reader.copy
        elif reader.copy.shadowed:  # The refresh has found a table of the same name.
            mirror.shadowed = True
            own = yield partial(_for_session, mirror)
            copy = own.copy
            continue
        try:
            now = fitted(spec, reader.copy.overlap.readable) if reader.copy.overlap else spec
            return (yield from from_redis(reader, now))
        except Stale:
            copy = None
        except RedisFailure as failure:
            # A cluster or Sentinel may by now name another server.
            moved = failure.moved or (copy and copy.topology.discovers)
            own.doubt()
            if not moved or attempt == ATTEMPTS - 1:
                raise
            yield partial(time.sleep, 0.01 * attempt)
            copy = own.known = None
    raise IndexUnavailable(
        f"{mirror.schema.label} is being replaced, changes too quickly, or is damaged."
    )


def _for_session(mirror: Mirror) -> Mirror:
    if in_test_case(connections[mirror.alias]):
        raise OnlySQL
    return sessions.for_session(mirror)


def _refresh(mirror: Mirror, spec: Spec, unsure: bool, patient: bool) -> LiveCopy:
    connection = connections[mirror.alias]
    if in_test_case(connection):
        raise OnlySQL
    patient = patient or not config().fallback or any(map(needs_index, spec.filters))
    tracker = tracker_of(connection)
    copy = health.for_reading(mirror, patient, unsure, tracker.is_pinned)
    tracker.unsure.discard(mirror.schema)
    return copy


def needs_index(node: Node) -> bool:
    """Tell whether a filter has a lookup that SQL lacks."""
    return any(type(each) is Lookup and each.terms and not each.sql for each in node.walk())


def allow_fallback(schema: Schema, alias: str, failure: IndexUnavailable) -> None:
    """Raise the failure, or report that SQL will answer."""
    if in_test_case(connections[alias]):
        return
    if not config().fallback:
        raise IndexUnavailable(*failure.args) from failure
    logger.warning("SQL answers for %s: %s", schema.label, failure)
    fallback_used.send_robust(schema.model, using=alias, reason=str(failure), declarations=())

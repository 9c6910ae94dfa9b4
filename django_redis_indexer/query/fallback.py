"""What is raised, logged and recorded when SQL answers, and the reads that a write makes."""

import logging
from collections.abc import Callable
from contextvars import ContextVar
from functools import lru_cache, partial, wraps
from inspect import getattr_static, iscoroutinefunction, isfunction
from typing import Any

from django.db import connections

from ..conf import Config, config
from ..db.connections import in_test_case
from ..exceptions import IndexUnavailable, NotIndexed
from ..schema.binding import Schema
from ..signals import fallback_used
from ..storage.steps import Steps
from ..sync import usage
from .advice import declarations_in, obstacle_in


class OnlySQL(Exception):
    """SQL must answer this read. It is not an error, and never reaches the caller.

    The argument, if any, is advice to record for `advise`.
    """


logger = logging.getLogger("django_redis_indexer.query")
# Set within a project's own method that writes. It may save what it reads, so SQL answers.
writing: ContextVar[bool] = ContextVar("redis_indexer_writing", default=False)


def refuse_or_report(schema: Schema, alias: str, error: NotIndexed) -> Steps[None]:
    settings, reason = config(), error.args[0]
    yield partial(note_lacking, schema, alias, reason)
    if settings.strict:
        raise error
    _warn_once(settings, schema.label, str(error))
    if fallback_used.receivers:
        details = {"using": alias, "reason": str(error), "declarations": declarations_in(reason)}
        yield partial(fallback_used.send_robust, schema.model, **details)


def refusal(schema: Schema, alias: str, reason: str) -> NotIndexed:
    """Return the error for a query that SQL cannot or may not answer either."""
    note_lacking(schema, alias, reason)
    return NotIndexed(reason)


def note_lacking(schema: Schema, alias: str, reason: str) -> None:
    usage.note_lacking(schema.label, alias, obstacle_in(reason), declarations_in(reason))


@lru_cache(maxsize=4096)
def _warn_once(settings: Config, label: str, reason: str) -> None:
    """A reason has no values in it, so it stands for a shape of query."""
    logger.warning("SQL answers for %s: %s", label, reason)


def writing_methods(cls: type[Any], skip: tuple[type[Any], ...]) -> dict[str, Any]:
    """Wrap the methods that alter data, except those which ``cls`` inherits from ``skip``."""
    marked = {
        name
        for step in cls.__mro__
        for name, member in vars(step).items()
        if isfunction(member) and getattr(member, "alters_data", False)
    }
    methods = {name: getattr_static(cls, name) for name in marked}
    return {
        name: _writing(method)
        for name, method in methods.items()
        if isfunction(method) and all(getattr(other, name, None) is not method for other in skip)
    }


def _writing(method: Callable[..., Any]) -> Callable[..., Any]:
    def blocking(*args: object, **kwargs: object) -> object:
        token = writing.set(True)
        try:
            return method(*args, **kwargs)
        finally:
            writing.reset(token)

    async def awaiting(*args: object, **kwargs: object) -> object:
        token = writing.set(True)
        try:
            return await method(*args, **kwargs)
        finally:
            writing.reset(token)

    wrapper: Any = wraps(method)(awaiting if iscoroutinefunction(method) else blocking)
    wrapper.alters_data = True
    return wrapper  # type: ignore[no-any-return]


def allow_fallback(
    schema: Schema, alias: str, failure: IndexUnavailable, always: bool = False
) -> None:
    """Raise the failure, or report that SQL will answer."""
    if in_test_case(connections[alias]):
        return
    if not (always or config().fallback):
        raise IndexUnavailable(*failure.args) from failure
    logger.warning("SQL answers for %s: %s", schema.label, failure)
    fallback_used.send_robust(schema.model, using=alias, reason=str(failure), declarations=())

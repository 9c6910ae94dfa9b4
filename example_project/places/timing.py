"""How long an answer took, and whether Redis or SQL gave it."""

import time
from contextvars import ContextVar
from typing import NamedTuple

from django.conf import settings
from django.db.models import QuerySet
from django.dispatch import receiver

from django_redis_indexer.signals import query_executed

_source = ContextVar("source")


class Timing(NamedTuple):
    label: str
    code: str
    ms: float
    source: str


@receiver(query_executed)
def _note_source(source, **kwargs):
    imitation = settings.REDIS_INDEXER["URL"] == "memory://"
    _source.set("SQL" if source == "sql" else "memory://" if imitation else "Redis")


def measure(label, code, ask):
    """Return what `ask` returns and its Timing, which includes making any model instances."""
    started = time.perf_counter()
    answer = ask()
    if isinstance(answer, QuerySet):
        answer = list(answer)
    return answer, Timing(label, code, (time.perf_counter() - started) * 1000, _source.get())

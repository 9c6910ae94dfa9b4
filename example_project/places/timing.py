"""What a query was, how long it took, and whether Redis or SQL answered it."""

import re
import time
from contextvars import ContextVar
from functools import partial
from typing import NamedTuple

from django.conf import settings
from django.db.models import QuerySet
from django.dispatch import receiver

from django_redis_indexer import Facet
from django_redis_indexer.signals import fallback_used, query_executed

_source = ContextVar("source")


class Timing(NamedTuple):
    label: str
    code: str
    ms: float
    source: str


@receiver(query_executed)
def _note_redis(source, **kwargs):
    if source == "redis":
        _source.set("memory://" if settings.REDIS_INDEXER["URL"] == "memory://" else "Redis")


@receiver(fallback_used)
def _note_sql(**kwargs):
    _source.set("SQL")


def measure(ask):
    """Return what `ask` returns, its milliseconds with any making of instances, and its source."""
    _source.set("Python")  # A query that can match nothing, as for "!!!", goes to no server.
    started = time.perf_counter()
    answer = ask()
    if isinstance(answer, QuerySet):
        answer = list(answer)
    return answer, (time.perf_counter() - started) * 1000, _source.get()


class Timed:
    """
    Stands in for a QuerySet, and notes each query's Python and time for the page to show.

    A site that shows neither would use `Place.redis_objects` wherever this one uses a Timed.
    """

    # Several queries build on these, so the page shows each once, under a name.
    # A filter for one row serves one query, and gets no name.
    VARIABLES = {"filter": "filtered", "search": "found"}

    def __init__(self, rows, code=None, parent=None):
        self.rows, self.code = rows, code or f"{rows.model.__name__}.redis_objects"
        self.steps, self.timings = (parent.steps, parent.timings) if parent else ([], [])

    def __getattr__(self, method):
        return partial(self._call, method)

    def __getitem__(self, span):
        if span.start == span.stop:
            return []
        return self._run("Page", f"[{span.start}:{span.stop}]", lambda: self.rows[span])

    def __iter__(self):
        return iter(self._run("Rows", "", self.rows.all))

    def _call(self, method, *args, **kwargs):
        written = [*map(_short, args), *(f"{name}={value!r}" for name, value in kwargs.items())]
        code = f".{method}({', '.join(written)})"
        call = partial(getattr(self.rows, method), *args, **kwargs)
        if method in ("facets", "suggest"):
            return self._run(method.title(), code, call)
        if not written:
            return self
        variable = None if "pk" in kwargs else self.VARIABLES.get(method)
        if variable:
            self.steps.append(f"{variable} = {self.code}{code}")
        return Timed(call(), variable or self.code + code, self)

    def _run(self, label, code, ask):
        answer, ms, source = measure(ask)
        self.timings.append(Timing(label, self.code + code, ms, source))
        return answer


def _short(argument):
    text = repr(argument)
    return re.sub(r"field=|, \w+=None", "", text) if isinstance(argument, Facet) else text

"""A panel for django-debug-toolbar."""

from collections.abc import Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from debug_toolbar.panels import Panel
from django.core.exceptions import FieldError
from django.db.models import Model
from django.http import HttpRequest, HttpResponseBase
from django.template.defaultfilters import pluralize

from ..exceptions import IndexUnavailable
from ..query.evaluation import Evaluation
from ..query.queryset import RedisQuerySet
from ..schema.proposals import merged
from ..signals import fallback_used, query_executed
from ..storage.steps import run

if TYPE_CHECKING:
    from debug_toolbar._stubs import GetResponse
    from debug_toolbar.toolbar import DebugToolbar

__all__ = ["RedisIndexPanel"]

# Signals reach the panels of all the requests that are being served.
_recording: ContextVar["RedisIndexPanel | None"] = ContextVar("redis_index_panel", default=None)
_NOT_A_FAILURE = "Nothing failed. SQL answers after a transaction's own writes, for example."


class RedisIndexPanel(Panel):
    """Shows each RedisManager query: whether Redis or SQL answered, its time and its plan."""

    title = "Redis indexes"
    template = "django_redis_indexer/panel.html"
    is_async = True

    def __init__(self, toolbar: "DebugToolbar", get_response: "GetResponse") -> None:
        super().__init__(toolbar, get_response)
        self._queries: list[dict[str, Any]] = []
        self._reasons: dict[type[Model] | None, tuple[str, Sequence[str]]] = {}
        self._wanted: dict[str, list[str]] = {}  # The declarations to add, by manager.

    @property
    def nav_subtitle(self) -> str:
        stats = self.get_stats()
        count, from_sql = len(stats.get("queries", ())), stats.get("from_sql")
        text = f"{count} quer{pluralize(count, 'y,ies')} in {stats.get('time', 0):.2f} ms"
        return f"{text}, {from_sql} by SQL" if from_sql else text

    def enable_instrumentation(self) -> None:
        _recording.set(self)
        query_executed.connect(self._record_query)
        fallback_used.connect(self._record_fallback)

    def disable_instrumentation(self) -> None:
        query_executed.disconnect(self._record_query)
        fallback_used.disconnect(self._record_fallback)
        _recording.set(None)

    def _record_fallback(
        self, sender: type[Model], reason: str, declarations: Sequence[str], **kwargs: object
    ) -> None:
        if _recording.get() is self:
            self._reasons[sender._meta.concrete_model] = reason, declarations

    def _record_query(
        self,
        sender: type[Model],
        queryset: RedisQuerySet[Model],
        operation: str,
        source: str,
        duration: float,
        **kwargs: object,
    ) -> None:
        if _recording.get() is self:
            reason, wanted = self._reasons.pop(sender._meta.concrete_model, (_NOT_A_FAILURE, ()))
            schema = queryset._redis_schema
            manager = f"{schema.model._meta.object_name}.{schema.name}"
            self._wanted.setdefault(manager, []).extend(wanted)
            self._queries.append(
                {
                    "index": schema.label,
                    "operation": operation,
                    "source": "Redis" if source == "redis" else "SQL",
                    "time": duration * 1000,
                    "plan": _plan(queryset, operation) if source == "redis" else reason,
                }
            )

    def generate_stats(self, request: HttpRequest, response: HttpResponseBase) -> None:
        time = sum(query["time"] for query in self._queries)
        from_sql = sum(query["source"] == "SQL" for query in self._queries)
        self.record_stats({"queries": self._queries, "time": time, "from_sql": from_sql})
        advice = {name: list(merged((d, 1) for d in own)) for name, own in self._wanted.items()}
        self.record_stats({"advice": [pair for pair in advice.items() if pair[1]]})

    def generate_server_timing(self, request: HttpRequest, response: HttpResponseBase) -> None:
        self.record_server_timing("time", self.title, self.get_stats().get("time", 0))


def _plan(queryset: RedisQuerySet[Model], operation: str) -> str:
    """Only a fetch has an order to plan for."""
    try:
        return run(Evaluation(queryset, ordered=operation == "fetch").explain())
    except (IndexUnavailable, FieldError) as error:
        return f"The plan is not available: {error}"

"""The state of a RedisQuerySet, and what lets Django treat it as any QuerySet.

Building Django's Query takes as long as Redis takes to answer, so it is built only when
something asks for it. Code that then changes it, as prefetching does, gets plain SQL.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any, Self, TypeVar

from asgiref.sync import iscoroutinefunction, markcoroutinefunction
from django.db.models import Model, QuerySet

from ..indexes.schema import Schema
from .evaluation import Evaluation
from .fallback import Origin
from .ordering import Order
from .shapes import Shape
from .spec import Spec

M = TypeVar("M", bound=Model)
Method = TypeVar("Method", bound=Callable[..., Any])

# The parts of a Query that Django, or code like it, changes in place.
_WATCHED = (
    *("low_mark", "high_mark", "order_by", "default_ordering", "standard_ordering", "group_by"),
    *("distinct", "distinct_fields", "combinator", "select_for_update", "select_related"),
    *("values_select", "deferred_loading"),
)


def unless_changed(method: Method) -> Method:
    """Leave the call to Django's own method if ``query`` has been changed."""

    @wraps(method)
    def guarded(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if self._built is not None and self._became_plain():
            return getattr(self, method.__name__)(*args, **kwargs)
        return method(self, *args, **kwargs)

    if iscoroutinefunction(method):
        markcoroutinefunction(guarded)
    return guarded  # type: ignore[return-value]


def _snapshot(query: Any) -> tuple[Any, ...]:
    sizes = map(len, (query.where.children, query.annotations, query.extra))
    return id(query.where), *sizes, *(getattr(query, name) for name in _WATCHED)


class LazyQuerySet(QuerySet[M]):
    _spec: Spec
    _shape = Shape()
    _distinct = False  # No row is ever repeated, but its values() may be.
    _built: tuple[Any, tuple[Any, ...]] | None = None  # The Query, and how it was when built.

    _db: str | None
    _fields: tuple[str, ...] | None
    _hints: dict[str, Any]
    _prefetch_done: bool
    _prefetch_related_lookups: tuple[Any, ...]

    @classmethod
    def of(cls, model: type[M], schema: Schema) -> Self:
        made = object.__new__(cls)
        vars(made).update(vars(QuerySet(model)), _spec=Spec(schema))
        del vars(made)["_query"]
        return made

    def _with(self, spec: Spec) -> Self:
        other = object.__new__(type(self))
        other.__dict__ = fields = self.__dict__.copy()
        fields["_spec"], fields["_prefetch_done"] = spec, False
        fields["_result_cache"] = fields["_built"] = None
        if "_fetch_all" in fields:  # REST framework forbids a view's own QuerySet to be evaluated.
            del fields["_fetch_all"]
        return other

    def _unsliced(self, verb: str) -> Spec:
        if self._spec.sliced:
            raise TypeError(f"Cannot {verb} a query once a slice has been taken.")
        return self._spec

    @unless_changed
    def _clone(self) -> Self:
        return self._with(self._spec)

    def __deepcopy__(self, memo: Any) -> Self:
        return self._clone()

    def __copy__(self) -> Self:
        return self._clone()

    @unless_changed
    def __reduce_ex__(self, protocol: Any) -> Any:
        """Pickle the rows, as Django does, in a plain QuerySet."""
        plain = self._plain()
        plain._result_cache, plain._prefetch_done = list(self), True
        return object.__new__, (QuerySet,), plain.__getstate__()

    def _add_hints(self, **hints: Any) -> None:
        """Django calls this as it begins to prefetch with a QuerySet."""
        self._hints = self._hints | hints
        if self._built is not None and not self._became_plain():
            self._built = None

    def _not_support_combined_queries(self, operation_name: str) -> None:
        """Spare building the Query for this check, since union() returns a plain QuerySet."""
        if self._built is not None and self._became_plain():
            self._not_support_combined_queries(operation_name)

    def to_queryset(self) -> QuerySet[M]:
        """Return a plain QuerySet of the same rows, in the same order."""
        if self._built is not None and self._became_plain():
            return self.all()
        return self._plain()  # type: ignore[no-any-return]

    def _plain(self, order: Order | None = None) -> Any:
        evaluation = Evaluation(self)
        # As given: telling a replica from a primary takes a query, and callers may be async.
        evaluation.alias = self._db or evaluation.alias
        rows: Any = evaluation.in_sql(order=order)
        rows.query.distinct, rows.query.origin = self._distinct, None
        return rows

    def _as_stated(self) -> Any:
        """Leave out the key that breaks ties, which would change a distinct() or a grouping."""
        rows = self._plain(self._spec.order or ())
        rows.query.standard_ordering = not self._spec.reverse
        return rows

    def _as_part(self) -> Any:
        """Return the plain QuerySet that stands for this one within another."""
        whole_order = self._spec.sliced or "instance" in self._hints
        return self._plain() if whole_order else self._as_stated()

    @property
    def query(self) -> Any:
        built = self._built
        if built is None:
            # One assignment, since threads share the QuerySets that views and forms declare.
            query = self._as_part().query
            query.origin = Origin(spec=self._spec)
            built = self._built = query, _snapshot(query)
        return built[0]

    @query.setter
    def query(self, query: Any) -> None:
        self._built = query, ()
        self._became_plain()
        self.query = query

    _query = query

    def _became_plain(self) -> bool:
        built, fields = self._built, vars(self)
        if built is None or _snapshot(built[0]) == built[1]:
            return False
        self.__class__ = QuerySet  # type: ignore[assignment]
        # Django changes these in place, and every QuerySet of the manager has shared them.
        for name in fields.keys() & {"_hints", "_known_related_objects"}:
            fields[name] = dict(fields[name])
        for name in ("_spec", "_shape", "_distinct", "_built"):
            fields.pop(name, None)
        fields["_query"], built[0].origin = built[0], None
        return True

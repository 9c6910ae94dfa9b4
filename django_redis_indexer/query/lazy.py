"""The part of RedisQuerySet that lets Django treat it as any QuerySet.

Building Django's Query takes as long as Redis takes to answer, so it is built only when
something asks for it. Code that then changes it, as prefetching does, gets plain SQL.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any, Self, TypeVar

from asgiref.sync import iscoroutinefunction, markcoroutinefunction
from django.db.models import Model, QuerySet

from ..indexes.base import SortKey
from ..indexes.schema import Schema
from .evaluation import Evaluation
from .shapes import Shape
from .spec import Spec

M = TypeVar("M", bound=Model)
Method = TypeVar("Method", bound=Callable[..., Any])


def unless_changed(method: Method) -> Method:
    @wraps(method)
    def guarded(self: Any, *args: Any, **kwargs: Any) -> Any:
        if self._built is not None and self._became_plain():
            return getattr(self, method.__name__)(*args, **kwargs)
        return method(self, *args, **kwargs)

    if iscoroutinefunction(method):
        markcoroutinefunction(guarded)
    return guarded  # type: ignore[return-value]


def _in_sql(name: str, writes: bool = False) -> Any:
    @wraps(getattr(QuerySet, name))
    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        evaluation = Evaluation(self)
        if not writes:
            return getattr(evaluation.in_sql(order=self._stated_order()), name)(*args, **kwargs)
        self._result_cache = None
        rows = evaluation.in_sql() if self._shape.calls else evaluation.unordered_sql()
        return getattr(rows, name)(*args, **kwargs)

    return unless_changed(method)


def _shaping(name: str) -> Any:
    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        shape = self._shape.then(self.model, self._spec.measures, name, args, kwargs)
        if not shape.keeps_rows():
            return getattr(Evaluation(self).in_sql(order=self._stated_order()), name)(
                *args, **kwargs
            )
        other = self._with(self._spec)
        other._shape, other._fields = shape, shape.sample._fields
        other._iterable_class = shape.sample._iterable_class
        return other

    method.__name__ = name
    return unless_changed(method)


def _snapshot(query: Any) -> tuple[Any, ...]:
    sizes = map(len, (query.where.children, query.annotations, query.extra))
    marks = query.low_mark, query.high_mark, query.order_by, query.standard_ordering
    flags = query.distinct, query.combinator, query.select_for_update, query.select_related
    return id(query.where), *sizes, *marks, *flags, query.values_select, query.deferred_loading


class LazyQuerySet(QuerySet[M]):
    _spec: Spec
    _db: str | None
    _fields: tuple[str, ...] | None
    _shape = Shape()
    _built: Any = None
    _as_built: tuple[Any, ...]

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
        return other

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
        plain: Any = Evaluation(self).in_sql()
        plain._result_cache, plain._prefetch_done = list(self), True
        return object.__new__, (QuerySet,), plain.__getstate__()

    def _stated_order(self) -> tuple[SortKey, ...] | None:
        """Leave out the key that breaks ties, which would change a distinct() or a grouping."""
        spec = self._spec
        if spec.sliced:
            return None
        return tuple(SortKey(by, descending != spec.reverse) for by, descending in spec.order or ())

    @property
    def query(self) -> Any:
        if self._built is None:
            self._built = Evaluation(self).in_sql(order=self._stated_order()).query
            self._as_built = _snapshot(self._built)
        return self._built

    @query.setter
    def query(self, query: Any) -> None:
        self._built, self._as_built = query, ()
        self._became_plain()
        self.query = query

    _query = query

    def _became_plain(self) -> bool:
        if _snapshot(self._built) == self._as_built:
            return False
        fields = vars(self)
        self.__class__ = QuerySet  # type: ignore[assignment]
        fields["_query"] = fields.pop("_built")
        for name in ("_spec", "_shape", "_as_built"):
            fields.pop(name, None)
        return True

    values, values_list = _shaping("values"), _shaping("values_list")
    only, defer = _shaping("only"), _shaping("defer")
    annotate, alias = _shaping("annotate"), _shaping("alias")
    select_related = _shaping("select_related")
    if hasattr(QuerySet, "fetch_mode"):
        fetch_mode = _shaping("fetch_mode")

    union, intersection = _in_sql("union"), _in_sql("intersection")
    difference, select_for_update = _in_sql("difference"), _in_sql("select_for_update")
    dates, datetimes, extra, raw = map(_in_sql, ("dates", "datetimes", "extra", "raw"))

    # Writes choose their rows in SQL, as they are at that moment.
    update, delete = _in_sql("update", True), _in_sql("delete", True)
    create, bulk_create = _in_sql("create", True), _in_sql("bulk_create", True)
    bulk_update, get_or_create = _in_sql("bulk_update", True), _in_sql("get_or_create", True)
    update_or_create = _in_sql("update_or_create", True)

"""``expression=``: a value that the database computes, under a name that acts as a field's does."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

from django.conf import settings
from django.core.exceptions import FieldError
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models import (
    BigIntegerField,
    Case,
    DecimalField,
    Exists,
    F,
    Field,
    Func,
    IntegerField,
    Model,
    OuterRef,
    Q,
    QuerySet,
    Value,
    When,
)
from django.db.models.expressions import RawSQL
from django.db.models.lookups import Exact
from django.db.models.sql import Query, UpdateQuery
from django.db.models.sql.compiler import SQLCompiler
from django.utils import timezone

from ..storage.encoding import has_conversion, value_field

# So that SQL compares the very value that the driver gives, and the index holds.
_AS_READ = {
    ("DecimalField", "sqlite"): "CAST(CAST({} AS TEXT) AS NUMERIC)",
    ("FloatField", "postgresql"): "({})::double precision",
    ("BigIntegerField", "postgresql"): "trunc(({})::numeric)",
    ("BigIntegerField", "sqlite"): "CAST({} AS INTEGER)",
    ("BigIntegerField", "mysql"): "TRUNCATE({}, 0)",
    ("DurationField", "sqlite"): "CAST({} AS INTEGER)",
    ("DurationField", "mysql"): "TRUNCATE({}, 0)",
}


class ComputedField(Field):
    """The field of an ``expression=``. The model lacks it, and only a NamingQuery resolves it."""

    in_python = False

    def __init__(self, schema: Any, name: str, expression: Any) -> None:
        super().__init__(null=True)
        self.set_attributes_from_name(name)
        self.schema, self.model, self.expression = schema, schema.model, expression
        value = _as_value(self.model, expression) if isinstance(expression, Q) else expression
        rows = QuerySet[Any](self.model).values("pk").annotate(computed_value=value)
        self.query: Any = rows.values("computed_value").order_by().query
        # These aliases cannot clash with those of an outer query.
        self.query.change_aliases({a: f"computed{n}" for n, a in enumerate(self.query.alias_map)})
        self.query.subquery = True
        self.query = _with_total_orders(self.query)
        self.value = self.query.annotations["computed_value"]
        self.value_field = widened(value_field(self.value.output_field))
        joins = sum(map(bool, self.query.alias_refcount.values())) > 1
        nested = getattr(self.value, "contains_subquery", False) or isinstance(self.value, Query)
        self.is_local = not (joins or nested or self.value.contains_aggregate)

    def __reduce__(self) -> tuple[Any, ...]:
        return _field_of, (self.schema, self.name)

    def get_col(self, alias: Any, output_field: Any = None) -> Any:
        return Computed(self, alias)


def _field_of(schema: Any, name: str) -> Any:
    return schema.computed[name]


def _as_value(model: type[Model], test: Q) -> Case | Exists:
    """Return what is True for the rows that filter() gives, and False for all others."""
    plain, query = Case(When(test, then=True), default=False), Query(model)
    if not plain.resolve_expression(query).contains_aggregate and len(query.alias_map) > 1:
        return _passes(model, without_exclusions(model, test))
    return plain


def _passes(model: type[Model], test: Q) -> Exists:
    return Exists(QuerySet(model).filter(test).filter(pk=OuterRef("pk")))


def without_exclusions(model: type[Model], test: Any, negated: bool = False) -> Any:
    """Make the subquery for each negated lookup through a to-many relation.

    For a generic relation, Django's subquery would query the content type straight away.
    """
    if isinstance(test, Q):
        children = [without_exclusions(model, c, negated != test.negated) for c in test.children]
        return Q.create(children, test.connector, test.negated)
    query: Any = Query(model)
    if negated and type(test) is tuple:
        query.add_q(Q(test))
    joins = (getattr(table, "join_field", None) for table in query.alias_map.values())
    return _passes(model, Q(test)) if any(getattr(j, "multiple", False) for j in joins) else test


def _with_total_orders(part: Any) -> Any:
    """Return a copy in which no subquery leaves it to the database which rows it takes.

    Among rows that tie, the database's choice may change with a write to any column, or with none.
    """
    if isinstance(part, Query):
        query: Any = part.clone()
        query.where = _with_total_orders(query.where)
        query.annotations = {k: _with_total_orders(v) for k, v in query.annotations.items()}
        query.order_by = tuple(map(_with_total_orders, query.order_by))
        if isinstance(query.group_by, tuple):
            query.group_by = tuple(map(_with_total_orders, query.group_by))
        if chooses_rows(query) and not query.extra_order_by:
            query.order_by, query.has_total_order = _total_order(query), True
        return query
    sources = part.get_source_expressions() if hasattr(part, "get_source_expressions") else []
    ordered = list(map(_with_total_orders, sources))
    if any(new is not old for new, old in zip(ordered, sources, strict=True)):
        part = part.copy()
        part.set_source_expressions(ordered)
    return part


def chooses_rows(query: Query) -> bool:
    """Tell whether a query's values depend on its order. Exists() selects only a constant."""
    values = [*query.select, *query.annotation_select.values()]
    varies = query.default_cols or not all(type(value) is Value for value in values)
    return varies and bool(query.is_sliced or query.distinct_fields)


def _total_order(query: Any) -> tuple[Any, ...]:
    grouped = query.group_by is not None
    inherited = query.get_meta().ordering if query.default_ordering and not grouped else ()
    ties = list(query.distinct_fields)
    # Sorting by the key would split groups, and an annotation may be an aggregate in raw SQL.
    by_key = ties or not (grouped or query.distinct or query.annotation_select)
    if by_key:
        ties.append("pk")
    if not by_key or len(query.alias_map) > 1:
        ties += query.selected or ["pk"]
    return (*(query.order_by or inherited), *map(F, ties))


def widened(field: Field) -> Field:
    """A sum or an average has the type of its column, and need not fit in it."""
    if has_conversion(field):
        return field
    if isinstance(field, DecimalField):
        return _AnyDecimal(decimal_places=field.decimal_places)
    return BigIntegerField() if isinstance(field, IntegerField) else field


class _AnyDecimal(DecimalField):
    has_more_places = True

    def get_internal_type(self) -> str:
        return "DecimalField"


class Computed(Func):
    """An expression's value for a row: inline if it reads only that row, else a subquery."""

    def __init__(self, target: ComputedField, alias: str) -> None:
        parts: list[Any] = [field.get_col(alias) for field in target.model._meta.pk_fields]
        if target.is_local:
            parts.append(target.value.relabeled_clone({"computed0": alias}))
        super().__init__(*parts, output_field=target.value_field)
        self.target = target

    @property
    def alias(self) -> Any:
        return self.source_expressions[0].alias  # type: ignore[attr-defined]

    @property
    def convert_value(self) -> Any:
        return getattr(self.target.value, "convert_value", None) or super().convert_value

    def as_sql(
        self,
        compiler: SQLCompiler,
        connection: BaseDatabaseWrapper,
        *args: object,
        **kwargs: object,
    ) -> Any:
        target, parts = self.target, self.source_expressions
        if target.in_python:
            raise FieldError(f"Python computes {target.name!r}, so this SQL cannot use it.")
        value: Any = parts[-1] if target.is_local else target.query.clone()
        keys = () if target.is_local else zip(target.model._meta.pk_fields, parts, strict=True)
        for field, key in keys:
            outer = RawSQL(*compiler.compile(key))
            value.where.add(Exact(field.get_col("computed0"), outer), Q.AND)
        # The value must be the same whichever time zone is active.
        with timezone.override(None) if settings.USE_TZ else nullcontext():
            sql, params = compiler.compile(value)
        form = _AS_READ.get((self.output_field.get_internal_type(), connection.vendor), "({})")
        return form.format(sql), tuple(params)


class NamingQuery(Query):
    """Accepts the name of an index's expression wherever Django accepts a field's name."""

    index_schema: Any = None

    def computed_field(self, name: str) -> Any:
        return self.index_schema.computed.get(name)

    def names_to_path(self, names: Sequence[str], opts: Any, *args: Any, **kwargs: Any) -> Any:
        is_free = self.index_schema and names and names[0] not in self.annotations
        field = self.computed_field(names[0]) if is_free else None
        whole = len(names) == 1 or not kwargs.get("fail_on_missing")
        table = field and field.model._meta.concrete_model
        if field and whole and opts.concrete_model in (table, *self.index_schema.children):
            is_own = opts.concrete_model is table
            return (
                [] if is_own else opts.get_path_to_parent(table),
                field,
                (field,),
                list(names[1:]),
            )
        return super().names_to_path(names, opts, *args, **kwargs)

    def chain(self, klass: Any = None) -> Any:
        names = self.index_schema and self.index_schema.computed
        return super().chain(_NamingUpdate if klass is UpdateQuery and names else klass)


class _NamingUpdate(NamingQuery, UpdateQuery):
    pass


def every_row(schema: Any, model: type[Model] | None = None) -> QuerySet[Any]:
    """Return a plain QuerySet that knows the names of a schema's expressions."""
    query = NamingQuery(model or schema.model)
    query.index_schema = schema
    return QuerySet(query.model, query)


def is_overridden(annotations: Mapping[str, Any], path: str) -> bool:
    """Tell whether an annotation takes a name, and is anything but the expression of that name."""
    found = annotations.get(name := path.partition("__")[0])
    return found is not None and not (isinstance(found, Computed) and found.target.name == name)


@dataclass(frozen=True)
class AsIndexed:
    """Wraps a lookup's value, to have SQL compare it as an index of this kind of values does."""

    value: Any
    kind: str


def expression_for(query: Query, name: str) -> Any:
    """Return the expression that a name stands for, and add its joins to the query."""
    return query.resolve_ref(name)


def selected_by(expression: object) -> list[Any] | None:
    """Return what a subquery selects, or None for any other expression."""
    if not isinstance(expression, Query):
        return None
    return [*expression.select, *expression.annotation_select.values()]


def has_aggregate_or_window(model: type[Model], condition: Q) -> bool:
    """Raise what filter() would if the condition is not valid."""
    query: Any = Query(model)
    query.add_q(without_exclusions(model, condition))
    return bool(query.where.contains_aggregate or query.where.contains_over_clause)

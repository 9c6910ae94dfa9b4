"""Call the functions of ``compute=`` for some rows, but only where what they read has changed.

A record has a digest of the columns that each function read. It is taken from the very instances
that the function gets, so it cannot be of another moment than the value is.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import cache, partial
from hashlib import blake2b
from typing import Any, Literal, NamedTuple

from django.conf import settings
from django.core.exceptions import ObjectDoesNotExist
from django.db import InterfaceError, OperationalError, connections
from django.db.models import (
    ExpressionWrapper,
    F,
    Field,
    ForeignObject,
    ForeignObjectRel,
    ManyToManyField,
    Model,
    Prefetch,
    QuerySet,
)
from django.utils import timezone, translation

from ..compat.descriptions import described
from ..compat.queries import outline
from ..engine.structures import Values
from ..exceptions import IndexUnavailable
from ..schema.binding import Schema
from ..schema.functions import FunctionField
from ..schema.paths import split_path
from ..storage.encoding import END, encode_text, has_conversion
from .caches import uncached
from .connections import Connection, error_code, savepoint
from .rows import require_about_a_value

FieldPath = tuple[Any, ...]  # The relations that lead to a column, and then its field.
RowsOf = Callable[[type[Model], Sequence[str]], QuerySet[Any]]  # Those that have some ids.
# The codes of a lock timeout, a deadlock or a cancelled statement, in each database.
_BUSY = {"55P03", "57014", "40001", "40P01", 1205, 1213, 5, 6}
_AS_STORED = "redis_indexer_stored_"
_PLAIN = {str, int, bool, float, type(None)}  # Their repr() describes them.
_has_conversion = cache(has_conversion)


class NotComputed(IndexUnavailable):
    """A row needs a new value, and the caller should not wait for the function."""


class Reuse(NamedTuple):
    """The records that Redis has, and what to do for a row whose values they do not supply."""

    records: Mapping[str, str]
    otherwise: Literal["call", "skip", "raise"] = "call"
    only: Sequence[FunctionField] | None = None  # If given, the others' cells are left blank.
    is_alike: bool = False  # The records are of this very schema, so that they have every cell.


@dataclass
class Outcome:
    """What the functions make of one row."""

    values: Values = field(default_factory=dict)
    errors: dict[str, str] = field(default_factory=dict)
    reused: dict[int, str] = field(default_factory=dict)  # Cells, by position.
    is_skipped: bool = False

    def finish(self, record: str) -> str:
        slots = enumerate(record.split(END))
        return (
            END.join([self.reused.get(at, slot) for at, slot in slots]) if self.reused else record
        )


def outcomes(
    schema: Schema,
    connection: Connection,
    ids: Mapping[type[Model], Sequence[str]],
    rows_of: RowsOf,
    reuse: Reuse | None,
) -> dict[str, Outcome]:
    """``ids`` are by the model whose instance a row is: the schema's, or one of its children."""
    found: defaultdict[str, Outcome] = defaultdict(Outcome)
    functions = schema.functions if reuse is None or reuse.only is None else reuse.only
    if not functions:
        return found
    with _outside_any_request(connection):
        for model, own in ids.items():
            for row_id, loaded in _instances(functions, connection, model, own, rows_of):
                held = reuse and reuse.records.get(row_id)
                row = _Row(schema, connection, loaded, held.split(END) if held else None)
                found[row_id] = row.outcome(functions, reuse.otherwise if reuse else "call")
    return found


class _Row(NamedTuple):
    schema: Schema
    connection: Connection
    instance: Model | Exception  # The exception, if loading the row failed.
    held: Sequence[str] | None  # Its slots in Redis.

    def outcome(self, functions: Sequence[FunctionField], otherwise: str) -> Outcome:
        found = Outcome()
        if isinstance(instance := self.instance, Exception):
            return Outcome(errors={each.name: repr(instance) for each in functions})
        # All of them first, since a function may change the instance.
        read = cache(partial(_values_at, instance))  # Several may read one column.
        found.values = {each.inputs: _digest(each, instance, read) for each in functions}
        for function in functions:
            if self._reuse(function, found):
                continue
            if otherwise == "raise":
                raise NotComputed(f"{self.schema.label} is computing {function.name!r}.")
            if otherwise == "skip":
                return Outcome(is_skipped=True)
            try:
                with savepoint(self.connection):
                    found.values[function.name] = function.value_for(instance)
            except Exception as error:
                _require_about_the_row(self.connection, error)
                found.errors[function.name] = repr(error)
        return found

    def _reuse(self, function: FunctionField, found: Outcome) -> bool:
        schema, held = self.schema, self.held
        at = schema.cells[function.inputs].position
        if not held or len(held) <= at or held[at] != found.values[function.inputs]:
            return False
        cells, unreadable = schema.function_cells[function.name], schema.unreadable_in(held)
        found.reused |= {cell.position: held[cell.position] for cell in cells}
        for name in (function.name, *(cell.name for cell in cells)):
            if encode_text(name) in unreadable:
                found.errors[name] = "It failed when it was last computed"
        return True


def _require_about_the_row(connection: Connection, error: Exception) -> None:
    """A lock, or the loss of this connection, says nothing of the row, which is tried again."""
    if isinstance(error, OperationalError | InterfaceError):
        is_busy = isinstance(error, OperationalError) and error.args and error_code(error) in _BUSY
        if is_busy or connection.connection is None or not connection.is_usable():
            raise error


@contextmanager
def _outside_any_request(connection: Connection) -> Iterator[None]:
    """The ORM must read by this very connection, which may see other rows than the thread's own."""
    alias = connection.alias
    usual, log = connections[alias], connection.queries_log
    # Unlogged, as is all of a sync, which would otherwise make assertNumQueries() flaky.
    connections[alias], connection.queries_log = connection, deque(maxlen=1)
    zone = timezone.override(None) if settings.USE_TZ else nullcontext()
    try:
        with uncached(), translation.override(settings.LANGUAGE_CODE), zone:
            yield
    finally:
        connections[alias], connection.queries_log = usual, log


# Loading.


def _instances(
    functions: Sequence[FunctionField],
    connection: Connection,
    model: type[Model],
    ids: Sequence[str],
    rows_of: RowsOf,
) -> list[tuple[str, Model | Exception]]:
    reads = {steps for each in functions for steps in _reads(each, model)}
    # A field's own conversion need not give the same twice: StreamField makes up missing ids.
    stored = {
        f"{_AS_STORED}{own.name}": ExpressionWrapper(F(own.name), Field())
        for own, *further in reads
        if not further and has_conversion(own) and not own.is_relation
    }
    rows = rows_of(model, ids).using(connection.alias).annotate(**stored).order_by()
    ways = sorted({steps[:n] for steps in reads for n in range(1, len(steps))}, key=len)
    try:
        with savepoint(connection):
            loaded = rows.prefetch_related(*(_prefetch(way, connection.alias) for way in ways))
            return [(functions[0].schema.key.id_for(row.pk), row) for row in loaded]
    except Exception as error:
        # A column that is missing until a migration has run must not cost the rows their values.
        require_about_a_value(error)
        if len(ids) == 1:
            return [(ids[0], error)]
    halves = ids[: len(ids) // 2], ids[len(ids) // 2 :]
    return [
        row for half in halves for row in _instances(functions, connection, model, half, rows_of)
    ]


@cache
def _reads(function: FunctionField, model: type[Model]) -> list[FieldPath]:
    """Return the ways to the columns that a function reads, from the instances of one model."""
    found = []
    for path in function.paths:
        steps = split_path(function.model, path)[0]
        while (
            getattr(steps[0], "parent_link", False)
            and (child := steps[0].related_model) in function.schema.children
        ):
            if not issubclass(model, child):
                break
            steps = steps[1:]
        else:
            found.append(tuple(steps))
    return found


def _accessor(relation: Field | ForeignObjectRel) -> str:
    return str(relation.accessor_name if isinstance(relation, ForeignObjectRel) else relation.name)


def _takes_queryset(relation: Field | ForeignObjectRel) -> bool:
    """django-taggit's relation takes no Prefetch queryset, so its order is unspecified."""
    return isinstance(relation, ForeignObject | ForeignObjectRel | ManyToManyField)


def _prefetch(way: FieldPath, alias: str) -> Prefetch:  # type: ignore[type-arg]
    lookup, relation = "__".join(map(_accessor, way)), way[-1]
    if not _takes_queryset(relation):
        return Prefetch(lookup)
    meta, is_to_many = relation.related_model._meta, relation.one_to_many or relation.many_to_many
    manager: Any = meta.default_manager if is_to_many else meta.base_manager
    rows = manager.using(alias)
    # The value must not depend on the order in which the database happens to find them.
    order = outline(rows.query).order_by or meta.ordering or ()
    return Prefetch(lookup, rows.order_by(*order, "pk"))


def _digest(function: FunctionField, instance: Model, read: Callable[[FieldPath], object]) -> str:
    values = list(map(read, _reads(function, instance._meta.concrete_model)))
    return blake2b(repr([instance._meta.label, values]).encode(), digest_size=12).hexdigest()


def _values_at(instance: Model, steps: FieldPath) -> object:
    first, *further = steps
    if not further:
        if (name := f"{_AS_STORED}{first.name}") in vars(instance):
            return described(vars(instance)[name])
        value = vars(instance).get(first.attname)
        value = first.value_to_string(instance) if _has_conversion(first) else value
        return value if type(value) in _PLAIN else described(value)
    try:
        related = getattr(instance, _accessor(first))
    except ObjectDoesNotExist:
        return None
    if not (first.one_to_many or first.many_to_many):
        return related and _values_at(related, tuple(further))
    found = [repr((row.pk, _values_at(row, tuple(further)))) for row in related.all()]
    return found if _takes_queryset(first) else sorted(found)

"""The primary key, which every model has an index on without declaring one."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from django.db.models import Q

from ..storage.encoding import NOT_NULL, SEP, decode_text, encode_text, equal_to, union
from .base import Values
from .columns import canonical_path
from .comparisons import BOUNDS, Comparisons
from .expressions import where
from .filters import Between, Lookup

if TYPE_CHECKING:
    from .schema import Schema


class PrimaryKey:
    """Turns keys into ids: strings that sort as the keys do, and hold no delimiter."""

    def __init__(self, schema: "Schema") -> None:
        self.fields: Sequence[Any] = schema.model._meta.pk_fields
        paths = [canonical_path(schema.model, field.name) for field in self.fields]
        self.columns = [schema.column(path) for path in paths]
        self.composite = len(self.columns) > 1
        if self.composite:
            self.cell = schema.cell("pk", self._compute)
            schema.answer("pk", None, exact=partial(self._compare, "exact"), isnull=self._isnull)
            schema.answer("pk", None, **{name: partial(self._compare, name) for name in BOUNDS})
            schema.answer("pk", None, **{"in": self._among})
        else:
            self.cell = schema.value_cell(self.columns[0])
            single = Comparisons(self.columns[0], self.cell, self.columns[0].codec.encode)
            lookups = {name: partial(single.compare, name) for name in BOUNDS}
            schema.answer("pk", range=single.range, **lookups)
        schema.orderings["pk"] = self.cell

    def id_of(self, key: Sequence[Any]) -> str:
        """``key`` has a value for each column, as the database holds it."""
        if not self.composite:
            return self.columns[0].encode(key[0])
        parts = (column.encode(value) for column, value in zip(self.columns, key, strict=True))
        return encode_text(SEP.join(parts))

    def key_of(self, row_id: str) -> tuple[Any, ...]:
        parts = decode_text(row_id).split(SEP) if self.composite else [row_id]
        return tuple(c.codec.decode(part) for c, part in zip(self.columns, parts, strict=True))

    def id_for(self, pk: Any) -> str:
        """``pk`` is as an instance or a caller has it."""
        if not self.composite:
            pk = (pk,)
        elif not isinstance(pk, tuple | list) or len(pk) != len(self.columns):
            raise ValueError(f"The primary key is a tuple of {len(self.columns)}, not {pk!r}.")
        return self.id_of([c.prepare(value) for c, value in zip(self.columns, pk, strict=True)])

    def _compute(self, values: Values) -> str:
        return self.id_of([values[column.path] for column in self.columns])

    def _compare(self, lookup: str, pk: Any) -> Lookup:
        span = BOUNDS.get(lookup, equal_to)(self.id_for(pk))
        sql = partial(self._sql, lookup, pk) if self._is_collated else None
        return Lookup(Between(self.cell, [span]), sql)

    @property
    def _is_collated(self) -> bool:
        return any(column.codec.kind in ("text", "ip", "uuid") for column in self.columns)

    def _sql(self, lookup: str, pk: Any, vendor: str) -> Q:
        """Compare column by column, since SQL would compare a tuple's text by its collation."""
        found = Q()
        for column, value in reversed(list(zip(self.columns, pk, strict=True))):
            equal = where(column, "exact", value)
            if lookup == "exact":
                found &= equal
            elif found:
                found = where(column, lookup[:2], value) | (equal & found)
            else:
                found = where(column, lookup, value)
        return found

    def _among(self, pks: Sequence[Any]) -> Lookup:
        def sql(vendor: str) -> Q:
            if pks and vendor == "mysql":
                return Q(*(self._sql("exact", pk, vendor) for pk in pks), _connector=Q.OR)
            return Q(pk__in=pks)

        test = Between(self.cell, union(equal_to(self.id_for(pk)) for pk in pks))
        return Lookup(test, sql if self._is_collated else None)

    def _isnull(self, value: bool) -> Lookup:
        if not isinstance(value, bool):
            raise ValueError("The QuerySet value for an isnull lookup must be True or False.")
        return Lookup(Between(self.cell, [] if value else [NOT_NULL]))

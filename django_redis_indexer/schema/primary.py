"""The primary key, which every model has an index on without declaring one."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from django.db.models import Q

from ..engine.filters import Between, Predicate
from ..engine.structures import Cell, Values
from ..storage.encoding import SEP, decode_text, encode_text, equal_to, union
from .as_indexed import where
from .filters import BOUNDS, Comparisons
from .paths import Column


class PrimaryKey:
    """Turns keys into ids: strings that sort as the keys do, and hold no delimiter."""

    cell: Cell  # Set by the schema.

    def __init__(self, fields: Sequence[Any], columns: Sequence[Column]) -> None:
        self.fields, self.columns, self.composite = fields, columns, len(columns) > 1

    def lookups(self) -> dict[str, Callable[[Any], Predicate]]:
        """Return the lookups of ``pk``. A single column gets its equality lookups elsewhere."""
        single = Comparisons(self.columns[0], self.cell, self.columns[0].codec.encode)
        if self.composite:
            compared = {name: partial(self._compare, name) for name in ("exact", *BOUNDS)}
            return {**compared, "in": self._among, "isnull": single.isnull}
        return {"range": single.range, **{name: partial(single.compare, name) for name in BOUNDS}}

    def id_of(self, key: Sequence[Any]) -> str:
        """``key`` has a value for each column, as the database holds it."""
        if not self.composite:
            return self.columns[0].encode(key[0])
        parts = (column.encode(value) for column, value in zip(self.columns, key, strict=True))
        return encode_text(SEP.join(parts))

    def key_of(self, row_id: str) -> tuple[Any, ...]:
        parts = decode_text(row_id).split(SEP) if self.composite else [row_id]
        return tuple(c.codec.decode(part) for c, part in zip(self.columns, parts, strict=True))

    def id_for(self, pk: object) -> str:
        """``pk`` is as an instance or a caller has it."""
        if not self.composite:
            pk = (pk,)
        elif not isinstance(pk, tuple | list) or len(pk) != len(self.columns):
            raise ValueError(f"The primary key is a tuple of {len(self.columns)}, not {pk!r}.")
        return self.id_of([c.prepare(value) for c, value in zip(self.columns, pk, strict=True)])

    def id_in(self, values: Values) -> str:
        return self.id_of([values[column.path] for column in self.columns])

    def _compare(self, lookup: str, pk: Sequence[object]) -> Predicate:
        span = BOUNDS.get(lookup, equal_to)(self.id_for(pk))
        sql = partial(self._sql, lookup, pk) if self._is_collated else None
        return Predicate(Between(self.cell, [span]), sql)

    @property
    def _is_collated(self) -> bool:
        return any(column.codec.kind in ("text", "ip", "uuid") for column in self.columns)

    def _sql(self, lookup: str, pk: Sequence[object], vendor: str) -> Q:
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

    def _among(self, pks: Sequence[Any]) -> Predicate:
        def sql(vendor: str) -> Q:
            if pks and vendor == "mysql":
                return Q(*(self._sql("exact", pk, vendor) for pk in pks), _connector=Q.OR)
            return Q(pk__in=pks)

        test = Between(self.cell, union(equal_to(self.id_for(pk)) for pk in pks))
        return Predicate(test, sql if self._is_collated else None)

"""IntervalIndex: the rows whose range holds a value."""

from collections import UserList
from collections.abc import Callable
from decimal import Context, Decimal, localcontext
from functools import cached_property
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from math import floor
from typing import Any

from django.db.models import Q

from ...engine.filters import And, Between, Predicate
from ...engine.ranges import edges_of
from ...engine.reader import Reader
from ...engine.scores import Hit, Order, SortKey
from ...engine.structures import AccessPath, Cells, Values
from ...schema.as_indexed import where
from ...schema.binding import Index, Schema
from ...schema.paths import InvalidDeclaration
from ...storage.encoding import (
    END,
    NULL,
    PAST,
    SEP,
    Range,
    decode_decimal,
    decode_float,
    decode_int,
    encode_decimal,
    encode_float,
    encode_int,
)
from ...storage.server import Script
from ...storage.steps import Steps

STABBING = Script(__package__, "stabbing")
IPV4_END = 2**32
Network = IPv4Network | IPv6Network
_FAR = 2**150  # Past every IPv6 address, and within what encode_int() tells apart.
_EXACT = Context(prec=2000, traps=[])


def _scaled(number: float | Decimal, scale: int) -> int:
    with localcontext(_EXACT):
        return floor(max(-_FAR, min(number * scale, _FAR))) if number == number else _FAR


# For each kind of value, a function from its key to an integer that keeps the order.
_POSITIONS: dict[str, Callable[[str], int]] = {
    **dict.fromkeys(("integer", "date", "time", "datetime", "duration"), decode_int),
    "float": lambda key: _scaled(decode_float(key), 2**32),
    "ip": lambda key: int(key[1:], 16),
}


class WidthClasses(UserList[Range]):
    """For each class of width, the range of starts of the intervals that may hold a position."""

    def __init__(self, family: str, position: int) -> None:
        self.family, self.position = family, position

    @cached_property
    def data(self) -> list[Range]:  # type: ignore[override]
        return self._first(len(f"{2 * _FAR:x}"))

    def likely(self) -> list[Range]:
        """Return fewer ranges: the rare classes wider than 2**32 and the position share one."""
        count = max(8, len(f"{abs(self.position):x}"))
        return [*self._first(count), (self.family + chr(65 + count), self.family + NULL)]

    def _first(self, count: int) -> list[Range]:
        position, end = self.position, encode_int(self.position) + PAST
        leads = (self.family + chr(65 + n) for n in range(count))
        return [
            (lead + encode_int(position - (16 << 4 * n)), lead + end)
            for n, lead in enumerate(leads)
        ]


class IntervalIndex(Index):
    """The rows whose range holds a value, narrowest first.

    Ranges are classed by the number of hexadecimal digits in their width. In each class, only
    those that start a little before the value can hold it, however wide the other classes are.
    """

    def __init__(self, name: str, *, start: str, end: str) -> None:
        super().__init__(name, start=start, end=end)

    def bind(self, schema: Schema) -> None:
        kinds = (*_POSITIONS, "decimal")
        self.columns = [self.single_column(schema, path, kinds) for path in self.options.values()]
        for column in self.columns:
            if column.ordered_by:
                text = f"{self!r} cannot compare {column.path!r} by {column.ordered_by}."
                raise InvalidDeclaration(
                    "E002", text, "Give it the type of one of Django's fields."
                )
        first, last = self.columns
        self.kind = first.codec.kind
        if last.codec.kind != self.kind:
            raise InvalidDeclaration(
                "E002", f"The ends of {self!r} differ in type.", "Give both fields one type."
            )
        if self.kind == "decimal":
            scale = 10 ** max(first.field.decimal_places, last.field.decimal_places)
            self.position: Callable[[str], int] = lambda key: _scaled(decode_decimal(key), scale)
        else:
            self.position = _POSITIONS[self.kind]
        self.start, self.end = schema.value_cell(first), schema.value_cell(last)
        name = f"{first.path},{last.path}"
        self.width = schema.cell(f"width:{name}", self._width)
        self.starts = schema.sorted_set(f"intervals:{name}", self._heads, self.start, self.end)
        for cell in (self.start, self.end, self.width):
            schema.pack(cell)
        schema.answer_name(self, contains=self._contains)

    def _width(self, values: Values) -> str:
        start, end = self.start.compute(values), self.end.compute(values)
        if NULL in (start, end):
            return NULL
        if self.kind == "float":
            return encode_float(decode_float(end) - decode_float(start))
        if self.kind == "decimal":
            return encode_decimal(_EXACT.subtract(decode_decimal(end), decode_decimal(start)))
        return encode_int(self.position(end) - self.position(start))

    def _family(self, key: str) -> str:
        return key[0] if self.kind == "ip" else ""

    def _heads(self, cells: Cells) -> list[str]:
        start, end = cells[self.start.position], cells[self.end.position]
        if not start <= end < NULL or self._family(start) != self._family(end):
            return []
        first = self.position(start)
        digits = len(f"{self.position(end) - first:x}")
        return [f"{self._family(start)}{chr(64 + digits)}{encode_int(first)}{SEP}{end}"]

    def _contains(self, value: Any) -> Predicate:
        if value is None:
            raise ValueError("Cannot use None as a query value")
        first, last = self.columns
        network = self._network(value)
        below, above = self._ends(value, network)
        bounds = [(first, "lte", below), (last, "gte", above)]
        key = first.encode(first.prepare(below))
        family = self._family(key)
        low, high = key if above is below else last.encode(last.prepare(above)), family + NULL
        if network is not None and self.kind == "ip":
            edges = (
                ("0.0.0.0", "255.255.255.255") if family == "4" else ("::", "ffff:" * 7 + "ffff")
            )
            bounds += [(first, "gte", edges[0]), (last, "lte", edges[1])]
        elif network is not None:
            # On number columns, a range is IPv4 if it ends within IPv4's numbers.
            edge = last.encode(last.prepare(IPV4_END))
            low, high = (low, edge) if network.version == 4 else (max(low, edge), high)
            bounds.append((last, "lt" if network.version == 4 else "gte", IPV4_END))

        def sql(vendor: str) -> Q:
            return Q(*(where(*bound) for bound in bounds))

        ends = Between(self.end, [(low, high)]), Between(self.start, [(family, key + PAST)])
        classes = WidthClasses(family, self.position(key))

        def top(reader: Reader, order: Order, count: int | None) -> Steps[list[Hit] | None]:
            """Few intervals start near the value and end past it, so read them all."""
            reader.slots += self.start.position, self.end.position
            for ranges in (classes.likely(), classes):
                args = self.starts.name, key, *edges_of(ranges)
                records = yield from reader.records(STABBING, reader.partitions, *args)
                if records is not None:
                    break
            else:
                return None
            rows = ((record, record.split(END)) for record in records)
            start, end = self.start.position, self.end.position
            return [
                (record,) for record, row in rows if row[start] <= key and low <= row[end] < high
            ]

        access = AccessPath(self.starts, classes)
        return Predicate(And(ends), sql, [access], (SortKey(self.width),), top=top)

    def _ends(self, value: Any, network: Network | None) -> tuple[Any, Any]:
        """Return the least and the greatest value that a range must hold."""
        if network is not None:
            convert = str if self.kind == "ip" else int
            return convert(network.network_address), convert(network.broadcast_address)
        if self.kind == "integer" and not isinstance(value, str) and value != floor(value):
            return floor(value), floor(value) + 1
        return value, value

    def _network(self, value: Any) -> Network | None:
        """Return the addresses that a value stands for, or None if it is no address or network."""
        if isinstance(value, Network):
            return value
        if isinstance(value, IPv4Address | IPv6Address):
            return ip_network(value.packed)
        if isinstance(value, str) and self.kind in ("ip", "integer", "decimal"):
            try:
                return ip_network(value.strip())
            except ValueError as error:
                if self.kind != "ip" and "/" not in value:
                    return None  # It may be a number.
                wanted = "an address, or a network such as 192.0.2.0/24"
                raise ValueError(f"{self.field}__contains takes {wanted}: {error}.") from None
        return ip_network(ip_address(value)) if self.kind == "ip" else None

"""Order-preserving text encodings, and which of them each type of Django field has.

Every value becomes a string whose code point order, and so whose UTF-8 byte order in a sorted
set, is the order of the values. Unlike a Redis score, which is a double, these strings are exact.
No encoded value holds the characters below, so they can delimit values without quoting.
"""

import math
import re
import socket
import struct
from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, time, timedelta
from decimal import Context, Decimal
from operator import itemgetter
from typing import TYPE_CHECKING, Any
from uuid import UUID

from django.conf import settings
from django.db.models import Field
from django.utils import timezone
from django.utils.ipv6 import clean_ipv6_address

if TYPE_CHECKING:  # GEOS needs GDAL, which most projects lack.
    from django.contrib.gis.geos import GEOSGeometry

END = "\x00"  # Ends a cell of a row record.
SEP = "\x01"  # Ends a part of a sorted set member. Sorts before any character of a value.
PAST = "\x02"  # value + PAST sorts after value and its members, and before every greater value.
TOP = "\U0010ffff"  # value + TOP sorts after everything that starts with value.
NULL = TOP  # NULL sorts last, as on PostgreSQL.

Range = tuple[str, str]  # Half open: low <= x < high.
NOT_NULL: Range = ("", NULL)
EVERYTHING: Range = ("", NULL + PAST)

# An escape is a lead character and a tail. A tail's characters never occur alone, so a substring
# search over encoded text cannot match half an escape.
_ESCAPES = {chr(n): f"\x02{chr(3 + n // 3)}{chr(3 + n % 3)}" for n in range(6)} | {
    "\U0010fffe": "\U0010fffe\x03",
    "\U0010ffff": "\U0010fffe\x04",
}
_UNESCAPES = {escape: character for character, escape in _ESCAPES.items()}
_RESERVED = re.compile("|".join(_ESCAPES))
_ESCAPED = re.compile("|".join(_UNESCAPES))
_INT_LIMIT = 64**27 - 1  # Past any column's range, so clamping a query's value changes no answer.
_ZERO = ord("P")
PAIRS = [chr(48 + n // 64) + chr(48 + n % 64) for n in range(4096)]  # Two digits of base 64.
_NINES = str.maketrans("0123456789", "9876543210")


def equal_to(key: str) -> Range:
    return key, key + PAST


def is_point(ranges: Sequence[Range]) -> bool:
    """Tell whether the ranges hold exactly one value."""
    return len(ranges) == 1 and ranges[0][1] == ranges[0][0] + PAST


def are_points(ranges: Sequence[Range]) -> bool:
    return all(high == low + PAST for low, high in ranges)


def within(ranges: Sequence[Range], key: str) -> bool:
    """Tell whether a key is in one of the ranges, which must be sorted and disjoint."""
    found = bisect_right(ranges, key, key=itemgetter(0))
    return found > 0 and key < ranges[found - 1][1]


def starting_with(prefix: str) -> Range:
    return prefix, prefix + TOP


def encode_text(text: str) -> str:
    return text if text.isprintable() else _RESERVED.sub(lambda found: _ESCAPES[found[0]], text)


def decode_text(key: str) -> str:
    return key if key.isprintable() else _ESCAPED.sub(lambda found: _UNESCAPES[found[0]], key)


def encode_int(number: int) -> str:
    """A letter that gives the sign and the length, then digits in base 64, which save memory."""
    if 0 <= number < 1 << 24:
        digits = (PAIRS[number >> 12] + PAIRS[number & 4095]).lstrip("0")
    elif 0 < number < 1 << 36:
        digits = f"{PAIRS[number >> 24]}{PAIRS[number >> 12 & 4095]}{PAIRS[number & 4095]}"
        digits = digits.lstrip("0")
    elif number > 0:
        digits = _digits(min(number, _INT_LIMIT))
    else:
        number = max(number, -_INT_LIMIT)
        size = ((-number).bit_length() + 5) // 6
        return chr(_ZERO - size) + _digits(64**size + number).rjust(size, "0")
    return chr(_ZERO + len(digits)) + digits


def _digits(number: int) -> str:
    pairs = [PAIRS[number >> shift & 4095] for shift in range(0, number.bit_length(), 12)]
    return "".join(pairs[::-1]).lstrip("0")


def decode_int(key: str) -> int:
    data = key.encode()
    number, size = 0, _ZERO - data[0]
    for digit in data[1:]:
        number = number * 64 + digit - 48
    return number - (1 << 6 * size) if size > 0 else number


def encode_class(number: int) -> str:
    """Round a number to two characters that keep its order: its sign, length and top six bits.

    Each number under 64 has its own class. A larger one shares a class with those within 3% of it.
    """
    size = abs(number)
    if size >= 64:
        shift = size.bit_length() - 6
        size = min(32 * shift + (size >> shift), 2047)
    return PAIRS[2048 + size if number > 0 else 2048 - size]


def encode_float(number: float) -> str:
    """The IEEE bits, flipped to sort. NaN is the greatest float and -0.0 is 0.0, as in SQL."""
    (bits,) = struct.unpack(">Q", struct.pack(">d", math.nan if number != number else number + 0.0))
    return f"{bits ^ (2**64 - 1 if bits >> 63 else 2**63):016x}"


def decode_float(key: str) -> float:
    bits = int(key, 16)
    return float(struct.unpack(">d", (bits ^ (2**63 if bits >> 63 else 2**64 - 1)).to_bytes(8))[0])


def encode_decimal(number: Decimal) -> str:
    """A class (-inf, negative, zero, positive, inf, NaN), the magnitude, then the digits."""
    if not number.is_finite():
        return "5" if number.is_nan() else "0" if number < 0 else "4"
    if not number:
        return "2"
    digits = "".join(map(str, number.as_tuple().digits)).rstrip("0")
    if number > 0:
        return f"3{encode_int(number.adjusted())}.{digits}"
    return f"1{encode_int(-number.adjusted())}.{digits.translate(_NINES)}~"


def decode_decimal(key: str) -> Decimal:
    if len(key) == 1:
        return Decimal({"0": "-Infinity", "2": "0", "4": "Infinity", "5": "NaN"}[key])
    magnitude, _, digits = key[1:].rpartition(".")
    if key[0] == "3":
        return Decimal(f"0.{digits}e{decode_int(magnitude) + 1}")
    return Decimal(f"-0.{digits[:-1].translate(_NINES)}e{1 - decode_int(magnitude)}")


def union(ranges: Iterable[Range]) -> list[Range]:
    """Merge ranges into sorted, disjoint and non-empty ones."""
    merged: list[Range] = []
    for low, high in sorted(ranges):
        if merged and low <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(merged[-1][1], high)
        elif low < high:
            merged.append((low, high))
    return merged


def complement(ranges: Sequence[Range]) -> list[Range]:
    edges = [EVERYTHING[0], *(edge for span in ranges for edge in span), EVERYTHING[1]]
    return [(low, high) for low, high in zip(edges[::2], edges[1::2], strict=True) if low < high]


def intersection(first: Sequence[Range], second: Sequence[Range]) -> list[Range]:
    return complement(union([*complement(first), *complement(second)]))


MICROSECOND = timedelta(microseconds=1)
EPOCH = datetime(1970, 1, 1)
UTC_EPOCH = EPOCH.replace(tzinfo=UTC)


@dataclass(frozen=True)
class Codec:
    """``encode`` and ``decode`` keep order. ``dump`` and ``load`` are set where JSON needs them."""

    kind: str
    encode: Callable[[Any], str]
    decode: Callable[[str], Any]
    dump: Callable[[Any], Any] | None = None
    load: Callable[[Any], Any] | None = None


def _encode_datetime(moment: datetime) -> str:
    if moment.tzinfo and not settings.USE_TZ:  # The column holds times of the default zone.
        moment = timezone.make_naive(moment, timezone.get_default_timezone())
    return encode_int((moment - (UTC_EPOCH if moment.tzinfo else EPOCH)) // MICROSECOND)


def _decode_datetime(key: str) -> datetime:
    return (UTC_EPOCH if settings.USE_TZ else EPOCH) + decode_int(key) * MICROSECOND


def _encode_ip(address: str) -> str:
    version, family = ("6", socket.AF_INET6) if ":" in address else ("4", socket.AF_INET)
    try:
        return version + socket.inet_pton(family, address).hex()
    except (OSError, ValueError):
        # save() validates nothing, and only PostgreSQL refuses other text. It sorts last.
        return "7" + f" {address}".encode().hex()


def _decode_ip(key: str) -> str:
    packed = bytes.fromhex(key[1:])
    if key[0] == "7":
        return packed[1:].decode()
    if key[0] == "4":
        return socket.inet_ntop(socket.AF_INET, packed)
    return str(clean_ipv6_address(socket.inet_ntop(socket.AF_INET6, packed)))


TEXT = Codec("text", encode_text, decode_text)
INTEGER = Codec("integer", lambda number: encode_int(int(number)), decode_int)
IP = Codec("ip", _encode_ip, _decode_ip)
DECIMAL = Codec("decimal", encode_decimal, decode_decimal, str, Decimal)

_CODECS = {
    **dict.fromkeys(("CharField", "TextField", "SlugField", "FileField", "FilePathField"), TEXT),
    **dict.fromkeys(("AutoField", "BigAutoField", "SmallAutoField"), INTEGER),
    **{
        f"{sign}{size}IntegerField": INTEGER
        for sign in ("", "Positive")
        for size in ("", "Big", "Small")
    },
    "BooleanField": Codec("boolean", INTEGER.encode, lambda key: bool(decode_int(key))),
    "FloatField": Codec("float", encode_float, decode_float),
    "DecimalField": DECIMAL,
    "DateField": Codec(
        "date",
        lambda day: encode_int(day.toordinal()),
        lambda key: date.fromordinal(decode_int(key)),
        date.isoformat,
        date.fromisoformat,
    ),
    "DateTimeField": Codec(
        "datetime", _encode_datetime, _decode_datetime, datetime.isoformat, datetime.fromisoformat
    ),
    "TimeField": Codec(
        "time",
        lambda clock: _encode_datetime(datetime.combine(EPOCH, clock, None)),
        lambda key: _decode_datetime(key).time(),
        time.isoformat,
        time.fromisoformat,
    ),
    "DurationField": Codec(
        "duration",
        lambda length: encode_int(length // MICROSECOND),
        lambda key: decode_int(key) * MICROSECOND,
        lambda length: length // MICROSECOND,
        lambda count: count * MICROSECOND,
    ),
    "UUIDField": Codec("uuid", lambda uuid: uuid.hex, UUID, lambda uuid: uuid.hex, UUID),
    "BinaryField": Codec(
        "binary", lambda data: data.hex(), bytes.fromhex, lambda data: data.hex(), bytes.fromhex
    ),
    "GenericIPAddressField": IP,
    # Stored as the database's own text, which the field's from_db_value() parses.
    "JSONField": replace(TEXT, kind="json"),
}


def overrides(field: object, *methods: str) -> bool:
    """Tell whether a project overrides any of these methods, perhaps to depend on the request."""
    return not all(getattr(field, name).__module__.startswith("django.") for name in methods)


def has_conversion(field: object) -> bool:
    """Tell whether a field's own code converts what the database gives."""
    return hasattr(field, "from_db_value") or overrides(field, "get_db_converters")


def value_field(field: "Field[Any, Any]") -> "Field[Any, Any]":
    """Return the field that decides the type of ``field``'s values."""
    while True:
        if field.is_relation:
            field = field.target_field  # type: ignore[attr-defined]
        elif getattr(field, "generated", False):
            field = field.output_field  # type: ignore[attr-defined]
        else:
            return field


def codec_for(field: "Field[Any, Any]") -> Codec | None:
    """Return the codec for values as the database holds them, before any from_db_value()."""
    field = value_field(field)
    if getattr(field, "geom_type", None) == "POINT":
        return _POINT
    if field.get_internal_type() == "ArrayField":
        element = codec_for(field.base_field)  # type: ignore[attr-defined]
        return _array_of(element) if element and element.kind not in ("json", "point") else None
    codec = _CODECS.get(field.get_internal_type())
    places = getattr(field, "decimal_places", None)
    if codec is not DECIMAL:
        return codec
    step, context = Decimal(1).scaleb(-(places or 0)), Context(prec=2000)
    rounds = places is not None and not getattr(field, "has_more_places", False)

    def decode(key: str) -> Decimal:
        padded = (number := decode_decimal(key)).quantize(step, context=context)
        return padded if rounds or padded == number else number

    return replace(DECIMAL, decode=decode)


def _array_of(element: Codec) -> Codec:
    def each(convert: Callable[[Any], Any] | None) -> Callable[[Any], Any] | None:
        return convert and (lambda items: [None if x is None else convert(x) for x in items])

    return Codec("array", str, str, each(element.dump), each(element.load))


def _load_point(text: str) -> "GEOSGeometry":
    from django.contrib.gis.geos import GEOSGeometry  # Imported late, since GEOS needs GDAL.

    return GEOSGeometry(text)


_POINT = Codec("point", str, str, lambda point: point.hexewkb.decode(), _load_point)


def built_in(field: "Field[Any, Any]") -> "type[Field[Any, Any]]":
    """Return the field's nearest Django class, which lacks any conversion that a subclass adds."""
    return next(base for base in type(field).__mro__ if base.__module__.startswith("django."))

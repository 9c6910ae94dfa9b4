"""How the values of each Django field type are written to Redis and read back."""

import socket
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, time, timedelta
from decimal import Context, Decimal
from typing import Any
from uuid import UUID

from django.conf import settings
from django.db.models import Field
from django.utils import timezone
from django.utils.ipv6 import clean_ipv6_address

from . import encoding
from .encoding import decode_int, encode_int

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


TEXT = Codec("text", encoding.encode_text, encoding.decode_text)
INTEGER = Codec("integer", lambda number: encode_int(int(number)), decode_int)
IP = Codec("ip", _encode_ip, _decode_ip)
DECIMAL = Codec("decimal", encoding.encode_decimal, encoding.decode_decimal, str, Decimal)

_CODECS = {
    **dict.fromkeys(("CharField", "TextField", "SlugField", "FileField", "FilePathField"), TEXT),
    **dict.fromkeys(("AutoField", "BigAutoField", "SmallAutoField"), INTEGER),
    **{
        f"{sign}{size}IntegerField": INTEGER
        for sign in ("", "Positive")
        for size in ("", "Big", "Small")
    },
    "BooleanField": Codec("boolean", INTEGER.encode, lambda key: bool(decode_int(key))),
    "FloatField": Codec("float", encoding.encode_float, encoding.decode_float),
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

    def decode(key: str) -> Any:
        padded = (number := DECIMAL.decode(key)).quantize(step, context=context)
        return padded if rounds or padded == number else number

    return replace(DECIMAL, decode=decode)


def _array_of(element: Codec) -> Codec:
    def each(convert: Any) -> Any:
        return convert and (lambda items: [None if x is None else convert(x) for x in items])

    return Codec("array", str, str, each(element.dump), each(element.load))


def _load_point(text: str) -> Any:
    from django.contrib.gis.geos import GEOSGeometry  # Only now, since it needs GDAL.

    return GEOSGeometry(text)


_POINT = Codec("point", str, str, lambda point: point.hexewkb.decode(), _load_point)

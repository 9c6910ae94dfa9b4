"""Order-preserving text encodings.

Every value becomes a string whose code point order, and so whose UTF-8 byte order in a sorted
set, is the order of the values. Unlike a Redis score, which is a double, these strings are exact.
No encoded value holds the characters below, so they can delimit values without quoting.
"""

import math
import re
import struct
from collections.abc import Iterable, Sequence
from decimal import Decimal

END = "\x00"  # Ends a cell of a row record.
SEP = "\x01"  # Ends a part of a sorted set member. Sorts before any character of a value.
PAST = "\x02"  # value + PAST sorts after value and its members, and before every greater value.
TOP = "\U0010ffff"  # value + TOP sorts after everything that starts with value.
NULL = TOP  # NULL sorts last, as on PostgreSQL.

Range = tuple[str, str]  # Half open: low <= x < high.
NOT_NULL: Range = ("", NULL)
EVERYTHING: Range = ("", NULL + PAST)

# An escape is a lead and a tail. Tails never stand alone, so a substring search over encoded text
# cannot match half an escape.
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
    return len(ranges) == 1 and ranges[0][1] == ranges[0][0] + PAST


def are_points(ranges: Sequence[Range]) -> bool:
    return all(high == low + PAST for low, high in ranges)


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
    """Two characters for a number's sign, length and first six bits. They never fall as it rises.

    So each number under 64 has a class to itself, and a larger one shares it with those within 3%.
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
    """Return ranges that are in order, apart and not empty."""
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

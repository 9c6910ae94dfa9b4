"""Columns: one value for each row of a partition, in arrays by row number.

A value becomes a sort key, whose bytes compare as the values do. The key is cut into **limbs** of
eight bytes, each read as a 64-bit integer. A column has one array for the first limbs, one for the
second, and so on. Most numbers need one limb.
"""

from decimal import ROUND_FLOOR, Context, Decimal
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .encoding import NULL, PAST, Codec, decode_decimal, decode_int, encode_decimal, encode_int

# The size of one hash field, which fits an allocation of 2,048. Also in the Lua.
BLOCK_BYTES = 2016
MAX_LIMBS = 32  # Rows whose keys agree this far are told apart by their records.
ALIVE = "alive:0"  # Names an array of one byte for each row number: 1 if it is in use.
ZERO, NULL_LIMB = 2**63, 2**64 - 1
# A number out of range gets one of these limbs, and its cell follows in the key.
_LEAST, _MOST = 0, 2**64 - 2
_NULL_KEY = NULL_LIMB.to_bytes(8)
_EXACT = Context(prec=2000)


def number_bytes(number: int) -> bytes:
    """A row number, as it ends a sorted set's member and names a record."""
    return number.to_bytes(4)


class Packing:
    """Converts between cells and sort keys. This base class suits text, whose key is its UTF-8."""

    def __init__(self, limbs: int = MAX_LIMBS) -> None:
        self.limbs = limbs

    def key(self, cell: str) -> bytes:
        return cell.encode(errors="surrogatepass")

    def bound(self, edge: str) -> bytes:
        """Return the key of one end of a range of cells."""
        return self.key(edge)

    def cell(self, key: bytes) -> str:
        """Return the cell that a key stands for. The key's trailing zeros may be missing."""
        return key.decode()

    def ends(self, limb: Any, depth: int) -> Any:
        """Tell whether this limb is the last of its key. For an array of limbs, return a mask."""
        return limb & 0xFF == 0  # No cell holds a zero byte.


class Numbers(Packing):
    """A number's key is one limb. If that cannot hold the exact value, the cell follows it."""

    def limb(self, cell: str) -> int:
        limb = decode_int(cell) + ZERO
        return limb if _LEAST < limb < _MOST else max(_LEAST, min(limb, _MOST))

    def exact_cell(self, limb: int) -> str:
        return encode_int(limb - ZERO)

    def numbers(self, limbs: NDArray[np.uint64]) -> NDArray[np.float64]:
        """Return the approximate values of some first limbs."""
        return (limbs ^ np.uint64(ZERO)).view(np.int64).astype(float)

    def key(self, cell: str) -> bytes:
        if cell == NULL:
            return _NULL_KEY
        limb = self.limb(cell)
        return limb.to_bytes(8) if self.ends(limb, 0) else limb.to_bytes(8) + cell.encode()

    def bound(self, edge: str) -> bytes:
        if edge.endswith(PAST):
            return self.key(edge[:-1]) + PAST.encode()
        return self.key(edge) if edge else b""

    def cell(self, key: bytes) -> str:
        if len(key) > 8:
            return key[8:].decode()
        limb = int.from_bytes(key.ljust(8, b"\0"))
        return NULL if limb == NULL_LIMB else self.exact_cell(limb)

    def ends(self, limb: Any, depth: int) -> Any:
        return limb & 0xFF == 0 if depth else (limb != _LEAST) & (limb != _MOST)


class Floats(Numbers):
    def limb(self, cell: str) -> int:
        return int(cell, 16)

    def exact_cell(self, limb: int) -> str:
        return f"{limb:016x}"

    def numbers(self, limbs: NDArray[np.uint64]) -> NDArray[np.float64]:
        return np.where(limbs >= ZERO, limbs ^ np.uint64(ZERO), ~limbs).view(float)


class Decimals(Numbers):
    """The limb counts halves of the last decimal place.

    An odd limb is a value between two steps.
    """

    def __init__(self, places: int) -> None:
        super().__init__()
        self.places = places

    def limb(self, cell: str) -> int:
        number = decode_decimal(cell)
        if not number.is_finite() or number.adjusted() > 20:
            return _LEAST if not number.is_nan() and number < 0 else _MOST
        scaled = number.scaleb(self.places, _EXACT)
        whole = scaled.to_integral_value(ROUND_FLOOR)
        return max(_LEAST, min(2 * int(whole) + (whole != scaled) + ZERO, _MOST))

    def exact_cell(self, limb: int) -> str:
        return encode_decimal(Decimal((limb - ZERO) // 2).scaleb(-self.places, _EXACT))

    def numbers(self, limbs: NDArray[np.uint64]) -> NDArray[np.float64]:
        return super().numbers(limbs) / (2.0 * 10**self.places)  # type: ignore[no-any-return]

    def ends(self, limb: Any, depth: int) -> Any:
        if depth:
            return limb & 0xFF == 0
        return super().ends(limb, 0) & ((limb & 1 == 0) | (limb == NULL_LIMB))


def packing_for(codec: Codec, field: object) -> Packing:
    places = getattr(field, "decimal_places", None)
    if codec.kind == "decimal":
        return Decimals(6 if places is None else min(places, 12))
    if codec.kind == "float":
        return Floats()
    counted = ("integer", "boolean", "date", "datetime", "time", "duration")
    return Numbers() if codec.kind in counted else Packing()


def limbs_of(key: bytes) -> list[int]:
    return [int.from_bytes(key[at : at + 8].ljust(8, b"\0")) for at in range(0, len(key), 8)]

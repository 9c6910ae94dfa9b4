"""Seeded properties of the order-preserving encodings."""

import math
import random
import struct
from decimal import Decimal
from itertools import pairwise

import pytest

from django_redis_indexer.storage import encoding
from django_redis_indexer.storage.encoding import END, NULL, PAST, SEP
from tests.support.marks import once
from tests.support.scratch import forget_models, transactional_db  # noqa: F401

pytestmark = once
CHARACTERS = "\x00\x01\x02\x03\x04\x05\x06 aZÿ富😀\ud7ff\ue000\U0010fffd\U0010fffe\U0010ffff"


def text(pick):
    return "".join(pick.choices(CHARACTERS, k=pick.randint(0, 4)))


def integer(pick):
    near = pick.choice([16 ** pick.randint(0, 39), pick.getrandbits(pick.randint(1, 150))])
    return pick.choice([1, -1]) * near + pick.randint(-1, 1)


def real(pick):
    (number,) = struct.unpack("d", pick.randbytes(8))
    edges = [0.0, -0.0, 5e-324, -5e-324, math.inf, -math.inf]
    return pick.choice(edges) if math.isnan(number) or pick.random() < 0.05 else number


def decimal(pick):
    if pick.random() < 0.02:
        return Decimal(pick.choice(["0", "-0.00", "Infinity", "-Infinity"]))
    digits = "".join(pick.choices("0199", k=pick.choice([1, 2, 3, 60])))
    return Decimal(f"{pick.choice('+-')}{digits}e{pick.choice([-300, -17, -2, -1, 0, 1, 16])}")


@pytest.mark.parametrize(
    ("make", "name"), [(text, "text"), (integer, "int"), (real, "float"), (decimal, "decimal")]
)
def test_keys_decode_and_sort_as_their_values(make, name):
    encode, decode = (getattr(encoding, f"{way}_{name}") for way in ("encode", "decode"))
    pick = random.Random(name)
    values = sorted(make(pick) for _ in range(5000))
    for value in values:
        key = encode(value)
        assert decode(key) == value
        assert END not in key and SEP not in key and key + PAST <= NULL
    for low, high in pairwise(values):
        first, second = encode(low), encode(high)
        assert (first == second) == (low == high)
        # Every member of the lesser value, whatever its id, is before the greater's range.
        edges = [first, first + SEP + NULL, first + PAST, second]
        assert low == high or edges == sorted(edges, key=str.encode)


def test_nan_is_the_greatest_number():
    assert encoding.encode_float(math.inf) < encoding.encode_float(math.nan) < NULL
    assert encoding.encode_float(-math.nan) == encoding.encode_float(math.nan)
    assert math.isnan(encoding.decode_float(encoding.encode_float(math.nan)))
    key = encoding.encode_decimal(Decimal("NaN"))
    assert encoding.encode_decimal(Decimal("Infinity")) < key < NULL
    assert encoding.decode_decimal(key).is_nan()


def test_a_number_past_every_column_keeps_its_side():
    keys = [encoding.encode_int(n) for n in (-(10**500), -(2**128), 2**128, 10**500)]
    assert keys == sorted(set(keys))


def test_encoded_text_has_the_same_prefixes_suffixes_and_substrings():
    pick = random.Random(0)
    for _ in range(20_000):
        part = text(pick)[:2] or "a"
        whole = text(pick) + pick.choice(["", part]) + text(pick)
        key, piece = encoding.encode_text(whole), encoding.encode_text(part)
        low, high = encoding.starting_with(piece)
        assert (low <= key < high) == whole.startswith(part)
        assert key.endswith(piece) == whole.endswith(part)
        assert (piece in key) == (part in whole)


def test_range_algebra_agrees_with_sets():
    pick, points = random.Random(0), ["", *"abcdefgh", NULL]

    def inside(ranges):
        return {point for point in points for low, high in ranges if low <= point < high}

    for _ in range(2000):
        given = [
            [tuple(pick.choices(points, k=2)) for _ in range(pick.randint(0, 4))] for _ in "ab"
        ]
        first, second = map(encoding.union, given)
        edges = [edge for span in first for edge in span]
        assert edges == sorted(set(edges))
        assert inside(first) == inside(given[0])
        assert inside(encoding.complement(first)) == set(points) - inside(first)
        assert inside(encoding.intersection(first, second)) == inside(first) & inside(second)


def test_classes_never_fall_as_numbers_rise():
    pick = random.Random(0)
    numbers = sorted({*range(-5000, 5000), *(integer(pick) for _ in range(5000))})
    classes = list(map(encoding.encode_class, numbers))
    assert classes == sorted(classes)
    assert {len(each.encode()) for each in classes} == {2}
    assert len(set(map(encoding.encode_class, range(-63, 64)))) == 127
    assert encoding.encode_class(2**62) < encoding.encode_class(2**63 - 1) < NULL

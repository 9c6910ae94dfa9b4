from itertools import product

import pytest

from django_redis_indexer.text.analysis import analyze
from django_redis_indexer.text.typos import near_misses


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("harbor", "harbour"),
        ("harbourr", "harbour"),
        ("garbour", "harbour"),
        ("harboru", "harbour"),
        ("harb0ur", "harbour"),
        ("масква", "Москва"),
        ("mосква", "Москва"),
        ("красныи", "красный"),
        ("δρομο", "δρόμος"),
        ("مدرصة", "مدرسة"),
        ("ירושלי", "ירושלים"),
        ("हिन्दि", "हिन्दी"),
        ("தமிழ", "தமிழ்"),
        ("თბილისა", "თბილისი"),
    ],
)
def test_one_mistake_is_forgiven(typed, meant):
    assert analyze(meant)[0] in near_misses(analyze(typed)[0])


def distance(a, b):
    if not a or not b:
        return len(a + b)
    if a[0] == b[0]:
        return distance(a[1:], b[1:])
    rests = [(a[1:], b), (a, b[1:]), (a[1:], b[1:])]
    if a[:2] == b[:2][::-1]:
        rests.append((a[2:], b[2:]))
    return 1 + min(distance(*rest) for rest in rests)


def test_exactly_the_strings_one_edit_away():
    misses = near_misses("abba")
    candidates = {"".join(letters) for n in range(2, 7) for letters in product("abz", repeat=n)}
    for candidate in candidates | misses:
        assert (candidate in misses) == (distance("abba", candidate) == 1)


@pytest.mark.parametrize("word", ["word", "οδοσ", "слово", "كتاب", "שלום"])
def test_misses_are_folded_words(word):
    assert all(analyze(miss) == [miss] for miss in near_misses(word))


@pytest.mark.parametrize("word", ["", "cat", "a" * 25, "12345", "١٢٣٤٥"])
def test_words_with_no_near_misses(word):
    assert near_misses(word) == set()

import random

from django_redis_indexer.indexes.words.positions import phrase_starts, spans_in
from django_redis_indexer.storage.encoding import equal_to, starting_with
from django_redis_indexer.text.analysis import analyze, read
from django_redis_indexer.text.patterns import covered_spans, matching_words
from tests.support.marks import once

pytestmark = once


def ends(pattern, text, start, after_ampersand=False):
    """Follow every way through the words and their aliases."""
    if not pattern:
        return {start}
    (low, high), *rest = pattern
    words = [(at, at + 1, word) for at, word in enumerate(text.plain)] + list(text.aliases)
    next_starts = {end for at, end, word in words if at == start and low <= word < high}
    next_starts -= {start} if after_ampersand else set()
    return {end for at in next_starts for end in ends(rest, text, at, at == start)}


def covered(spans):
    """The words that are inside a span, and the gaps between words that are."""
    return {half for start, end in spans for half in range(2 * start, 2 * end - 1)}


def test_places_agree_with_brute_force():
    rng, matched = random.Random(1), 0
    items = [*map(equal_to, ["a", "a", "b", "aa", "ab", "ae", "and"]), starting_with("a")]
    for _ in range(1500):
        text = read("".join(rng.choice("aaäb") + rng.choice("  --&") for _ in range(12)), analyze)
        pattern = tuple(rng.choices(items, k=rng.randint(1, 5)))
        expected = {(at, end) for at in range(12) for end in ends(pattern, text, at)}
        marked = covered(covered_spans(pattern, text))
        # Only a prefix can end in a longer word and in a shorter one, which is then enough.
        assert marked == covered(expected) or (
            pattern[-1] is items[-1] and marked < covered(expected)
        )
        spans = spans_in([(0, text)], pattern)
        starts = phrase_starts([matching_words(item, spans) for item in pattern], spans)
        assert starts.tolist() == sorted(dict(expected))
        matched += len(pattern) > 2 and bool(expected)
    assert matched > 50

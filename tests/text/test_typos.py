import random

import pytest

from django_redis_indexer.text import vocabulary
from django_redis_indexer.text.typos import NearPrefix, NearWord, typo_cost
from django_redis_indexer.text.vocabulary import Vocabulary
from tests.support.marks import once
from tests.support.search_oracle import distance

pytestmark = once


def test_a_vocabulary_gives_just_the_words_that_brute_force_does(monkeypatch):
    monkeypatch.setattr(vocabulary, "MAX_RECENT", 50)
    rng, found = random.Random(0), 0
    words = {"".join(rng.choices("abcя", k=rng.choice([*range(1, 13), 40]))) for _ in range(300)}
    words, known = sorted(words), Vocabulary([])
    for start in range(0, len(words), 20):
        known = known.plus(words[start : start + 20])
    for word in rng.sample([word for word in words if len(word) >= 6], 12):
        at, most = rng.randrange(6), rng.choice([1, 2])
        typed = (word[:at] + rng.choice(["", "a", "zя"]) + word[at + 1 :])[:11]
        cuts = range(len(typed) - most, len(typed) + most + 1)
        expected = {
            NearWord(typed, most, 2): [w for w in words if distance(typed, w[:20]) == most],
            NearPrefix(typed, most): [
                w for w in words if any(distance(typed, w[:cut]) <= most for cut in cuts)
            ],
        }
        for fuzzy_term, meant in expected.items():
            ranges = fuzzy_term.ranges(known)
            assert [w for w in words if any(low <= w < high for low, high in ranges)] == meant
            assert sorted(fuzzy_term.matching_words(words)) == meant
            found += len(meant)
    assert found > 20


@pytest.mark.parametrize(
    ("typed", "likelier", "other"),
    [("leter", "letter", "meter"), ("sentor", "center", "rental"), ("hte", "the", "hue")],
)
def test_some_mistakes_are_likelier(typed, likelier, other):
    assert typo_cost(typed, likelier) < typo_cost(typed, other)

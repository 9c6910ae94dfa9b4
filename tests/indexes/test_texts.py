"""Cells that are scanned as arrays say what their postings would."""

import random
from functools import reduce
from operator import or_

import numpy as np
import pytest
from django.db import models

from django_redis_indexer import WordIndex
from django_redis_indexer.indexes.words.cells import MAX_LENGTH, words_in
from django_redis_indexer.indexes.words.texts import Texts
from django_redis_indexer.storage.encoding import equal_to, starting_with
from tests.support.marks import once
from tests.support.scratch import forget_models, model_of, transactional_db  # noqa: F401

pytestmark = once
PLAIN = ["a", "a", "ab", "of", "notebook", "notebooks", "internationalisation", "москва", "音"]
MARKED = ["Wi-Fi", "16GB", "München", "café", "0427", "&", "#of", "a\u200bb", "noteBook", "c++"]


@pytest.mark.parametrize("seed", range(3))
def test_counts_lengths_and_places(seed):
    rng = random.Random(seed)
    schema = model_of(WordIndex("value"), value=models.TextField()).redis_objects.schema
    postings = schema.postings["words:value"]
    (cell,) = postings.reads
    sizes = rng.choices([0, 1, 1, 2, 5, 27, 28, 60], k=150)
    written = [" ".join(rng.choices(PLAIN + MARKED * rng.randrange(2), k=n)) for n in sizes]
    cells = [cell.compute({"value": text}) for text in written]
    texts, offsets = Texts(cells), np.array(sorted(rng.sample(range(150), 100)))
    wanted = [(f" {word} ", equal_to(word)) for word in sorted(texts.words)]
    wanted += [(f" {start}", starting_with(start)) for start in ("a", "noteboo", "notebook", "мо")]
    for substring, (low, high) in [*wanted, (" absent ", equal_to("absent"))]:
        counts, places = [], []
        for at in offsets:
            counts.append(sum(low <= word < high for word in words_in(cells[at])))
            own = postings.postings([cells[at]] * (cell.position + 1))
            found = (int.from_bytes(data) for word, _, data in own if low <= word < high)
            places.append(reduce(or_, found, 0) & (MAX_LENGTH << 32 | 2**32 - 1))
        assert texts.counts([substring], offsets).tolist() == counts
        assert texts.places({substring: (low, high)}, offsets).tolist() == places

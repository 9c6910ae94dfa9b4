"""The encoding of a vector, and the bounds that its signs give."""

import numpy as np
import pytest

from django_redis_indexer.indexes.vector import cells, signs
from django_redis_indexer.indexes.vector.distance import MARGIN, QUERY_STEPS
from tests.support.marks import once

from .support import distances, seeded

pytestmark = once


def stored(vectors):
    texts = [cells.encode(np.asarray(each, float)) for each in vectors]
    assert {len(each.encode()) for each in texts} == {cells.cell_length(len(vectors[0]))}
    assert min("".join(texts)) > "\2"
    return cells.decode([each.encode() for each in texts], len(vectors[0]))


@pytest.mark.parametrize("dimensions", [1, 13, 14, 15, 384])
@pytest.mark.parametrize("scale", [1e-20, 1, 1e25])
def test_a_vector_keeps_its_precision_at_any_magnitude(dimensions, scale):
    vectors = seeded(20, dimensions).astype(float) * scale
    counts, steps = stored(vectors)
    errors = abs(counts * steps[:, None] - vectors).max(1)
    assert (errors <= abs(vectors).max(1) / 7800).all()


def test_small_whole_numbers_are_exact():
    vectors = [[3, 4, 0], [0, 0, 0], [-2000, 1, 7], [0.5, -0.25, 1]]
    counts, steps = stored(vectors)
    assert (counts * steps[:, None]).tolist() == vectors


def test_signs_never_change():
    """Or the indexes that an earlier release has built would give wrong bounds."""
    key = signs.Signs(3).key(cells.encode(np.array([3.0, 4, -12])))
    assert key[:24].hex() == "415000003f4cf9d94f92b304d674bc6ddcd086867ccef3b0"


@pytest.mark.parametrize(
    "vectors",
    [
        seeded(1000, 384),
        seeded(1000, 384, alike=4),
        seeded(1000, 3),
        np.eye(500) + np.eye(500, k=1),
    ],
    ids=["topics", "alike", "short", "sparse"],
)
def test_bounds_seldom_fail_whatever_the_vectors(vectors):
    limbs, rows, failures = signs.sign_limbs(stored(vectors)), np.arange(len(vectors)), []
    for query in vectors[:20].astype(float):
        bounds = signs.Bounds(cells.rounded(query, QUERY_STEPS)[0], MARGIN)
        rough = bounds.by_differences[bounds.differences(limbs, rows)]
        most = np.minimum(rough, bounds.weighted(limbs, rows))
        failures.append(1 - distances(vectors, query) > most + 1e-4)
    assert np.mean(failures) < 0.005

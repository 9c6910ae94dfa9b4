"""Seeded vectors, a model that holds them, and brute force."""

import random
from typing import NamedTuple

import numpy as np
import pytest
from django.db import models

from django_redis_indexer import RedisManager, ScoreIndex, SetIndex, VectorIndex, WordIndex
from tests.support.help_centre import text
from tests.support.scratch import Scratch

PRECISION = 1e-3  # Of a distance between vectors of length 1.


def allow_sql(settings):
    """For the filters that have no index."""
    settings.REDIS_INDEXER = settings.REDIS_INDEXER | {"FALLBACK": True}


def seeded(count, dimensions, seed=0, alike=0):
    """Vectors of length 1 around some topics. ``alike`` is the weight of what they all share."""
    shared = np.random.default_rng(dimensions).normal(size=(21, dimensions))
    chance = np.random.default_rng(seed)
    found = chance.normal(size=(count, dimensions)) + shared[chance.integers(20, size=count)]
    found += alike * shared[20]
    return (found / np.linalg.norm(found, axis=1, keepdims=True)).astype("<f4")


def distances(vectors, query, metric="cosine"):
    vectors, query = np.asarray(vectors, float), np.asarray(query, float)
    if metric == "euclidean":
        return np.linalg.norm(vectors - query, axis=1)
    lengths = np.linalg.norm(vectors, axis=1) * np.linalg.norm(query)
    return -(vectors @ query) if metric == "dot" else 1 - vectors @ query / lengths


class Corpus(NamedTuple):
    model: type
    vectors: np.ndarray  # That of the row with the key 1 comes first.
    metric: str

    def truth(self, query, **filters):
        """Return the distance of each row that passes, by its key, nearest first."""
        keys = self.model.objects.filter(embedding__isnull=False, **filters).values_list("pk")
        every = distances(self.vectors, query, self.metric)
        return dict(sorted(((pk, every[pk - 1]) for (pk,) in keys), key=lambda pair: pair[1]))


def assert_nearest(found, truth, count=None):
    """Rows whose distances are equal to the stored precision may change places."""
    found, wanted = list(found), list(truth.values())[:count]
    assert len({row.pk for row in found}) == len(found)
    assert [row.distance for row in found] == sorted(row.distance for row in found)
    assert [row.distance for row in found] == pytest.approx(wanted, abs=PRECISION, rel=PRECISION)
    assert [truth[row.pk] for row in found] == pytest.approx(wanted, abs=PRECISION, rel=PRECISION)


def make_corpus(create, vectors, metric="cosine", name="Note", filled=True):
    index = VectorIndex("embedding", dimensions=vectors.shape[1], metric=metric)
    members = {
        "__module__": __name__,
        "embedding": models.BinaryField(null=True),
        "body": models.TextField(),
        "topic": models.IntegerField(),
        "votes": models.IntegerField(),
        "secret": models.IntegerField(),  # It has no index.
        "redis_objects": RedisManager(
            index, WordIndex("body"), SetIndex("topic"), ScoreIndex("votes"), store="__all__"
        ),
    }
    model = create(type(name, (Scratch,), members))
    model.objects.bulk_create(rows_for(model, vectors) if filled else [])
    return Corpus(model, vectors, metric)


def rows_for(model, vectors):
    chance = random.Random(25)
    return [
        model(
            pk=pk,
            embedding=vector.tobytes(),
            body=text(chance, 4),
            topic=pk % 7,
            votes=chance.randrange(100),
            secret=pk % 5,
        )
        for pk, vector in enumerate(vectors, 1)
    ]

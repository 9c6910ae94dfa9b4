"""The manual's kind of index, which is written outside the package."""

import random
import sys
from types import ModuleType

import pytest
from django.db import models, transaction
from django.db.models import Q

from django_redis_indexer import SetIndex
from django_redis_indexer.engine.segments import LargeSegment
from django_redis_indexer.engine.snapshot import Snapshot
from tests.support.manual import ROOT, blocks
from tests.support.scratch import forget_models, model_of, transactional_db  # noqa: F401


@pytest.fixture
def kind(monkeypatch):
    module, page = ModuleType("lengths"), (ROOT / "docs/architecture.md").read_text("utf-8")
    exec(next(block.text for block in blocks(page) if block.language == "python"), vars(module))
    monkeypatch.setitem(sys.modules, "lengths", module)
    return module


@pytest.fixture
def model(kind, create, build):
    rng, fields = random.Random(0), {"name": models.TextField(null=True)}
    indexes = kind.LengthIndex("name"), SetIndex("shelf")
    model = create(model_of(*indexes, **fields, shelf=models.IntegerField()))
    names = [None, "富士山", *("x" * rng.randrange(40) for _ in range(300))]
    model.objects.bulk_create(model(name=name, shelf=rng.randrange(3)) for name in names)
    build(model, partitions=2)
    return model


def ranked(rows):
    return [(row.pk, row.distance) for row in rows]


def by_brute_force(rows, length):
    found = [(row.pk, len(row.name) - length) for row in rows if len(row.name or "") >= length]
    return sorted(found, key=lambda pair: pair[::-1])


def test_its_filter(model):
    three = Q(name__has_length=3)
    for q, wanted in ((three, True), (~three, False)):
        rows = model.redis_objects.filter(q).order_by("pk")
        expected = [r for r in model.objects.order_by("pk") if (len(r.name or "") == 3) == wanted]
        assert list(rows) == list(rows.to_queryset()) == expected


def test_its_top_ten_need_neither_arrays_nor_other_records(model, monkeypatch):
    monkeypatch.setattr(Snapshot, "call", None)
    monkeypatch.setattr(LargeSegment, "values", None)
    rows = model.redis_objects.nearest("name", 7)
    assert ranked(rows[:10]) == by_brute_force(model.objects.all(), 7)[:10]


@pytest.mark.parametrize("has_sql", [True, False])
def test_its_score_ranks_the_same_everywhere(model, kind, monkeypatch, has_sql):
    if not has_sql:
        monkeypatch.delattr(kind.Surplus, "sql")
    rows = model.redis_objects.filter(shelf=1).nearest("name", 7)
    expected = by_brute_force(model.objects.filter(shelf=1), 7)
    assert ranked(rows[:10]) == ranked(rows.to_queryset()[:10]) == expected[:10]
    assert ranked(rows.reverse()) == expected[::-1]
    with transaction.atomic():
        new = model.objects.create(name="x" * 7, shelf=1)
        assert (new.pk, 0) in (found := ranked(rows.to_queryset()))
        assert found == by_brute_force(model.objects.filter(shelf=1), 7)

"""Django guards a negated lookup with IS NOT NULL only if its join is outer when it is built."""

import os
import random
from functools import reduce
from operator import and_, or_

import pytest
from django.db import models
from django.db.models import Q

from django_redis_indexer import RedisManager, SetIndex
from tests.support.scratch import Scratch, forget_models, keys, transactional_db  # noqa: F401

TEXTS = "brand__name", "brand__owner__name", "label__name"
KEYS = "n", "brand", "brand__owner", "label"
INDEXES = [SetIndex(path) for path in (*TEXTS, *KEYS)]


class Branded(models.Manager):
    def get_queryset(self):
        return super().get_queryset().filter(Q(brand__name="x", n=1) | Q(n=2))


@pytest.fixture
def model(create, build):
    @create
    class Owner(Scratch):
        name = models.CharField(max_length=9)

    @create
    class Brand(Scratch):
        name = models.CharField(max_length=9)
        owner = models.ForeignKey(Owner, models.CASCADE, null=True)

    @create
    class Item(Scratch):
        n = models.IntegerField()
        brand = models.ForeignKey(Brand, models.CASCADE, null=True)
        objects, branded = models.Manager(), Branded()
        redis_objects = RedisManager(*INDEXES)
        redis_branded = RedisManager(*INDEXES, base="branded")

    @create
    class Label(Scratch):
        name = models.CharField(max_length=9)
        item = models.OneToOneField(Item, models.CASCADE)

    owners = [None, *(Owner.objects.create(name=name) for name in "xy")]
    brands = [Brand.objects.create(name=name, owner=owner) for owner in owners for name in "xy"]
    for brand in None, *brands:
        for n in 1, 2:
            items = [Item.objects.create(n=n, brand=brand) for _ in range(3)]
            Label.objects.bulk_create(Label(item=items[at], name="xy"[at]) for at in range(2))
    build(Item)
    return Item


@pytest.mark.parametrize("path", TEXTS)
def test_a_row_with_no_related_row(model, answered, path):
    wanted = Q((path, "x"), n=1) | ~Q((path, "y"))
    found = keys(model.redis_objects.filter(wanted))
    assert found == keys(model.objects.filter(wanted))
    assert answered == ["redis"]
    assert model.objects.get(pk=3).brand is None and 3 not in found
    assert model.redis_objects.filter(wanted).update(n=5) == len(found)


def random_filter(chance, depth):
    if depth and chance.random() < 0.8:
        parts = [random_filter(chance, depth - 1) for _ in range(chance.randint(2, 3))]
        found = reduce(chance.choice([and_, or_]), parts)
    elif (path := chance.choice(TEXTS * 2 + KEYS)) != "n" and chance.random() < 0.2:
        found = Q((f"{path}__isnull", chance.random() < 0.5))
    else:
        found = Q((path, chance.choice("xy" if path in TEXTS else (1, 2))))
    return ~found if chance.random() < 0.3 else found


def test_random_chains_agree_with_the_orm(model, answered):
    for seed in range(100 * int(os.environ.get("PROPERTY_SEEDS", 1))):
        chance = random.Random(seed)
        ours, theirs = chance.choice(
            [(model.redis_objects, model.objects), (model.redis_branded, model.branded)]
        )
        for _ in range(chance.randint(1, 3)):
            name = chance.choice(["filter", "filter", "exclude"])
            wanted = random_filter(chance, chance.randint(0, 2))
            ours, theirs = getattr(ours, name)(wanted), getattr(theirs, name)(wanted)
        assert keys(ours) == keys(theirs), seed
    assert answered.count("sql") < len(answered) / 5

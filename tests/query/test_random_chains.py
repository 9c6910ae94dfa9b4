"""Random chains of calls on ``redis_objects`` and on ``objects``, indexed or not, must agree."""

import operator
import os
from collections import Counter
from functools import reduce

import pytest
from django.db.models import Count, Exists, F, Max, OuterRef, Q, Sum

from django_redis_indexer.signals import query_executed
from tests.apps.catalog.models import Item, Maker, Tag
from tests.support.marks import slow
from tests.support.random_queries import VALUES, World


class Chains(World):
    """Text is left out, since the index has its own rules for it."""

    def leaf(self):
        paths = {
            **{name: VALUES[name] for name in ("number", "stock", "price", "made", "seen")},
            "made__month": [1, 2, 12],
            "seen__year": [2019, 2020, 2021],
            "maker": self.makers,
            "maker__id": [maker.pk for maker in self.makers],
            "tags": self.tags,
            "tags__level": [1, 2, 3],
            "tags__id": [tag.pk for tag in self.tags],
            "lat": [0, 45],  # No index answers this one.
            "low": [0, 16],
        }
        path = self.pick([*paths, "stock", "tags__level", "tags"])
        one, two = self.pick(paths[path]), self.pick(paths[path])
        if self.chance(0.06):
            return self.pick(
                [
                    Q(stock__gt=F("low")),
                    Q(maker__in=Maker.objects.filter(pk__gt=self.makers[1].pk)),
                    Q(tags__in=Tag.objects.filter(level=2)),
                    Q(stock__in=Tag.objects.values("level")),
                    Q(Exists(Tag.objects.filter(level=OuterRef("stock")))),
                ]
            )
        options = {"exact": one, "in": [one, two], "isnull": self.chance(0.5)}
        if path not in ("maker", "tags", "made__month"):
            options |= {"gt": one, "lte": one, "range": (one, two)}
        if self.chance(0.1):
            options = {"exact": None, "in": self.pick([[], [None], [None, one]])}
        lookup = self.pick(list(options))
        return Q((f"{path}__{lookup}", options[lookup]))

    def q(self, depth):
        if not depth or self.chance(0.4):
            return self.leaf()
        if self.chance(0.25):
            return ~self.q(depth - 1)
        join = self.pick([operator.and_, operator.and_, operator.or_, operator.or_, operator.xor])
        return reduce(join, (self.q(depth - 1) for _ in range(self.pick([2, 2, 3]))))

    def step(self):
        """Return a description, and a function of a QuerySet and its manager."""
        q, other = self.q(self.pick([0, 1, 2, 3])), self.q(1)

        def touched(rows, manager):
            assert rows.query is not None
            return rows

        def negated(rows, manager):
            rows = rows.all()
            rows.query.where.negate()
            return rows

        return self.pick(
            [
                *[(f"filter({q})", lambda rows, manager: rows.filter(q))] * 6,
                *[(f"exclude({q})", lambda rows, manager: rows.exclude(q))] * 2,
                (f"| {other}", lambda rows, manager: rows | manager.filter(other)),
                (f"& {other}", lambda rows, manager: rows & manager.filter(other)),
                (f"| plain {other}", lambda rows, manager: rows | Item.objects.filter(other)),
                ("query", touched),
                ("negate", negated),
            ]
        )

    def check(self):
        ours, theirs, story = Item.redis_objects.all(), Item.objects.all(), []
        for _ in range(self.pick([1, 1, 2, 3])):
            text, call = self.step()
            story.append(text)
            ours, theirs = call(ours, Item.redis_objects), call(theirs, Item.objects)
        keys = list(theirs.order_by("pk").values_list("pk", flat=True))
        once = sorted(set(keys))
        found = [row.pk for row in ours.order_by("pk")]
        # Only a relation whose lookups all have an index gives each row once.
        assert sorted(set(found)) == once and not Counter(found) - Counter(keys), story
        assert ours.count() == len(found), story
        assert ours.exists() == bool(keys), story
        assert [row.pk for row in ours.order_by("pk").to_queryset()] == found, story
        assert list(ours.order_by("-pk").values_list("pk", flat=True)[2:7]) == found[::-1][2:7]
        stock = dict(Item.objects.values_list("pk", "stock"))
        total = sum(stock[key] for key in found) if found else None
        assert ours.aggregate(Sum("stock")) == {"stock__sum": total}, story
        # These share the filter's join.
        for ask in (
            lambda rows: set(rows.values_list("pk", "tags__level")),
            lambda rows: rows.aggregate(Max("tags__level")),
            lambda rows: set(rows.annotate(n=Count("tags", distinct=True)).values_list("pk", "n")),
        ):
            assert ask(ours) == ask(theirs), story


@slow
@pytest.mark.parametrize("seed", range(int(os.environ.get("PROPERTY_SEEDS", 1))))
def test_random_chains(build, settings, seed):
    settings.REDIS_INDEXER = settings.REDIS_INDEXER | {"FALLBACK": True}
    world, sources = Chains(f"chains {seed}", rows=60), Counter()
    build(Item)

    def note(source, operation, **details):
        sources[source] += operation == "count"

    query_executed.connect(note)
    try:
        for _ in range(150):
            world.check()
    finally:
        query_executed.disconnect(note)
    assert sources["redis"] > 50 and sources["sql"] > 20

"""Random rows, writes and queries, each with its answer by brute force."""

import math
import operator
import random
import re
import uuid
from collections import Counter
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from functools import cmp_to_key, reduce
from typing import NamedTuple

from django.contrib.gis.measure import D
from django.db import connection, transaction
from django.db.models import Avg, Count, F, Max, Min, Q, Sum
from django.utils import timezone

from django_redis_indexer import Box, Point
from tests.apps.catalog.models import Item, Maker, Tag
from tests.support.fixtures import no_sql_on

WORDS = ["old", "older", "town", "to", "harbour", "hat", "a", "castle", "sea", "seal", "t"]
TEXTS = [
    *("", "None", "J", "Jÿ", "J富", "J😀", "K", "j", "San", "san", "SAN", "Santa Cruz", "San "),
    *("Santa Catarina", "Straße", "STRASSE", "ΟΔΟΣ", "οδος", "a_b", "a%b", "a*b", "a\\b", "a\x01"),
    *("a\x02b", "a", "a b", "é", "É", "e", "\U0010ffff", "x" * 45 + "a", "X" * 45 + "b"),
]
NOON = datetime(2020, 12, 31, 12, tzinfo=UTC)
VALUES = {
    "name": TEXTS,
    "kind": ["a", "b", "B", ""],
    "number": [0, 1, -1, 15, 16, -16, -17, 2**53, 2**53 + 1, 2**63 - 1, -(2**63)],
    "stock": [0, 0, 0, 0, 1, 2, 3, 10, 200],
    "price": [*map(Decimal, ["0", "0.001", "-0.001", "1.5", "1.25", "-1.5", "-1.25", "10", "100"])],
    "weight": [0.0, 0.1, -0.1, 1e100, -1e100, 2.5, 1e-100],
    "active": [True, False],
    "made": [date(1999, 12, 31), date(2000, 1, 1), date(2000, 2, 29), date(2001, 1, 7)],
    "seen": [NOON + timedelta(hours=h, microseconds=m) for h in (0, 11, 12, -9000) for m in (0, 1)],
    "opens": [time(0), time(9, 30), time(9, 30, 0, 1), time(23, 59, 59)],
    "lasts": [timedelta(0), timedelta(microseconds=1), timedelta(days=-1), timedelta(days=400)],
    "token": [uuid.UUID(int=n * 7919**9) for n in range(3)],
}
ORDERED = [name for name in VALUES if name not in ("kind", "active", "token")]
BOUNDS = [-(2**63), -300, -1, 0, 5, 15, 16, 17, 255, 256, 4000, 2**40, 2**63 - 1]
PLACES = [(48.85, 2.35), (0, 179.99), (0, -179.99), (-89.98, 10), (89.9, -100), (0, 0)]
COMPARISONS = {"gt": operator.gt, "gte": operator.ge, "lt": operator.lt, "lte": operator.le}
TEXT_TESTS = {"startswith": str.startswith, "endswith": str.endswith, "contains": operator.contains}


class Filter(NamedTuple):
    q: Q
    holds: object  # Takes an item, one of its tags or None, and whether it is under a NOT.
    portable: bool = False  # The ORM gives these rows on every database.


def metres(lat, lon, centre):
    """By the chord between two points, which is not the library's formula."""

    def vector(lat, lon):
        lat, lon = math.radians(lat), math.radians(lon)
        return math.cos(lat) * math.cos(lon), math.cos(lat) * math.sin(lon), math.sin(lat)

    chord = math.dist(vector(lat, lon), vector(centre.lat, centre.lon))
    return 2 * 6371008.8 * math.asin(min(1, chord / 2))


def value_at(row, path):
    for name in path.split("__"):
        if row is None:
            return None
        if name == "week_day":
            return row.isoweekday() % 7 + 1
        if isinstance(row, datetime):
            row = timezone.localtime(row)
        row = row.date() if name == "date" else getattr(row, name)
    return row


def is_tied(q):
    """Tell whether the ORM holds a negated lookup on tags to the row that an earlier one joined."""

    def signs(node, negated):
        if not isinstance(node, Q):
            return [negated] * node[0].startswith("tags")
        return [sign for child in node.children for sign in signs(child, negated or node.negated)]

    found = signs(q, False)
    return found != sorted(found, reverse=True)


class World:
    def __init__(self, seed, rows=150):
        self.random = random.Random(seed)
        self.pick = self.random.choice
        self.makers = [Maker.objects.create(name=self.pick(TEXTS)) for _ in range(4)]
        self.tags = [Tag.objects.create(**self.tag_values()) for _ in range(5)]
        Item.objects.bulk_create(Item(**self.item_values()) for _ in range(rows))
        links = [(pk, tag) for pk in Item.objects.values_list("pk", flat=True) for tag in self.tags]
        Item.tags.through.objects.bulk_create(
            Item.tags.through(item_id=pk, tag=tag) for pk, tag in links if self.chance(0.25)
        )
        self.reload()

    def reload(self):
        self.items = list(Item.objects.select_related("maker").prefetch_related("tags"))

    def chance(self, probability):
        return self.random.random() < probability

    def sentence(self, most):
        return " ".join(self.random.choices(WORDS, k=self.random.randint(0, most)))

    def point(self):
        lat, lon = self.pick(PLACES)
        spread = self.pick([0.001, 0.05, 3])
        lat, lon = (degrees + self.random.gauss(0, spread) for degrees in (lat, lon))
        return Point(lat=max(-89.9999, min(lat, 89.9999)), lon=(lon + 180) % 360 - 180)

    def tag_values(self):
        return {"label": self.pick(TEXTS[:12]), "level": self.pick([None, 1, 2, 3])}

    def item_values(self):
        point = self.point()
        values = {name: self.pick(choices) for name, choices in VALUES.items()}
        values |= {"body": self.sentence(12), "lat": point.lat, "lon": point.lon}
        values |= {"low": self.pick(BOUNDS), "high": self.pick(BOUNDS)}
        values |= {"maker": self.pick(self.makers), "extra": {"a": [1, "\x01é"]}}
        values = {k: None if k != "stock" and self.chance(0.12) else v for k, v in values.items()}
        return values | {"title": self.sentence(4)}

    def write(self):
        item, other = self.random.sample(self.items, 2)
        changes = dict(self.random.sample(sorted(self.item_values().items()), 4))
        same_stock = Item.objects.filter(stock=self.pick([1, 2, 3]))
        tag, maker = self.pick(self.tags), self.pick(self.makers)
        writes = [
            lambda: Item.objects.create(**self.item_values()),
            lambda: Item(pk=item.pk, **self.item_values()).save(),
            lambda: Item.objects.filter(pk__in=[item.pk, other.pk]).update(**changes),
            lambda: Item.redis_objects.filter(pk=item.pk).update(stock=F("stock") + 1),
            lambda: Item.objects.bulk_create(Item(**self.item_values()) for _ in range(3)),
            lambda: same_stock.update(kind=self.pick(VALUES["kind"])),
            lambda: Item.objects.filter(pk=item.pk).delete(),
            lambda: item.tags.set(self.random.sample(self.tags, 2)),
            lambda: tag.item_set.remove(item, other),
            lambda: Tag.objects.filter(pk=tag.pk).update(**self.tag_values()),
            lambda: Maker.objects.filter(pk=maker.pk).update(name=self.pick(TEXTS)),
        ]
        self.pick(writes)()
        self.reload()

    def lookup(self):
        makers = [self.column, self.column, self.column, self.text, self.word, self.place]
        return self.pick([*makers, self.interval, self.tagged])()

    def comparison(self, path, values, ordered):
        name = self.pick(["exact", "in", "isnull", *([*COMPARISONS, "range"] if ordered else [])])
        one, two = self.pick(values), self.pick(values)
        argument, test = {
            "exact": (one, lambda x: x == one),
            "in": ([one, two][: self.pick([0, 1, 2, 2])], lambda x: x in argument),
            "isnull": (self.chance(0.5), lambda x: not argument),
            "range": ((one, two), lambda x: one <= x <= two),
        }.get(name) or (one, lambda x: COMPARISONS[name](x, one))
        on_null = name == "isnull" and argument
        return Q((f"{path}__{name}", argument)), lambda x: on_null if x is None else test(x)

    def column(self):
        columns = {name: (values, name in ORDERED) for name, values in VALUES.items()} | {
            "pk": ([item.pk for item in self.items], True),
            "maker__name": (TEXTS, True),
            "maker_id": ([maker.pk for maker in self.makers], False),
            "made__year": ([1999, 2000, 2001], True),
            "seen__year": ([2019, 2020, 2021], True),
            "seen__date": ([date(2020, 12, 31), date(2021, 1, 1)], True),
            "made__month": ([1, 2, 12], False),
            "made__week_day": ([1, 3, 6, 7], False),
            "body": (["", "old", *(item.body or "" for item in self.items[:5])], False),
        }
        path = self.pick([*columns, "stock", "stock", "kind", "kind"])
        q, test = self.comparison(path, *columns[path])
        if path.endswith(("year", "date")) and q.children[0][0].endswith("isnull"):
            return self.column()
        portable = not isinstance(columns[path][0][0], str)
        return Filter(q, lambda item, *_: test(value_at(item, path)), portable)

    def text(self):
        whole = self.pick(TEXTS)
        name, fold = self.pick([*TEXT_TESTS, "exact"]), self.chance(0.5)
        start, stop = sorted(self.random.choices(range(len(whole) + 1), k=2))
        parts = {"startswith": whole[:stop], "endswith": whole[start:], "exact": whole}
        part = parts.get(name, whole[start:stop])
        test, case = TEXT_TESTS.get(name, operator.eq), str.casefold if fold else str
        return Filter(
            Q((f"name__{'i' * fold}{name}", part)),
            lambda item, *_: item.name is not None and test(case(item.name), case(part)),
        )

    def word(self):
        field, words = self.pick(["title", "body"]), self.random.sample(WORDS, self.pick([1, 1, 2]))
        if self.chance(0.4):
            typed = [word[: self.random.randint(1, 5)] for word in words]
            return Filter(
                Q(title__autocomplete=" ".join(typed).upper()),
                lambda item, *_: all(f" {start}" in f" {item.title}" for start in typed),
            )
        name, every = self.pick([("contains_word", all), ("contains_any_word", any)])
        return Filter(
            Q((f"{field}__{name}", " ".join(words))),
            lambda item, *_: every(word in (getattr(item, field) or "").split() for word in words),
        )

    def place(self):
        one, two, km = self.point(), self.point(), self.pick([0.1, 5, 300, 9000, 30000])
        south, north = sorted([one.lat, two.lat])

        def in_box(item):
            east_of, west_of = item.lon >= one.lon, item.lon <= two.lon
            across = east_of or west_of if one.lon > two.lon else east_of and west_of
            return across and south <= item.lat <= north

        box = Box(south=south, north=north, west=one.lon, east=two.lon)
        q, test = self.pick(
            [
                (Q(location__within=box), in_box),
                (
                    Q(location__distance_lte=(one, D(km=km))),
                    lambda item: metres(item.lat, item.lon, one) <= km * 1000,
                ),
            ]
        )
        return Filter(q, lambda item, *_: None not in (item.lat, item.lon) and test(item))

    def interval(self):
        x = self.pick([*BOUNDS, 3, 100, 2**50])
        return Filter(
            Q(span__contains=x),
            lambda item, *_: None not in (item.low, item.high) and item.low <= x <= item.high,
        )

    def tagged(self):
        path, field, values, ordered = self.pick(
            [
                ("tags", "pk", [tag.pk for tag in self.tags], False),
                ("tags__label", "label", TEXTS[:12], True),
                ("tags__level", "level", [1, 2, 3], True),
            ]
        )
        q, test = self.comparison(path, values, ordered)

        def holds(item, tag, negated):
            tags = (list(item.tags.all()) or [None]) if negated else [tag]
            return any(test(value_at(one, field)) for one in tags)

        return Filter(q, holds, field != "label")

    def tree(self, depth):
        if not depth or self.chance(0.45):
            return self.lookup()
        if self.chance(0.2):
            q, holds, portable = self.tree(depth - 1)
            return Filter(~Q(q), lambda item, tag, _: not holds(item, tag, True), portable)
        join = self.pick([operator.and_, operator.and_, operator.or_, operator.or_, operator.xor])
        parts = [self.tree(depth - 1) for _ in range(self.pick([2, 2, 3]))]
        # Under XOR, the ORM drops rows that have no related row, and has its own rules for NULL.
        odd = connection.vendor == "mysql" or re.search("tags|maker|NOT", str([p.q for p in parts]))
        if join is operator.xor and odd:
            return self.tree(depth)
        return Filter(
            reduce(join, (part.q for part in parts)),
            lambda *args: reduce(join, (bool(part.holds(*args)) for part in parts)),
            join is not operator.xor and all(part.portable for part in parts),
        )

    def filtered(self):
        """Return a filtered QuerySet and its rows, which the ORM confirms where it can."""
        rows, orm, expected = Item.redis_objects.all(), Item.objects.all(), self.items
        portable, self.story = True, []
        for _ in range(self.pick([0, 1, 1, 1, 2])):
            q, holds, known = self.tree(self.pick([0, 1, 2]))
            while is_tied(q):
                q, holds, known = self.tree(1)
            negated, portable = self.chance(0.2), portable and known
            method = "exclude" if negated else "filter"
            rows = getattr(rows, method)(q)
            orm = getattr(orm, method)(q) if portable else orm
            expected = [
                item
                for item in expected
                if any(holds(item, tag, negated) for tag in item.tags.all() or [None]) != negated
            ]
            self.story.append(f"{method}({q})")
        if portable:
            assert set(orm) == set(expected), f"The oracle is wrong about {self.story}"
        return rows, expected

    def ordered(self, rows, expected):
        if self.chance(0.12):
            centre = self.point()
            located = [item for item in expected if None not in (item.lat, item.lon)]
            self.story.append(f"nearest({centre})")
            located.sort(key=lambda item: (metres(item.lat, item.lon, centre), item.pk))
            return rows.nearest("location", centre), located
        names = [*ORDERED, "stock", "stock", "pk", "maker__name"]
        keys = [self.pick(["", "-"]) + self.pick(names) for _ in range(self.pick([1, 1, 2, 3]))]
        self.story.append(f"order_by({keys})")

        def compare(first, second):
            for key in [*keys, "-pk" if keys[-1][0] == "-" else "pk"]:
                x, y = (value_at(item, key.lstrip("-")) for item in (first, second))
                if x != y:
                    return -1 if (y is None or (x is not None and x < y)) != (key[0] == "-") else 1
            return 0

        rows, expected = rows.order_by(*keys), sorted(expected, key=cmp_to_key(compare))
        return (rows.reverse(), expected[::-1]) if self.chance(0.15) else (rows, expected)

    def window(self):
        start = self.pick([0, 0, 0, 1, 7, 55, 70, 130])
        return slice(start, self.pick([None, start, start + 1, start + 5, start + 20]))

    def check_rows(self):
        rows, expected = self.ordered(*self.filtered())
        window = self.window()
        story = f"{self.story}[{window}]"
        with no_sql_on(Item, may_catch_up=True):
            found = list(rows[window])
            assert found == expected[window], story
            assert rows.count() == len(expected), story
            assert rows[window].exists() == bool(found), story
        assert list(map(field_values, found)) == list(map(field_values, expected[window])), story
        assert list(rows[window].to_queryset()) == found, story

    def check_unordered(self):
        rows, expected = self.filtered()
        with no_sql_on(Item, may_catch_up=True):
            found, window = list(rows.all()), self.window()
            assert Counter(found) == Counter(expected), self.story
            assert list(rows[window]) == found[window], self.story
        assert list(rows.to_queryset()) == found, self.story

    def check_summaries(self):
        rows, expected = self.filtered()
        path = self.pick(["kind", "kind", "active", "maker__name", "made__month", "stock", "tags"])
        if path == "tags":
            values = [value_at(tag, "pk") for item in expected for tag in item.tags.all() or [None]]
        else:
            values = [value_at(item, path) for item in expected]
        prices = [item.price for item in expected if item.price is not None]
        names = [item.name for item in expected if item.name is not None]
        stock = [item.stock for item in expected]
        functions = (
            Count("pk"),
            Count("price"),
            Sum("price"),
            Min("name"),
            Max("price"),
            Avg("stock"),
        )
        totals = [len(expected), len(prices), sum(prices) if prices else None]
        totals += [min(names, default=None), max(prices, default=None)]

        def check():
            facets = rows.facets(path)[path]
            assert facets == Counter(values), (path, self.story)
            assert list(facets.values()) == sorted(facets.values(), reverse=True)
            *found, average = rows.aggregate(*functions).values()
            assert found == totals, self.story
            assert not stock or math.isclose(average, sum(stock) / len(stock), abs_tol=1e-3)

        with no_sql_on(Item, may_catch_up=True):
            check()
        with transaction.atomic():  # After a write, SQL answers.
            Item.objects.filter(pk=0).update(stock=0)
            check()

    def check_search(self):
        rows, expected = self.filtered()
        one, two, three = self.random.sample(WORDS, 3)
        text, test = self.pick(
            [
                (one, lambda has: has(one)),
                (one, lambda has: has(one)),
                (f"{one} {two}", lambda has: has(one) and has(two)),
                (f"{one} OR {two}", lambda has: has(one) or has(two)),
                (f'"{one} {two}" -{three}', lambda has: has(f"{one} {two}") and not has(three)),
                (f"{one}*", lambda has: has(one, "")),
            ]
        )
        expected = [
            item
            for item in expected
            if test(
                lambda words, end=" ", item=item: (
                    f" {words}{end}" in f" {item.title} | {item.body} "
                )
            )
        ]
        story, window = (text, self.story), self.window()
        with no_sql_on(Item, may_catch_up=True):
            found = list(rows.search(text))
            assert Counter(found) == Counter(expected), story
            ranks = [(item.search_rank, item.pk) for item in found]
            assert ranks == sorted(ranks, reverse=True), story
            assert list(rows.search(text)[window]) == found[window], story
        assert list(rows.search(text).to_queryset()) == found, story

    def exercise(self, rounds):
        checks = [self.check_rows] * 5 + [
            self.check_unordered,
            self.check_summaries,
            self.check_search,
        ]
        for _ in range(rounds):
            if self.chance(0.15):
                self.write()
            self.pick(checks)()


def field_values(item):
    return [repr(getattr(item, field.attname)) for field in Item._meta.concrete_fields]

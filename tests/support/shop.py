"""A shop with expressions, JSON keys, arrays and generic relations, and brute-force answers."""

import operator
import random
import unicodedata
from collections import Counter
from decimal import Decimal
from functools import cmp_to_key, reduce
from itertools import pairwise
from types import SimpleNamespace
from typing import NamedTuple

from django.contrib.contenttypes.fields import GenericForeignKey, GenericRelation
from django.contrib.contenttypes.models import ContentType
from django.db import connection, models
from django.db.models import Count, Exists, F, Max, Min, OuterRef, Q, Subquery, Sum, Value
from django.db.models.functions import Coalesce, Length

from django_redis_indexer import Facet, LexIndex, RedisManager, ScoreIndex, SetIndex
from tests.support.scratch import Scratch

NAMES = ["Acme", "adidas", "Äpfel", "apfel", "Apfel 2", "Éclair", "eclair", "Zeta", "zeta9", ""]
PRICES = [*map(Decimal, ["0.10", "0.20", "9.99", "50", "50.01", "100", "250.50"])]
FITS = ["slim", "Slim", "true", "1", "é", "", 1.5, 2, -3, 10, True, False]
ODD_FITS = [None, [], ["slim"], {"a": 1}]
LABELS = ["new", "sale", "eco", "Sale"]
MISSING = object()
COMPARISONS = {"gt": operator.gt, "gte": operator.ge, "lt": operator.lt, "lte": operator.le}
ON_POSTGRESQL = connection.vendor == "postgresql"


def define(create):
    @create
    class Brand(Scratch):
        name = models.CharField(max_length=20)

    @create
    class Review(Scratch):
        content_type = models.ForeignKey(ContentType, models.DO_NOTHING, db_constraint=False)
        object_id = models.CharField(max_length=40)
        about = GenericForeignKey()
        stars = models.IntegerField()

    @create
    class Product(Scratch):
        name = models.CharField(max_length=20, null=True)
        weight = models.IntegerField(null=True)
        attrs = models.JSONField(null=True)
        brand = models.ForeignKey(Brand, models.SET_NULL, null=True)
        reviews = GenericRelation(Review)
        if ON_POSTGRESQL:
            from django.contrib.postgres.fields import ArrayField

            labels = ArrayField(models.CharField(max_length=9, null=True), null=True)
            del ArrayField

    @create
    class Offer(Scratch):
        product = models.ForeignKey(Product, models.CASCADE, related_name="offers")
        price = models.DecimalField(max_digits=6, decimal_places=2)
        stock, held = models.IntegerField(), models.IntegerField()

    in_stock = Q(offers__stock__gt=F("offers__held"))
    own = Offer.objects.filter(product=OuterRef("pk"))
    manager = RedisManager(
        ScoreIndex("price", expression=Min("offers__price", filter=in_stock)),
        ScoreIndex("total", expression=Sum("offers__price")),
        ScoreIndex("latest", expression=Subquery(own.order_by("-pk").values("price")[:1])),
        ScoreIndex("heft", expression=F("weight") * 2 + Length("name")),
        ScoreIndex("best", expression=Coalesce(Max("reviews__stars"), 0)),
        SetIndex("available", expression=in_stock),
        SetIndex("unsold", expression=~Exists(own.filter(held__gt=0))),
        SetIndex("numbered", expression=Q(name__regex=r"[0-9]$")),
        LexIndex("maker", expression=Coalesce("brand__name", "name"), order="human"),
        LexIndex("name", order="human"),
        ScoreIndex("weight"),
        SetIndex("brand__name"),
        SetIndex("attrs__fit"),
        ScoreIndex("attrs__fit"),
        SetIndex("attrs__size__eu"),
        ScoreIndex("reviews__stars"),
        *[SetIndex("labels")] * ON_POSTGRESQL,
        store="__all__",
    )
    Product.add_to_class("redis_objects", manager)
    ContentType.objects.clear_cache()
    return Brand, Review, Product, Offer


def human(text):
    plain = unicodedata.normalize("NFD", text.lower())
    return "".join(c for c in plain if not unicodedata.combining(c)), text


def jsonb(value):
    """As PostgreSQL's manual orders the types. An empty array is least."""
    rank = [type(None), str, float, bool, list, dict].index(
        float if type(value) is int else type(value)
    )
    return -1 if value == [] else rank, value if rank in (1, 2, 3) else 0


ORDERS = {"name": human, "maker": human, "attrs__fit": jsonb}
DOMAINS = {
    **dict.fromkeys(("price", "total", "latest"), (*PRICES, Decimal("0.30"), Decimal("10.09"))),
    **dict.fromkeys(("heft", "weight", "best"), range(9)),
    **dict.fromkeys(("name", "maker"), NAMES),
    "attrs__fit": FITS,
}
UNORDERED = {
    **dict.fromkeys(("available", "unsold", "numbered"), (True, False)),
    "brand__name": NAMES,
    "attrs__size__eu": (38, 40, "40"),
}


class Filter(NamedTuple):
    q: Q
    paths: frozenset
    holds: object  # From a row, and whether it is under a NOT, to True, False or SQL's unknown.


class Shop:
    def __init__(self, create, seed, rows=90):
        self.Brand, self.Review, self.Product, self.Offer = define(create)
        self.random = random.Random(seed)
        self.pick = self.random.choice
        self.brands = [self.Brand.objects.create(name=name) for name in NAMES[:4]]
        self.Product.objects.bulk_create(self.Product(**self.values()) for _ in range(rows))
        self.reload()
        self.Offer.objects.bulk_create(self.Offer(**self.offer()) for _ in range(rows * 2))
        self.Review.objects.bulk_create(self.Review(**self.review()) for _ in range(rows))
        self.reload()

    def chance(self, probability):
        return self.random.random() < probability

    def values(self):
        attrs = {
            "fit": self.pick(FITS + ODD_FITS),
            "size": self.pick([{"eu": 40}, {"eu": "40"}, 38]),
        }
        found = {"name": self.pick(NAMES), "weight": self.pick(range(4))}
        found |= {"brand": self.pick(self.brands)}
        found |= {"attrs": {key: value for key, value in attrs.items() if self.chance(0.8)}}
        if ON_POSTGRESQL:
            found["labels"] = self.random.choices([*LABELS, None], k=self.pick(range(4)))
        return {name: None if self.chance(0.12) else value for name, value in found.items()}

    def offer(self):
        counts = {name: self.pick(range(3)) for name in ("stock", "held")}
        return {"product_id": self.pick(self.rows).pk, "price": self.pick(PRICES), **counts}

    def review(self):
        model, key = self.Product, self.pick(self.rows).pk
        if self.chance(0.2):  # MariaDB would take "7a" for 7, but the type rules it out.
            model, key = self.Brand, self.pick([key, f"{key}a", "9" * 32][: 3 - ON_POSTGRESQL * 2])
        kind = ContentType.objects.get_for_model(model)
        return {"content_type": kind, "object_id": key, "stars": self.pick(range(1, 6))}

    def write(self):
        def any_of(model):
            return model.objects.filter(pk=self.pick([*model.objects.values_list("pk", flat=True)]))

        other = ContentType.objects.get_for_model(self.pick([self.Product, self.Brand]))
        self.pick(
            [
                lambda: self.Product.objects.create(**self.values()),
                lambda: self.Product(pk=self.pick(self.rows).pk, **self.values()).save(),
                lambda: any_of(self.Product).delete(),
                lambda: self.Offer.objects.create(**self.offer()),
                lambda: any_of(self.Offer).update(**self.offer()),
                lambda: any_of(self.Offer).update(held=F("held") + 1),
                lambda: any_of(self.Offer).delete(),
                lambda: self.Review.objects.create(**self.review()),
                lambda: (
                    any_of(self.Review)
                    .filter(object_id__regex=r"^[0-9]{1,9}$")
                    .update(content_type=other)
                ),
                lambda: any_of(self.Review).delete(),
                lambda: any_of(self.Brand).update(name=self.pick(NAMES)),
                lambda: self.Product.redis_objects.filter(price=self.pick(PRICES)).update(weight=1),
            ]
        )()
        self.reload()

    def reload(self):
        products = self.Product.objects.select_related("brand").prefetch_related("offers")
        kind = ContentType.objects.get_for_model(self.Product)
        self.reviews = list(self.Review.objects.filter(content_type=kind))
        self.rows = list(map(self.row_of, products.order_by("pk")))

    def row_of(self, product):
        name, weight, offers = product.name, product.weight, list(product.offers.all())
        prices = [offer.price for offer in offers if offer.stock > offer.held]
        stars = [each.stars for each in self.reviews if each.object_id == str(product.pk)]
        attrs, brand = product.attrs, product.brand and product.brand.name
        size = (attrs or {}).get("size")
        return SimpleNamespace(
            pk=product.pk,
            name=name,
            weight=weight,
            brand__name=brand,
            price=min(prices, default=None),
            total=sum(offer.price for offer in offers) if offers else None,
            latest=max(offers, key=lambda offer: offer.pk).price if offers else None,
            heft=None if None in (name, weight) else 2 * weight + len(name),
            best=max(stars, default=0),
            available=bool(prices),
            unsold=not any(offer.held for offer in offers),
            numbered=bool(name and name[-1].isdigit()),
            maker=name if brand is None else brand,
            attrs=attrs,
            attrs__fit=(attrs or {}).get("fit", MISSING),
            attrs__size__eu=size["eu"] if isinstance(size, dict) else MISSING,
            reviews__stars=stars,
            labels=getattr(product, "labels", None),
        )

    def comparison(self, path):
        values, order = (DOMAINS | UNORDERED)[path], ORDERS.get(path, lambda x: x)
        order = jsonb if path.startswith("attrs") else order
        name = self.pick(["exact", "in", "isnull", *[*COMPARISONS, "range"] * (path in DOMAINS)])
        one, two = self.pick(values), self.pick(values)
        argument, test = {
            "exact": (one, lambda x: x == order(one)),
            "in": ([one, two], lambda x: x in (order(one), order(two))),
            "isnull": (self.chance(0.5), None),
            "range": ((one, two), lambda x: order(one) <= x <= order(two)),
        }.get(name) or (one, lambda x: COMPARISONS[name](x, order(one)))

        def holds(row, negated):
            value = getattr(row, path)
            absent = value is (MISSING if path.startswith("attrs") else None)
            if name == "isnull":
                return absent == argument
            if absent:  # Under NOT, Django adds IS NOT NULL for the column, and not for its key.
                return None if path.startswith("attrs") and row.attrs is not None else False
            return test(order(value))

        return Filter(Q((f"{path}__{name}", argument)), frozenset([path]), holds)

    def reviewed(self):
        name, stars = self.pick(list(COMPARISONS)), self.pick(range(1, 6))
        return Filter(
            Q((f"reviews__stars__{name}", stars)),
            frozenset(["reviews__stars"]),
            lambda row, _: any(COMPARISONS[name](each, stars) for each in row.reviews__stars),
        )

    def labelled(self):
        some = self.random.sample(LABELS, self.pick(range(4)))
        name, test = self.pick(
            [
                ("contains", lambda own: set(some) <= set(own)),
                ("overlap", lambda own: bool(set(some) & set(own))),
                ("contained_by", lambda own: set(own) <= set(some)),
            ]
        )
        holds = lambda row, _: row.labels is not None and test(row.labels)  # noqa: E731
        return Filter(Q((f"labels__{name}", some)), frozenset(["labels"]), holds)

    def tree(self, depth):
        if not depth or self.chance(0.4):
            paths = [*DOMAINS, *UNORDERED, "attrs__fit", *[None, None] * ON_POSTGRESQL]
            return self.comparison(path) if (path := self.pick(paths)) else self.labelled()
        if self.chance(0.3):
            return negation(self.tree(depth - 1))
        parts, either = [self.tree(depth - 1) for _ in range(2)], self.chance(0.6)

        def holds(row, negated):
            found = [part.holds(row, negated) for part in parts]
            return either if either in found else None if None in found else not either

        q = reduce(operator.or_ if either else operator.and_, (part.q for part in parts))
        # The parts of an AND would be filters of their own, for a facet to leave out.
        q = q if either else ~~Q(q | Q(pk__in=[]))
        return Filter(q, parts[0].paths | parts[1].paths | ({"pk"} - {"pk" * either}), holds)

    def filtered(self):
        filters = [self.tree(self.pick([0, 0, 1, 2])) for _ in range(self.pick([0, 1, 1, 2, 3]))]
        filters += [self.reviewed()] * self.chance(0.2)
        self.story = [each.q for each in filters]
        return reduce(
            lambda rows, q: rows.filter(q), self.story, self.Product.redis_objects.all()
        ), filters

    def matching(self, filters):
        return [row for row in self.rows if all(each.holds(row, False) for each in filters)]

    def check_rows(self):
        rows, filters = self.filtered()
        keys = [
            (self.pick(list(DOMAINS)), self.chance(0.5), self.pick([None, "first", "last"]))
            for _ in range(self.pick([1, 1, 2]))
        ]

        def compare(first, second):
            for path, descending, nulls in [*keys, ("pk", keys[-1][1], None)]:
                absent, order = MISSING if path == "attrs__fit" else None, ORDERS.get(path, abs)
                x, y = getattr(first, path), getattr(second, path)
                if (x is absent) != (y is absent):
                    return -1 if (x is absent) == (nulls == "first" if nulls else descending) else 1
                if x is not absent and order(x) != order(y):
                    return -1 if (order(x) < order(y)) != descending else 1
            return 0

        terms = [
            getattr(F(path), "desc" if descending else "asc")(
                **{f"nulls_{nulls}": True} if nulls else {}
            )
            for path, descending, nulls in keys
        ]
        rows, expected = (
            rows.order_by(*terms),
            sorted(self.matching(filters), key=cmp_to_key(compare)),
        )
        if self.chance(0.2):
            rows, expected = rows.reverse(), expected[::-1]
        start = self.pick([0, 0, 3, 30])
        window, names = (
            slice(start, start + self.pick([1, 5, 100])),
            ("pk", "price", "maker", "total"),
        )
        story = self.story, terms, window
        wanted = list(map(operator.attrgetter(*names), expected[window]))
        assert list(rows.values_list(*names)[window]) == wanted, story
        assert [row.pk for row in rows[window]] == [pk for pk, *_ in wanted], story
        assert rows.count() == len(expected), story

    def check_facets(self):
        rows, filters = self.filtered()
        own = [path for each in filters for path in each.paths if path != "pk"]
        paths = {*own, *self.random.sample([*DOMAINS, *UNORDERED, "reviews__stars"], 2)}
        facets = list(map(self.facet, sorted(paths)))
        found = (rows.alias(one=Value(1)) if self.chance(0.5) else rows).facets(*facets)
        for facet in facets:
            path, counts = facet.field, found[facet.field]
            kept = [f for f in filters if not (facet.ignore_own_filter and f.paths == {path})]
            lists = [_listed(getattr(row, path), path) for row in self.matching(kept)]
            if facet.edges:
                spans = pairwise([None, *facet.edges, None])
                expected = {
                    span: sum(any(_is_in(span, x) for x in own) for own in lists) for span in spans
                }
                assert list(counts.items()) == list(expected.items()), (facet, self.story)
                continue
            expected = Counter(value for own in lists for value in own)
            assert all(count == expected[key] for key, count in counts.items()), (facet, self.story)
            largest = sorted(expected.values())[::-1][: facet.limit]
            assert list(counts.values())[: len(largest)] == largest
            # Only chosen values may follow.
            assert len(counts) == len(largest) or len(kept) < len(filters), (facet, self.story)

    def facet(self, path):
        options = self.pick([{}, {"limit": 2}])
        if path in ("price", "total", "weight", "reviews__stars") and self.chance(0.6):
            options = {"edges": self.pick([[2], [1, 3, 50], [0, 100]])}
        return Facet(path, ignore_own_filter=self.chance(0.7), **options)

    def check_aggregates(self):
        rows, filters = self.filtered()
        expected = self.matching(filters)
        prices, makers = (
            [x for row in expected if (x := getattr(row, name)) is not None]
            for name in ("price", "maker")
        )
        found = rows.aggregate(Sum("price"), Count("price"), Max("price"), Min("maker"))
        totals = sum(prices) if prices else None, len(prices), max(prices, default=None)
        assert list(found.values()) == [*totals, min(makers, key=human, default=None)], self.story

    def check(self):
        self.pick([self.check_rows] * 3 + [self.check_facets] * 2 + [self.check_aggregates])()


def negation(part):
    def holds(row, negated):
        return None if (found := part.holds(row, not negated)) is None else not found

    # Twice negated, an AND would again be several filters.
    return Filter(~Q(part.q), part.paths, holds)


def _listed(value, path):
    if path in ("labels", "reviews__stars"):
        return set(value or [None])
    if isinstance(value, list | dict):
        return [str(value).replace("'", '"')]
    return [None if value is MISSING else value]


def _is_in(span, value):
    low, high = span
    return value is not None and (low is None or low <= value) and (high is None or value < high)

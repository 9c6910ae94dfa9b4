"""An expression or a condition follows every column that it reads, or a check refuses it."""

import random
from datetime import UTC, datetime

import pytest
from django.db import connection, models
from django.db.models import (
    Case,
    Count,
    Exists,
    Expression,
    F,
    Func,
    IntegerField,
    Lookup,
    Max,
    OuterRef,
    Q,
    QuerySet,
    Subquery,
    Sum,
    Transform,
    Value,
    When,
)
from django.db.models.functions import Cast, ExtractHour, Random
from django.db.models.lookups import Exact
from django.db.models.sql import Query
from django.utils import timezone

from django_redis_indexer import RedisManager, SetIndex
from django_redis_indexer.checks import check_declarations
from django_redis_indexer.schema.manifest import fingerprint
from django_redis_indexer.schema.sources import sources_of
from django_redis_indexer.testing import assert_index_matches
from tests.support.fixtures import no_sql_on
from tests.support.marks import once, slow
from tests.support.scratch import Scratch, forget_models, keys, transactional_db  # noqa: F401

OWN_ROW = {"product": OuterRef("pk")}


class Number(IntegerField):
    """A field for lookups to be registered on."""


@Number.register_lookup
class PlusB(Transform):
    lookup_name = "plus_b"

    def as_sql(self, compiler, connection):
        other = self.lhs.target.model._meta.get_field("b").get_col(self.lhs.alias)
        return f"({compiler.compile(self.lhs)[0]} + {compiler.compile(other)[0]})", ()


@Number.register_lookup
class AboveC(Lookup):
    lookup_name = "above_c"

    def as_sql(self, compiler, connection):
        sql, _ = self.lhs.as_sql(compiler, connection)
        return f"{sql} > {sql.rpartition('.')[0]}.c", ()


class Verbatim(Expression):
    output_field = IntegerField()

    def __init__(self, sql):
        self.sql = sql

    def as_sql(self, compiler, connection):
        return self.sql, ()


class Secretive(Expression):
    """It does not report the expression that it wraps."""

    output_field = IntegerField()

    def __init__(self, inner):
        self.inner = inner

    def resolve_expression(self, *args, **kwargs):
        return Secretive(self.inner.resolve_expression(*args, **kwargs))

    def as_sql(self, compiler, connection):
        return compiler.compile(self.inner)


class LateQuery(Query):
    """It adds its filter only when it is compiled, as packages for soft deletion do."""

    def get_compiler(self, *args, **kwargs):
        query = self.clone()
        query.add_q(Q(c__gt=0))
        return Query.get_compiler(query, *args, **kwargs)


@pytest.fixture
def shop(create):
    class Numbers(Scratch):
        a, b, c = Number(default=0), Number(default=0), Number(default=0)

        class Meta(Scratch.Meta):
            abstract = True

    @create
    class Seller(Numbers):
        class Meta(Scratch.Meta):
            ordering = ["b", "pk"]

    @create
    class Product(Numbers):
        at = models.DateTimeField(null=True)

    @create
    class Offer(Numbers):
        product = models.ForeignKey(Product, models.CASCADE, related_name="offers")
        seller = models.ForeignKey(Seller, models.CASCADE, related_name="offers")
        agent = models.ForeignKey(Seller, models.CASCADE, null=True, related_name="+")
        total = models.GeneratedField(
            expression=F("b") + F("c"),
            output_field=IntegerField(),
            db_persist=connection.vendor == "postgresql",
        )

        class Meta(Scratch.Meta):
            ordering = ["-c", "pk"]

    def declare(*indexes, **options):
        Product.add_to_class("redis_objects", RedisManager(*indexes, **options))
        return Product

    declare.Seller, declare.Product, declare.Offer = Seller, Product, Offer
    declare.own = Offer.objects.filter(**OWN_ROW)
    return declare


def first(rows, name="a"):
    return Subquery(rows.values(name)[:1])


def raw(template, *sources, **extra):
    return Func(*sources, template=template, output_field=IntegerField(), **extra)


def groups(shop, *names):
    return shop.own.values(*names).annotate(n=Count("pk"))


FOLLOWED = {
    "grouping": lambda s: Exists(groups(s, "seller").filter(n__gt=1)),
    "grouping by a related column": lambda s: Exists(groups(s, "seller__a").filter(n__gt=1)),
    "grouping by what is not selected": lambda s: first(groups(s, "b").order_by("-n"), "n"),
    "order": lambda s: first(s.own.order_by("b", "pk")),
    "order by an expression": lambda s: first(s.own.order_by((F("b") - F("c")).desc(), "pk")),
    "order through a relation": lambda s: first(s.own.order_by("seller__c", "pk")),
    "the order of a related model": lambda s: first(s.own.order_by("seller", "pk")),
    "Meta.ordering": lambda s: first(s.own),
    "order by a subquery": lambda s: first(
        s.own.order_by(first(s.Seller.objects.filter(pk=OuterRef("seller")), "c"), "pk")
    ),
    "distinct": lambda s: Exists(s.own.order_by().values("b").distinct()[1:]),
    "distinct rows": lambda s: Exists(s.own.order_by("seller__offers__b").distinct()[2:]),
    "an aggregate's filter": lambda s: Sum("offers__a", filter=Q(offers__seller__b=1)),
    "an aggregate's default": lambda s: Max("offers__a", filter=Q(offers__b=1), default=F("c")),
    "a list": lambda s: Exists(s.own.filter(a__in=[F("b"), F("seller__c")])),
    "a range": lambda s: Q(a__range=(F("b"), F("c"))),
    "a transform": lambda s: F("a__plus_b"),
    "a transform in a subquery": lambda s: Exists(s.own.filter(seller__a__plus_b=2)),
    "a lookup": lambda s: Exists(s.own.filter(a__above_c=1)),
    "a template": lambda s: raw("%(expressions)s + b", "a"),
    "a template in a subquery": lambda s: first(s.own.annotate(x=raw("B")), "x"),
    "extra": lambda s: raw("%(column)s", column="c"),
    "a joiner": lambda s: raw("%(expressions)s", "a", "a", arg_joiner=" + c + "),
    "text of its own": lambda s: Verbatim("b * 2"),
    "a late filter": lambda s: Exists(QuerySet(s.Offer, LateQuery(s.Offer)).filter(**OWN_ROW)),
    "a generated column": lambda s: Sum("offers__total"),
    "a raw aggregate": lambda s: first(s.own.order_by().annotate(x=raw("SUM(a)")), "x"),
}
ON_POSTGRESQL = {
    "distinct fields": lambda s: Exists(s.own.order_by().distinct("seller__b")[1:]),
    "the first of each": lambda s: first(s.own.order_by("b", "-c", "pk").distinct("b")),
    "an aggregate's order": lambda s: Cast(_array("offers__a", ["offers__b", "offers"]), TEXT),
}
TEXT = models.TextField()


def _array(name, order):
    from django.contrib.postgres.aggregates import ArrayAgg  # It needs the driver.

    return ArrayAgg(name, order_by=order)


def stock(shop):
    """Make a few rows, and yield after each of many writes to one column of one of them."""
    pick = random.Random(3).choice
    numbers = {name: range(3) for name in "abc"}
    links = {"product_id": [1, 2, 3], "seller_id": [1, 2, 3]}
    tables = [
        (shop.Seller, 3, numbers),
        (shop.Product, 3, numbers),
        (shop.Offer, 7, numbers | links),
    ]
    for model, count, columns in tables:
        model.objects.bulk_create(
            model(pk=pk + 1, **{name: pick(values) for name, values in columns.items()})
            for pk in range(count)
        )
    yield
    for model, count, columns in tables:
        for name, values in [*columns.items()] * 3:
            some = {pick(range(count)) + 1 for _ in range(count // 2 + 1)}
            model.objects.filter(pk__in=some).update(**{name: pick(values)})
            yield


@slow
@pytest.mark.parametrize("name", FOLLOWED | ON_POSTGRESQL)
def test_a_write_to_any_column_shows(shop, build, name):
    if name in ON_POSTGRESQL and connection.vendor != "postgresql":
        pytest.skip("Needs TEST_DATABASE=postgresql.")
    expression = (FOLLOWED | ON_POSTGRESQL)[name](shop)
    model, seen = shop(SetIndex("x", expression=expression)), set()
    for step, _ in enumerate(stock(shop)):
        if not step:
            build(model)
        expected = list(model.objects.annotate(x=expression).order_by("pk").values_list("x"))
        with no_sql_on(model):
            assert list(model.redis_objects.order_by("pk").values_list("x")) == expected
        seen.add(tuple(expected))
    assert len(seen) > 1


TIED = {
    "no order": lambda s: (s.own.order_by(), ["pk"], "a"),
    "ties": lambda s: (s.own.order_by("-b"), ["-b", "pk"], "a"),
    "joined rows": lambda s: (s.own.order_by(), ["pk", "seller__offers__a"], "seller__offers__a"),
    "groups": lambda s: (groups(s, "b").order_by("-n"), ["-n", "b"], "b"),
    "distinct": lambda s: (s.own.order_by().distinct(), ["a"], "a"),
}


@slow
@pytest.mark.parametrize("name", TIED)
def test_a_slice_always_breaks_ties_in_the_same_way(shop, serve, name):
    rows, whole_order, value = TIED[name](shop)
    model = shop(SetIndex("x", expression=first(rows, value) + 0))
    expected = model.objects.annotate(x=first(rows.order_by(*whole_order), value)).order_by("pk")
    for step, _ in enumerate(stock(shop)):
        found = model.redis_objects if step else serve(model)
        assert list(found.order_by("pk").values_list("x")) == list(expected.values_list("x"))


CONDITIONS = {
    "a transform": Q(a__plus_b__gt=1),
    "a related lookup": Q(offers__a__above_c=1),
    "a negated one": ~Q(offers__seller__a__plus_b=2),
    "a template": Q(a__lt=raw("b + 1")),
    "a list": Q(a__in=[F("b"), F("offers__c")]),
}


@slow
@pytest.mark.parametrize("name", CONDITIONS)
def test_a_condition_follows_them_too(shop, build, name):
    model, seen = shop(condition=CONDITIONS[name]), set()
    for step, _ in enumerate(stock(shop)):
        if not step:
            build(model)
        expected = keys(model.objects.filter(CONDITIONS[name]).distinct())
        assert (
            keys(model.redis_objects.all()) == keys(model.redis_objects.to_queryset()) == expected
        )
        seen.add(tuple(expected))
    assert len(seen) > 1
    assert_index_matches(model)


def test_a_function_in_a_condition_ignores_the_active_time_zone(shop, serve):
    model = shop(condition=Q(Exact(ExtractHour("at"), 13)))
    model.objects.create(pk=1, at=datetime(2020, 1, 1, 12, tzinfo=UTC))
    with timezone.override("Asia/Tokyo"):
        assert keys(serve(model).all()) == [1]


@once
def test_only_what_is_read_is_watched(shop):
    model = shop(SetIndex("x", expression=FOLLOWED["grouping"](shop)))
    watched = {column for s in sources_of(model.redis_objects.schema) for column in s.watch.columns}
    assert watched == {"id", "product_id", "seller_id"}


def hidden_slice(shop):
    best = first(shop.Offer.objects.filter(seller=OuterRef("seller")))
    return first(shop.own.order_by(Case(When(a=best, then=0), default=1)))


REFUSED = [
    ("hides its use of scratch.Product.b", lambda s: Secretive(F("b"))),
    ("hides its use of scratch.Offer.b", lambda s: Max(Secretive(F("offers__b")))),
    ("no relation leads", lambda s: Secretive(Exists(s.Seller.objects.all()))),
    ("hides a subquery", hidden_slice),
    ("Verbatim()", lambda s: Verbatim("(SELECT MAX(a) FROM scratch_offer)")),
    ("Func()", lambda s: raw("%(x)s", x="(SELECT MAX(a) FROM scratch_offer)")),
    ("Func()", lambda s: raw("SUM(a) OVER ()")),
    ("Random()", lambda s: first(s.own.order_by("?"))),
    ("ExtraWhere()", lambda s: Exists(s.own.extra(where=["b > 0"]))),
    ("extra()", lambda s: first(s.own.extra(select={"z": "b"}, order_by=["z"]))),
    ("union()", lambda s: Exists(s.own.order_by().union(s.own.order_by()))),
    ("each time", lambda s: lambda: Exists(s.own.filter(product__at__lt=timezone.now()))),
    ("into SQL", lambda s: type("Broken", (Verbatim,), {"as_sql": lambda *_: 1 / 0})("")),
]


@once
@pytest.mark.parametrize(("cause", "make"), REFUSED)
def test_an_expression_that_cannot_be_followed_is_refused(shop, cause, make):
    model = shop(SetIndex("x", expression=make(shop)))
    (error,) = check_declarations([model._meta.app_config])
    assert error.id.endswith("E011") and cause in error.msg
    model.objects.create()


@once
@pytest.mark.parametrize(
    "value", [Random(), raw("CURRENT_DATE"), Verbatim("(SELECT 1)"), Secretive(F("offers__b"))]
)
def test_so_is_such_a_condition(shop, build, value):
    build(shop(condition=Q(a__lt=1)))
    model = shop(condition=Q(a__lt=value))
    (error,) = check_declarations([model._meta.app_config])
    assert error.id.endswith("E007") and error.msg.startswith("The condition has")
    model.objects.create()
    model.objects.update(a=1)
    model.objects.all().delete()


def test_the_checks_need_no_database(shop, django_db_blocker):
    indexes = [SetIndex(f"x{n}", expression=make(shop)) for n, make in enumerate(FOLLOWED.values())]
    model = shop(*indexes, condition=Q(*CONDITIONS.values()))
    with django_db_blocker.block():
        assert check_declarations([model._meta.app_config]) == []


@once
def test_expressions_that_read_the_same_columns_differ_in_fingerprint(shop, monkeypatch):
    def of(expression):
        return fingerprint(shop(SetIndex("x", expression=expression)).redis_objects.schema)

    def named_alike(number):
        members = {"as_sql": lambda *_: (f"a + {number}", ())}
        return type("Plus", (Verbatim,), members)("")

    def by_role(one, other):
        return Exists(shop.own.filter((f"{one}__a", 1)).filter((f"{other}__b", 1)))

    expressions = [
        *(named_alike(n) for n in (1, 2)),
        *(by_role(*roles) for roles in (("seller", "agent"), ("agent", "seller"))),
        *(F("a") + models.IntegerChoices("Size", {"BIG": n}).BIG for n in (1, 2)),
        *(Cast(Value("1.25", TEXT), models.DecimalField(None, None, n, 1)) for n in (3, 4)),
        *(Cast(Value(data, models.JSONField()), TEXT) for data in ({"k": 1}, [["k", 1]])),
        *(Cast(Value("1", field), TEXT) for field in (TEXT, models.JSONField())),
        *(type("Both", (Func,), {"arg_joiner": j})("a", "b") for j in "+-"),
        first(shop.own.order_by("seller")),
    ]
    found = list(map(of, expressions))
    monkeypatch.setattr(shop.Seller._meta, "ordering", ["-b", "pk"])
    found.append(of(expressions[-1]))
    assert len(set(found)) == len(found)
    assert found[:-2] == list(map(of, expressions[:-1]))

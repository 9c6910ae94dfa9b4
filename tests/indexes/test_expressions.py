"""``expression=``. The property test has the usual ones, so these are the corners."""

import pickle
import subprocess
import sys
from contextlib import nullcontext
from datetime import UTC, date, datetime
from decimal import Decimal
from unittest.mock import patch

import pytest
from django.contrib.contenttypes.fields import GenericForeignKey, GenericRelation
from django.contrib.contenttypes.models import ContentType
from django.db import models
from django.db.models import (
    Avg,
    Case,
    Count,
    Exists,
    F,
    Func,
    Max,
    OuterRef,
    Q,
    Subquery,
    Value,
    When,
)
from django.db.models.expressions import RawSQL, Window
from django.db.models.fields.json import KT
from django.db.models.functions import Concat, Lower, Now, Random, Rank, TruncDate, TruncDay
from django.utils import timezone

from django_redis_indexer import (
    AutocompleteIndex,
    LexIndex,
    NotIndexed,
    RedisManager,
    ScoreIndex,
    SetIndex,
    WordIndex,
)
from django_redis_indexer.checks import check_declarations
from django_redis_indexer.schema.manifest import fingerprint
from django_redis_indexer.signals import query_executed
from django_redis_indexer.sync import handlers
from django_redis_indexer.testing import assert_index_matches
from tests.support.children import ROOT
from tests.support.fixtures import no_sql_on
from tests.support.marks import once, slow, vendor
from tests.support.scratch import Scratch, forget_models, keys, transactional_db  # noqa: F401


@pytest.fixture
def shop(create):
    @create
    class Label(Scratch):
        text = models.CharField(max_length=20)

    @create
    class Product(Scratch):
        name = models.CharField(max_length=20, default="")
        size = models.IntegerField(default=1)
        added = models.DateTimeField(null=True)
        data = models.JSONField(default=dict)
        labels = models.ManyToManyField(Label)

    @create
    class Offer(Scratch):
        product = models.ForeignKey(Product, models.CASCADE, related_name="offers")
        label = models.ForeignKey(Label, models.CASCADE, null=True, related_name="+")
        price = models.DecimalField(max_digits=6, decimal_places=2)

    def declare(*indexes, **options):
        Product.add_to_class("redis_objects", RedisManager(*indexes, **options))
        return Product

    declare.Label, declare.Product, declare.Offer = Label, Product, Offer
    return declare


@pytest.mark.parametrize("triggers", [True, False])
def test_it_follows_every_table_that_it_reads(shop, build, triggers):
    labelled = shop.Offer.objects.filter(product=OuterRef("pk"), label__text="sale")
    model = shop(
        ScoreIndex("long_labels", expression=Count("labels", filter=Q(labels__text__gte="n"))),
        SetIndex("on_sale", expression=lambda: Exists(labelled.exclude(price=0))),
        SetIndex("never_free", expression=~Q(offers__price=0)),
        triggers=triggers,
    )
    handlers.connect()
    one, _ = (model.objects.create(pk=pk) for pk in (1, 2))
    build(model)
    label = shop.Label.objects.create(text="eco")
    offer = shop.Offer(product=one, label=label, price=5)

    def after(write, **changes):
        vars(getattr(write, "__self__", write)).update(changes)
        write()
        with no_sql_on(model):
            return model.redis_objects.values_list("long_labels", "on_sale", "never_free").get(pk=1)

    assert after(lambda: one.labels.add(label)) == (0, False, True)
    assert after(offer.save) == (0, False, True)
    assert after(label.save, text="sale") == (1, True, True)
    assert after(offer.save, price=0) == (1, False, False)
    assert after(offer.save, product_id=2) == (1, False, True)
    assert after(one.labels.clear) == (0, False, True)
    assert_index_matches(model)


def test_the_name_stands_wherever_a_field_does(shop, serve, source, monkeypatch):
    model = shop(
        ScoreIndex("price", expression=Max("offers__price")),
        ScoreIndex("price", per="size"),
        AutocompleteIndex("name", rank_by="price"),
    )
    for pk, price in enumerate(("3.50", "9.00", "1.25"), 1):
        model.objects.create(pk=pk, name="boot").offers.create(price=price)
    rows = serve(model)
    cheap = rows.filter(price__lt=5)
    assert [row.pk for row in rows.filter(name__autocomplete="bo")] == [2, 1, 3]
    assert rows.earliest("price").pk == 3
    assert [row.price for row in cheap.annotate(price=F("price")).order_by("-price")] == [3.5, 1.25]
    shown = cheap.only("name").annotate(shown=F("price")).order_by("pk")
    with no_sql_on(model) if source == "redis" else nullcontext():
        assert [(row.name, row.shown) for row in shown] == [("boot", 3.5), ("boot", 1.25)]
        assert list(shown.values_list("shown", "pk")) == [(3.5, 1), (1.25, 3)]
    assert str(rows.values("price").get(pk=2)["price"].quantize(Decimal("0.01"))) == "9.00"
    assert keys(model.objects.filter(pk__in=cheap.order_by("price").to_queryset())) == [1, 3]
    assert shop.Offer.objects.filter(product__in=cheap).count() == 2
    groups = rows.to_queryset().values_list("price").annotate(n=Count("pk")).order_by("price")
    assert list(groups) == [(1.25, 1), (3.5, 1), (9, 1)]
    model.__qualname__ = "Product"  # For pickle to find.
    monkeypatch.setitem(globals(), "Product", model)
    plain = model.objects.all()
    plain.query = pickle.loads(pickle.dumps(cheap.query))
    assert keys(plain.filter(price__gt=2)) == [1]
    with patch.object(query_executed, "receivers", []):  # SQL chooses the rows of a write.
        assert cheap.delete()[1]["scratch.Product"] == 2
    assert rows.count() == 1


def test_an_annotation_of_the_same_name_wins(shop, build, settings):
    settings.REDIS_INDEXER = settings.REDIS_INDEXER | {"FALLBACK": True}
    model = shop(ScoreIndex("twice", expression=F("size") * 2))
    model.objects.create(pk=1, size=3)
    build(model)
    rows = model.redis_objects.annotate(twice=F("size") * 10)
    assert (keys(rows.filter(twice=30)), rows.facets("twice")) == ([1], {"twice": {30: 1}})


def test_a_result_need_not_fit_the_column(shop, serve):
    model = shop(ScoreIndex("mean", expression=Avg("offers__price")))
    product = model.objects.create(pk=1)
    for price in ("0.01", "0.02"):
        product.offers.create(price=price)
    rows = serve(model)
    assert list(rows.values_list("mean", flat=True)) == [Decimal("0.015")]
    assert [rows.filter(mean=Decimal(x)).count() for x in ("0.01", "0.015", "0.02")] == [0, 1, 0]


def test_it_is_in_the_default_time_zone_whichever_is_active(shop, serve):
    model = shop(ScoreIndex("day", expression=TruncDate("added")))
    with timezone.override("America/Los_Angeles"):
        model.objects.create(pk=1, added=datetime(2020, 12, 31, 23, 30, tzinfo=UTC))
        rows = serve(model)
        assert rows.facets("day") == {"day": {date(2021, 1, 1): 1}}
        assert keys(rows.filter(day__year=2021)) == [1]


def test_text(shop, serve):
    model = shop(
        LexIndex("lower", expression=Lower("name")), LexIndex("fit", expression=KT("data__fit"))
    )
    for pk, name in enumerate(["b", "A", "C"], 1):
        model.objects.create(pk=pk, name=name, data={"fit": f"slim {name}"})
    rows = serve(model)
    assert list(rows.order_by("lower").values_list("lower", flat=True)) == ["a", "b", "c"]
    assert keys(rows.filter(fit__istartswith="SLIM c")) == [3]


def test_words(shop, serve):
    text = Concat("name", Value(" "), Max("labels__text"))
    model = shop(
        WordIndex("text", expression=text),
        AutocompleteIndex("text"),
        ScoreIndex("offers_made", expression=Count("offers")),
    )
    for pk in (1, 2):
        model.objects.create(pk=pk, name="boot").labels.create(text="leather")
    shop.Offer.objects.create(product_id=1, price=1)
    rows = serve(model)
    assert [row.pk for row in rows.search("leather boot", boost="offers_made")] == [1, 2]
    assert rows.filter(text__autocomplete="lea bo", text__contains_word="boot").count() == 2


@vendor("postgresql")
def test_a_row_for_which_it_fails_holds_up_no_other(shop, build):
    model = shop(ScoreIndex("each", expression=Max("offers__price") / F("size")))
    model.objects.create(pk=1).offers.create(price=6)
    build(model)
    model.objects.update(size=0)
    model.objects.create(pk=2, size=2).offers.create(price=6)
    model.objects.filter(pk=1).update(size=3)
    assert list(model.redis_objects.order_by("each").values_list("each", flat=True)) == [2, 3]


REFUSED = {
    "several values": lambda s: F("offers__price"),
    "several values for a row": lambda s: Case(When(offers__price=0, then=1), default=0),
    "Now": lambda s: Q(added__lt=Now()),
    "Random": lambda s: Random(),
    "RawSQL": lambda s: RawSQL("1", (), models.IntegerField()),
    "Window": lambda s: Window(Rank(), order_by="size"),
    "Func": lambda s: Func(template="CURRENT_DATE", output_field=models.DateField()),
    "no relation leads": lambda s: Subquery(s.Offer.objects.values("price")[:1]),
    "relation leads to": lambda s: Exists(s.Label.objects.filter(text=OuterRef("name"))),
    "no time zone": lambda s: TruncDay("added"),
    "Cannot resolve keyword": lambda s: F("nmae"),
    "Cannot infer type": lambda s: Lower("name") + F("size"),
}


@once
@pytest.mark.parametrize("cause", REFUSED)
def test_one_that_cannot_be_followed_is_refused(shop, cause):
    model = shop(SetIndex("value", expression=REFUSED[cause](shop)))
    (error,) = check_declarations([model._meta.app_config])
    assert error.id.endswith("E011") and cause in error.msg + error.hint
    model.objects.create()  # Which it must not fail.


@once
def test_wrong_declarations(shop):
    for indexes in (
        [SetIndex("size", expression=F("name"))],
        [SetIndex("x", expression=F("name")), SetIndex("x", expression=F("size"))],
    ):
        (error,) = check_declarations([shop(*indexes)._meta.app_config])
        assert error.id.endswith("E005")
    with pytest.raises(TypeError, match="expression is a Q or"):
        SetIndex("x", expression="size")
    with pytest.raises(NotIndexed, match=r'Add ScoreIndex\("x"\)'):
        shop(SetIndex("x", expression=F("size"))).redis_objects.filter(x__gt=1)


@once
def test_the_fingerprint_changes_with_the_expression(shop):
    own = shop.Offer.objects.filter(product=OuterRef("pk"))
    expressions = [
        *(F("size") + n for n in (1, 2)),
        *(Max("offers__price", filter=Q(size=n)) for n in (1, 2)),
        *(Exists(own.filter(price__gt=n)) for n in (1, 2)),
        *(Subquery(own.order_by(key).values("price")[:1]) for key in ("pk", "-pk")),
        *(Subquery(own.annotate(a=F("pk"), b=F("label")).values(name)[:1]) for name in "ab"),
    ]
    schemas = [shop(SetIndex("x", expression=each)).redis_objects.schema for each in expressions]
    assert len(set(map(fingerprint, schemas))) == len(expressions)


@slow
@once
def test_the_fingerprint_is_the_same_in_every_process():
    program = """if True:
        import django; django.setup()
        from django.db.models import *
        from django_redis_indexer import RedisManager, SetIndex
        from django_redis_indexer.schema.manifest import fingerprint
        from tests.apps.catalog.models import Item
        alike = Item.objects.filter(maker=OuterRef("maker"), kind__in={"a", "b", "c", "d"})
        value = Case(When(Exists(alike), then=Count("tags", filter=Q(kind__in={"x", "y", "z"}))))
        Item.add_to_class("other", RedisManager(SetIndex("x", expression=value)))
        print(fingerprint(Item.other.schema))
    """
    environments = ({"DJANGO_SETTINGS_MODULE": "tests.settings", "PYTHONHASHSEED": n} for n in "12")
    command = [sys.executable, "-c", program]
    assert len({subprocess.check_output(command, cwd=ROOT, env=env) for env in environments}) == 1


def test_two_indexes_may_read_the_same_columns(shop, build):
    model = shop(SetIndex("offered", expression=Q(offers__price__gt=0)))
    model.add_to_class("other", RedisManager(ScoreIndex("offers__price")))
    model.objects.create(pk=1).offers.create(price=5)
    model.objects.create(pk=2)
    build(model)
    shop.Offer.objects.update(product=2)
    assert keys(model.redis_objects.filter(offered=True)) == [2]
    assert keys(model.other.filter(offers__price__gt=0)) == [2]


def test_links_between_rows_of_one_model(create, build):
    @create
    class Person(Scratch):
        age = models.IntegerField(default=0)
        friends = models.ManyToManyField("self")
        redis_objects = RedisManager(ScoreIndex("eldest", expression=Max("friends__age")))

    one, two = (Person.objects.create(pk=pk, age=pk) for pk in (1, 2))
    build(Person)
    one.friends.add(two)
    Person.objects.filter(pk=2).update(age=70)
    assert dict(Person.redis_objects.values_list("pk", "eldest")) == {1: 70, 2: 1}


def test_whole_numbers_stay_whole(shop, serve):
    model = shop(ScoreIndex("half", expression=F("size") / 2))
    model.objects.bulk_create(model(pk=size, size=size) for size in (2, 3, 4))
    rows = serve(model)
    assert keys(rows.filter(half=1)) == [2, 3]
    assert rows.update(size=F("half")) == 3
    assert keys(rows.filter(half=0)) == [2, 3]


@vendor("postgresql", "mysql")
def test_a_subquery_with_two_rows_stops_no_sync(shop, build):
    only = shop.Offer.objects.filter(product=OuterRef("pk")).values("price")
    model = shop(ScoreIndex("price", expression=Subquery(only)))
    model.objects.create(pk=1)
    shop.Offer.objects.bulk_create(shop.Offer(product_id=1, price=n) for n in (1, 2))
    model.objects.create(pk=2).offers.create(price=3)
    build(model)
    shop.Offer.objects.filter(price=1).delete()
    assert list(model.redis_objects.order_by("pk").values_list("price", flat=True)) == [2, 3]


@pytest.fixture
def noted(create):
    @create
    class Note(Scratch):
        content_type = models.ForeignKey(ContentType, models.DO_NOTHING, db_constraint=False)
        object_id, text = models.IntegerField(), models.CharField(max_length=9)
        about = GenericForeignKey(for_concrete_model=False)

    @create
    class Page(Scratch):
        notes = GenericRelation(Note, for_concrete_model=False)
        redis_objects = RedisManager(
            SetIndex("calm", expression=~Q(notes__text="!")), condition=~Q(notes__text="hide")
        )

    ContentType.objects.clear_cache()
    return Page


@once
def test_the_checks_of_a_generic_relation_need_no_database(noted, django_db_blocker):
    with django_db_blocker.block():
        assert check_declarations([noted._meta.app_config]) == []


@once
def test_a_proxy_with_a_content_type_of_its_own(noted, build):
    class Draft(noted):
        class Meta(Scratch.Meta):
            proxy = True

    for model, pk in (noted, 1), (Draft, 2):
        model.objects.create(pk=pk).notes.create(text="!")
    build(noted, Draft)
    assert [keys(model.redis_objects.filter(calm=False)) for model in (noted, Draft)] == [[1], [2]]

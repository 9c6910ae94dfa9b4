"""``redis_objects`` starts from the model's own manager."""

import logging
from contextvars import ContextVar

import pytest
from asgiref.sync import async_to_sync
from django.core import checks
from django.core.exceptions import ImproperlyConfigured
from django.db import connection, models
from django.db.models import Count, Exists, F, Prefetch, Q, Sum
from django.db.models.functions import Now
from django.db.models.query import ModelIterable
from django.db.models.sql import Query

from django_redis_indexer import LexIndex, NotIndexed, RedisManager, ScoreIndex, SetIndex, WordIndex
from django_redis_indexer.checks import check_declarations
from django_redis_indexer.signals import fallback_used
from tests.support.fixtures import no_sql_on
from tests.support.marks import vendor
from tests.support.scratch import Scratch, forget_models, keys, transactional_db  # noqa: F401
from tests.support.writes import answered_by, run_sql

tenant = ContextVar("tenant", default=1)
INDEXES = SetIndex("org"), ScoreIndex("price"), WordIndex("title"), SetIndex("live")


@pytest.fixture(autouse=True)
def first_tenant(default_settings):
    tenant.set(1)


class OfTenant(models.Manager):
    def get_queryset(self):
        return super().get_queryset().filter(org=tenant.get())


class RedisOfTenant(RedisManager):
    def get_queryset(self):
        return super().get_queryset().filter(org=tenant.get())

    def cheap(self):
        return self.filter(price__lt=25)


@pytest.fixture
def listings(create, build):
    """Make a model with these members. Odd rows are the first tenant's, and 5 is not live."""

    def make(**members):
        org = create(type("Org", (Scratch,), {"__module__": __name__}))
        fields = {
            "__module__": __name__,
            "org": models.ForeignKey(org, models.CASCADE, related_name="listings"),
            "price": models.IntegerField(default=0),
            "title": models.CharField(max_length=30, default=""),
            "note": models.CharField(max_length=30, default=""),
            "live": models.BooleanField(default=True),
            "redis_objects": RedisManager(*INDEXES, store="__all__"),
        }
        model = create(type("Listing", (Scratch,), fields | members))
        org.objects.bulk_create([org(pk=1), org(pk=2)])
        models.QuerySet(model).bulk_create(
            model(pk=n, org_id=2 - n % 2, price=10 * n, title="old boat", note=f"n{n}", live=n != 5)
            for n in range(1, 7)
        )
        build(model)
        return model

    return make


@async_to_sync
async def awaited(method, **kwargs):
    return await method(**kwargs)


def everything(model):
    return models.QuerySet(model).order_by("pk")


@pytest.fixture(params=["default manager", "subclass", "base"])
def by_tenant(request, listings):
    return listings(
        **{
            "default manager": {"objects": OfTenant()},
            "subclass": {"redis_objects": RedisOfTenant(*INDEXES, store="__all__")},
            "base": {
                "objects": models.Manager(),
                "own": OfTenant(),
                "redis_objects": RedisManager(*INDEXES, store="__all__", base="own"),
            },
        }[request.param]
    )


def test_each_tenant_reads_its_own_rows_from_redis(by_tenant):
    rows = by_tenant.redis_objects
    for org, own in ((1, [1, 3, 5]), (2, [2, 4, 6])):
        tenant.set(org)
        with no_sql_on(by_tenant), answered_by("redis"):
            assert keys(rows.all()) == keys(rows.search("boat")) == sorted(rows.in_bulk()) == own
            assert rows.count() == awaited(rows.acount) == 3
            assert rows.facets("org") == {"org": {org: 3}}
            assert rows.aggregate(Sum("price")) == {"price__sum": 10 * sum(own)}
            assert keys(rows.filter(Q(price=10) | Q(price=20))) == own[:1]
            assert keys(rows.filter(price=10) | rows.filter(price=20)) == own[:1]
            with pytest.raises(by_tenant.DoesNotExist):
                rows.get(pk=3 - org)
        assert keys(rows.to_queryset()) == keys(rows.filter(note__startswith="n")) == own


def test_the_tenant_is_the_one_at_the_time_of_the_call(by_tenant):
    first = by_tenant.redis_objects.all()
    tenant.set(2)
    assert keys(first) == keys(first.to_queryset()) == [1, 3, 5]


def test_writes_leave_other_tenants_alone(by_tenant):
    assert by_tenant.redis_objects.update(price=0) == 3
    assert by_tenant.redis_objects.filter(title__contains_word="boat").delete()[0] == 3
    assert list(everything(by_tenant).values_list("pk", "price")) == [(2, 20), (4, 40), (6, 60)]


def test_a_row_that_has_just_changed_tenant_is_not_fetched(by_tenant):
    assert by_tenant.redis_objects.count() == 3
    connection.connection.cursor().execute("UPDATE scratch_listing SET org_id = 2 WHERE id = 3")
    assert keys(by_tenant.redis_objects.select_related("org")) == [1, 5]


def test_a_subclass_has_its_methods(listings):
    model = listings(redis_objects=RedisOfTenant(*INDEXES, store="__all__"))
    view = type("View", (), {"queryset": model.redis_objects})()
    with no_sql_on(model):
        assert keys(model.redis_objects.cheap()) == keys(view.queryset.cheap()) == [1]


class Listings(models.QuerySet):
    def live_ones(self):
        return self.filter(live=True)

    def titles(self):
        return self.values_list("title", flat=True)

    def loud(self):
        rows = self.all()
        rows._iterable_class = Loud
        return rows

    def delete(self):
        for row in self.all():
            row.live = False
            row.save()


class Loud(ModelIterable):
    def __iter__(self):
        for row in super().__iter__():
            row.title = row.title.upper()
            yield row


class Desk(models.Manager.from_queryset(Listings)):
    def dearest(self):
        return self.get_queryset().latest("price")


def test_the_methods_of_the_queryset_and_of_the_manager(listings):
    model = listings(objects=Desk())
    rows = model.redis_objects
    with no_sql_on(model):
        assert (
            keys(rows.live_ones().filter(org=1)) == keys(rows.filter(org=1).live_ones()) == [1, 3]
        )
        assert list(rows.search("boat").live_ones().titles()) == ["old boat"] * 5
        assert rows.dearest().pk == 6
    with answered_by("redis"):
        assert [row.title for row in rows.loud().only("title").filter(pk=1)] == ["OLD BOAT"]
    assert isinstance(rows.all(), Listings) and type(rows.to_queryset()) is Listings


def test_an_overridden_delete_runs_on_the_databases_rows(listings):
    model = listings(objects=Desk())
    assert model.redis_objects.count() == 6
    connection.connection.cursor().execute("UPDATE scratch_listing SET price = 11 WHERE id = 1")
    model.redis_objects.filter(org=1).delete()
    found = everything(model).filter(live=False).values_list("pk", "price")
    assert list(found) == [(1, 11), (3, 30), (5, 50)]


class Guarded(models.QuerySet):
    def filter(self, *args, cheap=None, **kwargs):
        return super().filter(*args, **kwargs, **({"price__lt": 25} if cheap else {}))

    def count(self):
        return super().count() + 100

    def search(self, text):
        return self.filter(note=text)


def test_overrides_count_in_blocking_and_async_code(listings):
    model = listings(objects=Guarded.as_manager())
    rows = model.redis_objects
    with no_sql_on(model):
        assert keys(rows.filter(cheap=True)) == [1, 2]
        assert rows.count() == awaited(rows.acount) == 106
        assert awaited(rows.aget, cheap=True, org=2).pk == 2
        assert len(rows.search("boat")) == 6, "A WordIndex makes search() ours."


def test_with_no_word_index_the_querysets_own_search_stays(listings):
    model = listings(objects=Guarded.as_manager(), redis_objects=RedisManager(SetIndex("note")))
    assert keys(model.redis_objects.search("n2")) == keys(model.redis_objects.all().search("n2"))
    assert keys(model.redis_objects.search("n2")) == [2]


def test_a_related_manager(listings):
    model = listings(objects=Desk())
    org = model.org.field.related_model.objects.get(pk=1)
    related = org.listings(manager="redis_objects")
    with no_sql_on(model), no_sql_on(type(org)):
        assert keys(related.all()) == keys(related.search("boat")) == [1, 3, 5]
        assert keys(related.live_ones()) == [1, 3] and related.first().org is org
    assert related.create(pk=7, price=1).org == org
    with no_sql_on(model):
        assert related.count() == 4


class Live(models.Manager):
    def get_queryset(self):
        return super().get_queryset().exclude(note="n3").filter(live=True)


def reported():
    return [m for m in check_declarations() if m.obj._meta.app_label == "scratch"]


def test_a_check_names_the_index_that_the_manager_needs(listings, caplog):
    model = listings(objects=Live())
    (message,) = reported()
    assert (message.id, message.level) == ("django_redis_indexer.W003", checks.WARNING)
    # MySQL also excludes "N3", which an index would not, so there only a condition would help.
    advice = "condition" if connection.vendor == "mysql" else 'Add SetIndex("note")'
    assert advice in message.hint and "live" not in message.hint
    with answered_by("sql"):
        assert keys(model.redis_objects.all()) == [1, 2, 4, 6]
        assert keys(model.redis_objects.search("boat")) == [1, 2, 4, 6]
    assert len(caplog.records) == 1


def test_what_the_condition_guarantees_needs_no_index(listings):
    manager = RedisManager(
        ScoreIndex("price"), store="__all__", condition=~Q(note="n3") & Q(live=True)
    )
    model = listings(objects=Live(), redis_objects=manager)
    assert reported() == []
    with no_sql_on(model):
        assert keys(model.redis_objects.filter(live=True, price__gt=10)) == [2, 4, 6]


def test_a_manager_that_needs_a_request_passes_the_checks(listings):
    class Scoped(models.Manager):
        def get_queryset(self):
            raise RuntimeError("No tenant is active.")

    model = listings(objects=Scoped())
    assert reported() == []
    with pytest.raises(RuntimeError, match="No tenant"):
        model.redis_objects.count()


def test_base_must_name_a_manager():
    model = type("Row", (Scratch,), {"__module__": __name__, "own": RedisManager(base="every")})
    (message,) = reported()
    assert message.id == "django_redis_indexer.E010" and "objects, _base_manager" in message.hint
    with pytest.raises(ImproperlyConfigured, match="base='every' names no manager"):
        model.own.all()
    with pytest.raises(TypeError, match="name of one of the model's managers"):
        RedisManager(base=models.Manager())


def test_every_wrong_index_of_a_manager_is_reported():
    manager = RedisManager(SetIndex("first"), ScoreIndex("second"), store=["third"])
    type("Row", (Scratch,), {"__module__": __name__, "redis_objects": manager})
    assert [message.id[-4:] for message in reported()] == ["E001", "E001", "E006"]


def test_a_manager_hides_rows_by_the_databases_own_rules_for_text(listings):
    class NoSecrets(models.Manager):
        def get_queryset(self):
            return super().get_queryset().exclude(note__startswith="secret").exclude(note="hidden")

    model = listings(objects=NoSecrets(), redis_objects=RedisManager(LexIndex("note")))
    run_sql("UPDATE scratch_listing SET note = 'SECRET' WHERE id = 1")
    run_sql("UPDATE scratch_listing SET note = 'Hidden' WHERE id = 2")
    assert keys(model.redis_objects.all()) == keys(model.objects.all())
    assert model.redis_objects.update(price=1) == model.objects.count()


# What no index answers.

UNINDEXED = {
    'Add SetIndex("note")': lambda rows, n: rows.filter(note=f"n{n}"),
    'Add LexIndex("note")': lambda rows, n: rows.filter(price__gte=n).order_by("-note"),
    "No index can compare price__gt with F()": lambda rows, n: rows.filter(price__gt=F("id"), pk=n),
    "No kind of index answers 'note__regex'": lambda rows, n: rows.filter(note__regex=f"[{n}-4]"),
    "No index holds 'twice'": lambda rows, n: rows.annotate(twice=F("price") * 2).filter(twice=n),
    "No index sorts by CombinedExpression()": lambda rows, n: rows.order_by(n - F("price")),
    "No index answers Exists()": lambda rows, n: rows.filter(
        Exists(everything(rows.model).filter(pk=n))
    ),
}


@pytest.mark.parametrize("advice", UNINDEXED)
def test_sql_answers_with_one_warning_for_each_shape(listings, caplog, settings, advice):
    model, ask, reasons = listings(), UNINDEXED[advice], []

    def note(reason, **details):
        reasons.append(reason)

    fallback_used.connect(note)
    with caplog.at_level(logging.WARNING), answered_by("sql"):
        for n in (1, 2, 3):
            assert keys(ask(model.redis_objects, n)) == keys(ask(model.objects, n))
    fallback_used.disconnect(note)
    (record,) = caplog.records
    assert record.name == "django_redis_indexer.query" and advice in record.getMessage()
    assert len(reasons) == 3
    for option in ({"STRICT": True}, {"FALLBACK": False}):
        settings.REDIS_INDEXER = {"URL": settings.REDIS_INDEXER["URL"]} | option
        with pytest.raises(NotIndexed) as refusal:
            ask(model.redis_objects, 1)
        assert advice in str(refusal.value)


def test_the_warning_names_all_that_a_query_lacks(listings, caplog):
    model = listings(redis_objects=RedisManager())
    list(model.redis_objects.filter(live=True, price__gt=5).order_by("note"))
    (record,) = caplog.records
    for index in ('SetIndex("live")', 'ScoreIndex("price")', 'LexIndex("note")'):
        assert index in record.getMessage()


def test_lookups_that_sql_lacks_need_their_index(listings):
    rows = listings(redis_objects=RedisManager()).redis_objects
    for ask in (
        lambda: rows.filter(note="x", title__contains_word="boat"),
        lambda: rows.exclude(title__autocomplete="bo"),
        lambda: rows.filter(spot__within=None),
        lambda: rows.search("boat"),
    ):
        with pytest.raises(NotIndexed, match=r"(Word|Autocomplete|Geo)Index"):
            ask()


def test_words_combine_with_what_only_sql_has(listings):
    model = listings()
    everything(model).filter(pk__in=[2, 3]).update(title="new car")
    rows = model.redis_objects
    assert keys(rows.filter(title__contains_word="car", note__regex="[34]")) == [3]
    assert keys(rows.filter(Q(title__contains_word="car") | Q(note="n6"))) == [2, 3, 6]
    assert keys(rows.exclude(title__contains_word="car", note="n2").filter(org=2)) == [4, 6]
    assert [row.pk for row in rows.search("boat").order_by("-note")[:2]] == [6, 5]


def test_facets_with_no_index(listings):
    rows = listings().redis_objects.filter(price__lt=30)
    assert rows.facets("note", "org") == {"note": {"n1": 1, "n2": 1}, "org": {1: 1, 2: 1}}
    assert rows.annotate(n=F("price") * 0).facets("n") == {"n": {0: 2}}


def test_what_no_index_could_answer_is_not_refused(listings, settings):
    model = listings()
    settings.REDIS_INDEXER = settings.REDIS_INDEXER | {"STRICT": True}
    groups = model.redis_objects.values("note").annotate(n=Count("pk")).filter(n=1).order_by("note")
    assert len(groups) == 6
    assert model.redis_objects.get_or_create(note="n2") == (model(pk=2), False)
    prefetch = Prefetch("listings", model.redis_objects.order_by("-price"))
    org = model.org.field.related_model.objects.prefetch_related(prefetch).get(pk=1)
    assert [row.pk for row in org.listings.all()] == [5, 3, 1]


@vendor("postgresql", "sqlite")
def test_a_manager_that_reads_the_clock(listings):
    class Published(models.Manager):
        def get_queryset(self):
            return super().get_queryset().filter(since__lte=Now())

    since = models.DateTimeField(null=True)
    model = listings(
        objects=Published(), since=since, redis_objects=RedisManager(ScoreIndex("since"))
    )
    everything(model).filter(pk=2).update(since="2001-01-01T00:00Z")
    everything(model).filter(pk=3).update(since="2999-01-01T00:00Z")
    assert keys(model.redis_objects.all()) == [2]


def test_a_model_of_another_package(create, build):
    """As docs/indexes.md shows."""
    model = create(type("Row", (Scratch,), {"__module__": __name__, "n": models.IntegerField()}))
    model.objects.bulk_create([model(n=1), model(n=2)])
    model.add_to_class("redis_objects", RedisManager(ScoreIndex("n")))
    build(model)
    model.objects.create(n=3)
    with no_sql_on(model):
        assert [row.n for row in model.redis_objects.order_by("-n")] == [3, 2, 1]


def test_a_class_that_only_adds_methods_builds_no_query(listings, monkeypatch):
    class Listings(models.QuerySet):
        """Python 3.13 gives this class attributes that QuerySet has too."""

        def cheap(self):
            return self.filter(price__lt=25)

    model = listings(objects=Listings.as_manager())
    expected = keys(model.objects.cheap())
    assert expected and keys(model.redis_objects.cheap()) == expected
    monkeypatch.setattr(Query, "add_q", None)
    assert keys(model.redis_objects.cheap()) == expected

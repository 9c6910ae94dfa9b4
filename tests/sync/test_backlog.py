"""While a large write is being applied, no reader waits for it, and no wrong row shows."""

from unittest.mock import patch

import pytest
from django.db import models, transaction
from django.db.models import F

from django_redis_indexer import IndexUnavailable, RedisManager, ScoreIndex, SetIndex, WordIndex
from django_redis_indexer.query import behind
from django_redis_indexer.query.sql import in_python
from django_redis_indexer.signals import fallback_used
from django_redis_indexer.sync import catchup, health
from tests.support.league import behind_its_back, expire_verification, handle
from tests.support.marks import needs_redis_server, slow, vendor
from tests.support.work import committing, rows_read
from tests.support.writes import answered_by, rebuild

pytestmark = [committing, needs_redis_server, slow]
ROWS = 1200


@pytest.fixture
def items(scratch, configure, monkeypatch):
    """Redis has "harbour" for every row. The database has it for those of every third shop."""

    class Shop(scratch.Model):
        name = models.TextField()

    class Item(scratch.Model):
        shop = models.ForeignKey(Shop, models.CASCADE)
        price, colour = models.IntegerField(), models.IntegerField()
        redis_objects = RedisManager(WordIndex("shop__name"), ScoreIndex("price"), SetIndex("shop"))

    scratch.create()
    configure(FALLBACK=True)
    Shop.objects.bulk_create(Shop(pk=n, name="old harbour") for n in range(1, 4))
    Item.objects.bulk_create(Item(shop_id=1 + n % 3, price=n, colour=n % 2) for n in range(ROWS))
    rebuild(Item)
    for module in (catchup, health):
        monkeypatch.setattr(module, "MAX_REQUEST_ROWS", 100)
    monkeypatch.setattr(behind, "MAX_CHECKED", 200)
    monkeypatch.setattr(in_python, "MAX_EVALUATED", 100)
    monkeypatch.setattr(in_python, "MAX_OTHER_EVENTS", 10)
    with behind_its_back():
        Shop.objects.filter(pk__gt=1).update(name="new castle")
        Item.objects.filter(price__lt=30).update(price=F("price") + 1)
    expire_verification(Item)
    with patch.object(health, "start_recovery"):  # The backlog stays.
        yield Item


def both(model):
    ours = model.redis_objects.search("harbour").order_by("price", "pk")
    return ours, model.objects.filter(shop__name__contains="harbour").order_by("price", "pk")


def test_a_page_has_only_rows_that_still_match_and_says_so(items):
    def note(reason, **kwargs):
        reasons.append(reason)

    (ours, theirs), reasons = both(items), []
    fallback_used.connect(note)
    with rows_read() as ids:
        for page in (slice(0, 10), slice(10, 20)):
            assert list(ours.values_list("pk", "price")[page]) == list(
                theirs.values_list("pk", "price")[page]
            )
    assert len(ids) < ROWS / 4
    assert len(reasons) == 2 and "large change" in reasons[0]
    assert list(ours) == list(theirs)


def test_few_candidates_are_counted_exactly(items):
    ours, theirs = (each.filter(price__range=(100, 190)) for each in both(items))
    assert ours.count() == theirs.count()
    assert ours.facets("shop") == {"shop": {1: theirs.count()}}


def test_a_filter_that_only_sql_has(items):
    ours, theirs = (each.filter(colour=1) for each in both(items))
    assert list(ours[:10]) == list(theirs[:10])


def test_in_a_transaction(items):
    ours, theirs = both(items)
    with transaction.atomic():
        assert list(ours[:10]) == list(theirs[:10])


def test_a_small_write_is_seen_when_it_returns(items):
    shops = items.shop.field.related_model.objects
    with behind_its_back():
        shops.create(pk=4, name="lighthouse")
    items.objects.filter(price=600).update(shop=4)
    assert [item.price for item in items.redis_objects.search("lighthouse")] == [600]


def test_sql_answers_what_it_can(items):
    with answered_by("sql"):
        assert items.redis_objects.filter(price=0).count() == 0


def test_a_write_waits_for_the_backlog(items):
    deleted, _ = items.redis_objects.filter(shop__name__contains_word="castle").delete()
    assert deleted == 2 * ROWS // 3


def test_with_no_fallback_it_raises(items, configure):
    configure(FALLBACK=False)
    with pytest.raises(IndexUnavailable, match="large change"):
        list(items.redis_objects.search("harbour")[:10])


@vendor("postgresql")
def test_a_catch_up_in_the_middle_of_a_search_by_a_transaction_that_wrote(items, monkeypatch):
    """Redis then no longer counts the rows that the search is about to take out of its counts."""

    def collect_after_a_catch_up(*args):
        health.recover(handle(items), keep_going=False)
        return collect(*args)

    collect = in_python.collect
    monkeypatch.setattr(in_python, "collect", collect_after_a_catch_up)
    monkeypatch.setattr(in_python, "MAX_OTHER_EVENTS", 2 * ROWS)
    with behind_its_back():
        items.objects.filter(price__gte=100).delete()
    ours, theirs = both(items)
    with transaction.atomic():
        items.objects.filter(price=33).update(price=34)
        found = list(ours)
        assert found == list(theirs)
    assert all(item.search_rank > 0 for item in found)

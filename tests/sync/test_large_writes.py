"""Writes of many rows in one call, and of one row in many calls."""

import random
from contextlib import contextmanager
from unittest.mock import patch

import pytest
import redis
from django.db import transaction
from django.db.models import F

from django_redis_indexer.engine import difference
from django_redis_indexer.engine.ranges import COUNT
from django_redis_indexer.engine.reader import Lost
from django_redis_indexer.maintenance import integrity, verify
from django_redis_indexer.storage.server import Session
from tests.apps.catalog.models import Item, Tag
from tests.support.league import handle, live_generation
from tests.support.marks import needs_redis_server, once, slow
from tests.support.tunings import tune

pytestmark = once
R, ORM = Item.redis_objects, Item.objects
WORK = 90


def words(count, stem="w"):
    return " ".join(f"{stem}{n}x" for n in range(count))


def partition():
    return live_generation(Item).partitions[0]


def chunks_left():
    server, key = partition()
    return int(server.call("HGET", key, "unfinished") or 0)


def check_structures():
    integrity.check(R.schema, partition(), lambda ids: None)
    live_generation(Item).check_key_sizes(R.schema)


def assert_right(*searched):
    for word in searched:
        found = R.filter(body__contains_word=word).values_list("pk", flat=True)
        due = {pk for pk, body in ORM.values_list("pk", "body") if word in (body or "").split()}
        assert set(found) == due, word
    report = verify.verify(handle(Item))
    assert report.clean, report


@pytest.fixture
def items(build, monkeypatch):
    ORM.bulk_create(Item(pk=pk, body=words(3), kind="a", stock=pk) for pk in range(1, 21))
    build(Item)
    monkeypatch.setattr(difference, "WORK_PER_CALL", WORK)


class Died(BaseException):
    pass


@contextmanager
def dying_after(chunks):
    """The writer stops as a killed one would, with nothing marked as dirty."""
    call, allowed = Session.call, iter(range(chunks))

    def counted(session, commands):
        applies_a_chunk = difference.FINISH.sha in commands[0] and chunks_left()
        if applies_a_chunk and next(allowed, None) is None:
            raise Died
        return call(session, commands)

    with patch.object(Session, "call", counted), pytest.raises(Died):
        yield
    assert chunks_left()


LARGE_WRITES = {
    "create": lambda: ORM.create(pk=50, body=words(300), kind="b"),
    "update": lambda: ORM.filter(pk=3).update(body=words(300), kind="b"),
}


@pytest.mark.parametrize("write", LARGE_WRITES)
@pytest.mark.parametrize("chunks", [0, 4])
def test_a_reader_finishes_for_a_writer_that_died(items, write, chunks):
    assert R.count() == 20  # Its stamp is fresh.
    with dying_after(chunks):
        LARGE_WRITES[write]()
    server, key = partition()
    assert server.call(*COUNT(key, "1", "ids", "-", "+")) is None  # Even if it is trusted.
    assert_right("w0x", "w150x", "w299x")
    assert not chunks_left()
    assert not server.call("EXISTS", f"{key}:queue")


def test_nothing_is_written_before_the_queue_is_applied(items):
    with dying_after(1):
        ORM.filter(pk=3).update(body=words(300))
    server, key = partition()
    before, change = server.call("HGETALL", key), difference.Difference(R.schema)
    change.add(None, None, next(iter(live_generation(Item).records(["Q1"]).values())))
    assert server.call(*difference.WRITE(key, *change.arguments())) == difference.REFUSED
    assert server.call("HGETALL", key) == before

    ORM.filter(pk=3).update(body=words(200, "v"))
    assert not chunks_left()
    assert_right("w0x", "w299x", "v199x")


def test_a_number_is_reused_after_a_large_row_is_deleted(items):
    ORM.filter(pk=3).update(body=words(300))
    with dying_after(2):
        ORM.filter(pk=3).delete()
    ORM.create(pk=50, body=words(300))
    assert_right("w0x", "w299x")


def test_a_row_with_many_related_rows(items):
    tags = Tag.objects.bulk_create(Tag(pk=n, label=f"t{n}", level=n) for n in range(1, 200))
    with dying_after(3):
        ORM.get(pk=3).tags.set(tags)
    assert [item.pk for item in R.filter(tags__level=199, tags__label="t199")] == [3]
    assert [item.pk for item in R.filter(tags=1, stock__gt=2)] == [3]
    assert_right()


def test_what_a_reader_keeps_is_brought_up_to_date(items, monkeypatch):
    def matches(word):
        return R.filter(body__contains_word=word, stock__gt=5).exclude(kind="b").count()

    tune(monkeypatch, "columns")
    assert (matches("w0x"), matches("w1x"), matches("a0x")) == (15, 15, 0)
    with dying_after(1):
        ORM.filter(pk=3).update(body=f"w0x {words(300, 'a')}", stock=9)
    assert (matches("w0x"), matches("w1x"), matches("a0x")) == (16, 15, 1)


@slow
def test_a_write_that_is_under_way_is_not_damage(items):
    """Before each of the check's calls in turn, a writer leaves a large row half written."""
    call, turn = Session.call, 0

    def interrupted(session, commands):
        if next(calls) == turn:
            with dying_after(0):
                ORM.filter(pk=3).update(body=words(60, f"w{turn}"), kind=f"k{turn}")
        return call(session, commands)

    own, entry_calls = partition(), difference.Difference._entry_calls
    # Every member and posting is queued, so those of a dictionary's values are too.
    with patch.object(difference.Difference, "_entry_calls", lambda self: [[], *entry_calls(self)]):
        while True:
            calls = iter(range(10**6))
            with patch.object(Session, "call", interrupted):
                integrity.check(R.schema, own, lambda ids: None)
            difference.finish(own)
            if next(calls) <= turn:
                break
            turn += 1
    assert turn > 10
    assert_right()


@pytest.mark.parametrize("damage", [("DEL",), ("RPOP",), ("SET", "x")])
def test_a_damaged_queue_is_a_loss(items, damage):
    with dying_after(1):
        ORM.filter(pk=3).update(body=words(300))
    server, key = partition()
    server.call_raw(damage[0], f"{key}:queue", *damage[1:])
    with pytest.raises(Lost):
        difference.finish(partition())
    assert verify.verify(handle(Item), repair=True).damage
    assert_right("w299x")


def test_a_full_redis_lets_a_write_finish(redis_server, items):
    with dying_after(1):
        ORM.filter(pk=3).update(body=words(300))
    with redis_server.client() as client:
        client.config_set("maxmemory", 1)
        difference.finish(partition())
        client.config_set("maxmemory", 0)
    assert not chunks_left()
    assert_right("w299x")


@slow
@needs_redis_server
def test_no_call_runs_many_commands(build, redis_url):
    def commands_run():
        return sum(each["calls"] for each in client.info("commandstats").values())

    def counted(session, commands):
        before, replies = commands_run(), call(session, commands)
        counts.append(commands_run() - before)
        return replies

    build(Item)
    call, counts = Session.call, []
    with redis.Redis.from_url(redis_url) as client, patch.object(Session, "call", counted):
        ORM.create(pk=1, body=words(20_000))
        ORM.filter(pk=1).update(body=words(20_001))  # Each posting has the text's length.
        ORM.all().delete()
    assert sum(counts) > 50 * difference.WORK_PER_CALL
    assert max(counts) < 1.1 * difference.WORK_PER_CALL
    assert_right()


@slow
@pytest.mark.parametrize("work", [WORK, difference.WORK_PER_CALL])
def test_batches_of_new_changed_and_deleted_rows(build, monkeypatch, work):
    """Few terms make long lists of blocks, and freed numbers put new rows in the midst of them."""

    def values():
        text = " ".join(rng.choices(["a", "ab", "abc", "b"], k=rng.randrange(4)))
        stock = rng.choice([0, 1, -70, rng.randrange(10**6)])
        return {
            "title": text,
            "name": text * 3,
            "stock": stock,
            "kind": rng.choice(["a", "b", None]),
        }

    rng, count = random.Random(work), 100 if work == WORK else 700
    keys = range(1, count + 1)
    build(Item)
    monkeypatch.setattr(difference, "WORK_PER_CALL", work)
    for _ in range(4):
        with transaction.atomic():
            ORM.filter(pk__in=rng.sample(keys, count // 3)).delete()
            ORM.filter(pk__in=rng.sample(keys, count // 4)).update(**values())
            absent = set(rng.sample(keys, count * 3 // 4))
            absent -= set(ORM.values_list("pk", flat=True))
            ORM.bulk_create(Item(pk=pk, **values()) for pk in absent)
        check_structures()
    assert_right()


def test_ranks_of_one_class_are_told_apart(build):
    rng, around = random.Random(0), [-(2**31) + 500, -5000, 0, 100, 70_000, 2**31 - 500]
    stocks = [centre + rng.randrange(-100, 100) for centre in around for _ in range(25)]
    ORM.bulk_create(Item(title=rng.choice(["sea", "sun"]), stock=stock) for stock in stocks)
    build(Item)
    for _ in range(2):
        for typed in ("s", "se"):
            due = list(ORM.filter(title__startswith=typed).order_by("-stock", "-pk"))
            for stop in range(1, 150, 7):
                found = R.filter(title__autocomplete=typed).order_by("-stock", "-pk")
                assert list(found[:stop]) == due[:stop]
        ORM.filter(title="sea").update(stock=F("stock") + 9)

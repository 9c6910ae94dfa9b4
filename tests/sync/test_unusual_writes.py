"""Writes work, and reach the index, whatever their columns, keys and transactions are like."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from django.db import connection, models, transaction
from django.db.models import F, Value, signals

from django_redis_indexer import RedisManager, ScoreIndex, SetIndex
from django_redis_indexer.db import triggers
from django_redis_indexer.db.connections import execute
from django_redis_indexer.sync import handlers as sync_signals
from tests.apps.league.models import Player
from tests.support.league import (
    expire_verification,
    in_redis,
    in_sql,
)
from tests.support.marks import needs_redis_server, vendor
from tests.support.servers import wait_until
from tests.support.work import at_once, committing
from tests.support.writes import assert_synced, rebuild, run_sql

pytestmark = committing


def test_columns_named_like_the_triggers_own_whose_digits_move(scratch):
    names = "k", "v", "n", "t", "found", "label", "source", "nonce", "previous"
    fields = {name: models.IntegerField(default=1) for name in names}
    manager = {"redis_objects": RedisManager(*map(ScoreIndex, names))}
    model = type("Odd", (scratch.Model,), {"__module__": __name__, **fields, **manager})
    scratch.create()
    rebuild(model)
    model.objects.create(k=11)
    model.objects.update(k=F("k") - 10, label=11)
    assert_synced(model)


def test_a_surplus_signal_does_not_stand_for_a_related_rows_write(scratch):
    class City(scratch.Model):
        name = models.CharField(max_length=20)

    class Place(scratch.Model):
        city = models.ForeignKey(City, models.CASCADE)
        redis_objects = RedisManager(SetIndex("city__name"))

    class Cafe(Place):
        seats = models.IntegerField(default=0)

    scratch.create()
    city = City.objects.create()
    Place.objects.create(city=city)
    cafe = Cafe.objects.create(city=city)
    rebuild(Place)
    for n, write in enumerate([lambda: cafe.save(update_fields=["seats"]), cafe.delete]):
        with transaction.atomic():
            City(pk=city.pk, name=f"name {n}").save()
            write()
        assert_synced(Place)


def test_a_key_that_the_instance_does_not_spell(scratch):
    class Word(scratch.Model):
        id = models.CharField(primary_key=True, max_length=9)
        uses = models.IntegerField(default=0)
        redis_objects = RedisManager(ScoreIndex("uses"))

    scratch.create()
    rebuild(Word, Player)
    Word.objects.create(pk="abc")
    Word(pk="ABC", uses=1).save()  # On MySQL, the same row.
    Player.objects.create(pk=Value(5))
    assert_synced(Word, Player)


@vendor("mysql")
@pytest.mark.parametrize(
    "begin", ["SET autocommit = 0", "/* job */ BEGIN", "START TRANSACTION; SET @a = 1"]
)
def test_a_transaction_that_django_does_not_know_of_can_be_rolled_back(players, begin):
    before = in_sql()
    run_sql(begin)
    Player(pk=1, score=50).save()
    Player.objects.filter(pk=2).update(score=51)
    run_sql("ROLLBACK")
    run_sql("SET autocommit = 1")
    assert in_redis() == in_sql() == before


@vendor("mysql")
def test_installing_triggers_deadlocks_no_transaction(build, monkeypatch):
    def note_and_sleep(seconds):
        tried.set()
        sleep(seconds)

    tried, sleep = threading.Event(), triggers.time.sleep
    Player.objects.create(pk=1)
    monkeypatch.setattr(triggers.time, "sleep", note_and_sleep)
    with closing(connection.copy()) as site, ThreadPoolExecutor() as pool:
        execute(site, "BEGIN")
        execute(site, "SELECT * FROM league_player")
        building = pool.submit(at_once, lambda _: build(Player), 1)
        wait_until(tried.is_set, "the first try")
        sleep(0.1)
        execute(site, "UPDATE league_player SET score = 5")
        execute(site, "COMMIT")
        building.result()
    assert in_redis() == in_sql()


@needs_redis_server
@vendor("postgresql")
def test_serializable_transactions_do_not_conflict_over_the_journal(players):
    def work(number):
        with transaction.atomic():
            run_sql("SET TRANSACTION ISOLATION LEVEL SERIALIZABLE; SET LOCAL enable_seqscan = off")
            player = Player.redis_objects.get(pk=number + 1)
            together.wait(20)
            player.score = 70
            player.save()
            together.wait(20)

    together = threading.Barrier(2)
    expire_verification()
    at_once(work, 2)
    assert Player.redis_objects.filter(score=70).count() == 2


@pytest.mark.parametrize("triggers", [True, False])
def test_a_package_may_send_model_signals_with_few_arguments(build, configure, triggers):
    configure(TRIGGERS=triggers)
    sync_signals.connect()
    player = Player.objects.create(score=1)
    build(Player)
    signals.pre_save.send(Player, instance=player)
    Player.objects.update(score=2)
    signals.post_save.send(Player, instance=player)
    assert in_redis() == in_sql()

"""The writers and readers. Scores only ever rise, so a lower one is an older one."""

import itertools
import json
import logging
import multiprocessing
import os
import random
import time
from contextlib import ExitStack

from django.db import connection, transaction
from django.db.models import F

from django_redis_indexer.signals import query_executed
from django_redis_indexer.sync.rows import Loader
from tests.apps.league.models import Player
from tests.fault_run import sabotage

WRITERS, READERS = 4, 2
ROWS, HOT_ROWS = 100, 4
ROLLED_BACK = 10**12
RISE = F("score") + 1


def nursery(directory, seed, partitions, without):
    """Fork the actors, which is quicker than starting them. Replace the writer on each line."""
    Player.redis_objects.schema.partitions = partitions
    logging.basicConfig(filename=directory / "warnings", format="%(asctime)s %(message)s")
    context, numbers = multiprocessing.get_context("fork"), itertools.count()

    def start(role, seat):
        number = next(numbers)
        log = directory / f"{role.__name__}-{number}"
        args = role, seat, random.Random(f"{seed} {number}"), log, without, os.getpid()
        process = context.Process(target=_act, args=args)
        process.start()
        return process

    actors = [start(writes, n) for n in range(WRITERS)] + [start(reads, n) for n in range(READERS)]
    while line := input():
        actors[int(line)].kill()
        actors[int(line)].join()
        actors[int(line)] = start(writes, int(line))
    (directory / "stop").touch()
    for actor in actors:
        actor.join()
    return [actor.exitcode for actor in actors]


def _act(role, seat, chance, log, without, parent):
    stop = log.with_name("stop")
    with ExitStack() as stack:
        stack.enter_context(sabotage.without(without))
        lines = stack.enter_context(log.open("w", buffering=1))
        step = role(seat, chance)
        while os.getppid() == parent and not stop.exists():
            started = time.monotonic()
            try:
                outcome = step()
            except Exception as error:
                outcome = {"error": repr(error)}
            times = {"started": started, "took": time.monotonic() - started}
            lines.write(json.dumps(times | outcome) + "\n")
            # SQLite gives its one lock to whoever asks at the right moment, so leave it some rest.
            busy = role is writes and connection.vendor != "sqlite"
            time.sleep(chance.uniform(0, 0.002 if busy else 0.03))


def hot_row(chance):
    """The hot rows move on, or the next write would cover up each one that was lost."""
    return 1 + (int(time.monotonic() * 3) + chance.randrange(HOT_ROWS)) % ROWS


def writes(seat, chance):
    _stall_syncs(chance)
    kinds = [_save, _update, _bulk_update, _raw_sql, _transaction, _rollback]

    def step():
        if chance.random() < 0.1:
            write, pk = _come_or_go, ROWS + 1 + seat
        else:
            write, pk = chance.choice(kinds), hot_row(chance)
        sabotage.written[:] = [pk, pk % ROWS + 1]
        write(pk)
        return {"committed": write is not _rollback}

    return step


def _stall_syncs(chance):
    """Widen the gap between reading a row and writing it to Redis, where the races are."""
    records = Loader.records

    def stalling(*args):
        found = records(*args)
        if chance.random() < 0.1:
            time.sleep(chance.uniform(0, 0.03))
        return found

    Loader.records = stalling


def _save(pk):
    Player(pk=pk, score=RISE).save(update_fields=["score"])


def _update(pk):
    Player.objects.filter(pk=pk).update(score=RISE, name=f"{time.monotonic()}")


def _bulk_update(pk):
    Player.objects.bulk_update([Player(pk=pk, score=RISE)], ["score"])


def _raw_sql(pk):
    with connection.cursor() as cursor:
        cursor.execute("UPDATE league_player SET score = score + 1 WHERE id = %s", [pk])


def _transaction(pk):
    with transaction.atomic():
        for one in sorted([pk, pk % ROWS + 1]):
            _update(one)


def _rollback(pk):
    with transaction.atomic():
        Player.objects.filter(pk=pk).update(score=ROLLED_BACK)
        transaction.set_rollback(True)


def _come_or_go(pk):
    if not Player.objects.filter(pk=pk).delete()[0]:
        Player.objects.create(pk=pk, team="guests")


def reads(seat, chance):
    sources = []
    query_executed.connect(lambda source, **kwargs: sources.append(source), weak=False)
    regulars = Player.redis_objects.exclude(team="guests")

    def step():
        rows = chance.choice([regulars, Player.redis_objects.filter(score__gte=1)])
        found = list(rows.order_by("score").values_list("score", "pk"))
        return {"rows": found, "source": sources.pop()}

    return step

"""The writers and readers. Scores only ever rise, so a lower one is an older one."""

import asyncio
import itertools
import json
import logging
import multiprocessing
import os
import random
import threading
import time
from contextvars import ContextVar
from unittest.mock import patch

from django.db import connection, connections, transaction
from django.db.models import F

from django_redis_indexer.db.rows import Loader
from django_redis_indexer.query.redis.snapshot import Snapshot
from django_redis_indexer.signals import query_executed
from tests.apps.league.models import Player
from tests.fault_run import sabotage
from tests.fault_run.questions import (
    BY_WORDS,
    COLOURS,
    GUEST_SCORES,
    QUESTIONS,
    ROLLED_BACK,
    ROWS,
    guest,
    regular,
    with_words,
)
from tests.tunings import TUNINGS

WRITERS, HOT_ROWS = 4, 4
# Each reader's tuning, its threads and whether they are async. So few rows are otherwise answered
# by their records alone, and never by what the process keeps.
READERS = [("default", 1, False), ("columns", 2, False), ("columns", 1, True)]
RISE = F("score") + 1
_outcome = ContextVar("outcome")  # Of the read that this thread or task is making.


def nursery(directory, seed, partitions, without):
    """Fork the actors, which is quicker than starting them. Replace the writer on each line."""
    logging.basicConfig(filename=directory / "warnings", format="%(asctime)s %(message)s")
    with with_words():
        Player.redis_objects.schema.partitions = partitions
        for question in QUESTIONS.values():  # The actors inherit a cache, and sockets to Redis.
            question.ask()
        connections.close_all()
        return _fork_actors(directory, seed, without)


def _fork_actors(directory, seed, without):
    context, numbers = multiprocessing.get_context("fork"), itertools.count()

    def start(role, seat):
        number = next(numbers)
        log = directory / f"{role.__name__}-{number}"
        args = role, seat, random.Random(f"{seed} {number}"), log, without, os.getpid()
        process = context.Process(target=_act, args=args)
        process.start()
        return process

    actors = [start(writes, n) for n in range(WRITERS)] + [start(reads, each) for each in READERS]
    while line := input():
        actors[int(line)].kill()
        actors[int(line)].join()
        actors[int(line)] = start(writes, int(line))
    (directory / "stop").touch()
    for actor in actors:
        actor.join()
    return [actor.exitcode for actor in actors]


def _act(role, seat, chance, log, without, parent):
    def repeat(number, step):
        with log.with_suffix(f".{number}").open("w", buffering=1) as lines:
            while os.getppid() == parent and not log.with_name("stop").exists():
                started = time.monotonic()
                try:
                    outcome = step()
                except Exception as error:
                    outcome = {"error": repr(error)}
                times = {"started": started, "took": time.monotonic() - started}
                lines.write(json.dumps(times | outcome) + "\n")
                # SQLite gives its one lock to whoever asks at the right moment, so let it rest.
                busy = role is writes and connection.vendor != "sqlite"
                time.sleep(chance.uniform(0, 0.002 if busy else 0.03))

    with sabotage.without(without):
        first, *others = enumerate(role(seat, chance))
        threads = [threading.Thread(target=repeat, args=other) for other in others]
        for thread in threads:
            thread.start()
        repeat(*first)
        for thread in threads:
            thread.join()


def hot_row(chance):
    """The hot rows move on, or the next write would cover up each one that was lost."""
    return 1 + (int(time.monotonic() * 3) + chance.randrange(HOT_ROWS)) % ROWS


def writes(seat, chance):
    _stall_syncs(chance)
    kinds = [_save, _update, _bulk_update, _raw_sql, _transaction, _rollback]

    def step():
        if chance.random() < 0.2:
            write, pk = _come_or_go, ROWS + 1 + seat
        else:
            write, pk = chance.choice(kinds), hot_row(chance)
        sabotage.written[:] = [pk, pk % ROWS + 1]
        write(pk)
        return {"committed": write is not _rollback}

    return [step]


def _stall_syncs(chance):
    """Widen the gap between reading a row and writing it to Redis, where the races are."""
    records = Loader.records

    def stalling(*args):
        found = records(*args)
        if chance.random() < 0.1:
            time.sleep(chance.uniform(0, 0.03))
        return found

    Loader.records = stalling


def _any_of(choices):
    return list(choices)[time.monotonic_ns() // 1000 % len(choices)]


def _save(pk):
    Player(pk=pk, score=RISE).save(update_fields=["score"])


def _update(pk):
    Player.objects.filter(pk=pk).update(score=RISE, **regular(_any_of(COLOURS), time.monotonic()))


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
        Player.objects.create(pk=pk, **guest(_any_of(GUEST_SCORES)))


def reads(seat, chance):
    tuning, threads, is_async = seat
    for (module, constant), value in TUNINGS[tuning].items():
        setattr(module, constant, value)
    query_executed.connect(_note_source)
    _note_patches()
    loop = asyncio.new_event_loop()

    def step():
        name = chance.choice(list(QUESTIONS))
        question, outcome = QUESTIONS[name], {}
        _outcome.set(outcome)
        answer = loop.run_until_complete(question.ask_async()) if is_async else question.ask()
        if outcome["source"] == "sql" and name in BY_WORDS:
            return outcome | {"rows": None}
        if not question.holds(answer):
            return {"wrong": f"{name}, from {outcome['source']}: {answer}"}
        return outcome | {"rows": None if question.method else answer}

    return [step] * threads


def _note_source(source, **kwargs):
    _outcome.get()["source"] = source


def _note_patches():
    original = Snapshot._patch

    def noting(snapshot, *args):
        if isinstance(args[-1], list):
            _outcome.get()["patched"] = True
        original(snapshot, *args)

    patch.object(Snapshot, "_patch", noting).start()

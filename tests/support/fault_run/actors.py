"""The writers and readers. Scores only ever rise, so a lower one is an older one."""

import asyncio
import json
import os
import threading
import time
from contextlib import nullcontext
from contextvars import ContextVar
from typing import NamedTuple
from unittest.mock import patch

from django.db import InterfaceError, OperationalError, connection, transaction
from django.db.models import F

from django_redis_indexer import IndexUnavailable
from django_redis_indexer.db.loader import Loader
from django_redis_indexer.engine.snapshot import Snapshot
from django_redis_indexer.query.sql import in_python
from django_redis_indexer.signals import fallback_used, query_executed
from django_redis_indexer.sync import chores, freshness, ownership
from tests.apps.league.models import Player
from tests.support.fault_run import journal, pauses, sabotage, trap
from tests.support.fault_run.hosting import Address
from tests.support.fault_run.questions import (
    BY_WORDS,
    COLOURS,
    GUEST_SCORES,
    QUESTIONS,
    ROLLED_BACK,
    ROWS,
    SEARCHES,
    guest,
    regular,
)
from tests.support.fault_run.releases import RELEASES
from tests.support.tunings import TUNINGS

WRITERS, HOT_ROWS = int(os.environ.get("FAULT_RUN_WRITERS", 4)), 4
IS_LONG = bool(os.environ.keys() & {"FAULT_RUN_WRITES", "FAULT_RUN_FAULTS"})
RISE = F("score") + 1
_outcome = ContextVar("outcome")  # Of the read that this thread or task is making.


class Seat(NamedTuple):
    """What one process does."""

    release: str
    role: str  # "writer" or "reader".
    atomic: bool = False  # Each step is in a transaction, as a request with ATOMIC_REQUESTS is.
    guest: int = 0  # The key of the row that only this writer adds and deletes.
    # So few rows are by default answered by their records alone, never by what the process keeps.
    tuning: str = "default"
    threads: int = 1
    is_async: bool = False
    searches: bool = False
    edits: bool = False  # It changes a row before each search, which must show that change.

    def __str__(self):
        traits = "atomic", "is_async", "searches", "edits"
        return f"a {self.role} ({', '.join(each for each in traits if getattr(self, each))})"


def seats(release):
    # On SQLite a transaction that reads before it writes fails by itself if another is writing.
    atomic = connection.vendor != "sqlite"
    first_guest = ROWS + 1 + list(RELEASES).index(release) * WRITERS
    return [
        *(
            Seat(release, "writer", atomic and n % 2 == 1, guest=first_guest + n)
            for n in range(WRITERS)
        ),
        Seat(release, "reader", atomic),
        Seat(release, "reader", tuning="columns", threads=2),
        Seat(release, "reader", tuning="columns", is_async=True),
        Seat(release, "reader", searches=True),
        Seat(release, "reader", atomic, searches=True),
        Seat(release, "reader", atomic=True, searches=True, edits=True),
    ]


def act(seat, chance, directory, goes_on):
    def attempt():
        try:
            with transaction.atomic() if seat.atomic else nullcontext():
                return step()
        except (IndexUnavailable, InterfaceError, OperationalError) as error:
            if seat.searches and isinstance(error, IndexUnavailable):
                return {"raised": repr(error)}
            return {"unavailable": repr(error)}
        except Exception as error:
            return {"error": repr(error)}

    def repeat(number):
        address = Address(directory)
        with (directory / f"log-{os.getpid()}-{number}").open("w", buffering=1) as log:
            while goes_on():
                with pauses.at_work(directory, group):
                    started = time.monotonic()
                    # As CONN_HEALTH_CHECKS does. A plain read has to reconnect by itself.
                    if address.is_new() and (seat.atomic or seat.role == "writer"):
                        connection.close()
                    outcome = attempt()
                times = {"started": started, "took": time.monotonic() - started}
                log.write(json.dumps(who | times | outcome) + "\n")
                time.sleep(chance.uniform(0, _longest_pause(seat, chance)))

    journal.shorten()
    chores.AUDIT_ROWS = 2  # As in a large table, the audit must not be what mends every row.
    if not IS_LONG:  # Or each new run of the database would take three seconds.
        ownership.SILENT_SECONDS = 0.3
    trap.install(directory, seat.role, goes_on)
    group = pauses.WRITING if seat.role == "writer" or seat.edits else pauses.READING
    who = {"actor": str(seat), "release": seat.release}
    step = (writes if seat.role == "writer" else reads)(seat, chance)
    threads = [threading.Thread(target=repeat, args=[n]) for n in range(1, seat.threads)]
    for thread in threads:
        thread.start()
    repeat(0)
    for thread in threads:
        thread.join()


def _longest_pause(seat, chance):
    if seat.role == "reader":
        return 0.4 if seat.edits else 0.08
    if connection.vendor == "sqlite":
        # SQLite gives its one lock to whoever asks at the right moment, so let it rest.
        return WRITERS * 0.008
    # Many writers work in bursts. Two cores get less done if all of them are always at it.
    return max(0, WRITERS - 4) * 0.11 if chance.random() < 0.05 else 0


def hot_row(chance):
    """The hot rows move on, or the next write would cover up each one that was lost."""
    return 1 + (int(time.monotonic() * 3) + chance.randrange(HOT_ROWS)) % ROWS


def writes(seat, chance):
    _stall_syncs(chance)
    # As in a project, most writes are of instances. A statement costs a catch-up besides.
    weights = {_save: 60, _save_whole: 25, _come_or_go_as_instance: 8, _rollback: 2}
    weights |= dict.fromkeys([_update, _bulk_update, _raw_sql, _transaction, _come_or_go], 1)

    def step():
        (write,) = chance.choices(list(weights), list(weights.values()))
        pk = seat.guest if write in (_come_or_go, _come_or_go_as_instance) else hot_row(chance)
        sabotage.written[:] = [pk, pk % ROWS + 1]
        write(pk)
        return {"committed": write is not _rollback}

    return step


def _stall_syncs(chance):
    """Widen the gap between reading a row and writing it to Redis, where the races are."""
    records = Loader.records

    def stalling(*args, **kwargs):
        found = records(*args, **kwargs)
        if chance.random() < 0.1:
            time.sleep(chance.uniform(0, 0.03))
        return found

    Loader.records = stalling


def _any_of(choices):
    return list(choices)[time.monotonic_ns() // 1000 % len(choices)]


def _save(pk):
    Player(pk=pk, score=RISE).save(update_fields=["score"])


def _save_whole(pk):
    Player(pk=pk, score=RISE, **regular(_any_of(COLOURS), time.monotonic())).save()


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
        Player.objects.bulk_create([Player(pk=pk, **guest(_any_of(GUEST_SCORES)))])


def _come_or_go_as_instance(pk):
    if player := Player.objects.filter(pk=pk).first():
        player.delete()
    else:
        Player.objects.create(pk=pk, **guest(_any_of(GUEST_SCORES)))


def reads(seat, chance):
    for (module, constant), value in TUNINGS[seat.tuning].items():
        setattr(module, constant, value)
    if seat.searches:
        in_python.MAX_EVALUATED = ROWS // 10
    questions = SEARCHES if seat.searches else QUESTIONS
    query_executed.connect(_note_source)
    fallback_used.connect(_note_fallback)
    _note_patches()
    _note_quiet_polls()
    loop = asyncio.new_event_loop()

    def step():
        name = chance.choice(list(questions))
        question, outcome = questions[name], {"search": seat.searches, "rows": None}
        _outcome.set(outcome)
        answer = loop.run_until_complete(question.ask_async()) if seat.is_async else question.ask()
        if outcome["source"] == "sql" and name in BY_WORDS:
            return outcome
        if not question.holds(answer):
            return {"wrong": f"{name}, from {outcome['source']}: {answer}"}
        if question.is_for_crowd:
            return outcome | {"crowd": bool(answer)}
        return outcome | {"rows": None if question.method else answer}

    def edit_and_search():
        pk, word = chance.randint(1, ROWS), f"edit{chance.getrandbits(60)}"
        _outcome.set(outcome := {"search": True, "rows": None})
        Player.objects.filter(pk=pk).update(**regular(chance.choice(COLOURS), word))
        found = [player.pk for player in Player.redis_objects.search(word)]
        return outcome if found == [pk] else {"wrong": f"its own edit of row {pk}: {found}"}

    return edit_and_search if seat.edits else step


def _note_source(source, **kwargs):
    _outcome.get()["source"] = source


def _note_fallback(**kwargs):
    _outcome.get({})["fell_back"] = True


def _note_quiet_polls():
    original = freshness._is_quiet

    def noting(*args):
        _outcome.get()["quiet"] = is_quiet = original(*args)
        return is_quiet

    patch.object(freshness, "_is_quiet", noting).start()


def _note_patches():
    original = Snapshot._add

    def noting(snapshot, rows, *args):
        _outcome.get()["patched"] = True
        return original(snapshot, rows, *args)

    patch.object(Snapshot, "_add", noting).start()

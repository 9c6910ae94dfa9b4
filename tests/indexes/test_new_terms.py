"""A process's vocabulary follows the log of new terms, whatever happens to that log."""

import random

import pytest
from django.db import models

from django_redis_indexer import WordIndex
from django_redis_indexer.engine.snapshot import Snapshot
from django_redis_indexer.indexes.words import fuzzy
from django_redis_indexer.storage.topology import topology
from tests.support.league import forget_checks
from tests.support.marks import needs_redis_server, once, slow
from tests.support.scratch import column, forget_models, keys, transactional_db  # noqa: F401

pytestmark = once
WORDS = ["harbour", "castle", "notebook", "television", "mission", "refrigerator"]


@pytest.fixture
def source():
    return "redis"


@pytest.fixture
def loads(monkeypatch):
    """Has an item for each call that reads the whole vocabulary."""
    calls, usual = [], fuzzy.FuzzyExpander._load
    monkeypatch.setattr(
        fuzzy.FuzzyExpander, "_load", lambda *arguments: calls.append(1) or usual(*arguments)
    )
    return calls


def mistyped(rows, word):
    return rows.search(f"{word[:3]}q{word[4:]}", fuzzy=True)


def fillers(count):
    return " ".join(f"f{n}" for n in range(count))


def saved_redis():
    """Return a function that takes Redis back to now."""
    (server,) = topology().servers
    saved = {key: server.call_raw("DUMP", key) for key in server.call("KEYS", "*")}

    def go_back():
        server.call("FLUSHDB")
        for key, dump in saved.items():
            server.call("RESTORE", key, 0, dump)
            if key.endswith("}"):  # As if a second had passed, so that the next read catches up.
                server.call("HSET", key, "verified_at", 1)
        forget_checks()

    return go_back


def test_terms_that_come_and_go_need_no_second_load(rows_of, loads):
    rng, rows = random.Random(0), rows_of(models.TextField(), ["hat"] * 4, WordIndex("value"))
    objects = rows.model.objects
    for _ in range(40):
        for pk in rng.sample(range(1, 5), rng.randint(1, 3)):
            text = " ".join(rng.choices(WORDS, k=rng.randint(0, 2)))
            objects.filter(pk=pk).update(value=text)
        word = rng.choice(WORDS)
        assert keys(mistyped(rows, word)) == keys(objects.filter(value__contains=word))
    assert len(loads) == 1


@pytest.mark.parametrize(
    ("count", "reloads"), [(4500, False), pytest.param(10_100, True, marks=slow)]
)
def test_many_new_terms(rows_of, loads, count, reloads):
    rows = rows_of(models.TextField(), ["hat"], WordIndex("value"))
    assert not mistyped(rows, "castle")
    for text in ("castle", fillers(count), "harbour"):
        rows.model.objects.create(value=text)
    assert column(mistyped(rows, "castle")) == ["castle"]
    assert column(mistyped(rows, "harbour")) == ["harbour"]
    assert (len(loads) > 1) == reloads


@needs_redis_server
def test_other_terms_are_written_after_redis_goes_back(redis_server, rows_of):
    rows = rows_of(models.TextField(), ["hat"], WordIndex("value"))
    go_back = saved_redis()
    rows.update(value="castle")
    assert mistyped(rows, "castle")
    go_back()
    rows.model.objects.update(value="harbour")
    assert column(mistyped(rows, "harbour")) == ["harbour"]


@needs_redis_server
@pytest.mark.parametrize("moment", ["before the load", "during the load"])
def test_a_deleted_term_returns_when_redis_goes_back(redis_server, rows_of, monkeypatch, moment):
    def delete():
        rows.model.objects.filter(pk=1).update(value="f1")

    def call(self, *before):
        replies = yield from usual(self, *before)
        if pending:
            yield pending.pop()
        return replies

    # The first call of a load ends before the last of the fillers.
    rows = rows_of(models.TextField(), ["television", fillers(2500)], WordIndex("value"))
    assert rows.count() == 2
    go_back, usual, pending = saved_redis(), Snapshot.call, [delete]
    if moment == "before the load":
        pending.pop()()
    monkeypatch.setattr(Snapshot, "call", call)
    assert not mistyped(rows, "castle").count() and not pending
    rows.model.objects.filter(pk=1).update(value="television")
    go_back()  # The row is as Redis has it, so catching up writes no term.
    assert column(mistyped(rows, "television")) == ["television"]

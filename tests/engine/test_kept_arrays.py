"""What a process keeps of the columns and postings between queries."""

import asyncio
import gc
import multiprocessing
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from asgiref.sync import async_to_sync
from django.db import connections
from django.db.models import Count, F, Sum

from django_redis_indexer.engine import segments
from django_redis_indexer.engine.cache import Cache, cache
from django_redis_indexer.engine.segments import LargeSegment
from tests.apps.league.models import Player
from tests.support.fault_run.questions import with_words
from tests.support.league import configure, live_generation
from tests.support.marks import once, slow
from tests.support.tunings import tune

pytestmark = once
ROWS = 3000  # Enough for arrays to answer, and for postings to be worth keeping.
WORDS = ["alpha", "beta", "gamma", "delta", "omega"]
SCORES, TEAMS = "column:score:0", "rows:team"


def player(pk):
    name = f"{WORDS[pk % 5]} number{pk:05} of league{pk % 10}"
    return Player(pk=pk, name=name, team=f"équipe № {pk % 300}", score=pk * 7 % 100)


@pytest.fixture
def start(build, monkeypatch):
    monkeypatch.setattr(segments, "SMALL", 50)

    def start(rows=ROWS, partitions=1):
        Player.objects.bulk_create(map(player, range(1, rows + 1)))
        build(Player, partitions=partitions)

    with with_words():
        empty_the_cache()
        yield start


@pytest.fixture
def small(start, monkeypatch):
    tune(monkeypatch, "columns")
    start(rows=100)


@pytest.fixture
def loads(monkeypatch):
    """The names of the limbs and the postings that are read whole."""

    def limb(self, name, width):
        names.append(name)
        return load_limb(self, name, width)

    def posting_list(self, terms):
        names.append(terms.postings.name)
        return load_posting_list(self, terms)

    load_limb, load_posting_list, names = (
        LargeSegment._load_limb,
        LargeSegment._load_posting_list,
        [],
    )
    monkeypatch.setattr(LargeSegment, "_load_limb", limb)
    monkeypatch.setattr(LargeSegment, "_load_posting_list", posting_list)
    return names


def empty_the_cache():
    for owner in list(cache().owned):
        cache().forget(owner)


def narrowed(players, word):
    """No other word of a name holds one of WORDS, so the ORM can find them as text."""
    lookup = "name__contains" if players is Player.objects else "name__contains_word"
    return players.filter(score__gte=20, **{lookup: word}).exclude(team="équipe № 5")


def page(rows):
    return rows.order_by("-score", "pk").values_list("pk", "score")[3:13]


def expected(word="alpha"):
    rows = narrowed(Player.objects, word)
    teams = dict(rows.values_list("team").annotate(Count("pk")))
    return rows.count(), {"team": teams}, rows.aggregate(Sum("score")), list(page(rows))


def found(word="alpha"):
    rows = narrowed(Player.redis_objects, word)
    return rows.count(), rows.facets("team"), rows.aggregate(Sum("score")), list(page(rows))


async def found_async(word):
    rows = narrowed(Player.redis_objects, word)
    summaries = await rows.acount(), await rows.afacets("team"), await rows.aaggregate(Sum("score"))
    return *summaries, [row async for row in page(rows)]


def by_long_prefix(players):
    """It takes several limbs of the names."""
    return players.filter(name__startswith="alpha number01", score__gte=9).count()


def write(turn):
    """Change each limb and the postings, and give a row's number to another."""
    Player.objects.filter(pk=5 * turn + 5).update(score=F("score") + 41, team=f"new {turn}")
    Player.objects.filter(pk=5 * turn + 1).delete()
    player(10_000 + 5 * turn).save()


# Memory.


@slow
@pytest.mark.parametrize("megabytes", [0, 0.01, 0.04, 0.1])
def test_answers_are_right_and_no_more_is_kept_than_the_setting_allows(
    start, settings, monkeypatch, megabytes
):
    def noting(self, *args):
        put(self, *args)
        sizes.append(cache().bytes)

    put, sizes = Cache.put, []
    monkeypatch.setattr(Cache, "put", noting)
    configure(settings, CACHE_MB=megabytes)
    start()
    for turn, word in enumerate(WORDS * 2):
        assert found(word) == expected(word)
        assert by_long_prefix(Player.redis_objects) == by_long_prefix(Player.objects)
        if turn % 3 == 0:
            write(turn)
    assert megabytes * 1e6 / 2 <= max(sizes) <= megabytes * 1e6


KEPT = {
    "limbs": by_long_prefix,
    "the postings of words": lambda players: [list(players.search(word)[:3]) for word in WORDS],
    "postings just worth keeping": lambda players: list(players.search("league3")[:3]),
    "the postings of a prefix": lambda players: list(players.search("number*")[:3]),
    "the rows of each value": lambda players: players.filter(score__gte=9).facets("team"),
}


@slow
def test_the_cache_holds_no_more_than_it_counts(start):
    start()
    for kind, query in KEPT.items():
        empty_the_cache()
        tracemalloc.start()
        try:
            query(Player.redis_objects)
            write(list(KEPT).index(kind))
            query(Player.redis_objects)
            gc.collect()
            counted, before = cache().bytes, tracemalloc.get_traced_memory()[0]
            empty_the_cache()
            gc.collect()
            held = before - tracemalloc.get_traced_memory()[0]
        finally:
            tracemalloc.stop()
        assert counted / 4 < held <= counted, kind


def test_the_item_that_went_unused_for_longest_is_dropped():
    kept = Cache(limit=250_000)
    keys = [("owner", name) for name in ("first", "second", "third", "too large")]
    kept.put(keys[0], 1, 100_000)
    kept.put(keys[1], 2, 100_000)
    kept.get(keys[0])
    kept.put(keys[2], 3, 100_000)
    kept.put(keys[3], 4, 250_000)
    assert list(map(kept.get, keys)) == [1, None, 3, None]


# Following the changes.


def test_a_write_costs_no_array(small, loads):
    assert found() == expected()
    assert {SCORES, TEAMS} <= set(loads)
    loads.clear()
    for turn in range(3):
        before = expected()
        write(turn)
        assert found() == expected() != before
    assert loads == []
    assert live_generation().each("HGET", "", "size") == ["100"]


def test_the_arrays_grow_with_the_rows(small, loads):
    assert found() == expected()
    loads.clear()
    Player.objects.bulk_create(map(player, range(101, 400)))
    assert found() == expected()
    assert not {SCORES, TEAMS} & set(loads)


def test_arrays_are_loaded_again_if_the_log_lacks_a_write(small, loads):
    assert found() == expected()
    loads.clear()
    write(0)
    live_generation().each("ZPOPMIN", ":changes")
    write(1)
    assert found() == expected()
    assert {SCORES, TEAMS} <= set(loads)


def test_a_new_generation_uses_nothing_that_was_kept(small, build, loads):
    assert found() == expected()
    Player.objects.filter(pk__lte=13).delete()  # So each row gets another number.
    assert found() == expected()
    loads.clear()
    build(Player)
    assert found() == expected()
    assert {SCORES, TEAMS} <= set(loads)


# Other ways to run.


@slow
def test_threads_share_what_is_kept(start, loads):
    def ask(word):
        with closing(connections["default"]):
            return found(word)

    start(partitions=2)
    with ThreadPoolExecutor(4) as pool:
        for turn in range(4):
            assert list(pool.map(ask, WORDS * 2)) == list(map(expected, WORDS)) * 2
            assert (SCORES in loads) == (turn == 0)
            loads.clear()
            write(turn)


@slow
def test_tasks_share_what_is_kept(start, loads):
    async def ask():
        return await asyncio.gather(*map(found_async, WORDS))

    start(partitions=2)
    for turn in range(3):
        assert async_to_sync(ask)() == list(map(expected, WORDS))
        assert (SCORES in loads) == (turn == 0)
        loads.clear()
        write(turn)


def fork_with_the_cache_locked():
    def in_the_fork():
        write(0)
        assert found() == expected()
        assert Player.redis_objects.exclude(score=5).exclude(team="").count() and cache().bytes

    with with_words():
        before = found()
        connections.close_all()
        fork = multiprocessing.get_context("fork").Process(target=in_the_fork, daemon=True)
        with cache().lock:  # As if another thread were using it.
            fork.start()
        fork.join(30)
        return fork.exitcode, before, found()


@slow
def test_a_fork_and_its_parent_are_both_right(start, spawn):
    start()
    before = expected()
    assert spawn(f"{__name__}:fork_with_the_cache_locked").result() == (0, before, expected())
    assert before != expected()


def test_memory_follows_its_changes_too(settings, start, monkeypatch, loads):
    configure(settings, URL="memory://")
    tune(monkeypatch, "columns")
    start(rows=100)
    for turn in range(3):
        assert found() == expected()
        assert (SCORES in loads) == (turn == 0)
        loads.clear()
        write(turn)

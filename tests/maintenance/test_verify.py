import itertools
from contextlib import contextmanager
from unittest.mock import patch

import pytest
from django.core.management import CommandError
from django.db import connection
from django.db.models import F

from django_redis_indexer import IndexUnavailable, LexIndex, ScoreIndex, SetIndex, WordIndex
from django_redis_indexer.db.connections import execute
from django_redis_indexer.db.tables import JOURNAL
from django_redis_indexer.maintenance import integrity, verify
from django_redis_indexer.storage.packing import ALIVE, BLOCK_BYTES, number_bytes
from django_redis_indexer.storage.server import Session
from django_redis_indexer.sync.rebuild import rebuild
from tests.apps.league.models import Player
from tests.support.league import (
    LABEL,
    add_players,
    behind_its_back,
    command,
    current_state,
    declared,
    expire_verification,
    handle,
    in_redis,
    in_sql,
    live_generation,
    wait_for_the_right_answer,
)
from tests.support.marks import needs_redis_server, once, slow


@pytest.fixture(autouse=True)
def players(build):
    add_players()
    build(Player, partitions=2)


@contextmanager
def unseen():
    """As if the triggers were switched off."""
    last = f"SELECT MAX(id) FROM {JOURNAL}"
    ((before,),) = execute(connection, last)
    with behind_its_back():
        yield
    execute(connection, f"DELETE FROM {JOURNAL} WHERE id > {before}")


def test_a_clean_index():
    report = "league.player: clean. 25 rows: 0 missing, 0 stale, 0 orphaned\n"
    assert command("verify", LABEL) == report


def test_missing_stale_and_orphaned_rows_are_named_and_repaired_in_place():
    with unseen():
        add_players(2, first=30)
        Player.objects.filter(pk=4).update(name="changed")
        Player.objects.filter(pk__in=[7, 8, 9]).delete()
    for _ in range(2):  # Looking repairs nothing.
        report = verify.verify(handle())
        assert report.drift == {"missing": 2, "stale": 1, "orphaned": 3}
    examples = {kind: sorted(keys) for kind, keys in report.examples.items()}
    assert examples == {"missing": [30, 31], "stale": [4], "orphaned": [7, 8, 9]}
    with pytest.raises(CommandError, match=r"league\.player: Drift") as error:
        command("verify", LABEL)
    assert error.value.returncode == 1

    before = current_state()
    assert "repaired. 24 rows: 2 missing (keys 30, 31), 1 stale" in command(
        "verify", LABEL, "--repair"
    )
    assert (in_redis(), current_state()) == (in_sql(), before)
    assert verify.verify(handle()).clean


def swap_an_entry(call, key):
    call("ZPOPMIN", f"{key}:by:score")
    call("ZADD", f"{key}:by:score", 0, "stray")


def first_id(call, key):
    """It ends with the row's number."""
    return call("ZRANGE", f"{key}:ids", 0, 0)[0]


# A reader notices these within a second, and verify alone the rest.
PLAIN_DAMAGE = {
    "a sorted set lost": lambda call, key: call("DEL", f"{key}:by:score"),
    "the records lost": lambda call, key: call("DEL", f"{key}:rows"),
    "the metadata lost": lambda call, key: call("DEL", key),
    "the marker lost": lambda call, key: call("DEL", f"{key}:built"),
    "an entry lost": lambda call, key: call("ZPOPMIN", f"{key}:by:score"),
    "an entry added": lambda call, key: call("ZADD", f"{key}:by:score", 0, "stray"),
    "a sorted set overwritten": lambda call, key: call("SET", f"{key}:by:score", "x"),
    "the metadata overwritten": lambda call, key: call("SET", key, "x"),
}
SUBTLE_DAMAGE = {
    "an entry swapped": swap_an_entry,
    "a score changed": lambda call, key: call("ZINCRBY", f"{key}:ids", 1, first_id(call, key)),
    "a record garbled": lambda call, key: call("HSET", f"{key}:rows", bytes(4), "x"),
}


def inflict(damage):
    server, key = live_generation().partitions[1]
    (PLAIN_DAMAGE | SUBTLE_DAMAGE)[damage](server.call_raw, key)


def test_each_kind_of_damage_is_found_and_repaired():
    for damage in PLAIN_DAMAGE | SUBTLE_DAMAGE:
        inflict(damage)
        assert verify.verify(handle()).damage, damage
        assert "repaired" in command("verify", "--repair", LABEL), damage
        assert verify.verify(handle()).clean, damage
        assert in_redis() == in_sql(), damage


def test_plain_damage_mends_itself():
    for damage in PLAIN_DAMAGE:
        expire_verification()
        inflict(damage)
        handle().retry_at = 0
        wait_for_the_right_answer()
        assert verify.verify(handle()).clean, damage


@needs_redis_server
def test_a_write_to_a_garbled_record_succeeds_and_mends_it():
    inflict("a record garbled")
    assert Player.objects.update(score=F("score") + 1) == 25
    wait_for_the_right_answer()


@needs_redis_server
def test_an_index_that_is_not_built_is_drift():
    command("drop", LABEL)
    with pytest.raises(CommandError, match="Drift"):
        command("verify", LABEL)
    assert "repaired. league.player is not built" in command("verify", "--repair", LABEL)
    assert in_redis() == in_sql()


def test_writes_in_flight_are_not_drift(monkeypatch):
    def write(rows):
        with behind_its_back():
            Player.objects.update(score=F("score") + 1)
            Player.objects.order_by("pk").first().delete()

    monkeypatch.setattr(verify, "BATCH", 10)
    assert verify.verify(handle(), progress=write).clean


def test_a_rebuild_meanwhile_is_not_damage(monkeypatch):
    monkeypatch.setattr(verify, "BATCH", 10)
    rebuilds = [handle()]
    report = verify.verify(handle(), progress=lambda rows: rebuilds and rebuild(rebuilds.pop()))
    assert (report.clean, report.rows, rebuilds) == (True, 25, [])


# Columns, postings, dictionaries and the free list. Each damage below keeps the sizes that a
# reader's probe compares, as a fault in a writer would.

WORDS, TEAMS, TEAM_ROWS = "words:name", "rows:team:counts", "rows:team"
USED, FREE, ALSO_FREE, PAST_THE_END = 1, 3, 5, 1000  # Row numbers, each a player's key less one.


class Keys:
    """The one partition of an index."""

    def __init__(self):
        ((self.server, self.key),) = live_generation().partitions

    def call(self, command, name, *args):
        return self.server.call_raw(command, f"{self.key}:{name}" if name else self.key, *args)

    def put(self, limb, number, value):
        block, at = divmod(number * len(value), BLOCK_BYTES)
        old = self.call("HGET", "columns", f"{limb}:{block}") or bytes(BLOCK_BYTES)
        new = old[:at] + value + old[at + len(value) :]
        added = self.call("HSET", "columns", f"{limb}:{block}", new)
        self.call("HINCRBY", "", "size:columns", added)

    def edit(self, name, term, change):
        """Replace the postings of a term with the blocks that ``change`` makes of them."""
        term = term.encode() + b"\1"
        (old,) = self.call("ZRANGEBYLEX", name, b"[" + term, b"(" + term + b"\xff")
        new = change(old.removeprefix(term))
        self.call("ZREM", name, old)
        for data in new:
            self.call("ZADD", name, 0, term + data)
        self.call("HINCRBY", "", f"size:{name}", len(new) - 1)

    def recount(self, value, rows):
        self.call("HINCRBY", TEAMS, value, rows)


def with_row(number):
    """Add a posting like the first, in its place in the order."""

    def change(data):
        return [b"".join(sorted([data, number_bytes(number) + data[4:]]))]

    return change


def swap_alive_bytes(keys):
    keys.put(ALIVE, USED, b"\0")
    keys.put(ALIVE, FREE, b"\1")


def move_a_posting(keys):
    """Player 2 goes from the last team's list to the first's, and the counts follow."""
    number = number_bytes(USED)
    keys.edit(TEAM_ROWS, "team 2", lambda data: [data.removeprefix(number)])
    keys.edit(TEAM_ROWS, "team 0", lambda data: [number + data])
    keys.recount("team 2", rows=-1)
    keys.recount("team 0", rows=1)


def add_a_counted_posting(keys):
    keys.edit(TEAM_ROWS, "team 0", lambda data: [number_bytes(USED) + data])
    keys.recount("team 0", rows=1)
    keys.call("HINCRBY", "", f"postings:{TEAM_ROWS}", 1)


WORD = b"damaged!"
# The part of the report that names the place, and the damage.
STRUCTURAL_DAMAGE = {
    "a wrong word": ("column:score:0", lambda k: k.put("column:score:0", USED, WORD)),
    "a wrong second word": ("column:name:1", lambda k: k.put("column:name:1", 11, WORD)),
    "a word after a key": ("column:name:1", lambda k: k.put("column:name:1", USED, WORD)),
    "a word far after a key": ("column:name:9", lambda k: k.put("column:name:9", USED, WORD)),
    "a word in a free row": ("column:name:1", lambda k: k.put("column:name:1", FREE, WORD)),
    "a word past the rows": ("column:name:1", lambda k: k.put("column:name:1", PAST_THE_END, WORD)),
    "a short block": (":columns", lambda k: k.call("HSET", "columns", "column:pk:0:0", WORD)),
    "a row not alive": (ALIVE, lambda k: k.put(ALIVE, USED, b"\0")),
    "a free row alive": (ALIVE, lambda k: k.put(ALIVE, FREE, b"\1")),
    "a strange alive byte": (ALIVE, lambda k: k.put(ALIVE, FREE, b"\2")),
    "alive bytes swapped": (ALIVE, swap_alive_bytes),
    "a missing posting": (WORDS, lambda k: k.edit(WORDS, "player", lambda data: [data[8:]])),
    "a posting of another row": (WORDS, lambda k: k.edit(WORDS, "9", with_row(USED))),
    "a posting of a free row": (WORDS, lambda k: k.edit(WORDS, "9", with_row(FREE))),
    "a posting past the rows": (WORDS, lambda k: k.edit(WORDS, "9", with_row(PAST_THE_END))),
    "a posting twice": (WORDS, lambda k: k.edit(WORDS, "9", lambda data: [data + data])),
    "a posting in two blocks": (WORDS, lambda k: k.edit(WORDS, "player", lambda d: [d, d[-8:]])),
    "postings out of order": (WORDS, lambda k: k.edit(WORDS, "player", lambda d: [d[8:] + d[:8]])),
    "half a posting": (WORDS, lambda k: k.edit(WORDS, "player", lambda data: [data[:-3]])),
    "a wrong word count": (WORDS, lambda k: k.edit(WORDS, "9", lambda d: [d[:4] + b"\7" + d[5:]])),
    "a posting moved": (TEAM_ROWS, move_a_posting),
    "a spare posting, counted": (TEAM_ROWS, add_a_counted_posting),
    "a count too high": (TEAMS, lambda k: k.recount("team 1", rows=1)),
    "a count too low": (TEAMS, lambda k: k.recount("team 1", rows=-1)),
    "a garbled count": (TEAMS, lambda k: k.call("HSET", TEAMS, "team 1", "x")),
    "a spare value": (TEAMS, lambda k: k.recount("team 9", rows=1)),
    "a value with no rows": (TEAMS, lambda k: k.recount("team 9", rows=0)),
    "a prefix's count": (WORDS, lambda k: k.call("HINCRBY", f"{WORDS}:counts", "pl\1", 1)),
    "a used number free": (":free", lambda k: k.call("LSET", "free", 0, number_bytes(USED))),
    "a number free twice": (":free", lambda k: k.call("LSET", "free", 0, number_bytes(ALSO_FREE))),
    "an unknown number": (":free", lambda k: k.call("LSET", "free", 0, number_bytes(PAST_THE_END))),
    "a garbled number": (":free", lambda k: k.call("LSET", "free", 0, b"\3")),
    "a free number lost": (":free", lambda k: k.call("LPOP", "free")),
}


@pytest.fixture
def worded(build):
    with declared(LexIndex("name"), SetIndex("team"), ScoreIndex("score"), WordIndex("name")):
        build(Player)
        yield


def free_two_numbers():
    for number in (FREE, ALSO_FREE):
        Player.objects.filter(pk=number + 1).delete()


@contextmanager
def writing_between_calls(write):
    """Write before each of the integrity check's calls to Redis."""
    call, check, writing = Session.call, integrity.check, []

    def interrupted(session, commands):
        if not writing:
            writing.append(True)
            write()
            writing.clear()
        return call(session, commands)

    def busy_check(schema, partition, visit):
        # The rows are compared after it: a sync must not be interrupted by another.
        with patch.object(Session, "call", interrupted):
            check(schema, partition, lambda ids: None)

    with patch.object(integrity, "check", busy_check):
        yield


@slow
@once
@pytest.mark.parametrize("damage", STRUCTURAL_DAMAGE)
def test_damage_to_a_structure_is_found_and_repaired(worded, damage):
    place, inflict = STRUCTURAL_DAMAGE[damage]
    free_two_numbers()
    inflict(Keys())
    assert place in (verify.verify(handle()).damage or "")
    assert "repaired" in command("verify", "--repair", LABEL)
    assert verify.verify(handle()).clean
    assert in_redis() == in_sql()


@once
@pytest.mark.parametrize(
    "damage",
    ["a wrong word", "a posting of another row", "a count too high", "a number free twice"],
)
def test_steady_writes_hide_no_damage(worded, damage):
    place, inflict = STRUCTURAL_DAMAGE[damage]
    free_two_numbers()
    inflict(Keys())
    with writing_between_calls(lambda: Player.objects.filter(pk=20).update(score=F("score") + 1)):
        assert place in (verify.verify(handle()).damage or "")


def test_writes_that_outrun_the_log_are_neither_clean_nor_damage(worded):
    def write():
        Player.objects.filter(pk=20).update(score=F("score") + 1)
        Keys().call("DEL", "changes")

    with writing_between_calls(write), pytest.raises(IndexUnavailable, match="too quickly"):
        verify.verify(handle())


@pytest.mark.parametrize("total", [f"postings:{WORDS}", f"length:{WORDS}"])
def test_a_wrong_total_is_found(worded, total):
    Keys().call("HINCRBY", "", total, 1)
    assert total in verify.verify(handle()).damage


def test_a_sound_index_is_clean_while_its_row_numbers_are_reused(worded, build, monkeypatch):
    def write():
        turn = next(turns)
        name = " ".join(["player"] + [f"word{turn % 5}"] * (turn % 4))
        if turn % 3 == 0:
            oldest = Player.objects.order_by("pk").values_list("pk", flat=True)[:2]
            Player.objects.filter(pk__in=list(oldest)).delete()
        else:
            Player.objects.create(pk=1000 + turn, name=name, team=f"team {turn % 7}")
        Player.objects.filter(pk=600 - turn).update(name=name, team=f"team {turn}")

    # Enough for several blocks of a limb and of a term, and for several calls to read them.
    add_players(575, first=26)
    build(Player)
    monkeypatch.setattr(integrity, "ENTRIES_PER_CALL", 200)
    turns = itertools.count()
    with writing_between_calls(write):
        assert verify.verify(handle()).damage is None
    assert next(turns) > 30
    assert int(Keys().call("HGET", "", "size")) == 600
    assert verify.verify(handle()).clean

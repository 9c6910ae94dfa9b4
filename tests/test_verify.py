from contextlib import contextmanager

import pytest
from django.core.management import CommandError
from django.db import connection
from django.db.models import F

from django_redis_indexer.sync import journal, verify
from django_redis_indexer.sync.rebuild import rebuild
from tests.apps.league.models import Player
from tests.league import (
    LABEL,
    add_players,
    behind_its_back,
    command,
    current_state,
    expire_stamps,
    in_redis,
    in_sql,
    live_copy,
    mirror,
    wait_for_the_right_answer,
)
from tests.marks import needs_redis_server


@pytest.fixture(autouse=True)
def players(build):
    add_players()
    build(Player, partitions=2)


@contextmanager
def unseen():
    """As if the triggers were switched off."""
    with behind_its_back():
        yield
    journal.delete_where(connection, LABEL)


def test_a_clean_index():
    report = "league.player: clean. 25 rows: 0 missing, 0 stale, 0 orphaned\n"
    assert command("verify", LABEL) == report


def test_missing_stale_and_orphaned_rows_are_named_and_repaired_in_place():
    with unseen():
        add_players(2, first=30)
        Player.objects.filter(pk=4).update(name="changed")
        Player.objects.filter(pk__in=[7, 8, 9]).delete()
    for _ in range(2):  # Looking repairs nothing.
        report = verify.verify(mirror())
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
    assert verify.verify(mirror()).clean


def swap_an_entry(call, key):
    call("ZPOPMIN", f"{key}:by:score")
    call("ZADD", f"{key}:by:score", 0, "stray")


def first_id(call, key):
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
    "a record garbled": lambda call, key: call("HSET", f"{key}:rows", first_id(call, key), "x"),
}


def inflict(damage):
    server, key = live_copy().partitions[1]
    (PLAIN_DAMAGE | SUBTLE_DAMAGE)[damage](server.call, key)


def test_each_kind_of_damage_is_found_and_repaired():
    for damage in PLAIN_DAMAGE | SUBTLE_DAMAGE:
        inflict(damage)
        assert verify.verify(mirror()).damage, damage
        assert "repaired" in command("verify", "--repair", LABEL), damage
        assert verify.verify(mirror()).clean, damage
        assert in_redis() == in_sql(), damage


def test_plain_damage_mends_itself():
    for damage in PLAIN_DAMAGE:
        expire_stamps()
        inflict(damage)
        mirror().next_mend = 0
        wait_for_the_right_answer()
        assert verify.verify(mirror()).clean, damage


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
    assert verify.verify(mirror(), progress=write).clean


def test_a_rebuild_meanwhile_is_not_damage(monkeypatch):
    monkeypatch.setattr(verify, "BATCH", 10)
    rebuilds = [mirror()]
    report = verify.verify(mirror(), progress=lambda rows: rebuilds and rebuild(rebuilds.pop()))
    assert (report.clean, report.rows, rebuilds) == (True, 25, [])

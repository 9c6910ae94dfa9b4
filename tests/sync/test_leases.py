"""A holder whose lease has expired leaves the next holder's alone."""

from contextlib import ExitStack

import pytest
from django.db import connection

from django_redis_indexer.sync import lease
from django_redis_indexer.sync.catchup import CatchUp
from tests.apps.league.models import Player
from tests.support.league import handle, live_generation
from tests.support.servers import wait_until
from tests.support.work import committing

pytestmark = committing


@pytest.fixture
def generation(players):
    return live_generation(Player)


def call(generation, command, purpose, *args):
    server, key = generation.partitions[0]
    return server.call(command, f"{key}:lease:{purpose}", *args)


def test_the_first_holder_ends(generation):
    with ExitStack() as first:
        assert first.enter_context(lease.held(generation, "compare"))
        call(generation, "DEL", "compare")
        with lease.held(generation, "compare") as second:
            first.close()
            with lease.held(generation, "compare") as third:
                assert (second, third) == (True, False)
    assert not call(generation, "EXISTS", "compare")


def test_the_first_holder_renews(generation, monkeypatch):
    def renew_and_note(*args):
        renew(*args)
        renewals.append(args)

    renew, renewals = lease.renew, []
    monkeypatch.setattr(lease, "SECONDS", 1)
    monkeypatch.setattr(lease, "renew", renew_and_note)
    with lease.held(generation, "build"):
        call(generation, "SET", "build", "second", "EX", 60)
        renewals.clear()
        wait_until(lambda: renewals, "a renewal")
        assert call(generation, "GET", "build") == "second"
        assert call(generation, "TTL", "build") > 1
        call(generation, "DEL", "build")
        wait_until(lambda: call(generation, "EXISTS", "build"), "a free lease to be taken back")


@pytest.mark.parametrize(("holder", "renewed"), [("first", True), ("second", False)])
def test_a_catch_up_renews_only_its_own(generation, holder, renewed):
    work = CatchUp(handle(), connection, handle().known, name="first")
    work.holds_lease, work.renewed = True, float("-inf")
    call(generation, "SET", "catch-up", holder, "EX", 60)
    work.sync(generation.some_ids(1))
    assert call(generation, "GET", "catch-up") == holder
    assert (call(generation, "TTL", "catch-up") <= 1) == renewed
    lease.release(generation, "catch-up", "first")
    assert call(generation, "DEL", "catch-up") != renewed

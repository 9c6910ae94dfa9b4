"""Large writes: a crowd arrives, is renamed and leaves, while readers look for it by a word."""

from tests.apps.league.models import Player
from tests.support.fault_run.database import raise_scores
from tests.support.fault_run.questions import ARRIVING, CROWD

_ALL = f"id >= {CROWD.start}"


def large_write_by_orm(run):
    crowd = Player.objects.filter(pk__gte=CROWD.start)
    run.judge.expect(ARRIVING)
    Player.objects.bulk_create(
        Player(pk=pk, name=f"crowd {ARRIVING}", team="guests", score=-3) for pk in CROWD
    )
    _wait_until_seen(run)
    crowd.update(name="crowd leaving")
    run.judge.note_synced(ARRIVING)
    _wait_until_gone(run)
    crowd.delete()


def large_write_by_another_program(run):
    rows = ", ".join(f"({pk}, 'crowd {ARRIVING}', 'guests', -3)" for pk in CROWD)
    run.judge.expect(ARRIVING)
    raise_scores(f"INSERT INTO league_player (id, name, team, score) VALUES {rows}")
    _wait_until_seen(run)
    raise_scores(f"UPDATE league_player SET name = 'crowd leaving' WHERE {_ALL}")
    _wait_until_gone(run)
    raise_scores(f"DELETE FROM league_player WHERE {_ALL}")


def _wait_until_seen(run):
    before = run.counts["crowds"]
    run.wait_for(lambda: run.sees_crowd and run.counts["crowds"] > before, "a sight of the crowd")


def _wait_until_gone(run):
    before = run.counts["no crowds"]
    run.wait_for(
        lambda: not run.sees_crowd and run.counts["no crowds"] >= before + 3, "the crowd to go"
    )

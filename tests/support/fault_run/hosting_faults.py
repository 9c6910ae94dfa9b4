"""Faults of the PostgreSQL server. None may cost a rebuild."""

import signal

from django.db.models import F

from tests.apps.league.models import Player
from tests.support.database_copies import restart
from tests.support.fault_run import pauses
from tests.support.fault_run.questions import LOST, ROWS
from tests.support.servers import free_port


def restart_database(run):
    with run.without_a_rebuild(), run.database_is_down():
        restart(run.database.server, signal.SIGINT)


def crash_and_move_database(run):
    """Commits are asynchronous here, so it comes back without its last ones."""
    server = run.database.server
    with run.without_a_rebuild():
        server.execute("CHECKPOINT")
        run.outage()
        with run.database_is_down():
            server.port, run.database.pooler.port = free_port(), free_port()
            restart(server, signal.SIGQUIT)


def fail_over_database(run):
    """The standby lags, so Redis has writes that the new primary never had."""
    with run.without_a_rebuild():
        standby = run.database.copy(standby=True)
        standby.execute("SELECT pg_promote()")
        with pauses.paused(run.directory, pauses.WRITING):  # They lock rows in another order.
            run.judge.expect(LOST)
            Player.objects.filter(pk__lte=ROWS).update(score=F("score") + LOST)
        run.wait_for_searches(run.release)
        with run.database_is_down():
            run.database.server.stop()
            run.database.server = standby
            run.judge.note_gone(LOST)


def copy_database(run):
    """The copy has the same Redis, and is written to until Redis answers for it too."""
    with run.without_a_rebuild():
        copy = run.database.copy()
        run.tell_nursery("visit_copy", [run.release, copy.port])
        copy.stop()

"""Faults on the database's side: another program writes, and nothing tells the library.

Each raises the score of every regular, so that a change which Redis missed shows as a stale read.
"""

from django.db import connection

from django_redis_indexer.db import journal
from django_redis_indexer.db.connections import execute, private
from django_redis_indexer.db.tables import JOURNAL
from tests.support.fault_run.questions import ROWS
from tests.support.league import LABEL

_COPY = (
    "CREATE TEMPORARY TABLE dumped AS "
    f"SELECT id, name, team, score + 1 AS score FROM league_player WHERE id <= {ROWS}"
)
_LOAD = "INSERT INTO league_player (id, name, team, score) SELECT * FROM dumped"
# In each, the guests vanish with no entry in the journal. MariaDB has none: there a restore locks
# the table, which makes deadlock victims of transactions that read before they write.
_RESTORES = {
    # As `pg_restore --data-only --disable-triggers --single-transaction` does.
    "postgresql": [
        "BEGIN",
        "ALTER TABLE league_player DISABLE TRIGGER ALL",
        _COPY,
        "DELETE FROM league_player",
        _LOAD,
        "ALTER TABLE league_player ENABLE TRIGGER ALL",
        "COMMIT",
    ],
    # As a dump does that was made without the journal's rows.
    "sqlite": [
        "BEGIN IMMEDIATE",
        _COPY,
        "DELETE FROM league_player",
        _LOAD,
        f"DELETE FROM {JOURNAL}",
        "COMMIT",
    ],
}


def _another_program():
    return private("default", lock_seconds=20)


def _run(*statements):
    with _another_program() as other:
        for statement in statements:
            execute(other, statement)


def raise_scores(*first):
    """Rows are locked in the order in which the writers lock them, or one might be a victim."""
    regulars = f"id <= {ROWS}"
    if connection.vendor == "postgresql":
        regulars = f"id IN (SELECT id FROM league_player WHERE {regulars} ORDER BY id FOR UPDATE)"
    _run(*first, f"UPDATE league_player SET score = score + 1 WHERE {regulars}")


def empty_journal(run):
    with _another_program() as other:
        raise_scores()
        journal.clear(other, LABEL)


def restore_table(run):
    _run(*_RESTORES[connection.vendor])


def write_as_a_replica(run):
    """Logical replication writes like this, and so do loaders that want no foreign key checks."""
    raise_scores("SET session_replication_role = replica")

"""The two tables that the library keeps in the user's database. The migrations define them.

They have no models, so flush, dumpdata and database routers leave them alone.
"""

from importlib import import_module

from ..exceptions import IndexUnavailable
from .connections import Connection, execute

STATE = "redis_indexer_state"
JOURNAL = "redis_indexer_journal"
LASTVAL = "redis_indexer_lastval"  # A sequence: see triggers/postgresql.py.
VENDORS = "postgresql", "sqlite", "mysql"


def create(connection: Connection) -> None:
    """Make the tables where a router kept the migrations away, or they have not been run."""
    if connection.vendor not in VENDORS:
        raise IndexUnavailable(f"The {connection.display_name} database is not supported.")
    initial, log = (
        import_module(f"..migrations.{name}", __package__) for name in ("0001_initial", "0002_log")
    )
    if not exist(connection):
        for statement in initial.CREATE[connection.vendor]:
            execute(connection, statement)
    log.apply(connection)


def exist(connection: Connection) -> bool:
    """Ask without a failing statement, which would abort a transaction on PostgreSQL."""
    question = {
        "postgresql": "SELECT 1 WHERE to_regclass(%s) IS NOT NULL",
        "sqlite": "SELECT 1 FROM sqlite_master WHERE name = %s",
        "mysql": "SELECT 1 FROM information_schema.tables "
        "WHERE table_schema = DATABASE() AND table_name = %s",
    }.get(connection.vendor)
    return question is not None and bool(execute(connection, question, [STATE]))

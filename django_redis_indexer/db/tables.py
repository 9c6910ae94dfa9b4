"""The two tables that the library keeps in the user's database. The migrations define them.

They have no models, so flush, dumpdata and database routers leave them alone.
"""

from importlib import import_module

from ..exceptions import IndexUnavailable
from .catalog import Catalog
from .connections import Connection, execute

STATE = "redis_indexer_state"
JOURNAL = "redis_indexer_journal"
LASTVAL = "redis_indexer_lastval"  # A sequence: see triggers/postgresql.py.
VENDORS = "postgresql", "sqlite", "mysql"


def create(connection: Connection) -> None:
    """Create the tables if the migrations have not run here, as when a router excludes them."""
    if connection.vendor not in VENDORS:
        raise IndexUnavailable(f"The {connection.display_name} database is not supported.")
    initial, log = (
        import_module(f"..migrations.{name}", __package__) for name in ("0001_initial", "0002_log")
    )
    if not exist(connection):
        for statement in initial.CREATE[connection.vendor]:
            execute(connection, statement)
    log.apply(connection)


def exist(connection: Connection, catalog: Catalog | None = None) -> bool:
    """Check the catalog, since a failed SELECT would abort a PostgreSQL transaction."""
    question = {
        "postgresql": f"SELECT 1 WHERE to_regclass('{STATE}') IS NOT NULL",
        "sqlite": f"SELECT 1 FROM sqlite_master WHERE name = '{STATE}'",
        "mysql": "SELECT 1 FROM information_schema.tables "
        f"WHERE table_schema = DATABASE() AND table_name = '{STATE}'",
    }.get(connection.vendor)
    return question is not None and bool((catalog or Catalog(connection, ())).ask(question))

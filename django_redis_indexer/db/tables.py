"""The two tables that the library keeps in the user's database.

They have no models, so flush, dumpdata and database routers leave them alone.
"""

from ..exceptions import IndexUnavailable
from .connections import Connection, execute

STATE = "redis_indexer_state"
JOURNAL = "redis_indexer_journal"
LASTVAL = "redis_indexer_lastval"  # A sequence: see triggers/postgresql.py.

_STATE_COLUMNS = """
    label varchar(190) NOT NULL PRIMARY KEY,
    epoch varchar(32) NOT NULL,
    database_name text NOT NULL,
    counter integer NOT NULL,
    live text NULL,
    building text NULL,
    table_ids text NULL
"""
_JOURNAL_COLUMNS = """
    label varchar(190) NOT NULL,
    source text NOT NULL,
    row_key text NOT NULL,
    kept_for integer NULL
"""
_CREATE_JOURNAL = {
    "postgresql": [
        f"""CREATE TABLE IF NOT EXISTS {JOURNAL} (
            id bigint GENERATED ALWAYS AS IDENTITY, {_JOURNAL_COLUMNS}, PRIMARY KEY (label, id)
        )""",
        f"CREATE SEQUENCE IF NOT EXISTS {LASTVAL} MINVALUE {-(2**63)} CYCLE "
        f"OWNED BY {JOURNAL}.label",
        f"GRANT USAGE, UPDATE ON SEQUENCE {LASTVAL} TO PUBLIC",
    ],
    # Without AUTOINCREMENT, SQLite would use the id of a deleted entry again.
    "sqlite": [
        f"""CREATE TABLE IF NOT EXISTS {JOURNAL} (
            id integer PRIMARY KEY AUTOINCREMENT, {_JOURNAL_COLUMNS}
        )""",
        f"CREATE INDEX IF NOT EXISTS {JOURNAL}_label ON {JOURNAL} (label, id)",
    ],
    "mysql": [
        f"""CREATE TABLE IF NOT EXISTS {JOURNAL} (
            id bigint AUTO_INCREMENT PRIMARY KEY, {_JOURNAL_COLUMNS}, INDEX (label, id)
        ) ENGINE InnoDB CHARACTER SET utf8mb4 COLLATE utf8mb4_bin"""
    ],
}
VENDORS = tuple(_CREATE_JOURNAL)


def create_statements(vendor: str) -> list[str]:
    charset = " CHARACTER SET utf8mb4 COLLATE utf8mb4_bin" if vendor == "mysql" else ""
    state = f"CREATE TABLE IF NOT EXISTS {STATE} ({_STATE_COLUMNS}){charset}"
    return [*_CREATE_JOURNAL[vendor], state]


def create(connection: Connection) -> None:
    """Make the tables where a router kept the migration away, or it has not been run."""
    if connection.vendor not in VENDORS:
        raise IndexUnavailable(f"The {connection.display_name} database is not supported.")
    if not exist(connection):
        for statement in create_statements(connection.vendor):
            execute(connection, statement)


def exist(connection: Connection) -> bool:
    """Ask without a failing statement, which would abort a transaction on PostgreSQL."""
    question = {
        "postgresql": "SELECT 1 WHERE to_regclass(%s) IS NOT NULL",
        "sqlite": "SELECT 1 FROM sqlite_master WHERE name = %s",
        "mysql": "SELECT 1 FROM information_schema.tables "
        "WHERE table_schema = DATABASE() AND table_name = %s",
    }.get(connection.vendor)
    return question is not None and bool(execute(connection, question, [STATE]))

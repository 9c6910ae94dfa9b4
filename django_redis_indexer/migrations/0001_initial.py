"""Create the state table and the journal. Imports nothing from the package, which may change."""

from django.apps.registry import Apps
from django.db import migrations
from django.db.backends.base.schema import BaseDatabaseSchemaEditor

STATE, JOURNAL, LASTVAL = "redis_indexer_state", "redis_indexer_journal", "redis_indexer_lastval"
_CREATE_STATE = f"""CREATE TABLE IF NOT EXISTS {STATE} (
    label varchar(190) NOT NULL PRIMARY KEY,
    epoch varchar(32) NOT NULL,
    database_name text NOT NULL,
    counter integer NOT NULL,
    live text NULL,
    building text NULL,
    table_ids text NULL
)"""
_COLUMNS = """
    label varchar(190) NOT NULL,
    source text NOT NULL,
    row_key text NOT NULL,
    kept_for integer NULL
"""
_BYTEWISE = "CHARACTER SET utf8mb4 COLLATE utf8mb4_bin"
CREATE = {
    "postgresql": [
        f"""CREATE TABLE IF NOT EXISTS {JOURNAL} (
            id bigint GENERATED ALWAYS AS IDENTITY, {_COLUMNS}, PRIMARY KEY (label, id)
        )""",
        f"CREATE SEQUENCE IF NOT EXISTS {LASTVAL} MINVALUE {-(2**63)} CYCLE "
        f"OWNED BY {JOURNAL}.label",
        f"GRANT USAGE, UPDATE ON SEQUENCE {LASTVAL} TO PUBLIC",
        _CREATE_STATE,
    ],
    # Without AUTOINCREMENT, SQLite would use the id of a deleted event again.
    "sqlite": [
        f"CREATE TABLE IF NOT EXISTS {JOURNAL} (id integer PRIMARY KEY AUTOINCREMENT, {_COLUMNS})",
        f"CREATE INDEX IF NOT EXISTS {JOURNAL}_label ON {JOURNAL} (label, id)",
        _CREATE_STATE,
    ],
    "mysql": [
        f"""CREATE TABLE IF NOT EXISTS {JOURNAL} (
            id bigint AUTO_INCREMENT PRIMARY KEY, {_COLUMNS}, INDEX (label, id)
        ) ENGINE InnoDB {_BYTEWISE}""",
        f"{_CREATE_STATE} {_BYTEWISE}",
    ],
}
# Each query returns the statements that remove the library's triggers.
_TRIGGERS = {
    "postgresql": f"""SELECT 'DROP FUNCTION ' || oid::regprocedure || ' CASCADE' FROM pg_proc
        WHERE starts_with(proname, 'redis_indexer_') AND pronamespace =
        (SELECT relnamespace FROM pg_class WHERE oid = to_regclass('{JOURNAL}'))""",
    "sqlite": """SELECT 'DROP TRIGGER ' || name FROM sqlite_master
        WHERE type = 'trigger' AND name GLOB 'redis_indexer_*'""",
    "mysql": """SELECT CONCAT('DROP TRIGGER ', trigger_name) FROM information_schema.triggers
        WHERE trigger_schema = DATABASE() AND trigger_name REGEXP '^redis_indexer_'""",
}


def create(apps: Apps, editor: BaseDatabaseSchemaEditor) -> None:
    for statement in CREATE.get(editor.connection.vendor, ()):
        editor.execute(statement, None)


def remove(apps: Apps, editor: BaseDatabaseSchemaEditor) -> None:
    if editor.connection.vendor in CREATE:
        with editor.connection.cursor() as cursor:
            cursor.execute(_TRIGGERS[editor.connection.vendor])
            triggers = [statement for (statement,) in cursor.fetchall()]
        # Drop the triggers first, or every write would fail once the journal is gone.
        for statement in triggers + [f"DROP TABLE IF EXISTS {name}" for name in (STATE, JOURNAL)]:
            editor.execute(statement, None)


class Migration(migrations.Migration):
    initial = True
    atomic = False
    operations = [migrations.RunPython(create, remove)]

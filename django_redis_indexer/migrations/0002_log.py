"""Give journal events an order that a position can refer to: see db/journal/.

Writers keep using the journal, so this migration takes its lock with short waits and retries.
"""

import time
from contextlib import suppress

from django.db import DatabaseError, OperationalError, migrations
from django.db.backends.base.base import BaseDatabaseWrapper

JOURNAL = "redis_indexer_journal"
PATIENCE_SECONDS = 600
COLUMN = {"postgresql": "txid", "mysql": "tick", "sqlite": "nonce"}
_STATEMENTS = {
    "postgresql": [
        "BEGIN",
        "SET LOCAL lock_timeout = '200ms'",
        f"LOCK TABLE {JOURNAL}",
        # Indexing a long backlog would hold writers up. One event can stand for every row.
        f"""DO $$ BEGIN IF EXISTS (SELECT FROM {JOURNAL} OFFSET 50000) THEN
            TRUNCATE {JOURNAL};
            INSERT INTO {JOURNAL} (label, source, row_key)
            SELECT label, '', '*' FROM redis_indexer_state;
        END IF; END $$""",
        f"""ALTER TABLE {JOURNAL} ADD txid xid8 NOT NULL DEFAULT pg_current_xact_id(),
            DROP CONSTRAINT {JOURNAL}_pkey, ADD PRIMARY KEY (label, txid, id)""",
        "COMMIT",
    ],
    "mysql": [
        "SET @redis_indexer_wait = @@SESSION.lock_wait_timeout, SESSION lock_wait_timeout = 1",
        f"ALTER TABLE {JOURNAL} ADD tick bigint NULL, ADD INDEX in_order (label, tick)",
        "SET SESSION lock_wait_timeout = @redis_indexer_wait",
    ],
    # A reader that deleted events could fail a writer's transaction, so the journal trims itself.
    "sqlite": [
        f"""CREATE TRIGGER IF NOT EXISTS trim_{JOURNAL} AFTER INSERT ON {JOURNAL}
        WHEN random() % 2000 = 0 BEGIN
            UPDATE {JOURNAL} SET row_key = '*' WHERE id = (
                SELECT id FROM {JOURNAL} WHERE label = NEW.label
                ORDER BY id DESC LIMIT 1 OFFSET 100000
            );
            DELETE FROM {JOURNAL} WHERE label = NEW.label AND id < (
                SELECT id FROM {JOURNAL} WHERE label = NEW.label
                ORDER BY id DESC LIMIT 1 OFFSET 100000
            );
        END""",
        f"ALTER TABLE {JOURNAL} ADD nonce",
    ],
}
_UNDO = {"postgresql": "ROLLBACK", "mysql": _STATEMENTS["mysql"][-1]}


def is_applied(connection: BaseDatabaseWrapper) -> bool:
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT * FROM {JOURNAL} WHERE 1 = 0")
        return COLUMN[connection.vendor] in [column[0] for column in cursor.description]


def apply(connection: BaseDatabaseWrapper) -> None:
    deadline, inside = time.monotonic() + PATIENCE_SECONDS, connection.in_atomic_block
    while connection.vendor in COLUMN and not is_applied(connection):
        with connection.cursor() as cursor:
            try:
                for statement in _STATEMENTS[connection.vendor]:
                    if not (inside and statement in ("BEGIN", "COMMIT")):
                        cursor.execute(statement)
            except DatabaseError as error:
                if inside:
                    raise
                with suppress(KeyError):
                    cursor.execute(_UNDO[connection.vendor])
                if not is_applied(connection) and (
                    not _is_lock_wait(error) or time.monotonic() > deadline
                ):
                    raise
                time.sleep(0.3)


def _is_lock_wait(error: DatabaseError) -> bool:
    cause = error.__cause__
    code = getattr(cause, "sqlstate", None) or getattr(cause, "pgcode", None) or error.args[0]
    return isinstance(error, OperationalError) and code in ("55P03", 1205)


class Migration(migrations.Migration):
    atomic = False
    dependencies = [("django_redis_indexer", "0001_initial")]
    # The reverse does nothing, since the column is harmless, and triggers may refer to it.
    operations = [
        migrations.RunPython(
            lambda apps, editor: apply(editor.connection), migrations.RunPython.noop
        )
    ]

"""PostgreSQL's own account of its work, and connections that the library knows nothing of."""

from contextlib import suppress

import psycopg
from django.db import connection, connections

from benchmarks.measure import children_cpu, process_cpu
from tests.support.servers import wait_until

# A backend reports its counts when it ends, or at the latest when it has been idle for ten seconds.
UNREPORTED = """
    SELECT pid FROM pg_stat_activity
    WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()
        AND (state <> 'idle' OR state_change > now() - interval '11 seconds')
"""
# Index entries, and not the rows fetched through them, so that an index-only scan counts too.
ROWS_READ = """
    SELECT seq_tup_read + (SELECT sum(idx_tup_read) FROM pg_stat_user_indexes WHERE relid = t.relid)
    FROM pg_stat_user_tables t WHERE relname = %s
"""


def column(sql, *params):
    with connection.cursor() as cursor:
        cursor.execute(sql, params)
        return [value for (value,) in cursor.fetchall()]


def cpu(server):
    """Seconds used by all of the server's processes, with those that have ended."""
    seconds = process_cpu(server.process.pid)
    for pid in column("SELECT pid FROM pg_stat_activity"):
        with suppress(FileNotFoundError, ProcessLookupError):
            seconds += process_cpu(pid)
    return seconds + children_cpu(server.process.pid)


def rows_read(model):
    """Rows read from the table so far. It waits less if other processes have disconnected."""
    connections.close_all()
    wait_until(lambda: not column(UNREPORTED), "PostgreSQL's statistics", timeout=600)
    return int(column(ROWS_READ, model._meta.db_table)[0])


def outside_connection():
    settings = connection.settings_dict
    names = {"dbname": "NAME", "user": "USER", "host": "HOST", "port": "PORT"}
    return psycopg.connect(**{key: settings[name] for key, name in names.items()}, autocommit=True)

"""Filling SQL tables quickly, and building the library's index over them."""

import io
import json
from contextlib import ExitStack, contextmanager

from django.core.management import call_command
from django.db import connections, transaction

from .measure import timed
from .report import progress


def execute(*statements, using="default"):
    with connections[using].cursor() as cursor:
        for statement in statements:
            cursor.execute(statement)


def insert(table, rows, using="default"):
    """`rows` are tuples with a value for every column."""
    with transaction.atomic(using), connections[using].cursor() as cursor:
        if using == "sqlite":
            marks = ", ".join(["%s"] * len(rows[0]))
            cursor.executemany(f"INSERT INTO {table} VALUES ({marks})", rows)
            return
        with cursor.copy(f"COPY {table} FROM STDIN") as copy:
            for row in rows:
                copy.write_row(row)


def load(model, rows):
    """Start the model's PostgreSQL table again, with these rows and only its primary key."""
    with connections["default"].schema_editor() as editor:
        editor.delete_model(model)
        editor.create_model(model)
    insert(model._meta.db_table, rows)
    execute(f"VACUUM ANALYZE {model._meta.db_table}")


def redis_index(action, model, *args):
    output = io.StringIO()
    label = model._meta.label
    call_command("redis_index", action, label, "--database", "default", *args, stdout=output)
    return output.getvalue()


def status(model):
    return json.loads(redis_index("status", model, "--json"))[0]


@contextmanager
def indexed(model, workers=2):
    with progress(f"rebuild {model.__name__}"):
        redis_index("rebuild", model, "--workers", str(workers))
    yield
    redis_index("drop", model)


def time_rebuild(model, workers):
    """Return the seconds that a rebuild takes, and the rows that it leaves in the index."""
    with ExitStack() as built:
        return timed(built.enter_context, indexed(model, workers)), model.redis_objects.count()

"""The state table: which generation of an index is live, and which is being built."""

import json
import os
import secrets
from contextlib import closing, suppress
from functools import lru_cache
from typing import Any, NamedTuple

from django.db import IntegrityError

from .database import Connection, execute, is_in_memory
from .tables import STATE


class Generation(NamedTuple):
    """One complete copy of an index in Redis. It says enough to be found without a declaration."""

    number: int
    layout: int
    fingerprint: str
    prefix: str
    partitions: int
    placement: tuple[str, ...]
    sources: tuple[str, ...]  # The columns that have triggers. Empty with TRIGGERS off.


class State(NamedTuple):
    label: str
    epoch: str
    database: str
    counter: int
    live: Generation | None
    building: Generation | None


def _here(connection: Connection) -> str:
    """Return SQL for the database's name. SQLite has none, and goes by its file's."""
    return {"postgresql": "current_database()", "mysql": "DATABASE()"}.get(connection.vendor, "''")


def columns(connection: Connection) -> str:
    """Return the select list that parse() reads."""
    return f"s.label, s.epoch, s.database_name, s.counter, s.live, s.building, {_here(connection)}"


def parse(connection: Connection, row: Any) -> State | None:
    """Return None for a row that came with a copy of another database, such as a test clone."""
    label, epoch, database, counter, live, building, here = row[:7]
    if database != (here or _file_name(connection)):
        return None
    return State(label, epoch, database, counter, _generation(live), _generation(building))


@lru_cache(maxsize=256)
def _generation(text: str | None) -> Generation | None:
    if text is None:
        return None
    fields = json.loads(text).items()
    values: Any = {name: tuple(v) if isinstance(v, list) else v for name, v in fields}
    return Generation(**values)


def _text(generation: Generation | None) -> str | None:
    return generation and json.dumps(generation._asdict())


_real_path = lru_cache(os.path.realpath)


def _file_name(connection: Connection) -> str:
    if is_in_memory(connection):  # Each parallel test worker has a copy, under one name.
        return f"memory-{os.getpid()}"
    return str(_real_path(connection.settings_dict["NAME"]))


def read(connection: Connection, label: str) -> State | None:
    sql = f"SELECT {columns(connection)} FROM {STATE} s WHERE s.label = %s"
    rows = execute(connection, sql, [label])
    return parse(connection, rows[0]) if rows else None


def labels(connection: Connection) -> list[str]:
    return [label for (label,) in execute(connection, f"SELECT label FROM {STATE} ORDER BY label")]


def ensure(connection: Connection, label: str) -> State:
    """Return the state, starting a new epoch if this database has none of its own."""
    while (state := read(connection, label)) is None:
        name = execute(connection, f"SELECT {_here(connection)}")[0][0] or _file_name(connection)
        stale = f"DELETE FROM {STATE} WHERE label = %s AND database_name <> %s"
        execute(connection, stale, [label, name])
        with suppress(IntegrityError):
            execute(
                connection,
                f"INSERT INTO {STATE} (label, epoch, database_name, counter) "
                "VALUES (%s, %s, %s, 0)",
                [label, secrets.token_hex(6), name],
            )
    return state


def swap(connection: Connection, old: State, **changes: Any) -> State | None:
    """Change the state, unless someone has since ``old`` was read. Every change counts."""
    new = old._replace(counter=old.counter + 1, **changes)
    with connection.wrap_database_errors, closing(connection.create_cursor()) as cursor:
        cursor.execute(
            f"UPDATE {STATE} SET counter = %s, live = %s, building = %s "
            "WHERE label = %s AND epoch = %s AND counter = %s",
            [new.counter, _text(new.live), _text(new.building), old.label, old.epoch, old.counter],
        )
        return new if cursor.rowcount else None


def delete(connection: Connection, label: str) -> None:
    execute(connection, f"DELETE FROM {STATE} WHERE label = %s", [label])

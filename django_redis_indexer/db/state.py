"""The state table: which generation of an index is live, and which is being built."""

import json
import os
import secrets
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, NamedTuple, TypedDict, Unpack

from django.db import IntegrityError

from . import identity
from .catalog import Catalog
from .connections import Connection, execute, is_in_memory
from .identity import Identity
from .tables import STATE

# SQL for the database's name. On SQLite the file's path is used instead.
_NAMES = {"postgresql": "current_database()", "mysql": "DATABASE()", "sqlite": "''"}
# SQL whose value changes whenever the state row ``s`` or the database's identity does.
TOKENS = {
    vendor: f"concat_ws(' ', s.epoch, s.counter, s.table_ids, {name}, {identity.TOKENS[vendor]})"
    for vendor, name in _NAMES.items()
} | {"sqlite": "s.epoch || s.counter || coalesce(s.table_ids, '')"}


class GenerationInfo(NamedTuple):
    """Where a generation is and what it holds: enough to find it without a declaration."""

    number: int
    layout: int
    fingerprint: str  # A Manifest, as text.
    prefix: str
    partitions: int
    placement: tuple[str, ...]
    sources: tuple[str, ...]  # The names of the watches that have triggers.


class _Generations(TypedDict, total=False):
    live: GenerationInfo | None
    building: GenerationInfo | None


@dataclass(frozen=True)
class State:
    label: str
    epoch: str
    database: str
    counter: int
    live: GenerationInfo | None
    building: GenerationInfo | None
    # The JSON object in the column table_ids. It has the "owner", and on PostgreSQL the tables'
    # "schemas" and how far the journal is "trimmed". Changing it does not raise the counter.
    metadata_json: str = field(compare=False)
    # The identity of the database in which the row was found, and whether its name is ``database``.
    here: Identity = field(compare=False)
    same_name: bool = field(compare=False)
    token: str = field(compare=False)  # What token_sql() gave when the row was read.

    @property
    def metadata(self) -> dict[str, Any]:
        return _decoded(self.metadata_json)

    @property
    def owner(self) -> Identity | None:
        """The server that last owned the keys in Redis, according to this row."""
        found = self.metadata.get("owner")
        return Identity(found["lineage"], found["run"]) if found else None

    @property
    def is_own(self) -> bool:
        """False for a row that came with a dump or a test clone. See also sync/ownership.py."""
        owner = self.owner
        return self.same_name and (not owner or self.here.shares_files_with(owner))


def owner_metadata(here: Identity, earlier: dict[str, Any] | None = None) -> dict[str, Any]:
    """Return the owner's entry. During an upgrade, the release of layout 2 needs its "places"."""
    return {
        "owner": {"places": [], **(earlier or {}), "lineage": here.lineage, "run": here.started}
    }


@lru_cache(maxsize=256)
def _decoded(metadata_json: str) -> dict[str, Any]:
    return dict(json.loads(metadata_json or "{}"))


def token_sql(connection: Connection, label: str) -> str:
    """Return SQL whose value changes whenever the state row or the database's identity does."""
    return f"(SELECT {TOKENS[connection.vendor]} FROM {STATE} s WHERE s.label = '{label}')"


def _parse(connection: Connection, row: Sequence[Any]) -> State:
    label, epoch, database, counter, live, building, metadata_json, name, server, token = row
    return State(
        label,
        epoch,
        database,
        counter,
        _generation(live),
        _generation(building),
        metadata_json or "",
        here=identity.identify(connection, server),
        same_name=database == (name or _file_name(connection)),
        token=token,
    )


@lru_cache(maxsize=256)
def _generation(text: str | None) -> GenerationInfo | None:
    if text is None:
        return None
    fields = json.loads(text).items()
    values: Any = {name: tuple(v) if isinstance(v, list) else v for name, v in fields}
    return GenerationInfo(**values)


def _text(info: GenerationInfo | None) -> str | None:
    return info and json.dumps(info._asdict())


_real_path = lru_cache(os.path.realpath)


def _file_name(connection: Connection) -> str:
    if is_in_memory(connection):  # Each parallel test worker has a copy, under one name.
        return f"memory-{os.getpid()}"
    return str(_real_path(connection.settings_dict["NAME"]))


def database_name(connection: Connection) -> str:
    return execute(connection, f"SELECT {_NAMES[connection.vendor]}")[0][0] or _file_name(
        connection
    )


def read(connection: Connection, label: str) -> State | None:
    found = read_any(connection, label)
    return found if found and found.is_own else None


def read_any(connection: Connection, label: str, catalog: Catalog | None = None) -> State | None:
    """Return the row even if it was copied from another database, which still owns the keys."""
    vendor = connection.vendor
    sql = (
        "SELECT label, epoch, database_name, counter, live, building, table_ids, "
        f"{_NAMES[vendor]}, {identity.TOKENS[vendor]}, {TOKENS[vendor]} FROM {STATE} s"
    )
    rows = catalog.ask(sql) if catalog else execute(connection, f"{sql} WHERE label = %s", [label])
    return next((_parse(connection, row) for row in rows if row[0] == label), None)


def labels(connection: Connection) -> list[str]:
    return [label for (label,) in execute(connection, f"SELECT label FROM {STATE} ORDER BY label")]


def ensure(connection: Connection, label: str) -> State:
    """Return the state, starting a new epoch if this database has none of its own."""
    while not ((state := read_any(connection, label)) and state.is_own):
        if state:
            stale = f"DELETE FROM {STATE} WHERE label = %s AND epoch = %s"
            execute(connection, stale, [label, state.epoch])
        here = identity.identify(connection)
        with suppress(IntegrityError):
            execute(
                connection,
                f"INSERT INTO {STATE} (label, epoch, database_name, counter, table_ids) "
                "VALUES (%s, %s, %s, 0, %s)",
                [label, _new_epoch(), database_name(connection), json.dumps(owner_metadata(here))],
            )
    return state


def _new_epoch() -> str:
    return secrets.token_hex(6)


def start_epoch(connection: Connection, old: State) -> bool:
    """Give a copied row a new epoch. Return False if another process did so first."""
    metadata_json = json.dumps(old.metadata | owner_metadata(old.here))
    return _update(
        connection,
        "epoch = %s, table_ids = %s, building = NULL WHERE label = %s AND epoch = %s",
        [_new_epoch(), metadata_json, old.label, old.epoch],
    )


def update_metadata(connection: Connection, old: State, changes: dict[str, Any]) -> State | None:
    """Compare and set the metadata. Return None if the row is locked or differs from ``old``."""
    new, label = replace(old, metadata_json=json.dumps(old.metadata | changes)), "%s"
    if connection.vendor == "postgresql":  # A reader may hold the row until its transaction ends.
        label = f"(SELECT label FROM {STATE} WHERE label = %s FOR UPDATE SKIP LOCKED)"
    done = _update(
        connection,
        f"table_ids = %s WHERE label = {label} AND epoch = %s AND COALESCE(table_ids, '') = %s",
        [new.metadata_json, old.label, old.epoch, old.metadata_json],
    )
    return new if done else None


def swap(connection: Connection, old: State, **changes: Unpack[_Generations]) -> State | None:
    """Compare and set the generations, and raise the counter. Return None on a conflict."""
    new = replace(old, counter=old.counter + 1, **changes)
    done = _update(
        connection,
        "counter = %s, live = %s, building = %s WHERE label = %s AND epoch = %s AND counter = %s",
        [new.counter, _text(new.live), _text(new.building), old.label, old.epoch, old.counter],
    )
    return new if done else None


def _update(connection: Connection, change: str, params: list[Any]) -> bool:
    with connection.wrap_database_errors, closing(connection.create_cursor()) as cursor:
        cursor.execute(f"UPDATE {STATE} SET {change}", params)
        return bool(cursor.rowcount)


def delete(connection: Connection, label: str) -> None:
    execute(connection, f"DELETE FROM {STATE} WHERE label = %s", [label])

"""Install, list and remove the triggers that fill the journal.

A trigger refers only to the journal and to its own table. It survives changes to that table's
columns, and never makes a write fail: docs/guarantees.md has the details.
"""

import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

from django.db import DatabaseError, connections
from django.db.backends.utils import split_identifier

from ...exceptions import IndexUnavailable
from ...schema.sources import Watch, digest
from .. import journal
from ..catalog import Catalog
from ..connections import Connection, error_code, execute, private, transaction
from . import mysql, postgresql, sqlite
from .base import CatalogFacts, Installed, Trigger

PREFIX = "redis_indexer_"
PATIENCE_SECONDS = 60
_VENDORS: dict[str, Any] = {"postgresql": postgresql, "sqlite": sqlite, "mysql": mysql}
_NO_TRIGGERS_HINT = "If the table cannot have triggers, give its RedisManager triggers=False."


def prefix(label: str) -> str:
    return f"{PREFIX}{digest(label)}_"


def _wanted(connection: Connection, label: str, watches: Iterable[Watch]) -> list[Trigger]:
    return [
        Trigger(f"{prefix(label)}{watch.tag}_{verb.lower()}", label, watch, verb)
        for watch in watches
        for verb in _VENDORS[connection.vendor].events(connection, watch)
    ]


def installed(
    connection: Connection, label: str | None = None, catalog: Catalog | None = None
) -> dict[str, Installed]:
    rows = (catalog or Catalog(connection, ())).ask(_VENDORS[connection.vendor].INSTALLED)
    start = prefix(label) if label else PREFIX
    return {name: Installed(*facts) for name, *facts in rows if name.startswith(start)}


def missing(
    connection: Connection, label: str, watches: Iterable[Watch], catalog: Catalog | None = None
) -> list[Trigger]:
    wanted = _wanted(connection, label, watches)
    found = installed(connection, label, catalog) if wanted else {}
    return [each for each in wanted if not _works(connection, each, found.get(each.name))]


def _works(connection: Connection, wanted: Trigger, found: Installed | None) -> bool:
    """Also check the table: a trigger stays with a renamed table, whose old name may be reused."""
    table = split_identifier(wanted.watch.table)[1]
    # PostgreSQL cuts long names, and MySQL may lower them.
    in_place = found is not None and found.table[:63].lower() == table[:63].lower()
    return in_place and bool(_VENDORS[connection.vendor].works(connection, wanted, found))


def facts(catalog: Catalog, label: str, watches: Sequence[Watch], triggered: bool) -> CatalogFacts:
    """Return the catalog facts that reveal changes which fire no trigger, such as TRUNCATE."""
    names = [each.name for each in _wanted(catalog.connection, label, watches) if triggered]
    found: CatalogFacts = _VENDORS[catalog.connection.vendor].facts(catalog, watches, names)
    return found


def _ddl_connection(alias: str) -> AbstractContextManager[Connection]:
    """On MySQL, DDL must not wait: it would deadlock a transaction that reads and then writes."""
    return private(alias, lock_seconds=0 if connections[alias].vendor == "mysql" else 1)


def install(alias: str, label: str, watches: Sequence[Watch], after_gap: bool) -> bool:
    """Add the missing triggers, and return whether there were any.

    ``after_gap`` says that writes may have been missed, so that every row must be compared.
    """
    with _ddl_connection(alias) as connection:
        lacking = missing(connection, label, watches)
        for trigger in lacking:
            create = partial(_create, connection, trigger, after_gap)
            _retry_while_locked(
                connection, create, f"install a trigger on {trigger.watch.table}", _NO_TRIGGERS_HINT
            )
        repair(connection, label, watches)
    return bool(lacking)


def repair(connection: Connection, label: str, watches: Sequence[Watch]) -> None:
    """Repair the installed triggers that differ from what install() would create now."""
    wanted = _wanted(connection, label, watches)
    if _VENDORS[connection.vendor].repairs(connection, wanted):
        _retry_while_locked(connection, partial(_repair, connection, wanted), "mend a trigger")


def _repair(connection: Connection, wanted: Sequence[Trigger]) -> None:
    for statement in _VENDORS[connection.vendor].repairs(connection, wanted):
        execute(connection, statement)


def _create(connection: Connection, trigger: Trigger, after_gap: bool) -> None:
    vendor = _VENDORS[connection.vendor]
    if old := installed(connection, trigger.label).get(trigger.name):
        if _works(connection, trigger, old):  # Another process was quicker.
            return
        execute(connection, vendor.drop(trigger.name))
    for statement in vendor.create(connection, trigger):
        execute(connection, statement)
    _repair(connection, [trigger])
    if after_gap:
        journal.add(connection, trigger.label, [journal.Event("", journal.EVERY_ROW)])


def remove(alias: str, label: str, keep: Iterable[str] = ()) -> None:
    """Remove an index's triggers, except those of the watches named in ``keep``."""
    kept = tuple(f"{prefix(label)}{digest(name)}_" for name in keep)
    with _ddl_connection(alias) as connection:
        for name, trigger in installed(connection, label).items():
            if not name.startswith(kept):
                drop = partial(execute, connection, _VENDORS[connection.vendor].drop(name))
                _retry_while_locked(connection, drop, f"remove a trigger from {trigger.table}")


def _retry_while_locked(
    connection: Connection, change: Callable[[], object], action: str, hint: str = ""
) -> None:
    """Retry with short waits, since writes would queue behind one long wait for the lock."""
    deadline, vendor = time.monotonic() + PATIENCE_SECONDS, _VENDORS[connection.vendor]
    while True:
        try:
            with transaction(connection):
                change()
            return
        except DatabaseError as error:
            code = error_code(error)
            if code not in vendor.BUSY or time.monotonic() > deadline:
                busy = "A long transaction is using the table." if code in vendor.BUSY else hint
                text = f"Could not {action}: {str(error).strip()}. {vendor.HINTS.get(code, busy)}"
                raise IndexUnavailable(text.rstrip()) from error
            time.sleep(0.02 if connection.vendor == "mysql" else 0.3)

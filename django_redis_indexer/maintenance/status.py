"""The state, size and backlog of each index. Looking changes nothing."""

from contextlib import suppress
from typing import Any

from django.db import connections

from ..db import journal, state, tables, triggers, visibility
from ..db.connections import Connection
from ..exceptions import IndexUnavailable
from ..storage.server import RedisFailure
from ..sync import lease, ownership
from ..sync.copies import Copy, Lost, sized_keys
from ..sync.mirror import Mirror, NotBuilt

SAMPLES = 500  # Of each key's members, for MEMORY USAGE.


def status(mirror: Mirror) -> dict[str, Any]:
    connection, label = connections[mirror.alias], mirror.schema.label
    found = _blank(label, mirror.alias, "not built")
    view = visibility.look(connection, visibility.tables_of(mirror.schema))
    current = state.read_any(connection, label) if tables.exist(connection) else None
    if current and current.same_name:
        found["backlog"] = journal.backlog(connection, label)
    try:
        if current or not view.missing:  # Before `migrate`, it is only not built.
            visibility.require_whole(view, label)
        if not current or not current.is_own:
            return found | _of_a_copy(mirror, connection, current)
        visibility.require_home(connection, view, current)
        found["rebuilding"] = lease.is_building(current)
        if current.live:
            found |= _measure(mirror, connection, current)
    except NotBuilt as error:
        found |= {"state": "outdated", "detail": str(error)}
    except Lost as error:
        found |= {"state": "lost", "detail": str(error)}
    except IndexUnavailable as error:
        found |= {"state": "unavailable", "detail": str(error)}
    return found


def _of_a_copy(mirror: Mirror, connection: Connection, row: state.State | None) -> dict[str, str]:
    if not (row and row.live and row.same_name):
        return {}
    return {
        "state": "lost" if ownership.may_adopt(mirror, connection) else "not built",
        "detail": "It was built for another server's database of the same name.",
    }


def undeclared_status(label: str, alias: str) -> dict[str, Any]:
    detail = f"No model declares it. Remove it with `manage.py redis_index drop {label}`."
    backlog = journal.backlog(connections[alias], label)
    return _blank(label, alias, "undeclared") | {"backlog": backlog, "detail": detail}


def _blank(label: str, alias: str, name: str) -> dict[str, Any]:
    return {
        "model": label,
        "database": alias,
        "state": name,
        "detail": "",
        "rebuilding": False,
        "rows": None,
        "memory": None,
        "backlog": 0,
        "indexes": [],
        "partitions": [],
    }


def _measure(mirror: Mirror, connection: Connection, current: state.State) -> dict[str, Any]:
    schema, live = mirror.schema, mirror.live(current)
    if triggers.missing(connection, schema.label, live.sources):
        raise NotBuilt("A trigger is missing or disabled: run `manage.py redis_index rebuild`.")
    copy = Copy(current, live)
    position = min(probe.position for probe in copy.examine(schema))
    rows = copy.each("HLEN", ":rows")
    entries = {"rows": rows}
    entries |= {name: copy.each(size, f":{name}") for size, name, _ in sized_keys(schema)}
    for name in schema.postings:
        entries[name] = [int(count or 0) for count in copy.each("HGET", "", f"postings:{name}")]
    memory = {name: _memory(copy, name) for name in entries}
    owners = {name: repr(index) for name, index in schema.owners.items()}
    owners |= {f"{name}:names": owner for name, owner in owners.items()}
    backlog = journal.backlog(connection, schema.label, position)
    return {
        "state": "ready",
        "backlog": backlog,
        "rows": sum(rows),
        "memory": _total([size for sizes in memory.values() for size in sizes]),
        "indexes": [
            {
                "name": name,
                "declaration": owners.get(name, ""),
                "entries": sum(counts),
                "memory": _total(memory[name]),
            }
            for name, counts in entries.items()
        ],
        "partitions": [
            {
                "server": server.address,
                "rows": rows[number],
                "memory": _total([sizes[number] for sizes in memory.values()]),
            }
            for number, (server, _) in enumerate(copy.partitions)
        ],
    }


def _memory(copy: Copy, name: str) -> list[int | None]:
    with suppress(RedisFailure):  # fakeredis and some ACLs have no MEMORY command.
        return [
            server.call("MEMORY", "USAGE", f"{key}:{name}", "SAMPLES", SAMPLES) or 0
            for server, key in copy.partitions
        ]
    return [None] * len(copy.partitions)


def _total(sizes: list[Any]) -> int | None:
    return None if None in sizes else sum(sizes)

"""Report the state, size and backlog of each index, without changing anything."""

from contextlib import suppress
from typing import Any

from django.db import connections

from ..db import journal, state, tables, visibility
from ..db.connections import Connection
from ..engine.reader import Lost
from ..exceptions import IndexUnavailable
from ..schema.sources import tables_of
from ..storage.server import RedisFailure
from ..sync import lease, live, ownership
from ..sync.catchup import BATCH, CatchUp
from ..sync.generations import Generation, Probe, sized_keys
from ..sync.handle import IndexHandle
from ..sync.live import NotBuilt

SAMPLES = 500  # How many members of each key MEMORY USAGE samples.


def status(handle: IndexHandle) -> dict[str, Any]:
    connection, label = connections[handle.alias], handle.schema.label
    found = _blank(label, handle.alias, "not built")
    visible = visibility.visible_tables(connection, tables_of(handle.schema))
    current = state.read_any(connection, label) if tables.exist(connection) else None
    if current and current.same_name:
        found["backlog"] = journal.size(connection, label)
    try:
        # Tables that `migrate` has yet to create count as "not built".
        if current or not visible.missing:
            visibility.require_all_rows(visible, label)
        if not current or not current.is_own:
            return found | _of_a_copy(handle, connection, current)
        visibility.require_indexed_tables(connection, visible, current)
        found["rebuilding"] = lease.is_building(current)
        if current.live:
            generation = live.find(handle, connection)
            probes = generation.probe(size_checks=generation.size_checks)
            work = CatchUp(handle, connection, generation)
            found["backlog"] = _backlog(work, probes)
            live.require_own(generation)
            found |= _measure(work)
    except NotBuilt as error:
        found |= {"state": "outdated", "detail": str(error)}
    except Lost as error:
        found |= {"state": "lost", "detail": str(error)}
    except IndexUnavailable as error:
        found |= {"state": "unavailable", "detail": str(error)}
    return found


def _of_a_copy(
    handle: IndexHandle, connection: Connection, row: state.State | None
) -> dict[str, str]:
    if not (row and row.live and row.same_name):
        return {}
    return {
        "state": "lost" if ownership.may_adopt(handle, connection) else "not built",
        "detail": "It was built for another server's database of the same name.",
    }


def undeclared_status(label: str, alias: str) -> dict[str, Any]:
    detail = f"No model declares it. Remove it with `manage.py redis_index drop {label}`."
    backlog = journal.size(connections[alias], label)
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


def _backlog(work: CatchUp, probes: list[Probe]) -> int:
    """Count the events past the positions. If they are few, count the rows that Redis lacks."""
    counts = []
    for position in {probe.position or "" for probe in probes}:
        page = journal.read(work.connection, work.generation.state, position, BATCH)
        if not page.known:
            return journal.size(work.connection, work.generation.label)
        ids, count = work.affected(page.events), len(page.events)
        if not page.more and ids is not None and len(ids) <= BATCH:
            count = len(work.differing(ids)) if ids else 0
        while page.more and page.position != position:
            position = page.position
            page = journal.read(work.connection, work.generation.state, position, 20 * BATCH)
            count += len(page.events)
        counts.append(count)
    return max(counts)


def _measure(work: CatchUp) -> dict[str, Any]:
    generation, schema = work.generation, work.generation.declared
    ids = generation.unreadable_rows(10)
    unreadable = list(work.loader.readable(work.connection, ids)[1].values()) if ids else []
    rows = generation.each("HLEN", ":rows")
    entries = {"rows": rows}
    entries |= {name: generation.each(size, f":{name}") for size, name in sized_keys(schema)}
    for name in schema.postings:
        entries[name] = [
            int(count or 0) for count in generation.each("HGET", "", f"postings:{name}")
        ]
    memory = {name: _memory(generation, name) for name in entries}
    owners = {name: repr(index) for name, index in schema.owners.items()}
    owners |= {f"{name}:counts": owner for name, owner in owners.items()}
    return {
        "state": "incomplete" if unreadable else "ready",
        "detail": " ".join(unreadable),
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
            for number, (server, _) in enumerate(generation.partitions)
        ],
    }


def _memory(generation: Generation, name: str) -> list[int | None]:
    with suppress(RedisFailure):  # fakeredis and some ACLs have no MEMORY command.
        return [
            server.call("MEMORY", "USAGE", f"{key}:{name}", "SAMPLES", SAMPLES) or 0
            for server, key in generation.partitions
        ]
    return [None] * len(generation.partitions)


def _total(sizes: list[int | None]) -> int | None:
    return None if None in sizes else sum(filter(None, sizes))

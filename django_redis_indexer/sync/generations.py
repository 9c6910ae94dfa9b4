"""One generation of an index, found on its servers."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, cached_property
from itertools import chain
from math import inf
from types import MappingProxyType
from typing import Any, NamedTuple

from redis import ResponseError

from ..db import column_types, identity, state, triggers, visibility
from ..db.catalog import TOKENS, Catalog
from ..db.journal.events import POSITION
from ..db.state import GenerationInfo, State
from ..db.triggers.base import CatalogFacts
from ..engine.reader import Lost, Partition
from ..engine.records import RECORDS, by_id
from ..engine.structures import Cell
from ..exceptions import IndexUnavailable
from ..schema import manifest
from ..schema.binding import Schema
from ..schema.manifest import Overlap
from ..schema.sources import Source, Watch, digest, sources_of
from ..storage import keys
from ..storage.encoding import SEP
from ..storage.keys import LAYOUT_VERSION
from ..storage.server import Call, Raw, RedisFailure, Script, Server, exchange
from ..storage.topology import Topology, topology

# Ages of verified_at, in µs. A catch-up skips the catalog if it was checked within RECENT. PROMISED
# is the promised 2 seconds of staleness, less a margin.
RECENT, PROMISED = 500_000, 1_800_000
LEASE_MS = 1000
_PROBE = Script(__package__, "probe")
_INVALIDATE = Script(__package__, "invalidate")


class Probe(NamedTuple):
    """A partition's status, from lua/probe.lua. Times are by its server's clock, in µs."""

    now: int
    position: str | None  # In the journal.
    catalog: str
    context: str  # The LiveGeneration.context of the last verification.
    run: str  # The run of the database whose rows the partition holds: see Identity.run.
    written: str  # The counts of written rows and of deleted rows.
    audited_at: int
    verified_at: int  # When the last catch-up began that also checked the database's catalog.
    synced_at: int  # When the last catch-up of any kind began.
    # A write is missing, so readers need a catch-up that began after this time.
    invalidated_at: int
    unreadable: list[str]  # The values and cells that could not be read for some row.
    unfinished: int  # Whether a large row is half written.
    has_backlog: int  # Whether a catch-up has just found more than a reader should wait for.
    foreign: int  # Whether a copy of the database owned the keys, and may have left rows in them.
    lease: str  # "ours", "free", "taken", or why Redis refused it.
    damaged: str | None


def namespace_of(state: State, prefix: str) -> str:
    return keys.namespace(prefix, state.database, state.label, state.epoch)


class Generation:
    confirmed_at = -inf  # When this process last found the state row and the catalog unchanged.
    may_hold_rows_of_copy = False  # As of the last probe.
    position: str | None = None  # A journal position that all partitions have reached at some time.
    unreadable: frozenset[str] = frozenset()  # What the last probe found: see Probe.

    def __init__(self, state: State, info: GenerationInfo, long_timeouts: bool = False) -> None:
        self.label, self.epoch, self.info = state.label, state.epoch, info
        self.is_recorded_owner = (state.owner or state.here).run == state.here.run
        self.run, self.topology = state.here.run, topology(long_timeouts)
        if not self.topology.reaches(info.placement):
            raise IndexUnavailable(
                f"{self.label} is on servers that URL does not name: run `redis_index rebuild`."
            )
        self.topology.discover()
        namespace, count = namespace_of(state, info.prefix), info.partitions
        names = [keys.partition_key(namespace, info.number, n, count) for n in range(count)]
        self.partitions = [
            Partition(self.topology.locate(key, number, info.placement), key)
            for number, key in enumerate(names)
        ]

    def is_live_in(self, state: State | None) -> bool:
        return state is not None and (state.epoch, state.live) == (self.epoch, self.info)

    def may_have_moved(self, failure: RedisFailure) -> bool:
        """A cluster, a sentinel or a host name may by now lead to another server."""
        return failure.moved or (self.topology.discovers and not failure.refused)

    def by_partition(self, ids: Iterable[str]) -> dict[Partition, list[str]]:
        if len(self.partitions) == 1:
            return {self.partitions[0]: list(ids)}
        found: dict[Partition, list[str]] = {}
        for row_id in ids:
            number = keys.partition_of(row_id, len(self.partitions))
            found.setdefault(self.partitions[number], []).append(row_id)
        return found

    def each(self, name: str, suffix: str, *args: str | int) -> list[Any]:
        """Run a command on one key of every partition."""
        return exchange([(server, (name, key + suffix, *args)) for server, key in self.partitions])

    def probe(self, claimant: str = "", size_checks: Sequence[str] = ()) -> list[Probe]:
        """Raise Lost unless every partition is intact. ``claimant`` asks for the catch-up lease."""
        try:
            return self.probes_in(exchange(self.probe_calls(claimant, size_checks)))
        except RedisFailure as failure:
            if "WRONGTYPE" in str(failure):
                raise Lost(f"A key of {self.label} is damaged: it has another type.") from failure
            raise

    def probe_calls(self, claimant: str, size_checks: Sequence[str]) -> list[Call]:
        silence = int(min(time.monotonic() - self.confirmed_at, 1e9) * 1000)
        return [
            (server, _PROBE(key, "" if n else claimant, LEASE_MS, self.run, silence, *size_checks))
            for n, (server, key) in enumerate(self.partitions)
        ]

    def probes_in(self, replies: Sequence[Any]) -> list[Probe]:
        probes = [Probe(*reply) for reply in replies]
        for (server, key), probe in zip(self.partitions, probes, strict=True):
            if probe.position is None:
                raise Lost(f"Redis at {server.address} does not have {self.label}.")
            if probe.damaged:
                raise Lost(f"The key {key}:{probe.damaged} is lost or damaged.")
            if not POSITION.fullmatch(probe.position):
                raise Lost(f"The position of {self.label} is damaged.")
        self.unreadable = frozenset(name for probe in probes for name in probe.unreadable)
        taken = self.is_recorded_owner and any(probe.run not in (self.run, "") for probe in probes)
        self.may_hold_rows_of_copy = taken or any(probe.foreign for probe in probes)
        if all((probe.run, probe.position) == (self.run, probes[0].position) for probe in probes):
            self.position = probes[0].position
        return probes

    def refusal(self, probe: Probe) -> RedisFailure | None:
        """Return the error with which Redis refused the lease, as when it is full."""
        if probe.lease in ("ours", "free", "taken"):
            return None
        if probe.lease.startswith(("READONLY", "-READONLY")):
            self.check_servers()  # This raises a clearer error, if INFO is allowed.
        return self.partitions[0].server.failure(ResponseError(probe.lease.lstrip("-")))

    def check_key_sizes(self, schema: Schema) -> list[Probe]:
        return self.probe(size_checks=_size_checks_of(schema))

    def invalidate(self, seconds: float = 0) -> None:
        """Make readers catch up before they trust this generation, now and for ``seconds``."""
        for server, key in self.partitions:
            with suppress(RedisFailure):  # A read by key needs only its own server.
                server.call(*_INVALIDATE(key, int(seconds * 1000)))

    def require_catalog_check(self) -> None:
        """Make the next catch-up check the database's catalog too."""
        with suppress(RedisFailure):  # The catch-up that follows finds a server that has moved.
            self.each("HDEL", "", "context")

    def check_servers(self) -> None:
        """Raise if INFO shows that a server is unsafe to use. Some hosts restrict INFO."""
        for server in dict(self.partitions):
            _refuse_if_unsafe(server, server.info())

    def begin(self) -> None:
        for server, key in self.partitions:
            seconds, micros = map(int, server.call("TIME"))
            born, version = seconds * 1000 + micros // 1000, f"0:{seconds}{micros:06}"
            server.call("HSET", key, "born", born, "audited_at", born, "version", version)
            server.call("HSET", key, "rows", 0, "run", self.run)
            server.call("SET", f"{key}:built", "")

    def unreadable_rows(self, count: int) -> list[str]:
        """Return the ids of some rows that have a value which could not be read."""
        calls = [(s, Raw(("ZRANGE", f"{key}:unreadable", 0, count))) for s, key in self.partitions]
        entries = ids_of(chain(*exchange(calls)))
        return sorted({entry.rpartition(SEP)[2] for entry in entries})[:count]

    def records(self, ids: Sequence[str]) -> dict[str, str]:
        homes = self.by_partition(ids)
        replies = exchange([(server, RECORDS(key, *own)) for (server, key), own in homes.items()])
        # An empty record is damaged, and counts as missing.
        return by_id(chain(*homes.values()), [each or None for each in chain(*replies)])

    def every_id(self, batch: int) -> Iterator[list[str]]:
        """Yield the id of each row, some more than once."""
        for server, key in self.partitions:
            for found in scan(server, "ZSCAN", f"{key}:ids", batch=batch, raw=True):
                yield ids_of(found[::2])

    def some_ids(self, count: int) -> list[str]:
        """Return each partition's first and last id, and some at random."""
        asked = ("ZRANGE", 0, 0), ("ZRANGE", -1, -1), ("ZRANDMEMBER", count)
        calls = [
            (server, Raw((name, f"{key}:ids", *args)))
            for server, key in self.partitions
            for name, *args in asked
        ]
        return sorted(set(ids_of(chain(*exchange(calls)))))


def ids_of(members: Iterable[bytes]) -> list[str]:
    """A member of the ids set is an id, a separator and the row's number."""
    return [member[:-5].decode() for member in members]


def idle_seconds(server: Server, key: str) -> float:
    """Return the seconds since a partition's database was last active, in any layout."""
    fields = "born", "heard_at", "verified_at", "shadowed_verified_at", "stamp"
    (seconds, micros), times = exchange([(server, ("TIME",)), (server, ("HMGET", key, *fields))])
    last = max((int(each) for each in times if each), default=-inf)
    return max(0, int(seconds) + int(micros) / 1e6 - last / 1000)


def sized_keys(schema: Schema) -> list[tuple[str, str]]:
    """Return the command that measures each key, and the key's name."""
    counts = [f"{name}:counts" for name, each in schema.postings.items() if each.counted]
    found = [("HLEN", name) for name in ("columns", "large", *counts)]
    return found + [("ZCARD", name) for name in (*schema.sorted_sets, *schema.postings)]


def _size_checks_of(schema: Schema) -> list[str]:
    return [part for each in sized_keys(schema) for part in each]


def _refuse_if_unsafe(server: Server, info: dict[str, str]) -> None:
    policy = info.get("maxmemory_policy", "")
    if policy.startswith("allkeys") and info.get("maxmemory") != "0":
        raise IndexUnavailable(
            f"Redis at {server.address} has the eviction policy {policy}, which drops "
            "index keys unseen. Use noeviction or a volatile-* policy."
        )
    if info.get("role") == "slave":
        raise RedisFailure(f"Redis at {server.address} is a replica, which may lag.", moved=True)


def scan(
    server: Server, *command: str, batch: int, match: str = "*", raw: bool = False
) -> Iterator[list[Any]]:
    cursor, call = None, server.call_raw if raw else server.call
    while cursor is None or int(cursor):
        cursor, found = call(*command, cursor or 0, "MATCH", match, "COUNT", batch)
        if found:
            yield found


def keys_by_generation(servers: Topology, namespace: str) -> dict[int, list[tuple[Server, str]]]:
    """Return an index's keys. Leases are left out, since they expire."""
    servers.discover()
    found: dict[int, list[tuple[Server, str]]] = {}
    for server in servers.servers:
        for key in chain.from_iterable(scan(server, "SCAN", batch=1000, match=f"{namespace}:*")):
            if (number := keys.generation_of(key, namespace)) and "}:lease:" not in key:
                found.setdefault(number, []).append((server, key))
    return found


def sweep(servers: Topology, namespace: str, should_delete: Callable[[int], bool]) -> None:
    """Delete the keys of some generations. ``should_delete`` is called after the scan."""
    for _ in range(2):  # Twice, since a writer can add keys until the ``built`` key is deleted.
        listed = keys_by_generation(servers, namespace)
        found = [
            pair for number, pairs in listed.items() if should_delete(number) for pair in pairs
        ]
        if not found:
            return
        # Delete ``built`` and the metadata first, so that readers and writers notice before data is
        # gone.
        found.sort(key=lambda pair: (not pair[1].endswith("}:built"), not pair[1].endswith("}")))
        for server, key in found:
            server.call("UNLINK", key)


class LiveGeneration(Generation):
    """A generation, and all that it takes to read it and to bring it up to date."""

    catalog: CatalogFacts
    # A digest of the run and of catalog facts. A process trusts another's check only if their
    # contexts are equal.
    context = ""
    # By table, or empty if any table has no token. While the tokens are unchanged, so are
    # ``visible`` and ``catalog``.
    catalog_tokens: Mapping[str, str] = MappingProxyType({})
    # Cells whose columns do not compare as their fields declare.
    retyped: frozenset[Cell] = frozenset()

    def __init__(
        self, declared: Schema, current: State, info: GenerationInfo, long_timeouts: bool = False
    ) -> None:
        super().__init__(current, info, long_timeouts)
        self.state, self.manifest = current, manifest.load(info.fingerprint)
        self.declared, self.visible = declared, visibility.VisibleTables()
        is_own = self.manifest.whole == manifest.fingerprint(declared)
        self.overlap = None if is_own else _overlap(declared, info.fingerprint)
        # None if the generation has an index that this release cannot compute, and so cannot write.
        self.schema = self.overlap.writable if self.overlap else declared
        self.tables = list(dict.fromkeys(watch.table for watch in self.manifest.watches))

    @property
    def watches(self) -> list[Watch]:
        return triggered(self.info)

    @cached_property
    def size_checks(self) -> list[str]:
        schema = self.schema or (self.overlap.readable if self.overlap else self.declared)
        return _size_checks_of(schema)

    @cached_property
    def sources_by_tag(self) -> dict[str, list[Source]]:
        """The sources that a journal event is about, by its tag."""
        own, found = sources_of(self.schema or self.declared), {}
        for watch in self.manifest.watches:
            alike = [source for source in own if source.watch[:2] == watch[:2]]
            found[watch.tag] = [source for source in alike if source.watch == watch] or alike
        return found

    def token(self, with_catalog: bool) -> tuple[str, str]:
        """Return SQL that detects a change of state or catalog, and its expected value."""
        if with_catalog and self.catalog_tokens:
            expected = "".join(self.catalog_tokens.values())
            return f"{self.state_sql} || {self.catalog_sql}", self.state.token + expected
        return self.state_sql, self.state.token

    def read_catalog(self, catalog: Catalog) -> None:
        """Read the catalog's facts about the tables, as the catalog's session sees them."""
        connection, self.confirmed_at = catalog.connection, time.monotonic()
        self.state_sql = state.token_sql(connection, self.label)
        # Read the tokens first, so that a change during the later queries is noticed.
        if connection.vendor == "postgresql":
            own, tokens = Catalog(connection, sorted(self.tables)), dict(catalog.ask(TOKENS))
            if tokens.keys() >= set(own.names):
                self.catalog_tokens = {name: tokens[name] for name in own.names}
            joined = f"(SELECT string_agg(token, '') FROM ({TOKENS}) tokens)"
            self.catalog_sql = own.with_tables(joined).replace("%", "%%")
        visible = visibility.visible_tables(connection, self.tables, catalog)
        self.visible = visible._replace(
            condition=visible.condition + identity.condition(self.state.here)
        )
        self.catalog = triggers.facts(
            catalog, self.label, self.manifest.watches, bool(self.watches)
        )
        if not self.schema:  # A column may have been dropped that only the other release reads.
            read = _columns(source.watch for source in sources_of(self.declared))
            unread = _columns(self.manifest.watches) - read
            self.catalog = self.catalog._replace(optional=self.catalog.optional | unread)
        # SQLite's facts lack collations, so always read them again. That takes no round trip.
        stamp = object() if connection.vendor == "sqlite" else (self.catalog_tokens, self.catalog)
        self.retyped = column_types.retyped_cells(connection, self.declared, stamp, catalog)
        retyped = sorted(cell.name for cell in self.retyped)
        self.context = digest(repr([self.run, visible.shadowed, visible.has_policies, retyped]))


def triggered(info: GenerationInfo | None) -> list[Watch]:
    """Return the watches that have triggers, if the generation has this layout."""
    if not (info and info.sources and info.layout == LAYOUT_VERSION):
        return []
    return manifest.load(info.fingerprint).watches


def _columns(watches: Iterable[Watch]) -> set[str]:
    return {f"{watch.table} {column}" for watch in watches for column in watch.columns}


@cache
def _overlap(schema: Schema, fingerprint: str) -> Overlap:
    return Overlap(schema, manifest.load(fingerprint))

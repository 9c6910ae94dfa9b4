"""From the URL setting to the server that holds a partition."""

import re
import socket
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from functools import cache
from typing import Any
from urllib.parse import unquote, urlsplit
from weakref import WeakKeyDictionary

import redis
from django.core.exceptions import ImproperlyConfigured
from redis.connection import parse_url

from ..conf import Config, config
from .keys import slot_of
from .server import RedisFailure, Server

TIMEOUT = 0.5  # For reads and syncs, which someone is waiting for.
LONG_TIMEOUT = 10.0  # For rebuilds and checks, which should outlast a busy moment.
# The system's own first probe comes after two hours, long after a NAT has forgotten the connection.
# macOS calls the first option TCP_KEEPALIVE.
_KEEPALIVE = {"TCP_KEEPIDLE": 30, "TCP_KEEPALIVE": 30, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 3}

_GROUP_URL = re.compile(
    r"redis(?P<tls>s?)\+(?P<mode>cluster|sentinel)://((?P<username>[^:@/]*):(?P<password>.*)@)?"
    r"(?P<hosts>[^/@,]+:\d+(,[^/@,]+:\d+)*)(/(?P<service>[^/?]*)(/(?P<db>\d+))?)?"
)
Address = tuple[str, int]


class Topology:
    """One server, or a list of them. Partitions go to the servers in turn."""

    in_memory = False
    discovers = False

    def __init__(self, servers: Sequence[Server]) -> None:
        self.servers = list(servers)

    def placement(self) -> list[str]:
        """Return what a generation must remember to find its partitions again."""
        return [server.address for server in self.servers]

    def names(self, placement: Sequence[str]) -> bool:
        """Tell whether every server of a placement is in the settings under the same address."""
        return set(placement) <= set(self.placement())

    def reaches(self, placement: Sequence[str]) -> bool:
        """Tell whether a generation with this placement can be found on these servers."""
        # The same number of servers is enough: two machines may know one server by different names.
        return len(placement) == len(self.placement()) or self.names(placement)

    def locate(self, key: str, partition: int, placement: Sequence[str]) -> Server:
        position = partition % len(placement)
        known = {server.address: server for server in self.servers}
        if known.keys() >= set(placement):
            return known[placement[position]]
        return self.servers[position]

    def discover(self) -> None:
        """Ask where the data is now."""


class Memory(Topology):
    in_memory = True


class Discovered(Topology):
    """Servers that are found by asking the hosts in the URL."""

    discovers = True
    discovery_hosts: list[Server]  # The last host that answered comes first.

    def __init__(self, seeds: list[Address], options: dict[str, Any]) -> None:
        super().__init__([])
        self.seeds, self.options = seeds, options
        self.name = ",".join(f"{host}:{port}" for host, port in sorted(seeds))
        self._known: dict[Address, Server] = {}

    def placement(self) -> list[str]:
        return [f"{type(self).__name__.lower()} {self.name}"]

    def server_at(self, host: str, port: int) -> Server:
        if (host, port) not in self._known:
            self._known[host, port] = _server({**self.options, "host": host, "port": port})
        return self._known[host, port]

    def ask(self, *command: str) -> tuple[Server, Any]:
        """Ask one host, and then all the others at once, so that their timeouts do not add up."""
        first, *others = self.discovery_hosts
        try:
            return _answer(first, command)
        except RedisFailure as failure:
            failures = {str(failure)}
        pool = ThreadPoolExecutor(len(others) or 1, "redis-indexer-ask")
        asking = [pool.submit(_answer, server, command) for server in others]
        pool.shutdown(wait=False)
        for done in as_completed(asking):
            try:
                asked, reply = done.result()
            except RedisFailure as failure:
                failures.add(str(failure))
            else:
                self.discovery_hosts = list(dict.fromkeys([asked, *self.discovery_hosts]))
                return asked, reply
        raise RedisFailure(" ".join(sorted(failures)))


def _answer(server: Server, command: Sequence[str]) -> tuple[Server, Any]:
    if reply := server.call(*command):
        return server, reply
    raise RedisFailure(f"{server.address} has no answer to {' '.join(command)}.")


class Cluster(Discovered):
    slots: Sequence[tuple[int, int, Server]] = ()

    def __init__(self, seeds: list[Address], options: dict[str, Any]) -> None:
        super().__init__(seeds, options)
        self.discovery_hosts = [self.server_at(*seed) for seed in seeds]

    def discover(self) -> None:
        asked, reply = self.ask("CLUSTER", "SLOTS")
        self.slots = [
            (first, last, self.server_at(master[0] or asked.options["host"], master[1]))
            for first, last, master, *_ in reply
        ]
        self.servers = list(dict.fromkeys(server for *_, server in self.slots))
        self.discovery_hosts = list(dict.fromkeys([*self.discovery_hosts, *self.servers]))

    def locate(self, key: str, partition: int, placement: Sequence[str]) -> Server:
        slot = slot_of(key)
        for first, last, server in self.slots:
            if first <= slot <= last:
                return server
        raise RedisFailure(f"No node of the cluster serves slot {slot}.")


class Sentinel(Discovered):
    def __init__(self, seeds: list[Address], options: dict[str, Any], service: str) -> None:
        own = options.pop("sentinel_kwargs", None)
        super().__init__(seeds, options)
        self.service = service
        self.name += f"/{service}/{options['db']}"
        shared = {key: value for key, value in options.items() if key != "db"}
        anonymous = shared | {"username": None, "password": None, "credential_provider": None}
        # Sentinels either have no password or, by Redis's advice, that of the data servers.
        logins = [anonymous | own] if own is not None else [anonymous, shared]
        self.discovery_hosts = [
            _server({**login, "host": host, "port": port})
            for login in logins
            for host, port in seeds
        ]

    def discover(self) -> None:
        _, (host, port) = self.ask("SENTINEL", "GET-MASTER-ADDR-BY-NAME", self.service)
        self.servers = [self.server_at(host, int(port))]

    def locate(self, key: str, partition: int, placement: Sequence[str]) -> Server:
        return self.servers[0]


_topologies: WeakKeyDictionary[Config, dict[bool, Topology]] = WeakKeyDictionary()


def topology(long_timeouts: bool = False) -> Topology:
    """Return the servers of the current settings. Nothing connects until a call is made."""
    settings = config()
    made = _topologies.setdefault(settings, {})
    if long_timeouts not in made:
        timeouts = ("socket_timeout", "socket_connect_timeout")
        options = dict.fromkeys(timeouts, TIMEOUT) | settings.options
        if long_timeouts:
            options |= {name: max(options[name] or 0, LONG_TIMEOUT) for name in timeouts}
        made[long_timeouts] = _parse(settings.urls, options)
    return made[long_timeouts]


def _parse(urls: Sequence[str], options: dict[str, Any]) -> Topology:
    if list(urls) == ["memory://"]:
        return Memory([_memory_server()])
    if len(urls) == 1 and (url := _GROUP_URL.fullmatch(urls[0])):
        pairs = [host.rpartition(":") for host in url["hosts"].split(",")]
        seeds = [(host.strip("[]"), int(port)) for host, _, port in pairs]
        options |= {name: unquote(url[name]) for name in ("username", "password") if url[name]}
        options |= {"ssl": True} if url["tls"] else {}
        if url["mode"] == "cluster" and url["service"] in (None, "", "0") and not url["db"]:
            return Cluster(seeds, options)
        if url["mode"] == "sentinel" and url["service"]:
            return Sentinel(seeds, options | {"db": int(url["db"] or 0)}, unquote(url["service"]))
    with suppress(ValueError):
        return Topology([_server(options | _options_in(url)) for url in urls])
    # Not chained, and without the URL: both could show a password.
    raise ImproperlyConfigured(
        "REDIS_INDEXER's URL must be redis://host[:port][/db], rediss:// or unix:// (or a list of "
        "those), redis+cluster://host:port[,host:port], "
        "redis+sentinel://host:port[,host:port]/service[/db] or memory://. "
        "Percent-encode any / ? # or @ in a password."
    )


def _options_in(url: str) -> dict[str, Any]:
    """Refuse what redis-py would read as database 0, or with part of a password as the address."""
    parts = urlsplit(url)
    path = r"/.+" if parts.scheme == "unix" else r"/?\d*"
    if "#" in url or not re.fullmatch(path, parts.path) or re.match(r"[^=]*@", parts.query):
        raise ValueError
    return dict(parse_url(url))  # type: ignore[no-untyped-call]


def _server(options: dict[str, Any]) -> Server:
    options = options | {"protocol": 2, "decode_responses": True, "encoding": "utf-8"}
    options.pop("max_connections", None)  # A connection is held only for the length of a call.
    # With no name and no version to tell, a new connection sends no CLIENT SETINFO.
    if about := getattr(redis, "DriverInfo", None):
        options.setdefault("driver_info", about(name="", lib_version=""))
    else:
        options = {"lib_name": None, "lib_version": None} | options
    default = redis.SSLConnection if options.pop("ssl", False) else redis.Connection
    connection_class = options.pop("connection_class", default)
    if issubclass(connection_class, redis.Connection):  # Not a Unix socket.
        times = {getattr(socket, k): v for k, v in _KEEPALIVE.items() if hasattr(socket, k)}
        options = {"socket_keepalive": True, "socket_keepalive_options": times} | options
    try:
        connection_class(**options)  # Does not connect.
    except (TypeError, redis.RedisError) as error:
        raise ImproperlyConfigured(
            f"redis-py refuses REDIS_INDEXER's OPTIONS for this kind of URL: {error}"
        ) from None
    place = options.get("path") or f"{options.get('host', 'localhost')}:{options.get('port', 6379)}"
    return Server(f"{place}/{options.get('db', 0)}", connection_class, options)


@cache
def _memory_server() -> Server:
    try:
        import fakeredis
    except ImportError as error:
        raise ImproperlyConfigured(
            "memory:// needs fakeredis: install django-redis-indexer[memory]."
        ) from error
    options = {"server": fakeredis.FakeServer(), "protocol": 2, "decode_responses": True}
    return Server("memory", fakeredis.FakeRedisConnection, options)

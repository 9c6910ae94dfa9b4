"""Private servers on free loopback ports, for tests and benchmarks. Each is a context manager."""

from django_redis_indexer.testing.server import RedisServer, free_port

from .base import find_program, wait_until
from .cluster import RedisCluster
from .endpoint import RedisEndpoint
from .faults import flushed, full, hang, hung, kill, resume, stopped
from .mariadb import MariaDBServer
from .node import RedisNode
from .pgbouncer import PgBouncer
from .postgres import PostgresServer
from .proxy import DelayProxy
from .refusing import RefusingProxy
from .sentinel import RedisSentinel

__all__ = [
    "DelayProxy",
    "MariaDBServer",
    "PgBouncer",
    "PostgresServer",
    "RedisCluster",
    "RedisEndpoint",
    "RedisNode",
    "RedisSentinel",
    "RedisServer",
    "RefusingProxy",
    "find_program",
    "flushed",
    "free_port",
    "full",
    "hang",
    "hung",
    "kill",
    "resume",
    "stopped",
    "wait_until",
]

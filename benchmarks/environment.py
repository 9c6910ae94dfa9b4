"""The servers that a run uses, and what to say about them and the machine."""

import os
import platform
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from importlib.metadata import version
from typing import NamedTuple

import django
from django.conf import settings
from django.core.management import call_command
from django.db import connections

from tests.support.servers import PostgresServer, RedisServer

from .report import Table

# Everything fits in memory, as it does in Redis. JIT compilation only slows queries this short.
POSTGRES_OPTIONS = (
    "--shared_buffers=2GB",
    "--work_mem=64MB",
    "--maintenance_work_mem=512MB",
    "--max_wal_size=4GB",
    "--random_page_cost=1.1",
    "--jit=off",
)


class Servers(NamedTuple):
    postgres: PostgresServer
    redis: RedisServer


def set_up_django(databases, url, **more):
    # With no fallback and a long timeout, a slow answer is timed and SQL never gives it instead.
    indexer = {"URL": url, "FALLBACK": False, "OPTIONS": {"socket_timeout": 600}}
    settings.configure(
        DATABASES=databases,
        INSTALLED_APPS=["django_redis_indexer", "benchmarks"],
        DEFAULT_AUTO_FIELD="django.db.models.BigAutoField",
        REDIS_INDEXER=indexer | more,
    )
    django.setup()


@contextmanager
def start():
    with (
        PostgresServer(*POSTGRES_OPTIONS, locale="C", durable=True) as postgres,
        RedisServer() as redis,
        tempfile.TemporaryDirectory() as directory,
    ):
        sqlite = {
            "ENGINE": "django.db.backends.sqlite3",
            "NAME": f"{directory}/benchmark.sqlite3",
            "OPTIONS": {"init_command": "PRAGMA cache_size=-1000000"},
        }
        set_up_django({"default": postgres.settings("benchmark"), "sqlite": sqlite}, redis.url)
        call_command("migrate", run_syncdb=True, verbosity=0)
        postgres.execute("CREATE EXTENSION postgis; CREATE EXTENSION pg_trgm", "benchmark")
        yield Servers(postgres, redis)
        connections.close_all()


def describe(servers):
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    packages = ("django", "redis", "hiredis", "psycopg", "rom", "walrus", "duckdb", "tantivy")
    postgis = servers.postgres.execute("SELECT postgis_lib_version()", "benchmark")
    facts = {
        "Command": " ".join(["python -m benchmarks", *sys.argv[1:]]),
        "Hardware": f"{os.cpu_count()} cores, {processor()}, {memory:.0f} GiB",
        "Load average at the start": f"{os.getloadavg()[0]:.2f}",
        "Python": f"{platform.python_version()} on {platform.system()}",
        "Packages": ", ".join(f"{name} {version(name)}" for name in packages),
        "Redis": servers.redis.client().info("server")["redis_version"],
        "PostgreSQL": f"{servers.postgres.execute('SHOW server_version')}, PostGIS {postgis}",
        "PostgreSQL options": " ".join(POSTGRES_OPTIONS),
        "SQLite": sqlite3.sqlite_version,
    }
    return Table("Setup", ["", ""], list(facts.items()))


def processor():
    lines = subprocess.check_output(["lscpu"], text=True, env=os.environ | {"LC_ALL": "C"})
    names = [line.split(":")[1].strip() for line in lines.splitlines() if "Model name" in line]
    return " ".join([*names[:1], platform.machine()])

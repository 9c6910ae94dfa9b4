"""Copies of the test database on other servers."""

import shutil
import signal
import subprocess

from django.db import connection

from tests.support.servers import PostgresServer, wait_until
from tests.support.servers.base import run


class PhysicalCopy(PostgresServer):
    """A server started from the files of another. A standby goes on following it."""

    ready_message = "ready to accept"

    def __init__(self, source, standby=False):
        super().__init__()
        self.source, self.standby = source, standby

    def _initialise(self):
        options = ["--checkpoint=fast", "--no-sync", "-D", "data", *["-R"] * self.standby]
        run("pg_basebackup", *_postgres(self.source), *options, **self._as_owner)


def _postgres(server):
    return ["-h", server.host, "-p", str(server.port), "-U", "postgres"]


def restore_dump(source, target):
    """Give ``target`` the test database under the same name, and return the settings for it."""
    name = connection.settings_dict["NAME"]
    target.execute(f"DROP DATABASE IF EXISTS {name}")
    target.execute(f"CREATE DATABASE {name}")
    if isinstance(source, PostgresServer):
        dump = run("pg_dump", *_postgres(source), name)
        run("psql", "--no-psqlrc", "-v", "ON_ERROR_STOP=1", *_postgres(target), name, input=dump)
    else:
        address = [f"--host={source.host}", f"--port={source.port}", "--user=root"]
        target.execute(run("mariadb-dump", "--no-defaults", *address, name), name)
    return {"PORT": target.port}


def swap_sqlite_file(cleanup, meanwhile):
    """Put a copy at the database's path until ``cleanup`` ends, as another machine would have."""
    path = connection.settings_dict["NAME"]
    shutil.copy(path, f"{path}.copy")
    meanwhile()
    connection.close()
    shutil.move(path, f"{path}.original")
    cleanup.callback(shutil.move, f"{path}.original", path)
    shutil.move(f"{path}.copy", path)


def restart(server, stop_signal=signal.SIGTERM):
    """With SIGINT, PostgreSQL does not wait for its clients to leave. With SIGQUIT it crashes."""
    server.process.send_signal(stop_signal)
    server.process.wait()
    with (server.directory / "log").open("wb") as log:
        server.process = subprocess.Popen(
            [*server._command(), *server.extra_args], stdout=log, stderr=log, **server._as_owner
        )
    server._cleanup.callback(server.process.wait)
    server._cleanup.callback(server.process.send_signal, server.stop_signal)
    wait_until(server._ready, "the server to start again")

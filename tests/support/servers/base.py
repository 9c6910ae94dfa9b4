"""What the servers share: finding programs, waiting, and cleaning up."""

import os
import shutil
import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from django_redis_indexer.testing.server import HOST, free_port


def find_program(name):
    """Return the path of a program or None, also looking where Debian keeps its servers."""
    postgres = Path("/usr/lib/postgresql").glob("*/bin")
    newest_first = sorted(postgres, key=lambda path: float(path.parent.name), reverse=True)
    folders = [*os.get_exec_path(), *map(str, newest_first), "/usr/sbin"]
    return shutil.which(name, path=os.pathsep.join(folders))


def program(name):
    path = find_program(name)
    if path is None:
        raise FileNotFoundError(f"{name} is not installed.")
    return path


def run(name, *args, **options):
    """Run a program to its end and return its output, which a failure also shows."""
    done = subprocess.run([program(name), *args], capture_output=True, text=True, **options)
    if done.returncode:
        raise RuntimeError(f"{name} exited with {done.returncode}:\n{done.stdout}{done.stderr}")
    return done.stdout


def wait_until(condition, what="the condition", timeout=60):
    """Call `condition` until it returns something true, and return that."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Waited {timeout} s for {what}.")
        time.sleep(0.02)
    return result


class Service:
    """`_start` registers with `_cleanup` all that it acquires, so half a start is undone too."""

    def __init__(self):
        self._cleanup = ExitStack()

    def __enter__(self):
        return self.start()

    def __exit__(self, *exc_info):
        self.stop()

    def start(self):
        try:
            self._start()
        except BaseException:
            self.stop()
            raise
        return self

    def stop(self):
        self._cleanup.close()


class DatabaseServer(Service):
    """A SQL server whose data lasts from `start` to `stop`."""

    host = HOST

    def __init__(self, extra_args, account):
        super().__init__()
        self.extra_args = extra_args
        self.port = free_port()
        # Database servers refuse to run as root.
        self._account = account if os.geteuid() == 0 else None
        self._databases = set()

    def settings(self, name):
        """Create the database `name` if it is new, and return its entry for `DATABASES`."""
        if name not in self._databases:
            self.execute(f"CREATE DATABASE {name}")
            self._databases.add(name)
        return {"NAME": name, "HOST": self.host, "PORT": self.port, **self._connection_settings()}

    def _start(self):
        self._databases.clear()
        self.directory = Path(self._cleanup.enter_context(tempfile.TemporaryDirectory()))
        if self._account:
            shutil.chown(self.directory, self._account)
        self._initialise()
        with (self.directory / "log").open("wb") as log:
            self.process = subprocess.Popen(
                [*self._command(), *self.extra_args], stdout=log, stderr=log, **self._as_owner
            )
        self._cleanup.callback(self.process.wait)
        self._cleanup.callback(self.process.send_signal, self.stop_signal)
        wait_until(self._ready, f"{type(self).__name__} to start")

    @property
    def _as_owner(self):
        return {"user": self._account, "cwd": self.directory}

    def _ready(self):
        log = (self.directory / "log").read_text(errors="replace")
        if self.process.poll() is not None:
            raise RuntimeError(f"{type(self).__name__} did not start:\n{log}")
        return self.ready_message in log

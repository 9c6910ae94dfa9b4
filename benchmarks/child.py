"""A side in a process of its own, which may have other settings or another copy of the library."""

import os
import subprocess
import sys
import tempfile
from contextlib import suppress
from multiprocessing import Pipe
from pathlib import Path
from types import SimpleNamespace

ROOT = Path(__file__).resolve().parent.parent
PACKAGE = "django_redis_indexer"


class Child:
    """Takes turns as a side does. Calls are timed in the child, so the pipe costs them nothing.

    `settings` go into REDIS_INDEXER. The process ends when `cleanup` closes.
    """

    def __init__(self, side, servers, cleanup, *, checkout=ROOT, database="benchmark", **settings):
        # Only the library may come from the checkout, which has benchmarks of its own.
        folder = cleanup.enter_context(tempfile.TemporaryDirectory())
        Path(folder, PACKAGE).symlink_to(checkout / PACKAGE)
        path = os.pathsep.join(filter(None, [folder, str(ROOT), os.environ.get("PYTHONPATH")]))
        self.pipe, theirs = Pipe()
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "benchmarks.worker", str(theirs.fileno())],
                env=os.environ | {"PYTHONPATH": path},
                pass_fds=[theirs.fileno()],
            )
        cleanup.callback(self.stop)
        self.pipe.send(
            ({"default": servers.postgres.settings(database)}, servers.redis.url, settings)
        )
        self.pipe.send((side, servers._make(map(process_id_only, servers))))
        if (library := self.receive()) != (checkout / PACKAGE).resolve():
            raise RuntimeError(f"The child imported {library}, and not the copy in {checkout}.")

    def send(self, function, *args):
        """Have the child start on `function(side, *args)`."""
        self.pipe.send((function, args))

    def receive(self):
        try:
            return self.pipe.recv()
        except (EOFError, ConnectionResetError):
            raise RuntimeError("A child process failed. Its traceback is above.") from None

    def call(self, function, *args):
        self.send(function, *args)
        return self.receive()

    def run(self, function, *args):
        """Return `function(*args)`, for a function that has no use for the side."""
        return self.call(without_side, function, *args)

    def does(self, name):
        return self.call(method, "does", name)

    def write_before_each(self, write):
        self.call(method, "write_before_each", write)

    def take_turn(self, name, calls):
        return self.call(method, "take_turn", name, calls)

    def stop(self):
        with suppress(OSError, subprocess.TimeoutExpired):
            self.pipe.send(None)
            self.process.wait(30)
        self.process.kill()
        self.process.wait()
        self.pipe.close()


def process_id_only(server):
    """A server cannot be pickled, and a side only asks it whose CPU time to read."""
    return SimpleNamespace(process=SimpleNamespace(pid=server.process.pid))


def method(side, name, *args):
    return getattr(side, name)(*args)


def without_side(side, function, *args):
    return function(*args)

"""Child processes with Django set up on the test's own databases and Redis."""

import json
import os
import pickle
import pkgutil
import subprocess
import sys
from pathlib import Path

import django
from django.conf import settings
from django.db import connections

ROOT = Path(__file__).parents[2]


def environment(**overrides):
    """Return the environment of a process that shares the back ends. Overrides must suit JSON."""
    shared = {
        "DATABASES": {alias: connections[alias].settings_dict for alias in connections},
        "REDIS_INDEXER": settings.REDIS_INDEXER,
    }
    return os.environ | {
        "DJANGO_SETTINGS_MODULE": "tests.settings",
        "TEST_SETTINGS": json.dumps(shared | overrides),
    }


class Child(subprocess.Popen):
    """
    Calls `module:function` in a new interpreter. Arguments and the result are pickled.

    `stdin` and `stdout` are text pipes, for keeping in step with the test.
    """

    def __init__(self, directory, target, args, kwargs, overrides):
        self.directory = directory
        (directory / "call").write_bytes(pickle.dumps((target, args, kwargs)))
        super().__init__(
            [sys.executable, "-u", "-m", __name__, str(directory)],
            cwd=ROOT,
            env=environment(**overrides),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def result(self, timeout=60):
        """Wait for the function, and return what it returned. Its traceback is on stderr."""
        self.communicate(timeout=timeout)
        if self.returncode:
            raise ChildProcessError(f"The child exited with {self.returncode}: see its stderr.")
        return pickle.loads((self.directory / "result").read_bytes())

    def send(self, line=""):
        """Give the child a line for its `input()`."""
        print(line, file=self.stdin, flush=True)

    def receive(self):
        """Wait for the next line that the child prints."""
        line = self.stdout.readline()
        if not line:
            raise ChildProcessError(f"The child exited with {self.wait()}: see its stderr.")
        return line.removesuffix("\n")


def main(directory):
    django.setup()
    target, args, kwargs = pickle.loads((directory / "call").read_bytes())
    result = pkgutil.resolve_name(target)(*args, **kwargs)
    (directory / "result").write_bytes(pickle.dumps(result))


if __name__ == "__main__":
    main(Path(sys.argv[1]))

"""Web servers as child processes, and requests to them."""

import subprocess
from contextlib import contextmanager
from http.client import HTTPConnection
from importlib.util import find_spec

from tests.support import marks


def require_module(name):
    if find_spec(name) is None:
        marks.missing(name)


def get(port, path, method="GET"):
    """Return the status and the text. Unlike urllib, this never goes through a proxy."""
    connection = HTTPConnection("127.0.0.1", port, timeout=60)
    try:
        connection.request(method, path)
        response = connection.getresponse()
        return response.status, response.read().decode()
    finally:
        connection.close()


@contextmanager
def running(command, log, **options):
    """Run a program with its output in `log`, and ask it to stop at the end."""
    with (
        log.open("wb") as file,
        subprocess.Popen(command, stdout=file, stderr=file, **options) as process,
    ):
        try:
            yield process
        finally:
            process.terminate()

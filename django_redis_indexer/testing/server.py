"""A private redis-server for tests, demos and benchmarks."""

import shutil
import socket
import subprocess
import tempfile
import time
import weakref
from pathlib import Path
from typing import Any, Self

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

HOST = "127.0.0.1"
START_TIMEOUT = 30


def free_port() -> int:
    """Return a free loopback port, for a server that sets `SO_REUSEADDR` as nearly all do."""
    with socket.create_server((HOST, 0)) as listener:
        port: int = listener.getsockname()[1]
        # A closed connection lingers on the port, which keeps the system from offering it to
        # the next caller, in any process, before the server has bound it.
        with socket.create_connection((HOST, port)):
            listener.accept()[0].close()
    return port


class RedisServer:
    """
    A redis-server on a free loopback port, which saves nothing unless it is told to.

    `extra_args` go to the program: `RedisServer("--maxmemory", "10mb")`.
    """

    process: subprocess.Popen[bytes]

    def __init__(self, *extra_args: str) -> None:
        self.extra_args = extra_args
        self.port = free_port()
        self.directory = Path(tempfile.mkdtemp(prefix="redis-"))
        self._remove_directory = weakref.finalize(self, shutil.rmtree, self.directory, True)

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *exc_info: object) -> None:
        self.stop()
        self._remove_directory()

    @property
    def url(self) -> str:
        return f"redis://{HOST}:{self.port}/0"

    @property
    def running(self) -> bool:
        return hasattr(self, "process") and self.process.poll() is None

    def client(self, **options: Any) -> redis.Redis:
        """Return a new client. It never retries, so a dead server shows at once."""
        defaults: dict[str, Any] = {"socket_timeout": 10, "retry": Retry(NoBackoff(), 0)}
        client: redis.Redis = redis.Redis(HOST, self.port, **(defaults | options))
        return client

    def start(self) -> Self:
        """Start the server. A restart keeps the port and loads what `SAVE` last wrote."""
        if self.running:
            raise RuntimeError(f"redis-server is already running on port {self.port}.")
        program = shutil.which("redis-server")
        if program is None:
            raise FileNotFoundError(
                "redis-server is not on PATH. Install it with your package manager, such as "
                "`apt-get install redis-server` or `brew install redis`."
            )
        self.directory.mkdir(exist_ok=True)
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                [program, *self._arguments()], stdout=log, stderr=log, cwd=self.directory
            )
        try:
            self._wait_until_ready()
        except BaseException:
            self.stop()
            raise
        return self

    def stop(self) -> None:
        """End the server as a crash would: at once, even if it hangs, and without saving."""
        if self.running:
            self.process.kill()
            self.process.wait()

    @property
    def _log(self) -> Path:
        return self.directory / "redis.log"

    def _arguments(self) -> list[str]:
        return ["--bind", HOST, "--port", str(self.port), "--save", "", *self.extra_args]

    def _wait_until_ready(self) -> None:
        deadline = time.monotonic() + START_TIMEOUT
        while not self._answers():
            if not self.running or time.monotonic() > deadline:
                raise RuntimeError(f"redis-server did not start:\n{self._log.read_text()}")
            time.sleep(0.005)

    def _answers(self) -> bool:
        try:
            with self.client() as client:
                client.ping()
        except (redis.AuthenticationError, redis.ResponseError):
            # A refusal is an answer: `extra_args` may have set a password or an ACL.
            return True
        except (redis.ConnectionError, redis.TimeoutError):
            return False
        return True

"""One Redis server: pooled connections, short timeouts and a circuit breaker.

This uses redis-py's connections and not its client. The client takes twice as long for a call,
and its retries can apply a MULTI twice.
"""

import os
import re
import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import Any, Self, cast

from hiredis import pack_command
from redis import exceptions as errors

from ..exceptions import IndexUnavailable
from .scripts import Command, Raw, with_source

PROBE_SECONDS = 30
_REDIRECTS = (errors.AskError, errors.TryAgainError, errors.ExecAbortError, errors.ReadOnlyError)
_GONE = re.compile("non local key|WRONGTYPE")


class RedisFailure(IndexUnavailable):
    """A call failed. ``moved`` tells that the keys are not as expected, and must be found anew."""

    def __init__(self, message: str, moved: bool = False) -> None:
        super().__init__(message)
        self.moved = moved

    @property
    def full(self) -> bool:
        return "used memory > 'maxmemory'" in str(self)


class Server:
    def __init__(self, address: str, connection_class: type[Any], options: dict[str, Any]) -> None:
        self.address = address  # Free of credentials, so safe to show.
        self.connection_class = connection_class
        self.options = options
        self.idle: list[Any] = []
        self.hung = False
        self.last_wanted = 0.0  # When a caller last found it hung.
        self.pid = os.getpid()

    def call(self, *command: Any) -> Any:
        """Run one command that is safe to repeat."""
        with Session(self) as session:
            return session.call([command])[0]

    def call_raw(self, *command: Any) -> Any:
        with Session(self) as session:
            return session.call([Raw(command)])[0]

    def info(self) -> dict[str, str]:
        """Return the fields of INFO, which tell a restart, a failover and the eviction policy."""
        lines = self.call("INFO").splitlines()
        return dict(line.split(":", 1) for line in lines if ":" in line)

    def check_breaker(self) -> None:
        """Comes before every use of a connection, so it is also where a fork is noticed."""
        # Not os.register_at_fork(): uWSGI forks in C, and runs no Python hooks.
        if self.pid != os.getpid():
            # The sockets are the parent's, and so is the thread that would close the breaker.
            self.idle, self.hung = [], False
            self.pid = os.getpid()
        if self.hung:
            self.last_wanted = time.monotonic()
            raise RedisFailure(f"Redis at {self.address} timed out and has not answered since.")

    def failure(self, error: Exception) -> RedisFailure:
        """Translate an error. A timeout opens the breaker; a refusal costs nothing to repeat."""
        if isinstance(error, errors.TimeoutError) and not self.hung:
            self.hung, self.last_wanted = True, time.monotonic()
            threading.Thread(target=self._probe, name="redis-indexer-probe", daemon=True).start()
        moved = isinstance(error, _REDIRECTS) or bool(_GONE.search(str(error)))
        return RedisFailure(f"Redis at {self.address} failed: {error}", moved)

    def _probe(self) -> None:
        """Wait for the server in the background, so that no caller pays for a second timeout."""
        try:
            while time.monotonic() < self.last_wanted + PROBE_SECONDS and self._times_out():
                time.sleep(0.05)
        finally:
            self.hung = False

    def _times_out(self) -> bool:
        connection = self.connection_class(**self.options)
        try:
            connection.send_command("PING")
            connection.read_response()
        except errors.RedisError as error:
            return isinstance(error, errors.TimeoutError)
        finally:
            connection.disconnect()
        return False

    def close(self) -> None:
        with suppress(IndexError):
            while True:
                self.idle.pop().disconnect()


class Session:
    """One connection, held for as long as a pipeline or a WATCH needs it.

    A pooled connection may have been closed by the server. The first call is then sent again on
    a new one.
    """

    __slots__ = ("commands", "connection", "may_repeat", "server")

    def __init__(self, server: Server) -> None:
        server.check_breaker()
        self.server = server
        try:
            self.connection, self.may_repeat = server.idle.pop(), True
        except IndexError:
            self.connection, self.may_repeat = server.connection_class(**server.options), False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None:
            self.server.idle.append(self.connection)
        else:
            self.connection.disconnect()  # It may hold unread replies or a WATCH.

    def call(self, commands: Sequence[Command]) -> list[Any]:
        self.send(commands)
        return self.receive()

    def send(self, commands: Sequence[Command]) -> None:
        self.commands = commands
        try:
            self.connection.send_packed_command(pack(commands), check_health=False)
        except errors.RedisError as error:
            self._send_again(error)

    def receive(self) -> list[Any]:
        replies = []
        try:
            for command in self.commands:
                try:
                    raw = type(command) is Raw
                    replies.append(self.connection.read_response(disable_decoding=raw))
                except errors.NoScriptError:
                    replies.append(errors.NoScriptError)
        except errors.RedisError as error:
            self._send_again(error)
            return self.receive()
        self.may_repeat = False
        if errors.NoScriptError in replies:
            return [
                self.call([with_source(command)])[0] if reply is errors.NoScriptError else reply
                for command, reply in zip(self.commands, replies, strict=True)
            ]
        return replies

    def _send_again(self, error: Exception) -> None:
        if not (self.may_repeat and isinstance(error, errors.ConnectionError)):
            raise self.server.failure(error) from error
        self.may_repeat = False
        self.connection.disconnect()
        self.send(self.commands)


Call = tuple[Server, Command]


def pack(commands: Sequence[Command]) -> list[bytes]:
    return [b"".join(map(cast(Any, pack_command), commands))]


def by_server(calls: Sequence[Call]) -> dict[Server, list[Command]]:
    pipelines: dict[Server, list[Command]] = {}
    for server, command in calls:
        pipelines.setdefault(server, []).append(command)
    return pipelines


def exchange(calls: Sequence[Call]) -> list[Any]:
    """Send to every server before reading from any, so the wait is that of the slowest."""
    if len(calls) == 1:
        with Session(calls[0][0]) as session:
            return session.call((calls[0][1],))
    with ExitStack() as stack:
        sessions = []
        for server, commands in by_server(calls).items():
            sessions.append(stack.enter_context(Session(server)))
            sessions[-1].send(commands)
        replies = {session.server: iter(session.receive()) for session in sessions}
    return [next(replies[server]) for server, _ in calls]

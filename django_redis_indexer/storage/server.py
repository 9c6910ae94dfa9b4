"""Calls to one Redis server: scripts, pooled connections, short timeouts and a circuit breaker.

This uses redis-py's connections and not its client. The client takes twice as long for a call,
and its retries can apply a MULTI twice.
"""

import os
import re
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from hashlib import sha1
from importlib.resources import files
from typing import Any, Self

from hiredis import pack_command
from redis import exceptions as errors

from ..exceptions import IndexUnavailable

Argument = str | bytes | int | float
Command = tuple[Any, ...]
MAX_ARGUMENTS = 3900  # The limit for one command. ElastiCache Serverless takes no more than 3,999.

# A script is given one key and makes the names of the partition's others from it. Dragonfly allows
# that only after this first line, which is a plain comment to Redis.
_FLAGS = "--!df flags=allow-undeclared-keys"

_sources: dict[str, str] = {}


class Raw(tuple[Any, ...]):
    """A command whose reply is left as bytes."""

    __slots__ = ()


class Script:
    """A file in a package's ``lua`` folder.

    Redis has no require(), so the files that a script requires are put before it, each in a
    function of its own. "engine/guard" names a file in another package.
    """

    def __init__(self, package: str, name: str, raw: bool = False) -> None:
        self.kind = Raw if raw else tuple
        modules: dict[str, str] = {}
        main = _linked(package, name, modules)
        source = "\n".join([_FLAGS, *modules.values(), main])
        self.sha = sha1(source.encode(), usedforsecurity=False).hexdigest()
        _sources[self.sha] = source

    def __call__(self, key: str, *args: object) -> Command:
        return self.kind(("EVALSHA", self.sha, 1, key, *args))


def _linked(package: str, name: str, modules: dict[str, str]) -> str:
    """Return a file's code, and add to ``modules`` that of the files which it requires."""

    def require(found: re.Match[str]) -> str:
        home = f"django_redis_indexer.{found[1]}" if found[1] else package
        if (variable := f"required_{found[2]}") not in modules:
            code = _linked(home, found[2], modules)
            modules[variable] = f"local {variable} = (function()\n{code}end)()"
        return variable

    source = (files(package) / "lua" / f"{name}.lua").read_text("utf-8")
    return re.sub(r'require\("(?:(\w+)/)?(\w+)"\)', require, source)


def with_source(command: Command) -> Command:
    """Return the EVAL for an EVALSHA that the server did not know. Running it caches the script."""
    return type(command)(("EVAL", _sources[command[1]], *command[2:]))


BREAKER_SECONDS = 30
_REDIRECTS = (errors.AskError, errors.TryAgainError, errors.ExecAbortError)
_GONE = re.compile("non local key|WRONGTYPE")
# A key of another type, or Lua or a command tripping over a value that is missing or malformed.
_DAMAGE = re.compile(
    "WRONGTYPE|value is not an integer|arguments must be strings or integers|bad argument #"
    "|attempt to (index|compare|concatenate|get length of|perform arithmetic on)"
)
_CERTIFICATE_HINT = (
    " The server was reached by its address, which its certificate does not list. Name the host in"
    " URL, and have a cluster or Sentinel announce host names. If it cannot, set"
    ' "ssl_check_hostname": False in OPTIONS, which accepts any certificate of a trusted authority.'
)
_REFUSALS = ("OOM", "NOREPLICAS", "MISCONF")
# redis-py takes the code off a reply for which it has a class.
_CODES: dict[type[Exception], str] = {
    errors.OutOfMemoryError: "OOM",
    errors.ReadOnlyError: "READONLY",
    errors.BusyLoadingError: "LOADING",
}
_CODE = re.compile(
    r"""(?: Error\ running\ script\ .*?@user_script:\ ?\d+:\ -  # How Redis 6.2 wraps a script's.
          | Transaction\ discarded\ because\ of:\ -?            # EXEC itself was refused.
        )? ([A-Z]{3,})\ """,
    re.VERBOSE,
)

# How many times each address has been told to reconnect. A connection made before the last time is
# not used again. The count is by address, since short and long timeouts each have their own Server.
_reconnects: defaultdict[str, int] = defaultdict(int)


class RedisFailure(IndexUnavailable):
    """A call failed. ``moved`` means that the keys are elsewhere or gone, so look them up again."""

    def __init__(self, message: str, moved: bool = False, code: str = "") -> None:
        super().__init__(message)
        self.moved = moved
        self.code = code  # As error_code() gives it.

    @property
    def full(self) -> bool:
        return self.code == "OOM"

    @property
    def refused(self) -> bool:
        """The server is up, but takes no writes: it is full, lacks replicas or cannot save."""
        return self.code in _REFUSALS


def error_code(error: Exception) -> str:
    """Return the code that says why Redis refused a command, such as "OOM", or else ""."""
    if type(error) in _CODES:
        return _CODES[type(error)]
    found = _CODE.match(str(error)) if isinstance(error, errors.ResponseError) else None
    return found[1] if found else ""


def shows_damage(error: Exception) -> bool:
    """Tell whether a write failed for what its keys hold, and not because the server refused it."""
    return bool(_DAMAGE.search(str(error)))


def can_repeat(commands: Sequence[Command], error: BaseException) -> bool:
    """Tell whether to use a new connection for a call that failed on one which had been idle.

    A server closes an idle connection, and a NAT forgets it, so that it times out. But a slow
    server times out too, and would apply a MULTI twice.
    """
    is_dropped = isinstance(error, errors.ConnectionError | errors.TimeoutError)
    return is_dropped and ("EXEC",) not in commands


class Server:
    def __init__(self, address: str, connection_class: type[Any], options: dict[str, Any]) -> None:
        self.address = address  # Free of credentials, so safe to show.
        self.connection_class = connection_class
        self.options = options
        # Each connection, with the value of ``reconnects`` when it was made.
        self.idle: list[tuple[int, Any]] = []
        self.is_breaker_open = False
        self.last_wanted = 0.0  # When a caller last found the breaker open.
        self.pid = os.getpid()

    def call(self, *command: object) -> Any:
        """Run one command that is safe to repeat."""
        with Session(self) as session:
            return session.call([command])[0]

    def call_raw(self, *command: object) -> Any:
        with Session(self) as session:
            return session.call([Raw(command)])[0]

    def info(self) -> dict[str, str]:
        """Return the fields of INFO, or none if the server or its ACL will not give them."""
        try:
            lines = self.call("INFO").splitlines()
        except RedisFailure as failure:
            if isinstance(failure.__cause__, errors.ResponseError):
                return {}
            raise
        fields = dict(line.split(":", 1) for line in lines if ":" in line)
        if fields.get("role") == "slave":  # A process that only reads is never told READONLY.
            self.reconnect()
        return fields

    @property
    def reconnects(self) -> int:
        return _reconnects[self.address]

    def reconnect(self) -> None:
        """Have every later call to this address, blocking or async, use a new connection.

        After a failover the host name may lead to the new master, while open sockets still lead
        to the old one. Calls in flight are left to finish. Any thread may call this.
        """
        _reconnects[self.address] += 1
        self.close()

    def pooled(self, reconnects_now: int) -> Any:
        """Take an idle connection that was made since the last reconnect(), or return None."""
        try:
            reconnects, connection = self.idle.pop()
            while reconnects != reconnects_now:
                connection.disconnect()
                reconnects, connection = self.idle.pop()
        except IndexError:
            return None
        return connection

    def check_breaker(self) -> None:
        """Raise if the breaker is open. Every call starts here, so this also detects a fork."""
        # Not os.register_at_fork(): uWSGI forks in C, and runs no Python hooks.
        if self.pid != os.getpid():
            # The sockets are the parent's, and so is the thread that would close the breaker.
            self.idle, self.is_breaker_open = [], False
            self.pid = os.getpid()
        if self.is_breaker_open:
            self.last_wanted = time.monotonic()
            raise RedisFailure(f"Redis at {self.address} timed out and has not answered since.")

    def failure(self, error: Exception) -> RedisFailure:
        """Convert a redis-py error.

        Only a timeout opens the breaker, since other errors fail fast.
        """
        if isinstance(error, errors.TimeoutError) and not self.is_breaker_open:
            self.is_breaker_open, self.last_wanted = True, time.monotonic()
            threading.Thread(
                target=self._wait_for_answer, name="redis-indexer-breaker", daemon=True
            ).start()
        code = error_code(error)
        if code == "READONLY":
            self.reconnect()
        redirected = code == "READONLY" or (isinstance(error, _REDIRECTS) and code not in _REFUSALS)
        moved = redirected or bool(_GONE.search(str(error)))
        hint = _CERTIFICATE_HINT if "IP address mismatch" in str(error) else ""
        return RedisFailure(f"Redis at {self.address} failed: {error}{hint}", moved, code)

    def _wait_for_answer(self) -> None:
        """Wait for the server in the background, so that no later caller pays for a timeout."""
        try:
            while time.monotonic() < self.last_wanted + BREAKER_SECONDS and self._times_out():
                time.sleep(0.05)
        finally:
            self.is_breaker_open = False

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
                self.idle.pop()[1].disconnect()


class Session:
    """One connection, held for as long as a pipeline or a WATCH needs it.

    A pooled connection may have been dropped while it was idle. The first call is then sent again
    on a new one, so it must be safe to repeat. One with an EXEC fails instead.
    """

    __slots__ = ("commands", "connection", "may_repeat", "reconnects", "server")

    def __init__(self, server: Server) -> None:
        server.check_breaker()
        self.server, self.reconnects = server, _reconnects[server.address]
        pooled = server.pooled(self.reconnects)
        self.connection = pooled or server.connection_class(**server.options)
        self.may_repeat = pooled is not None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        # After an error, the connection may hold unread replies or a WATCH.
        if kind is None and self.reconnects == _reconnects[self.server.address]:
            self.server.idle.append((self.reconnects, self.connection))
        else:
            self.connection.disconnect()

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
        if not (self.may_repeat and can_repeat(self.commands, error)):
            raise self.server.failure(error) from error
        self.may_repeat = False
        self.connection.disconnect()
        self.server.reconnect()  # The other pooled connections have been idle for longer.
        self.reconnects = self.server.reconnects
        self.send(self.commands)


# A command for a server, or None and a blocking function, which runs while Redis works.
Call = tuple[Server, Command] | tuple[None, Callable[[], Any]]


def pack(commands: Sequence[Command]) -> list[bytes]:
    return [b"".join(map(pack_command, commands))]


def by_server(calls: Sequence[Call]) -> dict[Any, list[Any]]:
    pipelines: dict[Any, list[Any]] = {}
    for server, command in calls:
        pipelines.setdefault(server, []).append(command)
    return pipelines


def exchange(calls: Sequence[Call]) -> list[Any]:
    """Send to every server before reading from any, so the wait is that of the slowest."""
    if len(calls) == 1 and (only := calls[0])[0]:
        with Session(only[0]) as session:
            return session.call((only[1],))
    pipelines, sessions = by_server(calls), []
    functions = pipelines.pop(None, ())
    with ExitStack() as stack:
        for server, commands in pipelines.items():
            sessions.append(stack.enter_context(Session(server)))
            sessions[-1].send(commands)
        replies: dict[Any, Any] = {None: iter([function() for function in functions])}
        replies |= {session.server: iter(session.receive()) for session in sessions}
    return [next(replies[server]) for server, _ in calls]

"""Find out whether a server takes the library's commands, before an index depends on them."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from secrets import token_hex

from redis.exceptions import NoPermissionError, ResponseError

from ..exceptions import IndexUnavailable
from .server import Command, RedisFailure, Script, Server, Session, with_source

_TRIAL = Script(__package__, "trial")


def try_commands(partitions: Iterable[tuple[Server, str]]) -> None:
    """Raise IndexUnavailable if a server refuses one. Each server takes two round trips."""
    for server, partition_key in dict(partitions).items():
        key = f"{partition_key}:lease:trial:{token_hex(8)}"  # Clean-up leaves lease keys alone.
        script = _TRIAL(key)
        with Session(server) as session:
            with _explained(server, "a command that the library needs"):
                *_, refused = session.call([*_plain_commands(key), with_source(script), script])
            if refused:
                names, reason = ", ".join(name for name, _ in refused), refused[0][1]
                raise _refusal(server, f"commands that the library needs ({names})", reason)
            with _explained(server, "scripts inside MULTI, which every write needs"):
                *_, (reply,) = session.call([("MULTI",), with_source(script), ("EXEC",)])
                if isinstance(reply, Exception):
                    raise server.failure(reply) from reply
                if reply:
                    raise _refusal(server, f"{reply[0][0]} in a script inside MULTI", reply[0][1])


def _plain_commands(key: str) -> list[Command]:
    """Return the commands that are sent outside scripts. A full Redis refuses the first."""
    return [
        ("MSET", key, 0),
        ("INCR", key),
        ("EXPIRE", key, 10),
        ("UNLINK", key),
        ("LRANGE", key, 0, 0),
        ("ZRANDMEMBER", key, 1),
        ("HSCAN", key, 0),
        ("ZSCAN", key, 0),
        ("SCAN", 0, "MATCH", key, "COUNT", 1),
        ("PING",),
        ("WATCH", f"{key}:watched"),
    ]


@contextmanager
def _explained(server: Server, what: str) -> Iterator[None]:
    """Report a refused command as such. Temporary failures, as of a full server, pass unchanged."""
    try:
        yield
    except RedisFailure as failure:
        may_pass = failure.refused or failure.moved or failure.code == "BUSY"
        is_refusal = type(failure.__cause__) in (ResponseError, NoPermissionError) and not may_pass
        if is_refusal or failure.code == "NOPERM":  # The latter is how an ACL refuses EXEC.
            raise _refusal(server, what, failure.__cause__) from failure
        raise


def _refusal(server: Server, what: str, reason: object) -> IndexUnavailable:
    return IndexUnavailable(f"Redis at {server.address} refuses {what}: {reason}")

"""Lua scripts, kept in files beside the Python that calls them."""

from hashlib import sha1
from importlib.resources import files
from typing import Any

Command = tuple[Any, ...]

# A script is given one key and makes the names of the partition's others from it. Dragonfly allows
# that only after this first line, which is a plain comment to Redis.
_FLAGS = "--!df flags=allow-undeclared-keys"

_sources: dict[str, str] = {}


class Raw(tuple[Any, ...]):
    """A command whose reply is left as bytes."""

    __slots__ = ()


class Script:
    """The named files of a package's ``lua`` folder, joined into one script.

    A name such as "sync/structures" is that of a file in a package beside it.
    """

    def __init__(self, package: str, *names: str, raw: bool = False) -> None:
        self.kind = Raw if raw else tuple
        source = "\n".join([_FLAGS, *(_read(package, name) for name in names)])
        self.sha = sha1(source.encode(), usedforsecurity=False).hexdigest()
        _sources[self.sha] = source

    def __call__(self, key: str, *args: Any) -> Command:
        return self.kind(("EVALSHA", self.sha, 1, key, *args))


def _read(package: str, name: str) -> str:
    other, _, name = name.rpartition("/")
    home = f"{package.rpartition('.')[0]}.{other}" if other else package
    return (files(home) / "lua" / f"{name}.lua").read_text("utf-8")


def with_source(command: Command) -> Command:
    """Return the EVAL for an EVALSHA that the server did not know. Running it caches the script."""
    return type(command)(("EVAL", _sources[command[1]], *command[2:]))

"""What a `Child` runs: it sets Django up, makes its side, and then does as it is asked."""

import gc
import pkgutil
import sys
from contextlib import ExitStack
from importlib import import_module
from multiprocessing.connection import Connection
from pathlib import Path

from django.db import connection

import django_redis_indexer

from .environment import set_up_django

NOT_READING = {"contrib", "management", "migrations", "templatetags", "testing"}
LATE = ("numpy", "encodings.idna")  # The second comes with the first socket.


def import_everything():
    """A first query would otherwise be timed with whatever it is the first to import."""
    found = pkgutil.iter_modules(django_redis_indexer.__path__)
    for name in sorted({each.name for each in found if each.ispkg} - NOT_READING):
        package = import_module(f"django_redis_indexer.{name}")
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            import_module(module.name)
    for name in LATE:
        import_module(name)
    connection.ops.compiler("SQLCompiler")


def main():
    pipe = Connection(int(sys.argv[1]))
    databases, url, settings = pipe.recv()
    set_up_django(databases, url, **settings)
    kind, servers = pipe.recv()  # Only now, because a side's module imports models.
    import_everything()
    with ExitStack() as cleanup:
        side = kind(servers, cleanup)
        gc.freeze()  # As the parent does before it measures.
        pipe.send(Path(django_redis_indexer.__file__).resolve().parent)
        while request := pipe.recv():
            function, args = request
            pipe.send(function(side, *args))


if __name__ == "__main__":
    main()

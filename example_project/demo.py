"""Load real cities, index them, and time some queries. Nothing is kept afterwards."""

import _thread
import argparse
import os
import shutil
import signal
import sys
import tempfile
import threading
from contextlib import ExitStack, suppress
from pathlib import Path

import django
from django.core.management import call_command
from django.core.servers.basehttp import ThreadedWSGIServer, WSGIRequestHandler
from django.core.wsgi import get_wsgi_application
from django.db import connections

from django_redis_indexer.testing.server import HOST, RedisServer


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python run.py demo", description=__doc__)
    add = parser.add_argument
    add("--full", action="store_true", help="load all 234,908 places, not the 34,006 cities")
    add("--largest", type=int, metavar="N", help="load only the N largest, to start sooner")
    add("--tor", action="store_true", help="load IP ranges by country from Debian's tor-geoipdb")
    add("--serve", action="store_true", help="then serve the example site until Ctrl-C")
    add("--port", type=int, default=8000, help="the site's port; 0 picks one (default: 8000)")
    options = parser.parse_args()
    if options.largest is not None and options.largest < 1:
        parser.error(f"--largest must be 1 or more, not {options.largest}")
    return options


def listen(port):
    try:
        return ThreadedWSGIServer((HOST, port), WSGIRequestHandler)
    except (OSError, OverflowError) as error:
        sys.exit(f"Cannot serve on port {port}: {error}. Choose another with --port.")


def start_redis(cleanup):
    if shutil.which("redis-server"):
        url = cleanup.enter_context(RedisServer()).url
        print(f"Redis: a private redis-server at {url}")
        return url
    print("Redis: memory://, an imitation in Python, because redis-server is not on PATH.")
    print("       The answers are the same, but the times are many times longer.")
    return "memory://"


def start_django(cleanup):
    database = Path(cleanup.enter_context(tempfile.TemporaryDirectory()), "demo.sqlite3")
    os.environ["DJANGO_SETTINGS_MODULE"] = "example_project.settings"
    os.environ["EXAMPLE_DATABASE"] = str(database)
    os.environ["EXAMPLE_REDIS_URL"] = start_redis(cleanup)
    print(f"SQLite: {database}")
    django.setup()
    cleanup.callback(connections.close_all)
    call_command("migrate", verbosity=0)


def serve(server):
    server.set_app(get_wsgi_application())
    print(f"Serving the site at http://{HOST}:{server.server_port}/ until Ctrl-C.")
    with suppress(KeyboardInterrupt):
        server.serve_forever()


def run(options):
    with ExitStack() as cleanup:
        # First, so that a port in use is reported before the wait and not after it.
        server = options.serve and cleanup.enter_context(listen(options.port))
        start_django(cleanup)
        smallest = 500 if options.full else 15000
        call_command("load_data", min_population=smallest, largest=options.largest, tor=options.tor)

        from example_project import tour  # It imports models, so Django must be set up.

        tour.show()
        if server:
            serve(server)
        else:
            print("Next: `python run.py demo --serve` serves a site over the same data.")


def interrupt_again(dropped):
    """Python drops an exception that is raised in a finalizer, where Ctrl-C may happen to land."""
    if dropped.exc_type is KeyboardInterrupt:
        threading.Timer(0.05, _thread.interrupt_main).start()
    else:
        sys.__unraisablehook__(dropped)


def main():
    options = parse_arguments()
    # Some names have letters that a terminal's encoding may lack.
    sys.stdout.reconfigure(errors="replace", line_buffering=True)
    # Clean up after `kill` and a closed terminal, as after Ctrl-C.
    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), signal.default_int_handler)
    sys.unraisablehook = interrupt_again
    try:
        run(options)
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()

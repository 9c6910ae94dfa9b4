"""Ways for a `RedisServer` to fail."""

import os
import signal
from contextlib import contextmanager


def kill(server):
    """Kill the server with SIGKILL. `server.start()` brings it back on the same port."""
    server.process.kill()
    server.process.wait()


def hang(server):
    """Freeze the server: connections still open, but nothing is answered."""
    server.process.send_signal(signal.SIGSTOP)
    # Signals are asynchronous, and the caller's next command must not slip through.
    os.waitpid(server.process.pid, os.WUNTRACED)


def resume(server):
    server.process.send_signal(signal.SIGCONT)


@contextmanager
def hung(server):
    hang(server)
    try:
        yield
    finally:
        resume(server)


@contextmanager
def stopped(server):
    server.stop()
    yield
    server.start()


@contextmanager
def flushed(server):
    with server.client() as client:
        client.flushall()
    yield


@contextmanager
def full(server):
    with server.client() as client:
        client.config_set("maxmemory", 1)
        yield
        client.config_set("maxmemory", 0)

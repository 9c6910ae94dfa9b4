"""The bytes that this process receives from Redis, whatever other processes fetch meanwhile.

PostgreSQL's replies come through libpq, and a child's orders through a pipe, so all that Python's
sockets receive is from Redis.
"""

import socket
import threading
from functools import cache

received = 0
lock = threading.Lock()


@cache
def start_counting():
    socket.socket.recv = counted(socket.socket.recv, len)
    socket.socket.recv_into = counted(socket.socket.recv_into, int)


def counted(method, size_of):
    def receive(*args):
        global received
        result = method(*args)
        with lock:
            received += size_of(result)
        return result

    return receive

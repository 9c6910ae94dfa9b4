import socket
from contextlib import suppress

import hiredis

from .base import HOST
from .relay import chunks, in_background, send


class RefusingProxy:
    """
    A proxy, at `.url`, that refuses each script inside MULTI while `.error` is set.

    The error is in the reply to EXEC, or with `.at_once` in the reply to the script itself.
    """

    def __init__(self, port):
        self.target_port, self.error, self.at_once = port, None, False

    def __enter__(self):
        self.listener = socket.create_server((HOST, 0))
        self.url = f"redis://{HOST}:{self.listener.getsockname()[1]}/0"
        in_background(self._serve)
        return self

    def __exit__(self, *_):
        with self.listener, suppress(OSError):
            self.listener.shutdown(socket.SHUT_RDWR)

    def _serve(self):
        with suppress(OSError):
            while True:
                in_background(self._relay, self.listener.accept()[0])

    def _relay(self, client):
        with client, socket.create_connection((HOST, self.target_port)) as server:
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            requests = in_background(send, server, self._requests(client))
            send(client, chunks(server))
            requests.join()

    def _requests(self, client):
        reader, in_multi = hiredis.Reader(), False
        for data in chunks(client):
            reader.feed(data)
            while command := reader.gets():
                in_multi = command[0] == b"MULTI" or (in_multi and command[0] != b"EXEC")
                if self.error and in_multi and command[0].startswith(b"EVAL"):
                    name = "REFUSED" if self.at_once else "EVAL"
                    command = [name, "return {err = ARGV[1]}", 0, self.error]
                yield hiredis.pack_command(tuple(command))

import socket
import subprocess
import sys
from pathlib import Path

from .base import HOST, Service


class DelayProxy(Service):
    """
    A TCP proxy, at `.port`, that makes each round trip to the loopback `port` take `seconds` more.

    It has a process of its own, so it does not compete for the caller's interpreter lock.
    Relaying has a cost too, which `seconds=0` shows.
    """

    def __init__(self, port, seconds):
        if seconds < 0:
            raise ValueError(f"A delay cannot be negative: {seconds}.")
        super().__init__()
        self.target_port = port
        self.seconds = seconds

    def point_at(self, port):
        """Do what a change of DNS does: new connections go to `port`, and open ones stay."""
        self.target_port = port
        self._tell(port)

    def forget(self):
        """Do what a NAT does to idle connections: drop their requests, and tell neither end."""
        self._tell("forget")

    def trips(self):
        """Return the number of round trips so far."""
        return self._tell(self.target_port)

    def _tell(self, line):
        print(line, file=self.process.stdin, flush=True)
        return int(self.process.stdout.readline())

    def _start(self):
        with socket.create_server((HOST, 0)) as listener:
            self.port = listener.getsockname()[1]
            args = map(str, [listener.fileno(), self.target_port, self.seconds])
            self.process = subprocess.Popen(
                [sys.executable, "-I", Path(__file__).with_name("relay.py"), *args],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
                pass_fds=[listener.fileno()],
            )
        self._cleanup.enter_context(self.process)
        self._cleanup.callback(self.process.kill)

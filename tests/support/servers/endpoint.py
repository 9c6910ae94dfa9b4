from .base import HOST, Service, wait_until
from .node import RedisNode
from .proxy import DelayProxy


class RedisEndpoint(Service):
    """One address that leads to whichever server is `master`, as a managed service's name does."""

    def __init__(self):
        super().__init__()
        self.master, self.spare = RedisNode(), RedisNode()

    @property
    def url(self):
        return f"redis://{HOST}:{self.proxy.port}/0"

    def client(self, **options):
        """Return a client of the server that is master now."""
        return self.master.client(**options)

    def replicate(self):
        """Have the spare follow the master, and wait until it has loaded the master's data."""
        if not self.spare.running:
            self.spare.start()
        self.spare.call("REPLICAOF", HOST, self.master.port)
        wait_until(
            lambda: self.spare.call("INFO")["master_link_status"] == "up", "the replica to load"
        )

    def cut_replication(self):
        """From now on the spare lags."""
        self.spare.call("REPLICAOF", "NO", "ONE")

    def switch(self):
        """Send new connections to the spare, which becomes the master. Open ones stay."""
        self.master, self.spare = self.spare, self.master
        self.proxy.point_at(self.master.port)

    def _start(self):
        for node in (self.master, self.spare):
            self._cleanup.enter_context(node)
        self.proxy = self._cleanup.enter_context(DelayProxy(self.master.port, 0))

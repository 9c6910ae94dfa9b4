import redis

from .base import HOST, Service, wait_until
from .node import RedisNode


class SentinelNode(RedisNode):
    """A sentinel, guarded by the same credentials as the servers it watches."""

    def watch(self, service, master, quorum, down_after):
        """Write the configuration file, which a sentinel cannot start without."""
        lines = [
            f"monitor {service} {HOST} {master.port} {quorum}",
            f"down-after-milliseconds {service} {int(down_after * 1000)}",
            f"failover-timeout {service} 5000",
        ]
        if self.username:
            lines += [f"auth-user {service} {self.username}", f"sentinel-user {self.username}"]
        if self.password:
            lines += [f"auth-pass {service} {self.password}", f"sentinel-pass {self.password}"]
        text = "".join(f"sentinel {line}\n" for line in lines)
        (self.directory / "sentinel.conf").write_text(text)

    def _arguments(self):
        return ["sentinel.conf", *super()._arguments(), "--sentinel"]


class RedisSentinel(Service):
    """
    A master, a replica and the sentinels that watch them.

    `extra_args` go to the two servers, `security` (`username`, `password`, `tls`) to every node.
    """

    service = "indexes"

    def __init__(self, *extra_args, sentinels=3, down_after=1.0, **security):
        super().__init__()
        self.down_after = down_after
        self.nodes = [RedisNode(*extra_args, **security) for _ in range(2)]
        self.sentinels = [SentinelNode(**security) for _ in range(sentinels)]

    @property
    def url(self):
        addresses = ",".join(sentinel.address for sentinel in self.sentinels)
        return f"redis+sentinel://{addresses}/{self.service}"

    @property
    def options(self):
        """What redis-py's `Sentinel` needs besides the addresses."""
        options = self.nodes[0].client_options
        return options | {"sentinel_kwargs": dict(options)} if options else {}

    @property
    def master(self):
        port = self._master_port(self._running[0])
        return next(node for node in self.nodes if node.port == port)

    @property
    def replica(self):
        master = self.master
        return next(node for node in self.nodes if node is not master)

    def client(self, **options):
        """Return a client of the node that is master now."""
        return self.master.client(**options)

    def failover(self):
        """
        Force a failover and return the new master.

        The old one goes on accepting writes, which are lost, until `wait_for_replica()`.
        """
        replica = self.replica
        wait_until(self._request_failover, "a sentinel to accept the failover")
        return self._wait_for_promotion(replica)

    def kill_master(self):
        """Kill the master, wait until the sentinels have promoted the replica, and return it."""
        replica = self.replica
        self.master.stop()
        return self._wait_for_promotion(replica)

    def restart(self, node):
        """Start a server again, killing it first if it runs."""
        node.stop()
        node.start()
        self.wait_for_replica()

    def wait_for_replica(self):
        """Make the other node follow the master, and wait until it has every write made so far."""
        # The sentinels would demote a former master themselves, but only after eight seconds.
        self.replica.call("REPLICAOF", HOST, self.master.port)
        self.master.wait_for_replica()

    @property
    def _running(self):
        return [sentinel for sentinel in self.sentinels if sentinel.running]

    def _master_port(self, sentinel):
        return int(sentinel.call("SENTINEL", "GET-MASTER-ADDR-BY-NAME", self.service)[1])

    def _request_failover(self):
        try:
            return self._running[0].call("SENTINEL", "FAILOVER", self.service)
        except redis.ResponseError as error:
            if str(error).startswith(("NOGOODSLAVE", "INPROG")):
                return False
            raise

    def _wait_for_promotion(self, node):
        wait_until(
            lambda: all(self._master_port(sentinel) == node.port for sentinel in self._running),
            "every sentinel to name the new master",
        )
        return node

    def _start(self):
        master, replica = (self._cleanup.enter_context(node) for node in self.nodes)
        replica.call("REPLICAOF", HOST, master.port)
        # Sentinels look for replicas when they start, and then only every ten seconds.
        master.wait_for_replica()
        for sentinel in self.sentinels:
            sentinel.watch(self.service, master, len(self.sentinels) // 2 + 1, self.down_after)
            self._cleanup.enter_context(sentinel)
        wait_until(self._acquainted, "the sentinels to find each other and the replica")

    def _acquainted(self):
        views = [sentinel.call("INFO")["master0"] for sentinel in self.sentinels]
        return all(view["slaves"] and view["sentinels"] == len(views) for view in views)

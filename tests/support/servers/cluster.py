import itertools

import redis

from .base import HOST, Service, free_port, wait_until
from .node import RedisNode

SLOTS = 16384


class ClusterNode(RedisNode):
    def __init__(self, *extra_args, **security):
        super().__init__(*extra_args, **security)
        self.bus_port = free_port()

    @property
    def id(self):
        return self.call("CLUSTER", "MYID")

    @property
    def is_master(self):
        return self.call("INFO")["role"] == "master"

    def slot_map(self):
        """Return this node's view of the cluster: sorted (first slot, last slot, master's port)."""
        ranges = self.call("CLUSTER", "SLOTS")
        return sorted((first, last, master[1]) for first, last, master, *_ in ranges)

    def _arguments(self):
        cluster = ["--cluster-enabled", "yes", "--cluster-port", str(self.bus_port)]
        return [*super()._arguments(), *cluster]


class RedisCluster(Service):
    """
    Three masters that share the slots evenly, each with a replica if `replicas` is true.

    `extra_args` and `security` (`username`, `password`, `tls`) go to every `RedisNode`.
    """

    def __init__(self, *extra_args, replicas=False, node_timeout=1.0, **security):
        super().__init__()
        args = ["--cluster-node-timeout", str(int(node_timeout * 1000)), *extra_args]
        self.nodes = [ClusterNode(*args, **security) for _ in range(6 if replicas else 3)]

    @property
    def url(self):
        return "redis+cluster://" + ",".join(node.address for node in self.nodes)

    @property
    def options(self):
        """What redis-py needs besides `url`."""
        return self.nodes[0].client_options

    @property
    def masters(self):
        return [node for node in self._running if node.is_master]

    def client(self, **options):
        return redis.RedisCluster(HOST, self._running[0].port, **(self.options | options))

    def slot_of(self, key):
        return self._running[0].call("CLUSTER", "KEYSLOT", key)

    def master_of(self, slot):
        ranges = self._running[0].slot_map()
        return self._at(next(port for first, last, port in ranges if first <= slot <= last))

    def replica_of(self, master):
        followers = (n for n in self._running if n.call("INFO").get("master_port") == master.port)
        replica = next(followers, None)
        if replica is None:
            raise ValueError(f"{master.address} has no replica: use RedisCluster(replicas=True).")
        return replica

    def migrate_slot(self, slot, target=None, after_each_key=None):
        """
        Move a slot to `target` (by default another master) one key at a time, and return it.

        `after_each_key(key)` is called while the slot is split between the two.
        """
        source = self.master_of(slot)
        target = target or next(node for node in self.masters if node is not source)
        target.call("CLUSTER", "SETSLOT", slot, "IMPORTING", source.id)
        source.call("CLUSTER", "SETSLOT", slot, "MIGRATING", target.id)
        with source.client() as client:
            while keys := client.execute_command("CLUSTER", "GETKEYSINSLOT", slot, 1):
                login = ["AUTH2", target.username or "default", target.password]
                move = ["MIGRATE", HOST, target.port, "", 0, 10_000]
                client.execute_command(*move, *(login if target.password else []), "KEYS", *keys)
                if after_each_key:
                    after_each_key(keys[0])
        # The target goes first, or the two would redirect clients to each other.
        for node in sorted(self.masters, key=lambda node: node is not target):
            node.call("CLUSTER", "SETSLOT", slot, "NODE", target.id)
        self.wait_until_healthy()
        return target

    def kill_master(self, master):
        """Kill a master, wait until its replica has taken over, and return that replica."""
        replica = self.replica_of(master)
        master.stop()
        wait_until(lambda: replica.is_master, "the replica to be promoted")
        self.wait_until_healthy()
        return replica

    def restart(self, node):
        """Start a node again, killing it first if it runs. A replaced master becomes a replica."""
        node.stop()
        node.start()
        self.wait_until_healthy()
        self.wait_for_replicas()

    def wait_until_healthy(self):
        wait_until(self._healthy, "the nodes to agree on who serves each slot")

    def wait_for_replicas(self):
        """Wait until the replicas have every write made so far."""
        for node in self._running:
            if port := node.call("INFO").get("master_port"):
                self._at(port).wait_for_replica()

    @property
    def _running(self):
        return [node for node in self.nodes if node.running]

    def _at(self, port):
        return next(node for node in self.nodes if node.port == port)

    def _healthy(self):
        first, *others = (node.slot_map() for node in self._running)
        return (
            all(view == first for view in others)
            and all(self._at(port).running for _, _, port in first)
            and all("cluster_state:ok" in node.call("CLUSTER", "INFO") for node in self._running)
        )

    def _start(self):
        for epoch, node in enumerate(self.nodes, 1):
            self._cleanup.enter_context(node)
            node.call("CLUSTER", "SET-CONFIG-EPOCH", epoch)
        for i, node in enumerate(self.nodes[:3]):
            node.call("CLUSTER", "ADDSLOTSRANGE", SLOTS * i // 3, SLOTS * (i + 1) // 3 - 1)
        for node, other in itertools.combinations(self.nodes, 2):
            node.call("CLUSTER", "MEET", HOST, other.port, other.bus_port)
        self.wait_until_healthy()
        for master, replica in zip(self.nodes, self.nodes[3:], strict=False):
            replica.call("CLUSTER", "REPLICATE", master.id)
        self.wait_for_replicas()
        wait_until(self._replicas_are_known, "every node to learn of the replicas")

    def _replicas_are_known(self):
        # Masters vote only for a node that they know to be a replica.
        counts = {node.call("CLUSTER", "NODES").count("slave") for node in self.nodes}
        return counts == {len(self.nodes) - 3}

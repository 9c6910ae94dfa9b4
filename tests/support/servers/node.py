from django_redis_indexer.testing.server import RedisServer

from .base import HOST, wait_until
from .tls import certificate

# By default a master waits five seconds for more replicas before it sends them its data.
# It also pings them every ten, and a replica that has received nothing is never promoted.
REPLICATION = ["--repl-diskless-sync-delay", "0", "--repl-ping-replica-period", "1"]


class RedisNode(RedisServer):
    """
    A `RedisServer` that may ask for a password, an ACL user and TLS.

    With a `username`, the default user is switched off. With `tls`, no plain port is open.
    `url` holds no credentials: they are in `options`, which suit `REDIS_INDEXER["OPTIONS"]`.
    """

    def __init__(self, *extra_args, username=None, password=None, tls=False):
        if username and not password:
            raise ValueError("An ACL user needs a password.")
        super().__init__(*extra_args)
        self.username = username
        self.password = password
        self.tls = tls

    @property
    def address(self):
        return f"{HOST}:{self.port}"

    @property
    def url(self):
        return f"{'rediss' if self.tls else 'redis'}://{self.address}/0"

    @property
    def options(self):
        """What redis-py needs besides `url`."""
        options = {
            "username": self.username,
            "password": self.password,
            "ssl_ca_certs": certificate()[0] if self.tls else None,
        }
        return {name: value for name, value in options.items() if value}

    @property
    def client_options(self):
        """What redis-py needs besides the host and port."""
        return self.options | ({"ssl": True} if self.tls else {})

    def client(self, **options):
        return super().client(**(self.client_options | options))

    def call(self, *command):
        """Run one command on a connection of its own."""
        with self.client(decode_responses=True, protocol=2) as client:
            return client.execute_command(*command)

    def wait_for_replica(self):
        """Wait until a replica has acknowledged all that this master holds now."""
        offset = self.call("INFO")["master_repl_offset"]

        def caught_up():
            replica = self.call("INFO").get("slave0", {})
            return replica.get("state") == "online" and replica["offset"] >= max(offset, 1)

        wait_until(caught_up, "the replica to catch up")

    def _arguments(self):
        return [
            *super()._arguments(),
            *REPLICATION,
            *self._auth_arguments(),
            *self._tls_arguments(),
        ]

    def _auth_arguments(self):
        if self.username:
            return [
                *("--user", "default", "off"),
                *("--user", self.username, "on", f">{self.password}", "~*", "&*", "+@all"),
                *("--masteruser", self.username, "--masterauth", self.password),
            ]
        if self.password:
            return ["--requirepass", self.password, "--masterauth", self.password]
        return []

    def _tls_arguments(self):
        if not self.tls:
            return []
        cert, key = certificate()
        return [
            *("--port", "0", "--tls-port", str(self.port), "--tls-auth-clients", "no"),
            *("--tls-cert-file", cert, "--tls-key-file", key, "--tls-ca-cert-file", cert),
            *("--tls-replication", "yes", "--tls-cluster", "yes"),
        ]

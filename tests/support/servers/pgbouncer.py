import signal

from .base import DatabaseServer, program


class PgBouncer(DatabaseServer):
    """
    PgBouncer in transaction mode, in front of a running `PostgresServer`.

    The clients of each database share `pool_size` connections to the server.
    """

    ready_message = "process up"
    stop_signal = signal.SIGKILL  # What the gentler signals wait for differs between releases.

    def __init__(self, postgres, pool_size=5):
        super().__init__((), account="postgres")
        self.postgres = postgres
        self.pool_size = pool_size

    def settings(self, name):
        """Create the database `name` if it is new, and return its entry for `DATABASES`."""
        # A cursor outlives its transaction, and the next one may get another server connection.
        pooled = {"PORT": self.port, "DISABLE_SERVER_SIDE_CURSORS": True}
        return self.postgres.settings(name) | pooled

    def _initialise(self):
        lines = [
            "[databases]",
            f"* = host={self.postgres.host} port={self.postgres.port} user=postgres",
            "[pgbouncer]",
            f"listen_addr = {self.host}",
            f"listen_port = {self.port}",
            "unix_socket_dir =",
            "auth_type = any",
            "max_client_conn = 500",
            "pool_mode = transaction",
            f"default_pool_size = {self.pool_size}",
        ]
        configuration = self.directory / "pgbouncer.ini"
        configuration.write_text("\n".join(lines) + "\n")
        configuration.chmod(0o644)

    def _command(self):
        return [program("pgbouncer"), "pgbouncer.ini"]

import signal

from .base import DatabaseServer, program, run

FAST = ["--innodb-flush-log-at-trx-commit=0", "--innodb-doublewrite=0", "--debug-no-sync"]


class MariaDBServer(DatabaseServer):
    """
    A MariaDB server with utf8mb4, its default collation (which ignores case) and time zones.

    `extra_args` go to the server. `durable` keeps MariaDB's own flush settings.
    """

    ready_message = "ready for connections"
    stop_signal = signal.SIGKILL

    def __init__(self, *extra_args, durable=False):
        super().__init__(extra_args, account="mysql")
        self.durable = durable

    def execute(self, sql, database="mysql"):
        """Run SQL as another program would, and return what the client prints."""
        address = [f"--host={self.host}", f"--port={self.port}", "--user=root"]
        options = ["--skip-column-names", "--default-character-set=utf8mb4"]
        return run("mariadb", "--no-defaults", *address, *options, database, input=sql).strip()

    def _connection_settings(self):
        return {"ENGINE": "django.db.backends.mysql", "USER": "root"}

    def _start(self):
        super()._start()
        # Without these tables, lookups such as `__date` find nothing outside UTC.
        self.execute(run("mariadb-tzinfo-to-sql", "/usr/share/zoneinfo"))

    def _storage_options(self):
        return [
            "--no-defaults",
            f"--datadir={self.directory / 'data'}",
            # A starting server deletes the temporary tables it finds, other servers' included.
            f"--tmpdir={self.directory}",
            *([] if self.durable else [*FAST, "--innodb-log-file-size=16M"]),
        ]

    def _initialise(self):
        options = ["--auth-root-authentication-method=normal", "--skip-test-db"]
        run("mariadb-install-db", *self._storage_options(), *options, **self._as_owner)

    def _command(self):
        return [
            program("mariadbd"),
            *self._storage_options(),
            f"--bind-address={self.host}",
            f"--port={self.port}",
            f"--socket={self.directory / 'socket'}",
            "--character-set-server=utf8mb4",
        ]

import signal

from .base import DatabaseServer, program, run

FAST = ["--fsync=off", "--synchronous_commit=off", "--full_page_writes=off"]


class PostgresServer(DatabaseServer):
    """
    A UTF-8 PostgreSQL cluster. `extra_args` go to the server: `"--shared_buffers=1GB"`.

    Text sorts by `locale`, or by `icu_locale` ("en-US") if there is one: ICU needs no locale
    installed on the machine. `durable` keeps PostgreSQL's own fsync settings.
    """

    ready_message = "ready to accept connections"
    stop_signal = signal.SIGQUIT

    def __init__(self, *extra_args, locale="C", icu_locale=None, durable=False):
        super().__init__(extra_args, account="postgres")
        self.locale = locale
        self.icu_locale = icu_locale
        self.durable = durable

    def execute(self, sql, database="postgres"):
        """Run SQL as another program would, and return what psql prints."""
        address = f"postgresql://postgres@{self.host}:{self.port}/{database}"
        return run("psql", "--no-psqlrc", "--no-align", "--tuples-only", "-c", sql, address).strip()

    def _connection_settings(self):
        return {"ENGINE": "django.db.backends.postgresql", "USER": "postgres"}

    def _initialise(self):
        options = ["--username=postgres", "--auth=trust", "--encoding=UTF8", "--no-sync"]
        options += [f"--locale={self.locale}", "--lc-messages=C"]
        if self.icu_locale:
            options += ["--locale-provider=icu", f"--icu-locale={self.icu_locale}"]
        run("initdb", *options, "data", **self._as_owner)

    def _command(self):
        address = ["-h", self.host, "-p", str(self.port), "-k", ""]
        return [program("postgres"), "-D", "data", *address, *([] if self.durable else FAST)]

"""What ``Now()`` is in the database, without asking it each time.

Its clock is not this machine's, and on MySQL it tells the time of the server's own zone.
"""

import time
from datetime import datetime, timedelta

from django.db.models import Model
from django.db.models.functions import Now

from ..compat.compilers import expression_sql
from .connections import Connection, execute
from .rows import converters

TRUSTED_SECONDS = 60
# Add the query's latency to the time, up to a limit, so that a row which the database has just
# stamped is not in the future. An answer slower than SLOW_SECONDS is not cached.
MAX_LATENCY_SECONDS, SLOW_SECONDS = 0.005, 0.1
_samples: dict[str, tuple[float, datetime]] = {}  # By alias: a monotonic time, and the clock then.


def now(connection: Connection, model: type[Model]) -> datetime:
    read_at, sample = _samples.get(connection.alias, (0, None))
    if sample is None or not 0 <= time.monotonic() - read_at < TRUSTED_SECONDS:
        expression = Now()
        sql, params = expression_sql(model, expression, connection)
        connection.ensure_connection()
        asked_at = time.monotonic()
        ((found,),) = execute(connection, f"SELECT {sql}", params)
        read_at = time.monotonic()
        for convert in converters(expression, connection):
            found = convert(found, expression, connection)
        # SQLite tells no finer than a millisecond.
        sample = found + timedelta(seconds=min(read_at - asked_at, MAX_LATENCY_SECONDS) + 0.001)
        if read_at - asked_at < SLOW_SECONDS:
            _samples[connection.alias] = read_at, sample
    return sample + timedelta(seconds=time.monotonic() - read_at)

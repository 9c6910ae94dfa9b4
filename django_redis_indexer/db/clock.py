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
# An answer is as old as its way back took. Counting so much keeps a row that the database has just
# stamped out of the future. A slower answer is used only once.
MOST_AGE, SLOW_SECONDS = 0.005, 0.1
_readings: dict[str, tuple[float, datetime]] = {}  # By alias: a monotonic time, and the clock then.


def now(connection: Connection, model: type[Model]) -> datetime:
    read_at, reading = _readings.get(connection.alias, (0, None))
    if reading is None or not 0 <= time.monotonic() - read_at < TRUSTED_SECONDS:
        expression = Now()
        sql, params = expression_sql(model, expression, connection)
        connection.ensure_connection()
        asked_at = time.monotonic()
        ((found,),) = execute(connection, f"SELECT {sql}", params)
        read_at = time.monotonic()
        for convert in converters(expression, connection):
            found = convert(found, expression, connection)
        # SQLite tells no finer than a millisecond.
        reading = found + timedelta(seconds=min(read_at - asked_at, MOST_AGE) + 0.001)
        if read_at - asked_at < SLOW_SECONDS:
            _readings[connection.alias] = read_at, reading
    return reading + timedelta(seconds=time.monotonic() - read_at)

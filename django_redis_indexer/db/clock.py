"""What ``Now()`` is in the database, without asking it each time.

Its clock is not this machine's, and on MySQL it tells the time of the server's own zone.
"""

import time
from datetime import datetime, timedelta

from django.db.models import Model, QuerySet
from django.db.models.functions import Now
from django.utils import timezone

from .connections import Connection, execute
from .rows import converters

TRUSTED_SECONDS = 60
_leads: dict[str, tuple[float, timedelta]] = {}  # By alias: until when, and how far it is ahead.


def now(connection: Connection, model: type[Model]) -> datetime:
    until, lead = _leads.get(connection.alias, (0, timedelta()))
    if time.monotonic() >= until:
        compiler, expression = QuerySet(model).query.get_compiler(connection=connection), Now()
        sql, params = compiler.compile(expression)
        # Taken first, so that a row which the database has just stamped is never in the future.
        asked_at = timezone.now()
        ((theirs,),) = execute(connection, f"SELECT {sql}", params)
        for convert in converters(expression, connection):
            theirs = convert(theirs, expression, connection)
        lead = theirs - asked_at + timedelta(milliseconds=1)  # SQLite tells no finer.
        _leads[connection.alias] = time.monotonic() + TRUSTED_SECONDS, lead
    return timezone.now() + lead

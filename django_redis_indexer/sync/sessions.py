"""Choose the index that is right for the reader's own database session.

As a rule every session sees the same tables, and a read asks the database nothing. It asks only
while another schema has a table of the same name, or after a statement that could change what
its session sees.
"""

import re
from collections import defaultdict
from typing import Any
from weakref import WeakSet

from django.db import DatabaseError, InterfaceError, connections

from ..db import visibility
from ..db.connections import Connection
from ..exceptions import IndexUnavailable
from ..indexes.schema import Schema
from ..schema.registry import schemas
from ..schema.sources import tables_of
from .mirror import Mirror, mirror_of
from .statements import COMMENTS, FLAGS

_CHANGE = rf"""{COMMENTS} (?:
    (?:RE)?SET \s+ (?: (?:SESSION|LOCAL) \s+ )? "? (?:SEARCH_PATH|SCHEMA|ROLE|SESSION|AUTH\w+|ALL)
    | (?:CREATE|ALTER|DROP) \b [^(;]*? \b (?:TABLE|VIEW|SCHEMA)
    | DISCARD | DO | CALL | USE
) \b"""
_FIRST_CHANGES = re.compile(_CHANGE, FLAGS)
_LATER_CHANGES = re.compile(f"; {_CHANGE}", FLAGS)
_SETTING = re.compile(r"search_path|\brole\b|session_authorization", FLAGS)

# The connections that have run such a statement since they last read an index.
_unsure: defaultdict[tuple[Schema, str], WeakSet[Connection]] = defaultdict(WeakSet)


def may_change_view(sql: str, params: Any) -> bool:
    """This sees every statement, so the cheap tests come first."""
    if _FIRST_CHANGES.match(sql) or (";" in sql and _LATER_CHANGES.search(sql)):
        return True
    lowered = sql.lower()
    if "set_config" in lowered:  # Many sites set a variable of their own in each request.
        return _SETTING.search(f"{sql} {params}") is not None
    return "into temp" in lowered


def doubt(connection: Connection) -> None:
    """Have the connection's next read of each index look at what the session sees."""
    for schema in schemas():
        _unsure[schema, connection.alias].add(connection)


def may_differ(mirror: Mirror) -> bool:
    """Tell whether a read needs for_session(). This does not block."""
    return mirror.shadowed or bool(_unsure.get((mirror.schema, mirror.alias)))


def for_session(mirror: Mirror) -> Mirror:
    """Return the mirror that the caller may read from, or raise IndexUnavailable."""
    schema, connection = mirror.schema, connections[mirror.alias]
    unsure = _unsure[schema, mirror.alias]
    if not (mirror.shadowed or connection in unsure):
        return mirror
    was_closed = connection.connection is None
    try:
        view = visibility.look(connection, tables_of(schema))
    except (DatabaseError, InterfaceError) as error:
        raise IndexUnavailable(f"The session's tables could not be found: {error}") from error
    visibility.require_whole(view, schema.label)
    for table in view.tables:
        if not table.readable:
            raise visibility.NotVisible(f"This session's role may not read all of {table.name}.")
    mirror.shadowed = view.shadowed
    if view.shadowed:
        mirror = mirror_of(schema, mirror.alias, view.key)
    else:
        unsure.discard(connection)
        if any(copy and copy.shadowed for copy in (mirror.known, mirror.copy)):
            mirror.forget()
    if was_closed and not mirror.used:
        connection.close()  # As after a first read: see health.py.
    return mirror

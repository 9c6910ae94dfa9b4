"""Choose the index that is right for the reader's own database session.

As a rule every session sees the same tables, and a read asks the database nothing. It asks only
while another schema has a table of the same name, or after a statement that could change what
its session sees.
"""

from contextlib import nullcontext

from django.db import DatabaseError, InterfaceError, connections

from ..db import visibility
from ..db.connections import Connection, left_as_found, may_be_loading
from ..exceptions import IndexUnavailable
from ..schema.registry import schemas
from ..schema.sources import tables_of
from .handle import IndexHandle, handle_of, unsure_sessions


def mark_unsure(connection: Connection) -> None:
    """Have the connection's next read of each index look at what the session sees."""
    for schema in schemas():
        unsure_sessions[schema, connection.alias].add(connection)


def for_session(handle: IndexHandle) -> IndexHandle:
    """Return the handle that the caller may read from, or raise IndexUnavailable."""
    schema, connection = handle.schema, connections[handle.alias]
    unsure = handle.unsure_sessions
    if not (handle.shadowed or connection in unsure):
        return handle
    try:
        with left_as_found(connection) if may_be_loading() else nullcontext():
            view = visibility.look(connection, tables_of(schema))
    except (DatabaseError, InterfaceError) as error:
        raise IndexUnavailable(f"The session's tables could not be found: {error}") from error
    visibility.require_whole(view, schema.label)
    for table in view.tables:
        if not table.readable:
            raise visibility.NotVisible(f"This session's role may not read all of {table.name}.")
    handle.shadowed = view.shadowed
    if view.shadowed:
        handle = handle_of(schema, handle.alias, view.key)
    else:
        unsure.discard(connection)
        if any(generation and generation.shadowed for generation in (handle.known, handle.current)):
            handle.forget()
    return handle

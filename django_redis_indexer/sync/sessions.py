"""Choose the index that is right for the reader's own database session.

Usually every session sees the same tables, and a read runs no SQL. A read checks its session only
while another schema has a table of the same name, or after a statement that could change what the
session sees. Under row-level security it also checks after any raw statement, and while the
session's role differs from its login role.
"""

from weakref import WeakSet

from django.db import DatabaseError, InterfaceError, connections

from ..db import visibility
from ..db.connections import Connection, in_transaction, unshared_with_forks
from ..exceptions import IndexUnavailable
from ..schema.registry import schemas
from ..schema.sources import tables_of
from .handle import IndexHandle, handle_of, sessions_to_recheck

may_have_switched_role: WeakSet[Connection] = (
    WeakSet()
)  # Connections that may no longer have their login role.
# Connections with a setting or a lock that reconnecting would lose.
with_session_state: WeakSet[Connection] = WeakSet()


def close_if_dropped(connection: Connection) -> bool:
    """Let the next statement reconnect, if the session is dead and nothing is lost with it."""
    if (
        connection.connection is None
        or connection in with_session_state
        or in_transaction(connection, False)
    ):
        return False
    is_dead = not connection.is_usable()
    if is_dead:
        connection.close()
    return is_dead


def may_differ_by_session(handle: IndexHandle) -> bool:
    """Tell whether any session may see other rows than the index has."""
    return bool(
        handle.shadowed
        or handle.sessions_to_recheck
        or (handle.has_policies and may_have_switched_role)
    )


def mark_for_recheck(connection: Connection) -> None:
    """Make the connection's next read of each index check which tables the session sees."""
    may_have_switched_role.add(connection)
    for schema in schemas():
        sessions_to_recheck[schema, connection.alias].add(connection)


def for_session(handle: IndexHandle) -> IndexHandle:
    """Return the handle that the caller may read from, or raise IndexUnavailable."""
    schema, connection = handle.schema, connections[handle.alias]
    to_recheck = handle.sessions_to_recheck
    if not (
        handle.shadowed
        or connection in to_recheck
        or (handle.has_policies and connection in may_have_switched_role)
    ):
        return handle
    try:
        with unshared_with_forks(connection):
            visible = visibility.visible_tables(connection, tables_of(schema))
    except (DatabaseError, InterfaceError) as error:
        raise IndexUnavailable(f"The session's tables could not be found: {error}") from error
    visibility.require_all_rows(visible, schema.label)
    for table in visible.tables:
        if not table.readable:
            raise visibility.NotVisible(f"This session's role may not read all of {table.name}.")
    handle.shadowed = visible.shadowed
    # The end of a transaction may bring back an earlier role.
    if all(table.has_login_role for table in visible.tables) and not in_transaction(
        connection, False
    ):
        may_have_switched_role.discard(connection)
    if visible.shadowed:
        handle = handle_of(schema, handle.alias, visible.key)
    else:
        to_recheck.discard(connection)
        if any(each and each.visible.shadowed for each in (handle.known, handle.current)):
            handle.forget()
    return handle

"""One trigger for each statement, which costs a bulk write far less than one for each row."""

from collections.abc import Sequence

from ..database import Connection, execute
from ..tables import JOURNAL

FUNCTION = "redis_indexer_log"
INSTALLED = """
    SELECT tgname, tgrelid::regclass::text, tgenabled IN ('O', 'A') FROM pg_trigger
    JOIN pg_proc ON pg_proc.oid = tgfoid
    WHERE proname = 'redis_indexer_log' AND pg_function_is_visible(tgfoid)
"""
CLEAN_UP = [f"DROP FUNCTION IF EXISTS {FUNCTION}()"]

_TRANSITIONS = {
    "INSERT": "REFERENCING NEW TABLE AS new_rows",
    "UPDATE": "REFERENCING OLD TABLE AS old_rows NEW TABLE AS new_rows",
    "DELETE": "REFERENCING OLD TABLE AS old_rows",
    "TRUNCATE": "",
}
# to_jsonb() outlives a change to the key's type. If its column is renamed, the key is '*'.
_KEYS = """
    SELECT TG_ARGV[0], TG_ARGV[1], coalesce('[' || CASE WHEN TG_NARGS = 3
        THEN (to_jsonb(r.*) -> TG_ARGV[2])::text
        ELSE (SELECT string_agg((to_jsonb(r.*) -> c)::text, ',') FROM unnest(TG_ARGV[2:]) c)
    END || ']', '*') FROM {} r
"""
# SECURITY DEFINER lets a role write that has no rights on the journal.
_FUNCTION = """
CREATE FUNCTION {schema}.{function}() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $body$
BEGIN
    IF to_regclass({journal_name}) IS NULL THEN
        NULL;
    ELSIF TG_OP = 'INSERT' THEN
        {insert} {new};
    ELSIF TG_OP = 'UPDATE' THEN
        {insert} {new} UNION {old};
    ELSIF TG_OP = 'DELETE' THEN
        {insert} {old};
    ELSE
        {insert} VALUES (TG_ARGV[0], TG_ARGV[1], '*');
    END IF;
    RETURN NULL;
END $body$
"""


def events(source: str) -> Sequence[str]:
    return list(_TRANSITIONS)


def _literal(text: str) -> str:
    return "E'" + text.replace("\\", "\\\\").replace("'", "''") + "'"


def _function(connection: Connection) -> list[str]:
    ((schema, exists),) = execute(
        connection,
        "SELECT relnamespace::regnamespace::text, to_regproc(%s) IS NOT NULL "
        "FROM pg_class WHERE oid = %s::regclass",
        [FUNCTION, JOURNAL],
    )
    create = _FUNCTION.format(
        schema=schema,
        function=FUNCTION,
        journal_name=_literal(f"{schema}.{JOURNAL}"),
        insert=f"INSERT INTO {schema}.{JOURNAL} (label, source, row_key)",
        new=_KEYS.format("new_rows"),
        old=_KEYS.format("old_rows"),
    )
    return [] if exists else [create, f"REVOKE ALL ON FUNCTION {schema}.{FUNCTION}() FROM PUBLIC"]


def create(
    connection: Connection,
    name: str,
    table: str,
    columns: Sequence[str],
    event: str,
    label: str,
    source: str,
) -> list[str]:
    arguments = ", ".join(map(_literal, [label, source, *columns]))
    return [
        *_function(connection),
        f"CREATE TRIGGER {name} AFTER {event} ON {connection.ops.quote_name(table)} "
        f"{_TRANSITIONS[event]} FOR EACH STATEMENT EXECUTE FUNCTION {FUNCTION}({arguments})",
    ]


def drop(connection: Connection, name: str, table: str) -> str:
    return f"DROP TRIGGER IF EXISTS {name} ON {table}"

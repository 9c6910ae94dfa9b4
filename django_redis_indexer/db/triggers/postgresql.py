"""One trigger for each statement, which costs a bulk write far less than one for each row."""

import json
from collections.abc import Sequence

from ..connections import Connection, execute
from ..tables import JOURNAL, LASTVAL

# Each trigger has a function of its own name, which stays behind when its table is dropped.
# A schema with a journal of its own must not take those of a schema later in the path for its own.
INSTALLED = rf"""
    SELECT proname, coalesce(relname, ''), tgenabled IN ('O', 'A') FROM pg_proc
    LEFT JOIN pg_trigger ON tgfoid = pg_proc.oid LEFT JOIN pg_class ON pg_class.oid = tgrelid
    WHERE proname LIKE 'redis\_indexer\_%' AND pg_function_is_visible(pg_proc.oid)
    AND pronamespace = ALL (SELECT relnamespace FROM pg_class WHERE oid = to_regclass('{JOURNAL}'))
"""
_AGES = {"INSERT": ["new"], "UPDATE": ["old", "new"], "DELETE": ["old"], "TRUNCATE": []}
# If a key column is renamed, its name means the outer column, whose value no key can have.
_KEYS = """
    SELECT CASE WHEN k @> '[{{}}]' THEN '*' ELSE k::text END
    FROM (SELECT {stand_ins}) renamed,
    LATERAL (SELECT jsonb_build_array({columns}) AS k FROM {age}_rows) found
"""
# An entry's id would become the session's lastval(), by which some programs find the row that
# they inserted. So a spare sequence is used last, and is set to the value from before. The
# last setval() hides that value from other sessions, and leaves lastval() alone.
_BODY = """
#variable_conflict use_column
DECLARE
    previous bigint;
BEGIN
    IF to_regclass({journal_name}) IS NOT NULL THEN
        BEGIN
            previous := lastval();
        EXCEPTION WHEN object_not_in_prerequisite_state OR insufficient_privilege THEN NULL;
        END;
        INSERT INTO {journal} (label, source, row_key)
        SELECT {label}, {source}, * FROM ({keys}) changed;
        IF previous IS NOT NULL THEN
            PERFORM nextval({spare}), setval({spare}, previous), setval({spare}, 0, false);
        END IF;
    END IF;
    RETURN NULL;
END
"""


def events(source: str) -> Sequence[str]:
    return list(_AGES)


def literal(text: str) -> str:
    return "E'" + text.replace("\\", "\\\\").replace("'", "''") + "'"


def _keys(columns: Sequence[str], event: str) -> str:
    stand_ins = ", ".join(f"'{{}}'::jsonb AS {column}" for column in columns)
    names = {"stand_ins": stand_ins, "columns": ", ".join(columns)}
    return " UNION ".join(_KEYS.format(age=age, **names) for age in _AGES[event]) or "SELECT '*'"


def create(connection: Connection, name: str, event: str, label: str, source: str) -> list[str]:
    table, *columns = map(connection.ops.quote_name, json.loads(source))
    where = "SELECT relnamespace::regnamespace::text FROM pg_class WHERE oid = %s::regclass"
    ((schema,),) = execute(connection, where, [JOURNAL])
    body = _BODY.format(
        journal=f"{schema}.{JOURNAL}",
        journal_name=literal(f"{schema}.{JOURNAL}"),
        spare=literal(f"{schema}.{LASTVAL}"),
        label=literal(label),
        source=literal(source),
        keys=_keys(columns, event),
    )
    rows = " ".join(f"{age} TABLE AS {age}_rows" for age in _AGES[event])
    return [
        # SECURITY DEFINER lets a role write that has no rights on the journal.
        f"CREATE FUNCTION {schema}.{name}() RETURNS trigger LANGUAGE plpgsql "
        f"SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS {literal(body)}",
        f"REVOKE ALL ON FUNCTION {schema}.{name}() FROM PUBLIC",
        f"CREATE TRIGGER {name} AFTER {event} ON {table} {rows and f'REFERENCING {rows}'} "
        f"FOR EACH STATEMENT EXECUTE FUNCTION {schema}.{name}()",
    ]


def drop(name: str) -> str:
    return f"DROP FUNCTION IF EXISTS {name}() CASCADE"

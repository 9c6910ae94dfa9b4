"""One trigger for each statement, which costs a bulk write far less than one for each row.

Statement triggers do not fire for replicated writes, nor for writes addressed to another table of a
partition or inheritance tree. A row trigger logs those writes, and is otherwise idle.
"""

from collections.abc import Sequence

from ...schema.sources import Watch
from ..catalog import TABLES, Catalog, literal
from ..connections import Connection, execute
from ..tables import JOURNAL, LASTVAL
from .base import CatalogFacts, Installed, Trigger

# A lock, a deadlock, or another process that is making or dropping the same thing.
BUSY = {"55P03", "40P01", "42723", "42710", "23505", "XX000"}
HINTS = {
    "42501": "The role must own the table. It needs TRIGGER on it, and CREATE on the journal's "
    "schema."
}
_TREE = """WITH RECURSIVE tree (oid) AS (
    SELECT {} UNION SELECT inhrelid FROM pg_inherits JOIN tree ON inhparent = tree.oid
)"""
# Each trigger has a function of the same name, which remains when the table is dropped. Only
# functions in the journal's schema count, since a schema later in search_path may have its own. A
# row trigger in mode 'O' misses replicated writes, and only the table's owner can repair it.
INSTALLED = rf"""
    SELECT proname, coalesce(relname, ''), CASE
        WHEN proname NOT LIKE '%\_rows' THEN tgenabled IN ('O', 'A')
        WHEN EXISTS (
            SELECT FROM pg_trigger JOIN pg_class c ON c.oid = tgrelid
            WHERE tgfoid = p.oid AND tgenabled = 'O' AND NOT pg_has_role(c.relowner, 'USAGE')
        ) THEN false
        WHEN NOT EXISTS (SELECT FROM pg_inherits WHERE tgrelid IN (inhrelid, inhparent))
            THEN tgenabled <> 'D'
        ELSE NOT EXISTS ({_TREE.format("tgrelid")} SELECT oid FROM tree EXCEPT SELECT tgrelid
            FROM pg_trigger WHERE tgfoid = p.oid AND tgenabled IN ('O', 'A'))
    END FROM pg_proc p
    LEFT JOIN LATERAL (
        SELECT * FROM pg_trigger WHERE tgfoid = p.oid ORDER BY oid LIMIT 1
    ) t ON true LEFT JOIN pg_class ON pg_class.oid = tgrelid
    WHERE proname LIKE 'redis\_indexer\_%' AND pg_function_is_visible(p.oid)
    AND pronamespace = ALL (SELECT relnamespace FROM pg_class WHERE oid = to_regclass('{JOURNAL}'))
"""
# Facts about each table and its children. A new file means TRUNCATE or a rewrite. A new xmin of a
# trigger means that the trigger may have been disabled for a while.
_FACTS = f"""WITH RECURSIVE tree (name, oid) AS (
        SELECT name, to_regclass(name)::oid FROM unnest({TABLES}) name
        UNION SELECT name, inhrelid FROM pg_inherits JOIN tree ON inhparent = tree.oid
    )
    SELECT name, c.oid, relfilenode::text,
        c.oid <> to_regclass(name) AND relkind IN ('r', 'p') AND relpages < 1,
        ARRAY(
            SELECT ARRAY[tgname::text, xmin::text, tgenabled::text] FROM pg_trigger
            WHERE tgrelid = c.oid ORDER BY tgname
        ), ARRAY(
            SELECT ARRAY[attname::text, concat_ws(' ', attnum, atttypid, atttypmod)]
            FROM pg_attribute WHERE attrelid = c.oid AND c.oid = to_regclass(name)
        )
    FROM tree, LATERAL (SELECT * FROM pg_class WHERE oid = tree.oid OFFSET 0) c
"""
_TRANSITION_TABLES = {
    "INSERT": ["new"],
    "UPDATE": ["old", "new"],
    "DELETE": ["old"],
    "TRUNCATE": [],
}
# After a column is renamed, its old name resolves to a stand-in in the outer query. No key can have
# the stand-in's value, and that value differs between the old rows and the new.
_ROWS = """
    SELECT found.k COLLATE "C", found.v COLLATE "C", {sign} AS n
    FROM (SELECT {stand_ins}) renamed,
    LATERAL (SELECT jsonb_build_array({keys})::text AS k, {values} AS v FROM {age}_rows) found
"""
# Sorted, since Redis writes neighbouring rows twice as fast.
_KEYS = """
    SELECT DISTINCT ON (length(k), k) k FROM ({}) ages
    GROUP BY length(k), k, v HAVING sum(n) <> 0 ORDER BY length(k), k
"""
# A session plans the trigger's query once. A plan for a bulk write must not slow later saves.
_SETTINGS = "SET jit = off SET enable_hashagg = off SET extra_float_digits = 1"
# OLD.name would fail once the column is renamed or has another type, and to_jsonb() does not.
_ROW_KEYS = """
    BEGIN
        was := to_jsonb(OLD);
        now := to_jsonb(NEW);
        IF now ?& {columns} AND NOT EXISTS (
            SELECT FROM unnest({columns}) c WHERE (was -> c)::text IS DISTINCT FROM (now -> c)::text
        ) THEN
            RETURN NULL;
        END IF;
    EXCEPTION WHEN data_exception OR program_limit_exceeded THEN
        now := '{{}}';
    END;
"""
# An event's id would become the session's lastval(), which some programs use to find the row that
# they inserted. So the trigger ends by setting a spare sequence to the previous lastval(). The
# second setval() hides that value from other sessions, and leaves lastval() alone.
_BODY = """
#variable_conflict use_column
DECLARE
    previous bigint;
    was jsonb;
    now jsonb;
BEGIN
    {first}
    IF to_regclass({journal_name}) IS NOT NULL THEN
        BEGIN
            previous := lastval();
        EXCEPTION WHEN object_not_in_prerequisite_state OR insufficient_privilege THEN NULL;
        END;
        INSERT INTO {journal} (label, source, row_key)
        SELECT {label}, {source}, * FROM ({keys}) changed;
        IF previous IS NOT NULL AND FOUND THEN
            PERFORM nextval({spare}), setval({spare}, previous), setval({spare}, 0, false);
        END IF;
    END IF;
    RETURN NULL;
END
"""


def events(connection: Connection, watch: Watch) -> Sequence[str]:
    # The row trigger comes first, since it needs the most privileges.
    return ["ROWS", *_TRANSITION_TABLES]


def works(connection: Connection, wanted: Trigger, found: Installed) -> bool:
    return bool(found.detail)


def _statement_keys(connection: Connection, watch: Watch, verb: str) -> str:
    quote = connection.ops.quote_name
    keys, columns = ", ".join(map(quote, watch.keys)), list(map(quote, watch.columns))
    # Compare as text, since some types have no equality operator, and others a loose one.
    values = f"ROW({', '.join(columns)})::text" if verb == "UPDATE" else "''"
    ages = (
        _ROWS.format(
            stand_ins=", ".join(f"""'{{"{age}": 1}}'::jsonb AS {name}""" for name in columns),
            keys=keys,
            values=values,
            age=age,
            sign=1 if age == "new" else -1,
        )
        for age in _TRANSITION_TABLES[verb]
    )
    return _KEYS.format(" UNION ALL ".join(ages)) if _TRANSITION_TABLES[verb] else "SELECT '*'"


def _array(names: Sequence[str]) -> str:
    """Without a cast, so that new triggers have the same text as those of earlier releases."""
    return f"ARRAY[{', '.join(map(literal, names))}]"


def _row_keys(watch: Watch) -> str:
    values = ", ".join(f"r -> {literal(key)}" for key in watch.keys)
    return (
        f"SELECT DISTINCT CASE WHEN r ?& {_array(watch.keys)} "
        f"THEN jsonb_build_array({values})::text ELSE '*' END "
        "FROM unnest(ARRAY[was, now]) r WHERE r IS NOT NULL"
    )


def create(connection: Connection, trigger: Trigger) -> list[str]:
    name, label, watch, verb = trigger
    table, by_row = connection.ops.quote_name(watch.table), verb == "ROWS"
    where = "SELECT relnamespace::regnamespace::text FROM pg_class WHERE oid = %s::regclass"
    ((schema,),) = execute(connection, where, [JOURNAL])
    body = _BODY.format(
        first=_ROW_KEYS.format(columns=_array(watch.columns)) if by_row else "",
        journal=f"{schema}.{JOURNAL}",
        journal_name=literal(f"{schema}.{JOURNAL}"),
        spare=literal(f"{schema}.{LASTVAL}"),
        label=literal(label),
        source=literal(watch.tag),
        keys=_row_keys(watch) if by_row else _statement_keys(connection, watch, verb),
    )
    function = f"{schema}.{name}()"
    statements = [
        # SECURITY DEFINER lets a role write that has no rights on the journal.
        f"CREATE FUNCTION {function} RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER "
        f"SET search_path = pg_catalog, pg_temp {_SETTINGS} AS {literal(body)}",
        f"REVOKE ALL ON FUNCTION {function} FROM PUBLIC",
    ]
    if by_row:
        return statements + _row_triggers(connection, name, table, function)
    rows = " ".join(f"{age} TABLE AS {age}_rows" for age in _TRANSITION_TABLES[verb])
    return [
        *statements,
        f"CREATE TRIGGER {name} AFTER {verb} ON {table} {rows and f'REFERENCING {rows}'} "
        f"FOR EACH STATEMENT EXECUTE FUNCTION {function}",
    ]


def _row_triggers(connection: Connection, name: str, table: str, function: str) -> list[str]:
    """A partition gets a copy of its parent's trigger, and a child by inheritance does not."""
    tree = execute(
        connection,
        f"""{_TREE.format("%s::regclass::oid")}
        SELECT oid::regclass::text FROM tree JOIN pg_class USING (oid)
        WHERE oid = %s::regclass OR NOT relispartition ORDER BY oid <> %s::regclass""",
        [table] * 3,
    )
    return [
        f"CREATE TRIGGER {name} AFTER INSERT OR UPDATE OR DELETE ON {each} "
        f"FOR EACH ROW EXECUTE FUNCTION {function}"
        for (each,) in tree
    ]


def repairs(connection: Connection, wanted: Sequence[Trigger]) -> list[str]:
    """Return the statements that make row triggers fire for replicated writes.

    A new trigger does not, and ENABLE TRIGGER ALL, which pg_restore may run, resets the mode.
    """
    sql = r"""SELECT tgrelid::regclass::text, tgname, relkind = 'p' OR EXISTS (
            SELECT FROM pg_inherits WHERE tgrelid IN (inhrelid, inhparent)
        ) FROM pg_trigger JOIN pg_class ON pg_class.oid = tgrelid
        WHERE tgname = ANY (%s::name[]) AND tgname LIKE '%%\_rows' AND tgenabled = 'O'
        AND pg_function_is_visible(tgfoid)"""
    return [
        f"ALTER TABLE {table} ENABLE {'ALWAYS' if in_tree else 'REPLICA'} TRIGGER {name}"
        for table, name, in_tree in execute(connection, sql, [[each.name for each in wanted]])
    ]


def drop(name: str) -> str:
    return f"DROP FUNCTION IF EXISTS {name}() CASCADE"


def facts(catalog: Catalog, watches: Sequence[Watch], names: list[str]) -> CatalogFacts:
    connection, found, optional, needs_repair = catalog.connection, dict[str, str](), set(), False
    tables = {connection.ops.quote_name(watch.table): watch.table for watch in watches}
    for quoted, oid, file, maybe_empty, triggers, columns in catalog.ask(_FACTS):
        if not (table := tables.get(quoted)):
            continue
        read = {name[:63] for watch in watches if watch.table == table for name in watch.columns}
        found |= {f"{table} {name}": fact for name, fact in columns if name in read}
        ours = [trigger for trigger in triggers if trigger[0] in names]
        found[str(oid)] = " ".join([file, *(version for _, version, _ in ours)])
        needs_repair |= any(name.endswith("_rows") and mode == "O" for name, _, mode in ours)
        # Measuring takes a lock, so measure only partitions that have never been analyzed.
        if maybe_empty and not execute(connection, "SELECT pg_relation_size(%s)", [oid])[0][0]:
            optional.add(str(oid))
    return CatalogFacts(found, frozenset(optional), needs_repair)

"""SQLite refuses to drop a column that a trigger names as OLD.name or NEW.name.

So these triggers name only the table's own keys that way. They read other values in a subquery,
where the name of a dropped column resolves to a stand-in in the outer query.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from sqlite3 import SQLITE_BUSY, SQLITE_LOCKED

from ...schema.sources import Watch
from ..catalog import Catalog
from ..connections import Connection, execute
from ..tables import JOURNAL
from .base import CatalogFacts, Installed, Trigger

INSTALLED = "SELECT name, tbl_name, sql FROM sqlite_master WHERE type = 'trigger'"
BUSY = {SQLITE_BUSY, SQLITE_LOCKED}
HINTS: dict[int, str] = {}
_WHEN = {
    "INSERT": "AFTER INSERT",
    "UPDATE": "AFTER UPDATE",
    "DELETE": "BEFORE DELETE",
    "BEFORE_INSERT": "BEFORE INSERT",
    "BEFORE_UPDATE": "BEFORE UPDATE",
}
_WHEN_DEFAULTED = {"DEFAULT_INSERT": "BEFORE INSERT", "DEFAULT_UPDATE": "BEFORE UPDATE"}
# A value as JSON. json_array() has no blobs, rounds floats, and may need trusted_schema.
_VALUE = r"""CASE typeof({0}) WHEN 'integer' THEN {0} WHEN 'null' THEN 'null' ELSE '"' ||
    CASE typeof({0}) WHEN 'blob' THEN hex({0}) WHEN 'real' THEN quote({0})
    ELSE replace(replace({0}, '\', '\\'), '"', '\"') END || '"' END"""
# As a blob, since quote() ends a text at its first NUL.
_EXACT = "quote(CASE typeof({0}) WHEN 'text' THEN CAST({0} AS BLOB) ELSE {0} END)"
_INSERT = f"INSERT INTO {JOURNAL} (label, source, row_key, nonce)"
_UNIQUE_INDEXES = """SELECT name, sql FROM pragma_index_list(%s) JOIN sqlite_master USING (name)
    WHERE "unique" AND origin = 'c' AND type = 'index' ORDER BY name"""
_INDEX_KEYS = "SELECT name, coll FROM pragma_index_xinfo(%s) WHERE key"
_QUOTED = r""" (?:"[^"]*")+ | (?:`[^`]*`)+ | \[[^]]*] """
# Comments and table qualifiers match outside the group, so findall() gives "" for them.
_TOKEN = re.compile(
    rf""" --[^\n]* | /\*.*?(?:\*/|$) | (?: {_QUOTED} | [^\W\d]\w* ) \s*\.
    | ( {_QUOTED} | (?:'[^']*')+ | \w+ | . )""",
    re.VERBOSE | re.DOTALL,
)


def events(connection: Connection, watch: Watch) -> Sequence[str]:
    return [*_WHEN, *(_WHEN_DEFAULTED if _defaulted(connection, watch) else ())]


def works(connection: Connection, wanted: Trigger, found: Installed) -> bool:
    """Compare the trigger's text, which SQLite rewrites when a column is renamed."""
    return all(part in found.detail for part in _parts(connection, wanted))


def repairs(connection: Connection, wanted: Sequence[Trigger]) -> list[str]:
    """Recreate triggers that refer to a dropped index, whose functions may be removed too."""
    found = {name: Installed(*facts) for name, *facts in execute(connection, INSTALLED)}
    statements = []
    for trigger in wanted:
        old, new = found.get(trigger.name), create(connection, trigger)
        if old and [old.detail] != new and works(connection, trigger, old):
            statements += [drop(trigger.name), *new]
    return statements


def _literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def _unique_keys(connection: Connection, table: str) -> dict[str, dict[str, str]]:
    """Return the columns and collations of the table's own unique keys, not of its indexes."""
    keys: dict[str, dict[str, str]] = {}
    for name, column, collation in execute(
        connection,
        "SELECT i.name, c.name, c.coll FROM pragma_index_list(%s) i, pragma_index_xinfo(i.name) c "
        "WHERE i.origin <> 'c' AND c.key "
        "UNION ALL SELECT '', name, 'BINARY' FROM pragma_table_info(%s) WHERE pk",
        [table, table],
    ):
        keys.setdefault(name, {})[column] = collation
    return keys


def _covers_watch_keys(columns: Iterable[tuple[str, str]], watch: Watch) -> bool:
    """Tell whether two rows that are equal in these columns and collations make the same event."""
    return {name for name, collation in columns if collation == "BINARY"} >= set(watch.keys)


def listed_terms(sql: str) -> tuple[list[list[tuple[str, int]]], str]:
    """Split a statement's first parenthesised list into terms, and return the rest too.

    Each term is a list of tokens, each with its depth of nesting.
    """
    tokens = (token or " " for token in _TOKEN.findall(sql))
    next((token for token in tokens if token == "("), None)
    terms: list[list[tuple[str, int]]] = [[]]
    depth = 0
    for token in tokens:
        depth += (token == "(") - (token == ")")
        if depth < 0:
            break
        if token == "," and not depth:
            terms.append([])
        else:
            terms[-1].append((token, depth))
    return terms, "".join(tokens)


def _parse_index(sql: str) -> tuple[list[str], str]:
    """Return the expressions of a CREATE INDEX, and its condition. No pragma tells them."""
    listed, rest = listed_terms(sql)
    terms = ["".join(token for token, _ in term) for term in listed]
    condition = re.sub(r"(?i)^\s*WHERE", "", rest).strip()
    return [re.sub(r"(?i)\b(ASC|DESC)\s*$", "", term) for term in terms], condition or "1"


def _index_conflicts(connection: Connection, watch: Watch) -> Iterator[tuple[str, str, list[str]]]:
    """Yield each unique index's SQL, a test for the row that clashes with NEW, and its columns."""
    quote = connection.ops.quote_name
    for index, sql in execute(connection, _UNIQUE_INDEXES, [watch.table]):
        keys = execute(connection, _INDEX_KEYS, [index])
        if _covers_watch_keys(keys, watch):
            continue
        columns = list(map(quote, _columns_in(connection, watch.table, sql)))
        terms, condition = _parse_index(sql)
        for new in _new_rows(connection, watch.table, columns):
            tests = [f"({condition})"]
            for term, (column, collation) in zip(terms, keys, strict=True):
                # An expression may raise for a row that the condition leaves out.
                value = f"SELECT {term} FROM ({new}) WHERE {1 if column else condition}"
                tests.append(f"({term}) COLLATE {quote(collation)} = ({value})")
            yield sql, " AND ".join(tests), columns


def _new_rows(connection: Connection, table: str, columns: Sequence[str]) -> Iterator[str]:
    """Yield a query for each possible NEW row. NEW's key is -1 until SQLite assigns one."""
    quote, values = connection.ops.quote_name, {column: f"NEW.{column}" for column in columns}
    yield "SELECT " + ", ".join(f"{value} AS {column}" for column, value in values.items())
    key, *others = map(quote, _unique_keys(connection, table).get("", ["rowid"]))
    if key in values and not others:
        used = f"SELECT seq FROM sqlite_sequence WHERE name = {_literal(table)} COLLATE NOCASE"
        values[key] = (
            f"(SELECT max(ifnull(max({key}), 0), ifnull(({used}), 0)) + 1 FROM {quote(table)})"
        )
        row = ", ".join(f"{value} AS {column}" for column, value in values.items())
        yield f"SELECT {row} WHERE NEW.{key} = -1"


def _defaulted(connection: Connection, watch: Watch) -> list[str]:
    """Return the unique columns where REPLACE turns NULL into the default, after the triggers."""
    sql = """SELECT name FROM pragma_table_info(%s) WHERE "notnull" AND dflt_value NOTNULL"""
    if not (names := [name for (name,) in execute(connection, sql, [watch.table])]):
        return []
    keys = _unique_keys(connection, watch.table).values()
    texts = [" ".join(key) for key in keys if not _covers_watch_keys(key.items(), watch)]
    texts += [sql for sql, _, _ in _index_conflicts(connection, watch)]
    unique = {column for text in texts for column in _columns_in(connection, watch.table, text)}
    return [name for name in names if name in unique]


def _columns_in(connection: Connection, table: str, sql: str) -> list[str]:
    is_generated = dict(
        execute(connection, "SELECT name, hidden FROM pragma_table_xinfo(%s)", [table])
    )
    named = [c for c in is_generated if re.search(rf"(?i)(?<!\w){re.escape(c)}(?!\w)", sql)]
    # In an update, SQLite computes NEW's generated columns only from columns that a trigger names.
    return named if named and not any(map(is_generated.get, named)) else list(is_generated)


def create(connection: Connection, trigger: Trigger) -> list[str]:
    return [" ".join([*_parts(connection, trigger), "END"])]


def _parts(connection: Connection, trigger: Trigger) -> Iterator[str]:
    (name, label, watch, verb), quote = trigger, connection.ops.quote_name
    table, tag, unique = (
        quote(watch.table),
        _literal(watch.tag),
        _unique_keys(connection, watch.table),
    )
    if verb in _WHEN_DEFAULTED:  # A default may be any expression, and so clash with any row.
        yield f"CREATE TRIGGER {name} {_WHEN_DEFAULTED[verb]} ON {table} BEGIN"
        for column in map(quote, _defaulted(connection, watch)):
            value = f"(SELECT (SELECT NEW.{column}) FROM (SELECT 0 AS {column}) AS NEW)"
            yield f"{_INSERT} SELECT {_literal(label)}, {tag}, '*', random() WHERE {value} ISNULL;"
        return
    key = " || ',' || ".join(_VALUE.format(quote(column)) for column in watch.keys)
    key = f"'[' || {key} || ']'"
    values = " || ',' || ".join(_EXACT.format(quote(column)) for column in watch.columns)
    stand_ins = ", ".join(f"random() AS {quote(column)}" for column in watch.columns)

    def same_row(row: str) -> str:
        return " AND ".join(f"t.{c} = {row}.{c}" for c in map(quote, unique.get("", ["rowid"])))

    def select_from_row(value: str, where: str) -> str:
        return f"(SELECT (SELECT {value} FROM {table} t WHERE {where}) FROM (SELECT {stand_ins}))"

    def log(*keys: str) -> str:
        found = " UNION ".join(f"SELECT {each}" for each in ("NULL AS k", *keys))
        event = f"{_literal(label)}, {tag}, k, random()"
        return f"{_INSERT} SELECT {event} FROM ({found}) WHERE k NOTNULL;"

    def conflicting_key(columns: dict[str, str]) -> str:
        """Select the key of a row that REPLACE would delete without firing a trigger."""
        tests = [f"t.{quote(c)} = NEW.{quote(c)} COLLATE {quote(columns[c])}" for c in columns]
        return select_from_row(key, " AND ".join(tests) + other)

    other = f" AND NOT ({same_row('OLD')})" if verb == "BEFORE_UPDATE" else ""
    replaced = [
        conflicting_key(each)
        for each in unique.values()
        if not _covers_watch_keys(each.items(), watch)
    ]
    log_replaced = log(*replaced) if replaced else "SELECT 1;"
    # During an update, a temporary event with no label holds the row's old key and values.
    own = _literal(f"{label} {watch.tag}")  # Another index may have the same watch.
    old = f"FROM {JOURNAL} WHERE label = '' AND source = {own}"
    old_key, new_key = select_from_row(key, same_row("OLD")), select_from_row(key, same_row("NEW"))
    old_values, new_values = (
        select_from_row(values, same_row("OLD")),
        select_from_row(values, same_row("NEW")),
    )
    body = {
        "INSERT": log(new_key),
        "DELETE": log(old_key),
        "BEFORE_INSERT": log_replaced,
        "BEFORE_UPDATE": f"{log_replaced} {_INSERT} "
        f"SELECT '', {own}, coalesce({old_key}, '*'), {old_values};",
        "UPDATE": log(
            f"row_key {old} AND nonce IS NOT {new_values}",
            f"{new_key} WHERE NOT EXISTS (SELECT 1 {old} AND nonce IS {new_values})",
        )
        + f" DELETE {old};",
    }[verb]
    yield f"CREATE TRIGGER {name} {_WHEN[verb]} ON {table} BEGIN {body}"
    if verb.startswith("BEFORE"):
        for sql, test, columns in _index_conflicts(connection, watch):
            # Without the index, each write would scan the table.
            exists = f"EXISTS (SELECT 1 FROM sqlite_master WHERE sql = {_literal(sql)})"
            gone = ", ".join(f"NULL AS {column}" for column in columns)
            found = f"(SELECT {select_from_row(key, test + other)} FROM (SELECT {gone}) AS NEW)"
            yield log(f"CASE WHEN {exists} THEN {found} END")


def drop(name: str) -> str:
    return f"DROP TRIGGER IF EXISTS {name}"


def facts(catalog: Catalog, watches: Sequence[Watch], names: list[str]) -> CatalogFacts:
    connection, facts = catalog.connection, dict[str, str]()
    sql = "SELECT name, type, dflt_value FROM pragma_table_xinfo(%s) ORDER BY cid"
    for table in dict.fromkeys(watch.table for watch in watches):
        read = {name for watch in watches if watch.table == table for name in watch.columns}
        columns = execute(connection, sql, [table])
        facts |= {f"{table} {name}": repr(rest) for name, *rest in columns if name in read}
    return CatalogFacts(facts)

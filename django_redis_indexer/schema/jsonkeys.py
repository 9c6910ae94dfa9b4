"""A key of a JSONField. Its values compare as PostgreSQL's jsonb does, on every database."""

import json
import re
from collections import Counter
from collections.abc import Container, Iterator, Mapping, Sequence
from decimal import MAX_EMAX, MAX_PREC, MIN_EMIN, Context, Decimal
from math import isfinite
from typing import Any

from django.core.exceptions import EmptyResultSet
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models import Expression, Func, TextField
from django.db.models.sql.compiler import SQLCompiler

from ..compat.compilers import from_and_where
from ..storage.encoding import (
    NULL,
    SEP,
    Codec,
    decode_decimal,
    decode_text,
    encode_decimal,
    encode_int,
    encode_text,
)

Json = dict[str, "Json"] | list["Json"] | str | Decimal | float | int | bool | None
FacetValue = str | float | int | bool | None

# A cell starts with its type, and values of different types sort in this order.
JSON_NULL, STRING, NUMBER, BOOLEAN, ARRAY, OBJECT, MISSING = "0123456"
_EMPTY_ARRAY = "/"  # jsonb sorts it before null, unless it is inside another value.
_TYPE_NAMES = {
    "null": JSON_NULL,
    "string": STRING,
    "text": STRING,
    "object": OBJECT,
    **dict.fromkeys(("number", "integer", "unsigned integer", "real", "double", "decimal"), NUMBER),
    **dict.fromkeys(("boolean", "true", "false"), BOOLEAN),
}
# jsonb compares the strings in a value by the database's collation, and an index by code point.
_WITH_HEX_STRINGS = r"""(SELECT string_agg(CASE left(token[1], 1) WHEN '"'
THEN '"' || encode(convert_to(token[1]::jsonb ->> 0, 'UTF8'), 'hex') || '"' ELSE token[1] END,
'' ORDER BY place)::jsonb FROM regexp_matches(({0} #> {1})::text, '"(?:[^"\\]|\\.)*"|[^"]+', 'g')
WITH ORDINALITY tokens(token, place))""".replace("\n", " ")
# From the document, {0}, and the path, {1}. "listed" is the value in an array, as JSON.
_PARTS = {
    "postgresql": {
        "type": "jsonb_typeof({0} #> {1})",
        STRING: '({0} #>> {1}) COLLATE "C"',
        NUMBER: "({0} #>> {1})::numeric",
        BOOLEAN: "({0} #>> {1})::boolean::integer",
        "length": "jsonb_array_length({0} #> {1})",
        "contents": _WITH_HEX_STRINGS,
        "listed": "jsonb_build_array({0} #> {1})::text",
    },
    "sqlite": {
        "type": "JSON_TYPE({0}, {1})",
        **dict.fromkeys((STRING, NUMBER, BOOLEAN), "JSON_EXTRACT({0}, {1})"),
        "length": "JSON_ARRAY_LENGTH({0}, {1})",
        "contents": "redis_indexer_json_rank(JSON_EXTRACT({0}, {1}))",
        "listed": "JSON_EXTRACT({0}, {1}, {1})",
    },
    "mysql": {
        "type": "LOWER(JSON_TYPE(JSON_EXTRACT({0}, {1})))",
        STRING: "CAST(CONVERT(JSON_UNQUOTE(JSON_EXTRACT({0}, {1})) USING utf8mb4) AS BINARY)",
        NUMBER: "CAST(JSON_UNQUOTE(JSON_EXTRACT({0}, {1})) AS DECIMAL(65, 30))",
        BOOLEAN: "(JSON_UNQUOTE(JSON_EXTRACT({0}, {1})) = 'true')",
        "length": "JSON_LENGTH({0}, {1})",
        "contents": "CAST(CONVERT(JSON_EXTRACT({0}, {1}) USING utf8mb4) AS BINARY)",
        "listed": "CAST(JSON_ARRAY(JSON_EXTRACT({0}, {1})) AS BINARY)",
    },
}
_OPERATORS = {"gt": ">", "gte": ">=", "lt": "<", "lte": "<="}
SQL = tuple[str, tuple[Any, ...]]

# Keeps every digit, and takes an exponent that is too large for infinity, as float() does.
_EXACT = Context(prec=MAX_PREC, Emax=MAX_EMAX, Emin=MIN_EMIN, traps=[])
_MAX_INT_DIGITS = 4300  # Python neither reads nor prints a longer integer.
# JSON can spell a lone surrogate, which UTF-8 lacks. The character before them is their escape.
_ESCAPE = "\ud7ff"
_SURROGATES, _ESCAPED = re.compile("[\ud7ff-\udfff]"), re.compile("\ud7ff(.)")
_SHIFT = ord(_ESCAPE) - ord("0")
_quoted = json.JSONEncoder(ensure_ascii=False).encode


def loads(text: str | bytes) -> Any:
    return json.loads(text, parse_float=_EXACT.create_decimal, parse_int=Decimal)


def cell_of(value: Json) -> str:
    if value is None or isinstance(value, bool):
        return JSON_NULL if value is None else f"{BOOLEAN}{value:d}"
    if isinstance(value, str):
        return STRING + _encode_string(value)
    if isinstance(value, int | float | Decimal):
        return NUMBER + encode_decimal(_decimal(value))
    return (ARRAY if isinstance(value, list) else OBJECT) + _encode_string("".join(_dumped(value)))


def cell_of_listed(text: str | bytes) -> str:
    """Take the JSON of an array with one value. One too deep for Python stays as it is written."""
    try:
        return cell_of(loads(text)[0])
    except RecursionError:
        inner = _as_text(text)[1:-1]
        return (ARRAY if inner[0] == "[" else OBJECT) + _encode_string(inner)


def _as_text(text: str | bytes) -> str:
    return text if isinstance(text, str) else text.decode()


def cell_for_lookup(value: object) -> str:
    """Databases disagree on the rest, which are left to them."""
    if not (isinstance(value, str | int) or (isinstance(value, float) and isfinite(value))):
        raise TypeError(f"An index of a JSON key takes a string, number or boolean, not {value!r}.")
    if isinstance(value, str):
        value.encode()  # No driver can send a lone surrogate.
    return cell_of(value)


def _decimal(number: float | Decimal) -> Decimal:
    return Decimal(repr(number) if isinstance(number, float) else number)


def _encode_string(text: str) -> str:
    return encode_text(_SURROGATES.sub(lambda found: _ESCAPE + chr(ord(found[0]) - _SHIFT), text))


def _decode_string(key: str) -> str:
    return _ESCAPED.sub(lambda found: chr(ord(found[1]) + _SHIFT), decode_text(key))


def _dumped(value: Json) -> Iterator[str]:
    """Yield the one text of all equal values. Unlike json.dumps(), it rounds no number.

    It keeps a stack of its own, since a document may be nested more deeply than calls can be.
    """
    stack: list[tuple[str, Json | tuple[()]]] = [("", value)]
    while stack:
        before, item = stack.pop()
        yield before
        if isinstance(item, list):
            yield "["
            stack.append(("]", ()))
            stack += [(", " if n else "", each) for n, each in enumerate(item)][::-1]
        elif isinstance(item, dict):
            yield "{"
            stack.append(("}", ()))
            keys = enumerate(sorted(item))
            stack += [(f"{', ' if n else ''}{_quoted(key)}: ", item[key]) for n, key in keys][::-1]
        elif item is None or isinstance(item, str | bool):
            yield _quoted(item)
        elif not isinstance(item, tuple):
            yield _number_text(_decimal(item))


def _number_text(number: Decimal) -> str:
    number = _EXACT.normalize(number) if number else Decimal(0)
    return f"{number:f}" if abs(number.adjusted()) <= 20 else str(number)


def rank_of(cell: str) -> str:
    """Return the cell to sort by."""
    if cell[0] not in (ARRAY, OBJECT):
        return NULL if cell == MISSING else cell
    return rank_of_contents(_decode_string(cell[1:]))


def rank_of_contents(text: str | bytes) -> str:
    """Arrays and objects sort by size, then by each member. An object's shortest key is first."""
    try:
        stack, parts = [loads(text)], []
    except RecursionError:  # It sorts after the others of its type.
        return (ARRAY if text[:1] in ("[", b"[") else OBJECT) + "~" + _encode_string(_as_text(text))
    if stack == [[]]:
        return _EMPTY_ARRAY
    while stack:
        item = stack.pop()
        if isinstance(item, list):
            parts.append(ARRAY + encode_int(len(item)))
            stack += reversed(item)
        elif isinstance(item, dict):
            parts.append(OBJECT + encode_int(len(item)))
            keys = sorted(item, key=lambda key: (len(key.encode(errors="surrogatepass")), key))
            stack += (part for key in reversed(keys) for part in (item[key], key))
        else:
            parts.append(cell_of(item))
    return encode_text(SEP.join(parts))


def _decode(cell: str) -> FacetValue:
    """An array, an object, or a number too large for Python is given as its text."""
    if cell[0] == NUMBER:
        number = decode_decimal(cell[1:])
        if number.is_finite() and number.adjusted() < _MAX_INT_DIGITS:
            if number == number.to_integral_value():
                return int(number)
            if isfinite(rounded := float(number)):
                return rounded
        return _number_text(number)
    if cell[0] == BOOLEAN:
        return cell[1:] == "1"
    return None if cell in (JSON_NULL, MISSING, NULL) else _decode_string(cell[1:])


KEY = Codec("key", str, _decode)  # Its values are read as cells.


class _Number(int):
    """0 or 1, with a hash of its own, so that a dict does not take it for False or True."""

    def __hash__(self) -> int:
        return hash((NUMBER, int(self)))


class _Text(str):
    """The text of a value, with a hash of its own, so that a dict does not take it for a string."""

    def __hash__(self) -> int:
        return hash((ARRAY, str(self)))


class _Counts(dict[FacetValue, int]):
    """A facet that has both 1 and True, or 0 and False. Each is found by its plain value."""

    def __getitem__(self, key: FacetValue) -> int:
        return super().__getitem__(self._as_held(key))

    def __contains__(self, key: object) -> bool:
        return super().__contains__(self._as_held(key))

    def get(self, key: FacetValue, default: Any = None) -> Any:
        return super().get(self._as_held(key), default)

    def _as_held(self, key: Any) -> Any:
        if type(key) is bool or key not in (0, 1):
            return key
        is_apart = super().__contains__(_Number(key)) or any(each is bool(key) for each in self)
        return _Number(key) if is_apart else key


def facet(
    counts: Mapping[str, int], limit: int | None, chosen: Container[str] = ()
) -> dict[FacetValue, int]:
    """Turn counts by cell into counts by value, largest first. Null and no value are both None.

    The ``chosen`` cells stay whatever the limit.
    """
    ties = Counter((cell[0], count) for cell, count in counts.items())

    def place(cell: str) -> str:
        """Ranking a large array or object takes time, and matters only beside another."""
        if cell in (JSON_NULL, NULL):
            return NULL
        return cell if len(cell) > 100 and ties[cell[0], counts[cell]] == 1 else rank_of(cell)

    merged, kept = Counter[FacetValue](), set[FacetValue]()
    for cell in sorted(counts, key=place):
        value = _decode(cell)
        if cell[0] == NUMBER and value in (0, 1) and cell_of(bool(value)) in counts:
            value = _Number(value)
        elif cell[0] != STRING and isinstance(value, str) and cell_of(value) in counts:
            value = _Text(value)
        merged[value] += counts[cell]
        if cell in chosen:
            kept.add(value)
    largest = sorted(merged.items(), key=lambda item: -item[1])
    if limit:
        largest[limit:] = [item for item in largest[limit:] if item[0] in kept]
    return _Counts(largest) if _Number in map(type, merged) else dict(largest)


class KeyCell(Func):
    """Selects a document and reads it here, since SQLite does not tell "true" from true."""

    template, output_field = "%(expressions)s", TextField()

    def __init__(self, document: str, keys: Sequence[str]) -> None:
        super().__init__(document)
        self.document, self.keys = document, keys

    def convert_value(
        self, text: str | None, expression: object, connection: BaseDatabaseWrapper
    ) -> str | None:
        if text is None:
            return None
        value = loads(text)
        for key in self.keys:
            if not isinstance(value, dict) or key not in value:
                return MISSING
            value = value[key]
        return cell_of(value)


class KeyPart(Func):
    """A key's type as a number, its value if that is of one type, its "contents", or "listed"."""

    output_field = TextField()

    def __init__(self, document: str | Expression, keys: Sequence[str], part: str) -> None:
        super().__init__(document)
        self.keys, self.part = keys, part

    def as_sql(
        self,
        compiler: SQLCompiler,
        connection: BaseDatabaseWrapper,
        *args: object,
        **kwargs: object,
    ) -> SQL:
        parts, (document, own) = (
            _PARTS[connection.vendor],
            compiler.compile(*self.source_expressions),
        )
        path: Any = "".join(["$", *(f".{json.dumps(key)}" for key in self.keys)])
        path = list(self.keys) if connection.vendor == "postgresql" else path
        types = " ".join(f"WHEN '{name}' THEN {n}" for name, n in _TYPE_NAMES.items())
        array = f"WHEN 'array' THEN CASE {parts['length']} WHEN 0 THEN -1 ELSE {ARRAY} END"
        form = f"CASE {parts['type']} {types} {array} END"
        if self.part == "listed":
            form = parts["listed"]
        elif self.part == "contents":
            form = f"CASE WHEN {form} >= {ARRAY} THEN {parts['contents']} END"
        elif self.part != "type":
            form = f"CASE {form} WHEN {self.part} THEN {parts[self.part]} END"
        pieces = (own if piece[0] == "0" else [path] for piece in form.split("{")[1:])
        return form.format(document, "%s"), tuple(param for piece in pieces for param in piece)


class _Contents(KeyPart):
    """What sorts arrays and objects."""

    def as_mysql(self, compiler: Any, connection: Any) -> SQL:
        """MySQL cannot compare them, so those that the query's rows have are read and ranked."""
        contents, own = self.as_sql(compiler, connection)
        rows, params = from_and_where(compiler)
        with connection.cursor() as cursor:
            cursor.execute(f"SELECT DISTINCT {contents} {rows}", (*own, *params))
            ranks = {text: rank_of_contents(text) for (text,) in cursor.fetchall() if text}
        places = {rank: place for place, rank in enumerate(sorted(set(ranks.values())))}
        cases = "".join(f" WHEN %s THEN {places[rank]}" for rank in ranks.values())
        return (f"CASE {contents}{cases} END" if ranks else contents), (*own, *ranks)


def sort_terms(document: str, keys: Sequence[str]) -> list[KeyPart]:
    scalars = [KeyPart(document, keys, part) for part in ("type", STRING, NUMBER, BOOLEAN)]
    return [*scalars, _Contents(document, keys, "contents")]


def comparison(compiler: SQLCompiler, key: Any, lookup: str, values: Sequence[Any]) -> SQL:
    """Return SQL that is unknown for a missing key, as the ORM's is. ``key`` is Django's."""
    if not values:
        raise EmptyResultSet
    keys: list[str] = []
    while hasattr(key, "key_name"):
        key, keys = key.lhs, [key.key_name, *keys]
    tests = [("gte", values[:1]), ("lte", values[1:])] if lookup == "range" else [(lookup, values)]
    found = [_compared(compiler, key, keys, *test) for test in tests]
    return f"({' AND '.join(sql for sql, _ in found)})", sum((own for _, own in found), ())


def _param(value: object, vendor: str) -> object:
    if isinstance(value, int):  # SQLite reads a larger one as a float, and its driver refuses it.
        return float(value) if vendor == "sqlite" and not -(2**63) <= value < 2**63 else int(value)
    return Decimal(repr(value)) if isinstance(value, float) and vendor != "sqlite" else value


def _compared(compiler: Any, document: Any, keys: list[str], lookup: str, values: Any) -> SQL:
    kind, own = compiler.compile(KeyPart(document, keys, "type"))
    by_type: dict[str, list[Any]] = {}
    for value in values:
        by_type.setdefault(cell_of(value)[0], []).append(_param(value, compiler.connection.vendor))
    sql, params, operator = f"CASE {kind}", own, _OPERATORS.get(lookup, "IN")
    for part, some in by_type.items():
        value, more = compiler.compile(KeyPart(document, keys, part))
        sql += f" WHEN {part} THEN {value} {operator} ({', '.join(['%s'] * len(some))})"
        params += (*more, *some)
    # For a value of another type. No type is -2.
    return f"{sql} ELSE {kind} {operator} ({-2 if operator == 'IN' else part}) END", params + own

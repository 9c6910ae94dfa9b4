"""A key of a JSONField. Its values compare as PostgreSQL's jsonb does, on every database."""

import json
from collections.abc import Sequence
from decimal import Decimal
from math import isfinite
from typing import Any

from django.core.exceptions import EmptyResultSet
from django.db.models import Func, TextField

from ..storage.encoding import NULL, Codec, decode_decimal, decode_text, encode_decimal, encode_text

# A cell starts with its type, and values of different types sort in this order.
JSON_NULL, STRING, NUMBER, BOOLEAN, ARRAY, OBJECT, MISSING = "0123456"
_TYPE_NAMES = {
    "null": JSON_NULL,
    "string": STRING,
    "text": STRING,
    "array": ARRAY,
    "object": OBJECT,
    **dict.fromkeys(("number", "integer", "unsigned integer", "real", "double", "decimal"), NUMBER),
    **dict.fromkeys(("boolean", "true", "false"), BOOLEAN),
}
# From the document, {0}, and the path, {1}. "listed" is the value in an array, as JSON.
_PARTS = {
    "postgresql": {
        "type": "jsonb_typeof({0} #> {1})",
        STRING: '({0} #>> {1}) COLLATE "C"',
        NUMBER: "({0} #>> {1})::numeric",
        BOOLEAN: "({0} #>> {1})::boolean::integer",
        "listed": "jsonb_build_array({0} #> {1})::text",
    },
    "sqlite": {
        "type": "JSON_TYPE({0}, {1})",
        **dict.fromkeys((STRING, NUMBER, BOOLEAN), "JSON_EXTRACT({0}, {1})"),
        "listed": "JSON_EXTRACT({0}, {1}, {1})",
    },
    "mysql": {
        "type": "LOWER(JSON_TYPE(JSON_EXTRACT({0}, {1})))",
        STRING: "CAST(CONVERT(JSON_UNQUOTE(JSON_EXTRACT({0}, {1})) USING utf8mb4) AS BINARY)",
        NUMBER: "CAST(JSON_UNQUOTE(JSON_EXTRACT({0}, {1})) AS DECIMAL(65, 30))",
        BOOLEAN: "(JSON_UNQUOTE(JSON_EXTRACT({0}, {1})) = 'true')",
        "listed": "CAST(JSON_ARRAY(JSON_EXTRACT({0}, {1})) AS BINARY)",
    },
}
_OPERATORS = {"gt": ">", "gte": ">=", "lt": "<", "lte": "<="}
SQL = tuple[str, tuple[Any, ...]]


def cell_of(value: Any) -> str:
    if value is None or isinstance(value, bool):
        return JSON_NULL if value is None else f"{BOOLEAN}{value:d}"
    if isinstance(value, str):
        return STRING + encode_text(value)
    if isinstance(value, int | float | Decimal):
        return NUMBER + encode_decimal(Decimal(repr(value) if isinstance(value, float) else value))
    text = json.dumps(value, default=float, sort_keys=True, ensure_ascii=False)
    return (ARRAY if isinstance(value, list) else OBJECT) + encode_text(text)


def cell_for_lookup(value: Any) -> str:
    """Databases disagree on the rest, which are left to them."""
    if not (isinstance(value, str | int) or (isinstance(value, float) and isfinite(value))):
        raise TypeError(f"An index of a JSON key takes a string, number or boolean, not {value!r}.")
    return cell_of(value)


def rank_of(cell: str) -> str:
    """Return the cell to sort by, in which all arrays tie, and all objects."""
    return NULL if cell == MISSING else cell[0] if cell[0] in (ARRAY, OBJECT) else cell


def _decode(cell: str) -> Any:
    """An array or an object is given as its text, which can be the key of a facet."""
    if cell[0] == NUMBER:
        number = decode_decimal(cell[1:])
        return int(number) if number == int(number) else float(number)
    if cell[0] == BOOLEAN:
        return cell[1:] == "1"
    return None if cell in (JSON_NULL, MISSING) else decode_text(cell[1:])


KEY = Codec("key", str, _decode)  # Its values are read as cells.


def loads(text: str | bytes) -> Any:
    return json.loads(text, parse_float=Decimal)


class KeyCell(Func):
    """Selects a document and reads it here, since SQLite does not tell "true" from true."""

    template, output_field = "%(expressions)s", TextField()

    def __init__(self, document: str, keys: Sequence[str]) -> None:
        super().__init__(document)
        self.document, self.keys = document, keys

    def convert_value(self, text: Any, expression: Any, connection: Any) -> Any:
        if text is None:
            return None
        value = loads(text)
        for key in self.keys:
            if not isinstance(value, dict) or key not in value:
                return MISSING
            value = value[key]
        return cell_of(value).encode().decode()  # A lone surrogate makes the row unreadable.


class KeyPart(Func):
    """The type of a key's value as a number, or that value if it is of one type, or "listed"."""

    output_field = TextField()

    def __init__(self, document: Any, keys: Sequence[str], part: str) -> None:
        super().__init__(document)
        self.keys, self.part = keys, part

    def as_sql(self, compiler: Any, connection: Any, *args: Any, **kwargs: Any) -> SQL:
        parts, (document, own) = (
            _PARTS[connection.vendor],
            compiler.compile(*self.source_expressions),
        )
        path: Any = "".join(["$", *(f".{json.dumps(key)}" for key in self.keys)])
        path = list(self.keys) if connection.vendor == "postgresql" else path
        types = " ".join(f"WHEN '{name}' THEN {n}" for name, n in _TYPE_NAMES.items())
        form = f"CASE {parts['type']} {types} END"
        if self.part != "type":
            value = parts[self.part]
            form = (
                value if self.part == "listed" else f"CASE {form} WHEN {self.part} THEN {value} END"
            )
        pieces = (own if piece[0] == "0" else [path] for piece in form.split("{")[1:])
        return form.format(document, "%s"), tuple(param for piece in pieces for param in piece)


def sort_terms(document: Any, keys: Sequence[str]) -> list[KeyPart]:
    return [KeyPart(document, keys, part) for part in ("type", STRING, NUMBER, BOOLEAN)]


def comparison(compiler: Any, key: Any, lookup: str, values: Sequence[Any]) -> SQL:
    """Return SQL that is unknown for a missing key, as the ORM's is. ``key`` is Django's."""
    if not values:
        raise EmptyResultSet
    keys: list[str] = []
    while hasattr(key, "key_name"):
        key, keys = key.lhs, [key.key_name, *keys]
    tests = [("gte", values[:1]), ("lte", values[1:])] if lookup == "range" else [(lookup, values)]
    found = [_compared(compiler, key, keys, *test) for test in tests]
    return f"({' AND '.join(sql for sql, _ in found)})", sum((own for _, own in found), ())


def _param(value: Any, vendor: str) -> Any:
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
    # For a value of another type. No type is -1.
    return f"{sql} ELSE {kind} {operator} ({-1 if operator == 'IN' else part}) END", params + own

"""SQL that treats text as the indexes do, whatever the database's collation."""

import json
import re
from typing import Any

from django.db.models import BooleanField, F, Func, Q

from .casing import unfoldings

CASEFOLD = "redis_indexer_casefold"
_COMPARISONS = {"exact": "=", "gt": ">", "gte": ">=", "lt": "<", "lte": "<="}
_PATTERNS = {"startswith": "{1}{0}", "endswith": "{0}{1}", "contains": "{0}{1}{0}"}
_BYTES = {
    "postgresql": '({})::text COLLATE "C"',
    "sqlite": "{} COLLATE BINARY",
    "mysql": "CAST(CONVERT({} USING utf8mb4) AS BINARY)",
}
SQLITE_VARIABLES = 900  # Past this a list goes as one, to leave the query's limit to the ORM.
SQL = tuple[str, Any]


def register_functions(connection: Any) -> None:
    if connection.vendor == "sqlite":
        connection.connection.create_function(CASEFOLD, 1, _casefold, deterministic=True)


def _casefold(text: object) -> str | None:
    return None if text is None else str(text).casefold()


def _foldings(value: str) -> list[tuple[str, str]]:
    """Return each character that folds into one of the value's, and its folding."""
    letters = set(value)
    pairs = (pair for options in unfoldings().values() for pair in options)
    return [(character, folded) for character, folded in pairs if letters.intersection(folded)]


def can_fold(value: str, vendor: str) -> bool:
    """Each folding nests a call, and MySQL's stack holds only so many."""
    return vendor != "mysql" or len(_foldings(value)) <= 200


class Bytewise(Func):
    """Text that compares by code point."""

    def as_sql(self, compiler: Any, connection: Any, *args: Any, **kwargs: Any) -> SQL:
        sql, params = compiler.compile(self.get_source_expressions()[0])
        return _BYTES[connection.vendor].format(sql), params


class TextMatch(Func):
    """A text lookup that is false for NULL, so that its negation keeps those rows."""

    output_field = BooleanField()

    def __init__(self, path: str, lookup: str, value: Any, folded: bool = False) -> None:
        super().__init__(F(path))
        self.lookup, self.value, self.folded = lookup, value, folded

    def as_sql(self, compiler: Any, connection: Any, *args: Any, **kwargs: Any) -> SQL:
        column, column_params = compiler.compile(self.get_source_expressions()[0])
        text, params = _BYTES[connection.vendor].format(column), list(column_params)
        if self.folded:
            text, params = self._fold(text, params, connection.vendor)
        test, values = self._test(connection.vendor)
        return f"({text} {test} AND {column} IS NOT NULL)", (*params, *values, *column_params)

    def _fold(self, text: str, params: list[Any], vendor: str) -> SQL:
        if vendor == "sqlite":
            return f"{CASEFOLD}({text})", params
        for pair in _foldings(self.value):  # LOWER() would follow the locale.
            text, params = f"REPLACE({text}, %s, %s)", [*params, *pair]
        return text, params

    def _test(self, vendor: str) -> SQL:
        if self.lookup == "in" and vendor == "sqlite" and len(self.value) > SQLITE_VARIABLES:
            return "IN (SELECT value FROM json_each(%s))", [json.dumps(self.value)]
        if self.lookup == "in":
            return f"IN ({', '.join(['%s'] * len(self.value))})", self.value
        if self.lookup in _COMPARISONS:
            return f"{_COMPARISONS[self.lookup]} %s", [self.value]
        pattern = _PATTERNS[self.lookup]
        if vendor == "sqlite":  # Its LIKE ignores case.
            return "GLOB %s", [pattern.format("*", re.sub(r"[*?\[]", r"[\g<0>]", self.value))]
        return "LIKE %s ESCAPE '!'", [pattern.format("%", re.sub("[%_!]", r"!\g<0>", self.value))]


def where(path: str, lookup: str, value: Any) -> Q:
    return Q((f"{path}__{lookup}", value))

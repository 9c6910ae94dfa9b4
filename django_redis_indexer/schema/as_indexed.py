"""SQL that compares values as the indexes do, whatever the database's collation."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache, partial
from string import ascii_lowercase
from typing import Any

from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models import BooleanField, F, Field, Func, Q
from django.db.models.expressions import Combinable
from django.db.models.sql.compiler import SQLCompiler

from ..compat.expressions import AsIndexed
from ..storage.encoding import IP
from ..text import collation
from ..text.casing import unfoldings
from . import jsonkeys
from .paths import Column

CASEFOLD, ADDRESS = "redis_indexer_casefold", "redis_indexer_address"
_PATTERNS = {"startswith": "{1}{0}", "endswith": "{0}{1}", "contains": "{0}{1}{0}"}
_BYTES = {
    "postgresql": '({0})::text COLLATE "C"',
    "sqlite": "{0} COLLATE BINARY",
    "mysql": "CAST(CONVERT({0} USING utf8mb4) AS BINARY)",
}
# SQL that gives what the codec's encode() does, where the column itself sorts in another way.
_ENCODED = {
    ("ip", "sqlite"): ADDRESS + "({0})",
    ("ip", "mysql"): "CAST(LOWER(COALESCE(CONCAT(IF(IS_IPV4({0}), '4', '6'), "
    "HEX(INET6_ATON({0}))), CONCAT('720', HEX({0})))) AS BINARY)",
    # MariaDB sorts a UUID by its last part first.
    ("uuid", "mysql"): "CAST(REPLACE(CAST({0} AS CHAR), '-', '') AS BINARY)",
}
_CYRILLIC = "".join(map(chr, range(0x430, 0x450)))
_NOT_LOWERED = "ȠϘϴҊӅӉӍԀԂԄԆԈԊԌԎ"  # Capitals that are newer than the tables of MySQL's LOWER().
SQL = tuple[str, Any]


def where(column: Column, lookup: str, value: object) -> Q:
    """Return a test that is false, and never unknown, for NULL."""
    test = f"{column.path}__{lookup}", AsIndexed(value, column.kind)
    return Q(test, (f"{column.path}__isnull", False))


def register_functions(connection: BaseDatabaseWrapper) -> None:
    if connection.vendor == "sqlite":
        create = partial(connection.connection.create_function, deterministic=True)
        create(CASEFOLD, 1, partial(_unless_null, str.casefold))
        create(ADDRESS, 1, partial(_unless_null, IP.encode))
        for order in collation.ORDERS:
            sort_key = partial(collation.sort_key, order=order)
            create(f"redis_indexer_{order}", 1, partial(_unless_null, sort_key))
        create("redis_indexer_json_rank", 1, jsonkeys.rank_of_contents)


def _unless_null(function: Callable[[str], str], value: object) -> str | None:
    return None if value is None else function(str(value))


@cache
def _sort_key_form(order: str, vendor: str, is_mariadb: bool) -> str:
    """Return SQL for collation.sort_key(). A text with no letter to look up is only lowercased."""
    if vendor == "sqlite":
        return f"redis_indexer_{order}({{0}})"
    letters = {chr(code): plain for code, plain in collation.letters(order).items()}
    digits = "".join(map(chr, collation.DIGITS)) if order == "natural" else ""
    blocks = f"'[{''.join(map('-'.join, collation.BLOCKS))}{digits}]'"
    if vendor == "postgresql":
        text = mapped = f"({_BYTES[vendor]})"
        for letter in [letter for letter, plain in letters.items() if len(plain) > 1]:
            mapped = f"replace({mapped}, '{letter}', '{letters.pop(letter)}')"
        # translate() tries its letters in turn, and drops the last, which have no counterpart.
        pairs = {c: c for c in f" {ascii_lowercase}{_CYRILLIC}"} | letters
        old, new = "".join(sorted(pairs, key=lambda c: not pairs[c])), "".join(pairs.values())
        mapped = f"translate({mapped}, '{old}', {_quoted(new)})"
        plain = f"CASE WHEN {text} ~ {blocks} THEN {mapped} ELSE lower({text}) END"
        plain = _postgresql_number_keys(plain) if digits else plain
        return f"({plain} || chr(1) || {text})"
    text, groups = "CONVERT({0} USING utf8mb4) COLLATE utf8mb4_bin", defaultdict[str, str](str)
    for letter, plain in letters.items():
        groups[plain] += letter * (plain != letter.lower() or letter in _NOT_LOWERED)
    mapped = text
    for plain, group in groups.items():
        mapped = f"REGEXP_REPLACE({mapped}, '[{group}]', {_quoted(plain)})" if group else mapped
    plain = f"LOWER(IF({text} REGEXP {blocks}, {mapped}, {text}))"
    plain = _mysql_number_keys(plain, is_mariadb) if digits else plain
    return f"CONCAT(CAST({plain} AS BINARY), CHAR(1), {_BYTES[vendor]})"


def _postgresql_number_keys(lowered: str) -> str:
    """Split the text into numbers and the parts between them, and join those again."""
    parts = f"regexp_matches({lowered}, '{collation.NUMBER.pattern}|([^0-9]+)', 'g')"
    key = "coalesce(repeat('9', length(part[1])) || '0' || part[1], part[2])"
    joined = f"coalesce(string_agg({key}, '' ORDER BY place), '')"
    return f"(SELECT {joined} FROM {parts} WITH ORDINALITY AS text_parts(part, place))"


def _mysql_number_keys(lowered: str, is_mariadb: bool) -> str:
    """Turn 042 into A42B42, then 99B42, then 99042. The text has no capitals of its own."""
    digits = r"\\1" if is_mariadb else "$1"
    doubled = f"REGEXP_REPLACE({lowered}, '{collation.NUMBER.pattern}', 'A{digits}B{digits}')"
    return rf"REPLACE(REGEXP_REPLACE({doubled}, '(A|\\G)[0-9]', '9'), 'B', '0')"


def _quoted(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def sort_terms(column: Column) -> Sequence[Any]:
    """Return what to order by, for the order of a column's index."""
    if column.key:
        return jsonkeys.sort_terms(column.key.document, column.key.keys)
    differs = column.kind in ("text", *collation.ORDERS, "ip", "uuid")
    return [Sortable(F(column.path), column.kind) if differs else F(column.path)]


def _foldings(value: str) -> list[tuple[str, str]]:
    """Return each character that folds into one of the value's, and its folding."""
    letters = set(value)
    pairs = (pair for options in unfoldings().values() for pair in options)
    return [(character, folded) for character, folded in pairs if letters.intersection(folded)]


def can_match(lookup: str, text: str, vendor: str) -> bool:
    """SQL patterns end at NUL. Each folding nests a call, and MySQL's stack holds only so many."""
    folds = vendor == "mysql" and lookup.startswith("i")
    return "\0" not in text and not (folds and len(_foldings(text.casefold())) > 200)


def is_encoded(kind: str, vendor: str) -> bool:
    """Tell whether Sortable gives encoded values, and not values of the column's own type."""
    return kind in collation.ORDERS or (kind, vendor) in _ENCODED


class Sortable(Func):
    """A column in a form that sorts as its index does: text, for one, by code point."""

    def __init__(self, column: Combinable, kind: str, **options: Field) -> None:
        super().__init__(column, **options)
        self.kind = kind

    def as_sql(self, compiler: Any, connection: Any, *args: Any, **kwargs: Any) -> SQL:
        sql, params = compiler.compile(self.get_source_expressions()[0])
        vendor = connection.vendor
        form = _BYTES[vendor] if self.kind == "text" else _ENCODED.get((self.kind, vendor), "{0}")
        if self.kind in collation.ORDERS:
            is_mariadb = vendor == "mysql" and connection.mysql_is_mariadb
            form = _sort_key_form(self.kind, vendor, is_mariadb)
        return form.format(sql), tuple(params) * form.count("{0}")


class TextMatch(Func):
    """``iexact``, ``startswith``, ``endswith``, ``contains``, or the ``i`` form of one of these."""

    output_field = BooleanField()

    def __init__(self, column: Combinable, lookup: str, text: str) -> None:
        super().__init__(Sortable(column, "text"))
        self.folded, self.lookup = lookup.startswith("i"), lookup.removeprefix("i")
        self.text = text.casefold() if self.folded else text

    def as_sql(
        self,
        compiler: SQLCompiler,
        connection: BaseDatabaseWrapper,
        *args: object,
        **kwargs: object,
    ) -> SQL:
        sql, params = compiler.compile(self.get_source_expressions()[0])
        if self.folded and connection.vendor == "sqlite":
            sql = f"{CASEFOLD}({sql})"
        elif self.folded:
            for pair in _foldings(self.text):  # LOWER() would follow the locale.
                sql, params = f"REPLACE({sql}, %s, %s)", (*params, *pair)
        test, value = self._test(connection.vendor)
        return f"{sql} {test}", (*params, value)

    def _test(self, vendor: str) -> tuple[str, str]:
        if self.lookup == "exact":
            return "= %s", self.text
        pattern = _PATTERNS[self.lookup]
        if vendor == "sqlite":  # Its LIKE ignores case.
            return "GLOB %s", pattern.format("*", re.sub(r"[*?\[]", r"[\g<0>]", self.text))
        return "LIKE %s ESCAPE '!'", pattern.format("%", re.sub("[%_!]", r"!\g<0>", self.text))

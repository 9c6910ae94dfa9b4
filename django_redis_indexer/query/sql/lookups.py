"""Hand the arguments of filter() to Django, changed only where an index means something else.

A lookup that an index answers has one meaning, whoever answers it. Any other is the database's.
"""

from collections.abc import Iterator
from typing import Any

from django.core.exceptions import FieldError, FullResultSet
from django.db import connections
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models import Lookup, Q
from django.db.models.sql import Query
from django.db.models.sql.compiler import SQLCompiler

from ...compat import queries
from ...compat.expressions import AsIndexed, is_overridden
from ...compat.queries import BaseQuery
from ...compat.subclasses import copy_without_mixin, mix_in
from ...compat.where_tree import (
    Comparison,
    Inner,
    Joined,
    Marked,
    Unreadable,
    clause_of,
    lookups_in,
    mark_chosen,
    parts_of,
    replace_unnegated,
)
from ...db.column_types import is_retyped
from ...engine.scores import Score
from ...exceptions import NotIndexed, QueryTooLarge
from ...schema import jsonkeys
from ...schema.as_indexed import SQL, Sortable, TextMatch, can_match, is_encoded
from ...schema.binding import Schema
from ...schema.column_types import fields_behind
from ...storage.encoding import codec_for
from ...text.collation import ORDERS, sort_key
from ..advice import advise_own_lookup, joined
from ..fallback import refusal
from ..guarantees import is_guaranteed
from ..lookups import BAD_VALUE, MAX_DEPTH, MAX_LOOKUPS, Resolved, answer_for, resolve
from ..marks import OwnLookup, has_sql
from .matching import Matching, MatchingRelated

_OPERATORS = {"gt": "> %s", "gte": ">= %s", "lt": "< %s", "lte": "<= %s"}
_OPERATORS["range"] = "BETWEEN %s AND %s"
_REFINED = ("text", "ip", "uuid", "integer", *ORDERS, "key")


def marked(mark: OwnLookup | Score, vendor: str) -> Q:
    """Return the filter of a score, or of a lookup that only an index has."""
    node: Any = mark.filter
    return Q(Marked(node.sql(vendor) if has_sql(node) else Matching(mark), mark))


def add_filter(schema: Schema, query: BaseQuery, wanted: Q, alias: str, for_write: bool) -> None:
    rewriter = _Rewriter(schema, query, connections[alias].vendor, for_write)
    rewritten = rewriter.child(wanted, -1)
    earlier = lookups_in(queries.where(query))
    try:
        queries.add_q(query, rewritten)
    except FieldError:
        if advice := list(filter(None, (advise_own_lookup(schema, k) for k in rewriter.unknown))):
            raise refusal(schema, alias, joined(advice)) from None
        raise
    mark_chosen(query, not query.awaits_relation, but_for=earlier)
    query.awaits_relation = False


def make_case_sensitive(schema: Schema, query: BaseQuery) -> None:
    """Have SQL mind case in those of a manager's filters that Redis answers, as Redis does."""

    def change(lookup: Lookup) -> Lookup:
        test = clause_of(query, lookup)
        if type(test) is not Comparison or test.as_indexed or test.lookup not in ("exact", "in"):
            return lookup
        answers = (answer_for(schema, path, test.lookup) for path in test.paths)
        is_text = any(each and each.column and each.column.kind == "text" for each in answers)
        if not is_text or isinstance(test.value, Inner | Unreadable) or id(lookup) in guaranteed:
            return lookup
        return refined(lookup.copy(), "text")

    if any(each.vendor == "mysql" for each in connections.all()):  # using() may yet choose any.
        parts = (
            p for p in parts_of(queries.where(query)) if is_guaranteed(schema, clause_of(query, p))
        )
        guaranteed = {id(lookup) for part in parts for lookup in lookups_in(part)}
        replace_unnegated(queries.where(query), change)


class _Rewriter:
    def __init__(self, schema: Schema, query: Query, vendor: str, for_write: bool) -> None:
        self.schema, self.annotations, self.vendor = schema, queries.annotations(query), vendor
        self.for_write, self.count = for_write, 0
        self.unknown: list[str] = []

    def child(self, child: Any, depth: int) -> Any:
        if isinstance(child, tuple | list) and len(child) == 2 and isinstance(child[0], str):
            return self._lookup(*child)
        if not isinstance(child, Q):
            return child
        if depth == MAX_DEPTH:
            raise QueryTooLarge(f"The filter is nested more than {MAX_DEPTH} deep.")
        children = [self.child(part, depth + 1) for part in child.children]
        return child.create(children, child.connector, child.negated)

    def _lookup(self, key: str, value: object) -> Q | tuple[str, object]:
        self.count += 1
        if self.count > MAX_LOOKUPS:
            raise QueryTooLarge(f"The filter has more than {MAX_LOOKUPS} lookups. Use __in.")
        if is_overridden(self.annotations, key):
            return key, value
        if (found := resolve(self.schema, key)) is None:
            self.unknown.append(key)
            return key, value
        value = list(value) if isinstance(value, Iterator) else value
        in_python = found.column and found.column.in_python
        if in_python and not (_is_plain(found, value) or value is None or found.lookup == "isnull"):
            return key, value  # SQL compares it with each row's value, from a list.
        if not found.in_django:
            if hasattr(value, "resolve_expression"):
                raise NotIndexed(f"{key} takes a value, not a {type(value).__name__}.")
            return self._own(key, value)
        # get_or_create() must find the row that a unique constraint would object to.
        if (self.for_write and "__" not in key) or not _is_plain(found, value):
            return key, value
        return self._as_indexed(found, key, value)

    def _own(self, key: str, value: object) -> Q | tuple[str, object]:
        lookup = OwnLookup(self.schema, key, value)
        alone = marked(lookup, self.vendor)
        return (key, Joined(MatchingRelated, lookup, alone)) if lookup.joined_column else alone

    def _as_indexed(self, found: Resolved, key: str, value: object) -> Q | tuple[str, object]:
        column = found.column
        if column is None or column.relation or column.key:
            try:
                node = found.make(value)
            except BAD_VALUE:
                return key, value  # For Django to refuse.
            if has_sql(node):  # A composite key, an array or a place.
                return self._own(key, value)
        if column is None or column.kind not in _REFINED:
            return key, value
        is_pattern = found.lookup not in ("exact", "in", *_OPERATORS)
        if is_pattern and not can_match(found.lookup, str(value), self.vendor):
            return self._own(key, value)
        return key, AsIndexed(value, column.kind)


def _is_plain(found: Resolved, value: Any) -> bool:
    if value is None or found.lookup == "isnull" or hasattr(value, "resolve_expression"):
        return False
    if found.lookup == "range" and isinstance(value, list | tuple) and len(value) != 2:
        return False
    several = found.lookup in ("in", "range") or isinstance(value, list | tuple)
    try:
        return not (several and any(hasattr(item, "resolve_expression") for item in value))
    except TypeError:
        return False


def _within_64_bits(number: object) -> object:
    """SQLite's driver refuses a larger integer. No row has one, so any larger number will do."""
    if type(number) is not int or -(2**63) <= number < 2**63:
        return number
    return 1e19 if number > 0 else -1e19


def refined(lookup: Lookup, kind: str) -> Lookup:
    if kind in _REFINED and lookup.lookup_name != "isnull":
        mix_in(lookup, _AsIndexed, first=True)
        vars(lookup)["kind"] = kind
    return lookup


class _AsIndexed:
    """Goes before one of Django's lookups, for the kinds of values that databases disagree on."""

    kind: str

    def as_sql(self: Any, compiler: SQLCompiler, connection: BaseDatabaseWrapper) -> SQL:
        name, vendor = self.lookup_name, connection.vendor
        if self.kind == "integer":
            return self._integer(compiler, connection)  # type: ignore[no-any-return]
        if self.kind not in ORDERS and is_retyped(connection, fields_behind(self.lhs)):
            return self._usual(compiler, connection)  # type: ignore[no-any-return]
        if self.kind == "text" and name not in ("exact", "in", *_OPERATORS):
            return compiler.compile(TextMatch(self.lhs, name, str(self.rhs)))
        if self.kind == "text":
            return self._text(compiler, connection)  # type: ignore[no-any-return]
        values = self.rhs if name in ("in", "range") else [self.rhs]
        if self.kind == "key" and (vendor != "postgresql" or name != "exact"):
            return jsonkeys.comparison(compiler, self.lhs, name, values)
        if name not in _OPERATORS or not is_encoded(self.kind, vendor):
            return self._usual(compiler, connection)  # type: ignore[no-any-return]
        sql, params = compiler.compile(Sortable(self.lhs, self.kind))
        codec: Any = codec_for(self.lhs.output_field)
        keys = (
            (sort_key(v, self.kind) for v in values)
            if self.kind in ORDERS
            else (v and codec.encode(v) for v in values)
        )
        return f"{sql} {_OPERATORS[name]}", (*params, *keys)

    def _usual(
        self: Any, compiler: SQLCompiler, connection: BaseDatabaseWrapper, **changes: object
    ) -> SQL:
        usual = copy_without_mixin(self)
        vars(usual).update(changes)
        return compiler.compile(usual)

    def _text(self: Any, compiler: SQLCompiler, connection: BaseDatabaseWrapper) -> SQL:
        sql, params = self._usual(compiler, connection, lhs=Sortable(self.lhs, "text"))
        if self.lookup_name in _OPERATORS or connection.vendor == "sqlite":
            return sql, params
        plain, more = self._usual(compiler, connection)  # Lets the database use its own indexes.
        return f"({plain} AND {sql})", (*more, *params)

    def _integer(self: Any, compiler: SQLCompiler, connection: BaseDatabaseWrapper) -> SQL:
        changes, name = {}, self.lookup_name
        if connection.vendor == "sqlite" and name in ("in", "range"):
            changes["rhs"] = [_within_64_bits(n) for n in self.rhs]
        try:
            return self._usual(compiler, connection, **changes)  # type: ignore[no-any-return]
        except FullResultSet:  # The ORM drops a bound past the column's range, and so lets NULL in.
            sql, params = compiler.compile(self.lhs)
            return f"{sql} IS NOT NULL", params

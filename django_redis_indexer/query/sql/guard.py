"""Run a statement that holds lists of keys, which a commit may outdate before it has run.

A row that was added meanwhile is in no list, and so would pass ``NOT pk IN (keys)``. And a database
tests a row again after waiting for its lock, but a list passes whatever the row has become.

So a statement is pinned: it is limited to the rows that pass its filters now, and the lists are
made again. Those are then newer than any row that it can touch. A write is always pinned, with its
rows locked. A read is first run as it is, and is accepted if the lists are the same afterwards.
"""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from django.db import connections, transaction
from django.db.models import Model, Q, QuerySet
from django.db.models.sql import Query
from django.db.models.sql.compiler import SQLCompiler

from ...compat import compilers
from ...db.caches import uncached
from ...db.connections import execute, in_test_case, is_generated_sql
from ...exceptions import IndexUnavailable
from ...schema.binding import Schema
from .in_python import KeyList, LookupRules
from .keysets import pk_in

UNPINNED_READS, PINNED_READS = 2, 4


class _MustLock(Exception):
    """Compiling has shown that the statement is a write with a list of keys."""


class Statement:
    guarded = False  # Set once it is known to hold lists. Statements inside it then belong to it.
    locks = False

    def __init__(self, compiler: Any, run: Callable[[], Any]) -> None:
        self.compiler, self.run = compiler, run
        self.lists: list[KeyList] = []  # The key lists that a read depends on.
        self.pinned: dict[Any, list[Any]] = {}  # Primary keys, by concrete model.

    def rules_for_list(self, rules: LookupRules, schema: Schema, only_admits: bool) -> LookupRules:
        """Return the rules for a key list. One that ``only_admits`` rows needs no second check."""
        if self.locks:
            return LookupRules("write", locked=self._pinned_ids(schema))
        if rules.purpose == "write" or compilers.writes(self.compiler):
            raise _MustLock
        return rules._replace(checked=not (only_admits and rules.purpose == "read"))

    def execute(self) -> object:
        try:
            result = self.run()
        except _MustLock:
            return self._write()
        return self._read(result) if self.lists else result

    def _write(self) -> Any:
        self.guarded = self.locks = True
        connection = self.compiler.connection
        with transaction.atomic(connection.alias), uncached():
            if connection.vendor == "sqlite":  # It has one lock, which any write takes.
                table = connection.ops.quote_name(self.compiler.query.model._meta.db_table)
                execute(connection, f"DELETE FROM {table} WHERE 0")
            self._pin(self.compiler.query)
            return self._run_again()

    def _read(self, result: object) -> object:
        self.guarded, query, runs = True, self.compiler.query, 1
        if in_test_case(self.compiler.connection):
            return result
        while not self._is_still_valid(result):
            if runs == UNPINNED_READS + PINNED_READS:
                raise IndexUnavailable(
                    f"The rows of {self.lists[0].schema.label} that match kept changing while "
                    f"this query ran, {runs} times."
                )
            if runs >= UNPINNED_READS:
                self._pin(query)
            result, runs = self._run_again(), runs + 1
        return result

    def _is_still_valid(self, result: object) -> bool:
        """Compare each list with a new one. After pinning, skip the lists of other tables."""
        pinned, is_valid = self.pinned, False
        lists = [e for e in self.lists if not pinned or self._pinned_ids(e.schema) is not None]
        try:
            is_valid = all(each.is_current(self._pinned_ids(each.schema)) for each in lists)
        finally:
            if not is_valid:
                compilers.discard(result)
        return is_valid

    def _run_again(self) -> object:
        self.lists = []
        vars(self.compiler).pop("redis_key_lists", None)
        return self.run()

    def _pin(self, query: Query) -> None:
        found: dict[Any, list[Any]] = {}

        def keep(rows: QuerySet[Any]) -> Q:
            model, keys = _table(rows.model), list(rows.values_list("pk", flat=True))
            found.setdefault(model, []).extend(keys)
            if self.locks and connections[rows.db].features.has_select_for_update:
                _lock(QuerySet(model, using=rows.db).filter(pk_in(model, keys)))
            return pk_in(model, keys)

        with uncached():
            self.compiler.query = compilers.narrowed(query, self.compiler.connection.alias, keep)
        self.pinned = found

    def _pinned_ids(self, schema: Schema) -> list[str] | None:
        models = _table(schema.model), *schema.children
        found = [self.pinned[model] for model in models if model in self.pinned]
        return sorted({schema.key.id_for(key) for own in found for key in own}) if found else None


def _table(model: type[Model]) -> Any:
    return model._meta.concrete_model


def _lock(rows: QuerySet[Any]) -> None:
    """Take the parents' rows first, as save() does."""
    # NO KEY lets others go on adding rows that refer to these.
    no_key = connections[rows.db].features.has_select_for_no_key_update
    parents = [
        QuerySet[Any](parent, using=rows.db).filter(pk__in=rows.values(parent._meta.pk.name))
        for parent in reversed(rows.model._meta.all_parents)
    ]
    for each in (*parents, rows):
        list(each.select_for_update(no_key=no_key).order_by("pk").values_list("pk"))


running: ContextVar[Statement | None] = ContextVar("redis_indexer_statement", default=None)


def _execute(compiler: SQLCompiler, run: Callable[[], Any]) -> object:
    if (outer := running.get()) and outer.guarded:
        return run()
    token, generated = (
        running.set(statement := Statement(compiler, run)),
        is_generated_sql.set(True),
    )
    try:
        return statement.execute()
    finally:
        running.reset(token)
        is_generated_sql.reset(generated)


# At import, so that the packages which wrap and unwrap the same method in ready() find it there.
compilers.wrap_execution(_execute)

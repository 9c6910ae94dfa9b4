"""update() and delete() after a lookup that SQL lacks. sql/guard.py locks and tests their rows."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django.db import transaction

from ..compat import queries, where_tree
from ..compat.querysets import BaseQuerySet
from .clauses import needs_key_list
from .sql.in_python import LookupRules


@contextmanager
def locked_for_writing(rows: BaseQuerySet[Any]) -> Iterator[Any]:
    """Yield the QuerySet to write through.

    Django may first select the rows, for a cascade or a parent's table. That too then locks them.
    """
    query = rows.query
    if (
        queries.is_sliced(query)
        or queries.is_combined(query)
        or not any(map(needs_key_list, where_tree.conjuncts(query)))
    ):
        yield rows
        return
    locking = rows._redis_built()
    locking.query.lookup_rules = LookupRules("write")
    with transaction.atomic(rows.db):
        yield locking
    rows._redis_rows = None

"""update() and delete() after a lookup that SQL lacks, and so gets as a list of keys.

A database tests a row again if it has had to wait for that row's lock, and a list of keys would
pass whatever the row had become. So the rows are locked first, and Python then tests each of them.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django.db import connections, transaction
from django.db.models import QuerySet

from ..db.connections import execute
from .compat import where_tree
from .sql.caches import uncached
from .sql.in_python import LookupRules
from .sql.keysets import key_in
from .translate import lists_keys


@contextmanager
def locked_for_writing(rows: Any) -> Iterator[Any]:
    """Yield the QuerySet to write through: these rows, which cannot change until the block ends."""
    query, schema = rows.query, rows._redis_schema
    if query.is_sliced or query.combinator or not any(map(lists_keys, where_tree.conjuncts(query))):
        yield rows
        return
    alias = rows.db
    connection, narrowed = connections[alias], rows._redis_built()
    with transaction.atomic(alias), uncached():
        if connection.vendor == "sqlite":  # It has one lock, which any write takes.
            table = connection.ops.quote_name(schema.model._meta.db_table)
            execute(connection, f"DELETE FROM {table} WHERE 0")
        narrowed.query.lookup_rules = LookupRules("write")
        keys = (
            QuerySet[Any](rows.model, narrowed.query.chain(), alias)
            .order_by()
            .values_list("pk", flat=True)
        )
        ids = sorted(set(map(schema.key.id_for, keys)))
        if connection.features.has_select_for_update:
            # NO KEY lets others go on adding rows that refer to these.
            no_key = connection.features.has_select_for_no_key_update
            table_rows = QuerySet[Any](schema.model, using=alias).filter(key_in(schema, ids))
            list(table_rows.select_for_update(no_key=no_key).order_by("pk").values_list("pk"))
        narrowed.query.add_q(key_in(schema, ids))
        narrowed.query.lookup_rules = LookupRules("write", locked=ids)
        yield narrowed
    rows._redis_rows = None

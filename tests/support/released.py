"""A process that runs the released code, and the reads and writes that both releases make.

The process imports this module too, so it may use only what the released package has.
"""

import json
import logging
import select
import sys
from decimal import Decimal
from unittest.mock import patch

from django.core.management import call_command
from django.db import connection, transaction
from django.db.models import F, Max

from django_redis_indexer import IndexUnavailable
from django_redis_indexer.signals import query_executed
from django_redis_indexer.storage.keys import LAYOUT_VERSION
from django_redis_indexer.sync import lease, rebuild
from tests.apps.catalog.models import Item, Maker, Tag

if LAYOUT_VERSION == 1:
    from django_redis_indexer.sync.mirror import mirror_of as handle_of
    from django_redis_indexer.sync.mirror import mirrors as handles
    from django_redis_indexer.sync.pending import Pending
else:
    from django_redis_indexer.sync.capture import Pending
    from django_redis_indexer.sync.handle import handle_of, handles

KINDS = ["book", "tool", None]
QUERIES = [
    lambda items: list(items.order_by("stock", "pk").values_list("pk", "name", "stock", "price")),
    lambda items: items.filter(kind="book", stock__gte=2).count(),
    lambda items: list(items.filter(tags__label="new").order_by("pk").values_list("pk")),
    lambda items: items.filter(maker__name__startswith="even").count(),
]


def handle():
    return handle_of(Item.redis_objects.schema, "default")


def add_items(count):
    maker, tag = Maker.objects.create(name="even"), Tag.objects.create(label="new")
    for n in range(count):
        item = Item.objects.create(name=f"item {n}", kind=KINDS[n % 3], stock=n % 5, maker=maker)
        item.tags.set([tag] * (n % 2))


def write():
    """Change the answer to every query, through each table that has triggers."""
    n = Item.objects.aggregate(last=Max("pk"))["last"]
    # Beside any other writer, SQLite fails a transaction that reads before it writes.
    fields = {"kind": KINDS[n % 3], "price": Decimal(n) / 4, "maker": Maker.objects.get()}
    with transaction.atomic():
        Item.objects.create(name=f"item {n}", title="new item", **fields).tags.add(
            Tag.objects.get()
        )
        Item.objects.order_by("pk").first().delete()
    Item.objects.filter(kind="book").update(stock=F("stock") + 1)
    Maker.objects.update(name=["even", "odd"][n % 2])


def write_without_syncing():
    with patch.object(Pending, "sync"):
        write()


def read():
    """Compare some answers with the ORM's, and return who gave them."""
    sources = set()

    def note(source, **kwargs):
        sources.add(source)

    query_executed.connect(note)
    for query in QUERIES:
        found, expected = query(Item.redis_objects), query(Item.objects)
        assert found == expected, f"Layout {LAYOUT_VERSION} gave {found}, not {expected}."
    return sorted(sources)


def write_and_read_until_told():
    """Print a line after the first round, and end when one comes."""
    rounds = 0
    while not select.select([sys.stdin], [], [], 0.01)[0]:
        write()
        read()
        if (rounds := rounds + 1) == 1:
            print(json.dumps("started"))
    input()
    return rounds


def wait_for_menders():
    for each in handles():
        if thread := (each.mender if LAYOUT_VERSION == 1 else each.thread):
            thread.join()
        each.next_mend = each.resting_until = 0


def manage(*args):
    call_command(*args, verbosity=0)


def pausing_rebuild():
    """Print a line after the second batch, and wait for one."""
    lease.SECONDS, pauses = 1, [lambda: input(json.dumps("paused") + "\n"), lambda: None]
    with patch.object(rebuild, "BATCH", 10):
        try:
            return rebuild.rebuild(handle(), progress=lambda rows: pauses and pauses.pop()())
        except IndexUnavailable as error:
            return str(error)


def serve():
    """Call the function that each line names, and print its result."""
    seen, failures = [], []

    class Failures(logging.Handler):
        """A sync never raises, but it logs the traceback of what it did not expect."""

        def emit(self, record):
            if record.exc_info:
                failures.append(self.format(record))

    logging.getLogger("django_redis_indexer").addHandler(Failures())
    more = {
        "layout": lambda: LAYOUT_VERSION,
        # The two halves of a repair: seeing that the index is lost, and building it again.
        "see_state": lambda: seen.append(rebuild.state.read(connection, handle().schema.label)),
        "replace_what_was_seen": lambda: rebuild.rebuild(
            handle(), replacing=seen.pop(), wait=False
        ),
    }
    while line := input():
        name, *args = json.loads(line)
        result = (globals() | more)[name](*args)
        assert not failures, failures
        print(json.dumps(result))

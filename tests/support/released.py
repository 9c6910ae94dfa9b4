"""A process that runs released code, and the reads and writes that it and the test both make.

Every release imports this module, so it may use only the public API that all of them have.
"""

import json
import logging
import select
import sys
from decimal import Decimal
from importlib import import_module
from unittest.mock import patch

from django.core.management import call_command
from django.db import transaction
from django.db.models import F, Max

import django_redis_indexer
from django_redis_indexer.signals import query_executed
from tests.apps.catalog.models import Item, Maker, Tag

KINDS = ["book", "tool", None]
# Each gets a manager, and the name of a lookup by which that can find a word.
QUERIES = [
    lambda items, _: list(
        items.order_by("stock", "pk").values_list("pk", "name", "stock", "price")
    ),
    lambda items, _: items.filter(kind="book", stock__gte=2).count(),
    lambda items, _: list(items.filter(tags__label="new").order_by("pk").values_list("pk")),
    lambda items, _: items.filter(maker__name__startswith="even").count(),
    lambda items, has: items.filter(**{f"title__{has}": "fresh"}).count(),
]


def add_items(count):
    maker, tag = Maker.objects.create(name="even"), Tag.objects.create(label="new")
    for n in range(count):
        # Few have the maker, or a write to it would mend every row that had missed another.
        fields = {"kind": KINDS[n % 3], "stock": n % 5, "maker": None if n % 4 else maker}
        item = Item.objects.create(name=f"item {n}", **fields)
        item.tags.set([tag] * (n % 2))


def write():
    """Change the answer to every query, through each table that has triggers."""
    n = Item.objects.aggregate(last=Max("pk"))["last"]
    # Beside any other writer, SQLite fails a transaction that reads before it writes.
    tag, maker = Tag.objects.get(), Maker.objects.get()
    fields = {"kind": KINDS[n % 3], "price": Decimal(n) / 4, "maker": maker}
    with transaction.atomic():
        Item.objects.create(name=f"item {n}", title="fresh item", **fields).tags.add(tag)
        Item.objects.order_by("pk").first().delete()
    maker.name = ["even", "odd"][n % 2]
    maker.save()


def write_in_bulk():
    """Without triggers, nothing would notice this."""
    Item.objects.filter(kind="book").update(stock=F("stock") + 1)


def read():
    """Compare some answers with the ORM's, and return who gave them."""
    sources = set()

    def note(source, **kwargs):
        sources.add(source)

    query_executed.connect(note)
    for query in QUERIES:
        found = query(Item.redis_objects, "contains_word")
        expected = query(Item.objects, "contains")
        assert found == expected, f"{location()} gave {found}, not {expected}."
    return sorted(sources)


def write_and_read_until_told():
    """Print a line after the first round, and end when one comes."""
    rounds = 0
    while not select.select([sys.stdin], [], [], 0.01)[0]:
        write()
        write_in_bulk()
        read()
        if (rounds := rounds + 1) == 1:
            print(json.dumps("started"))
    input()
    return rounds


def ask_what_no_index_answers():
    """This goes on record for `advise`."""
    return Item.redis_objects.filter(body__endswith="x").count()


def manage(*args):
    call_command(*args, verbosity=0)


def location():
    return django_redis_indexer.__file__


def start_a_build():
    """Print a line once some rows are in Redis, and wait to be killed. For released code only."""

    def pause(*args, **kwargs):
        input(json.dumps("paused") + "\n")

    import_module("django_redis_indexer.sync.lease").SECONDS = 1
    with patch("django_redis_indexer.sync.rebuild._Build._switch", pause):
        manage("redis_index", "rebuild")


def serve():
    """Call the function that each line names, and print its result."""
    failures = []

    class Failures(logging.Handler):
        """A sync never raises, but it logs the traceback of what it did not expect."""

        def emit(self, record):
            if record.exc_info:
                failures.append(self.format(record))

    logging.getLogger("django_redis_indexer").addHandler(Failures())
    while line := input():
        name, *args = json.loads(line)
        result = globals()[name](*args)
        assert not failures, failures
        print(json.dumps(result))

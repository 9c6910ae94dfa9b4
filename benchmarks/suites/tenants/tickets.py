"""Made-up tickets, with titles from WordNet's definitions, and the writes that change them."""

import itertools
import random
import re
from collections import Counter
from datetime import UTC, datetime, timedelta

from django.db.models import F, Value
from django.db.models.functions import Concat

from benchmarks import tables
from benchmarks.models import Ticket
from benchmarks.sides.postgresql import column_indexes, index_and_analyze
from example_project import datasets

TENANT_ROWS = 400
BULK_ROWS = 10_000
UNREAD_TENANT = 0
STATUSES = ("open", "open", "pending", "solved", "closed", "closed")
TAGS = [f"tag{number}" for number in range(50)]
START = datetime(2020, 1, 1, tzinfo=UTC)


def fields(prose, rng, minute):
    """A ticket's status, tags, title, views and time of creation."""
    at = rng.randrange(len(prose) - 10)
    title = " ".join(prose[at : at + rng.randint(4, 10)])
    tags, views = rng.sample(TAGS, rng.randint(1, 3)), int(rng.expovariate(0.05))
    return rng.choice(STATUSES), tags, title, views, START + timedelta(minutes=minute)


class Tickets:
    def __init__(self, size):
        self.size = size
        # Plain words, so that splitting a title at its spaces shows what a search should find.
        text = " ".join(row.text for row in datasets.definitions())
        self.prose = re.findall("[a-z]+", text.lower())
        by_count = [word for word, _ in Counter(self.prose).most_common(500)]
        self.common_words = by_count[:20]
        self.common_long_words = [word for word in by_count if len(word) >= 5][:20]
        self.tenant_count = max(1, size // TENANT_ROWS)
        self.tenants = itertools.cycle(range(1, self.tenant_count + 1))
        self.writes = Writes(self.prose[::20], size)

    def load(self):
        rng, table = random.Random(0), Ticket._meta.db_table
        owners = [1 + number % self.tenant_count for number in range(self.size)]
        rng.shuffle(owners)
        rows = ((pk, org, *fields(self.prose, rng, pk)) for pk, org in enumerate(owners, start=1))
        tables.load(Ticket, rows)
        tables.execute(f"SELECT setval(pg_get_serial_sequence('{table}', 'id'), {self.size})")
        index_and_analyze(table, column_indexes(table, ["org"]))


class Writes:
    def __init__(self, prose, size):
        self.prose, self.size = prose, size

    def ticket(self, rng, pk=None):
        return Ticket(pk, UNREAD_TENANT, *fields(self.prose, rng, self.size + rng.random() * 1e5))

    def insert(self, rng):
        self.ticket(rng).save()

    def replace(self, rng):
        self.ticket(rng, rng.randint(1, self.size)).save()

    def insert_many(self, rng):
        Ticket.objects.bulk_create([self.ticket(rng) for _ in range(BULK_ROWS)], batch_size=2000)

    def update_many(self, rng):
        keys = rng.sample(range(1, self.size + 1), min(BULK_ROWS, self.size))
        changes = {"views": F("views") + 1, "title": Concat(Value("the "), "title")}
        Ticket.objects.filter(pk__in=keys).update(**changes)

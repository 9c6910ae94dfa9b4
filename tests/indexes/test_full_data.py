"""Search and ranges on whole public data sets. Run with -s to see the figures."""

import os
import random
from bisect import bisect_right
from contextlib import contextmanager
from itertools import islice, pairwise
from unittest.mock import patch

from django.db import connection, models, transaction

from django_redis_indexer import IntervalIndex, WordIndex
from django_redis_indexer.storage.server import Session
from example_project import datasets
from tests.support.marks import missing, needs_redis_server, once, slow
from tests.support.scratch import forget_models, model_of, transactional_db  # noqa: F401

pytestmark = [once, slow, needs_redis_server]


def load(model, rows):
    """Faster than bulk_create(), which would take most of the test's time."""
    names = ", ".join(connection.ops.quote_name(field.column) for field in model._meta.fields)
    marks = ", ".join(["%s"] * len(model._meta.fields))
    with transaction.atomic(), connection.cursor() as cursor:
        cursor.executemany(f"INSERT INTO {model._meta.db_table} ({names}) VALUES ({marks})", rows)


def cost_of_a_top_ten(rows, word, client):
    """Return the records read, the commands that read postings, and the bytes that Redis sent."""
    with client.monitor() as monitor, counting_bytes() as sizes:
        assert len(rows.search(word)[:10]) == 10
        client.echo("done")
        commands = []
        for seen in monitor.listen():
            if seen["command"] == "ECHO done":
                break
            commands.append(seen["command"].split())
    reads = [each for each in commands if each[0] == "HMGET" and each[1].endswith(":rows")]
    ranges = [command for command in commands if "RANGE" in command[0]]
    return sum(len(command) - 2 for command in reads), ranges, sum(sizes)


@contextmanager
def counting_bytes():
    def size(reply):
        if isinstance(reply, list):
            return sum(map(size, reply))
        return len(reply) if isinstance(reply, str | bytes) else 0

    def receiving(session):
        sizes.append(size(replies := receive(session)))
        return replies

    receive, sizes = Session.receive, []
    with patch.object(Session, "receive", receiving):
        yield sizes


def check_commonest_word(rows, redis_server):
    """A process fetches the word's packed postings once, and otherwise only a few records."""
    for word in ("river", "of"):  # A reply that loads a script would be counted twice.
        list(rows.search(word)[:10])
    with redis_server.client() as client:
        first, again = (cost_of_a_top_ten(rows, "a", client) for _ in range(2))
    having = rows.filter(text__contains_word="a").count()
    for name, (read, ranges, size) in {"At first": first, "Again": again}.items():
        print(f"{name}, ten of {having:,} rows with 'a' take {read} records and {size:,} bytes.")
        assert all("LIMIT" in command for command in ranges)
        assert 10 <= read < having / 100
    assert first[1] and first[2] < 13 * having
    assert not again[1] and again[2] < having


def test_wordnet(redis_server, create, build):
    if not datasets.has_wordnet():
        missing("wordnet-base")
    texts = [row.text for row in datasets.definitions()]
    model = create(model_of(WordIndex("text"), text=models.TextField()))
    load(model, list(enumerate(texts, 1)))
    build(model)
    check_commonest_word(model.redis_objects, redis_server)


def sampled_addresses(pick, networks, count):
    """Yield ends, their neighbours, addresses inside ranges and addresses in gaps."""
    gaps = [(a.end + 1, b.start - 1) for a, b in pairwise(networks) if a.end + 1 < b.start]
    for number in range(count):
        start, end = pick.choice(gaps) if number % 5 == 0 else pick.choice(networks)[:2]
        inside = start + pick.randint(0, int(end) - int(start))
        yield pick.choice([start, end, start - 1, end + 1, inside, inside])


def test_tor_tables(redis_server, create, build):
    if not datasets.has_tor_tables():
        missing("tor-geoipdb")
    step = 1 if os.environ.get("EVERY_RANGE") else 10
    tables = [list(islice(datasets.networks(version), None, None, step)) for version in (4, 6)]
    ends = {name: models.GenericIPAddressField() for name in ("low", "high")}
    model = create(model_of(IntervalIndex("block", start="low", end="high"), **ends))
    every = enumerate([*tables[0], *tables[1]], 1)
    load(model, [(pk, str(row.start), str(row.end)) for pk, row in every])
    build(model)
    pick, in_gaps = random.Random(0), 0
    for first_pk, networks in ((1, tables[0]), (1 + len(tables[0]), tables[1])):
        starts = [row.start for row in networks]
        for address in sampled_addresses(pick, networks, 5000):
            at = bisect_right(starts, address) - 1
            expected = [first_pk + at] if at >= 0 and address <= networks[at].end else []
            found = model.redis_objects.filter(block__contains=pick.choice([address, str(address)]))
            assert [row.pk for row in found] == expected, address
            in_gaps += not expected
    sizes = " and ".join(f"{len(table):,}" for table in tables)
    print(f"\n10,000 addresses, {in_gaps:,} in gaps, agree on {sizes} IPv4 and IPv6 ranges.")
    assert in_gaps > 1000

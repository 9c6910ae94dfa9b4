"""A large table of tickets: one small tenant's queries, and what the whole table's fetch."""

from functools import partial
from itertools import cycle

from benchmarks import tables, traffic
from benchmarks.child import Child
from benchmarks.conditions import CONDITIONS, costs, race_all, under
from benchmarks.models import Ticket
from benchmarks.report import progress

from . import whole
from .queries import QUERIES, LibraryTickets, SqlTickets
from .tickets import TENANT_ROWS, Tickets

SIZES = (1_000_000, 2_000_000)
NOTE = (
    "Each write inserts a ticket for a tenant that nobody reads. PostgreSQL has an index on the "
    "tenant alone. Its search is unranked: the newest ten with `icontains` for each word, spelled "
    "rightly."
)


def run(servers, data, options):
    parts = options.suites["tenants"]
    traffic.start_counting()
    for size in [options.rows] if options.rows else [size // data.step for size in SIZES]:
        with progress(f"load {size:,} tickets"):
            tickets = Tickets(size)
            tickets.load()
        with tables.indexed(Ticket):
            tables.execute("CHECKPOINT")  # Otherwise it would run during the measurements.
            for condition in (name for name in CONDITIONS if name in parts):
                for who, count in ("Each tenant", tickets.tenant_count), ("One tenant", 1):
                    tickets.tenants = cycle(range(1, count + 1))
                    yield one_tenant(who, condition, servers, tickets, options)
            if "threads" in parts:
                yield whole.threads(servers, tickets)
            if "whole" in parts:
                yield whole.after_writes(servers, tickets)


def one_tenant(who, condition, servers, tickets, options):
    sides = {"postgresql": SqlTickets(servers, None), "library": LibraryTickets(servers, None)}
    measure = partial(race_all, QUERIES, sides, tickets, options)
    writers = [partial(Child, servers=servers)]
    title, results = under(condition, tickets.writes.insert, sides, writers, measure)
    table = costs(f"{who} of {TENANT_ROWS} in {tickets.size:,} tickets. {title}", results, NOTE)
    if Ticket.redis_objects.count() != Ticket.objects.count():
        table.problems.append(f"tenants:{condition}: the library missed some of the writes")
    return table

"""List pages while their table changes."""

import gc
import random
from functools import partial

from django.db.models import F, Sum

from benchmarks.child import Child
from benchmarks.conditions import WRITES_A_SECOND, race_all, under
from benchmarks.listings import LISTINGS, WHOLE_PAGE, size
from benchmarks.measure import CALLS_PER_TURN, Result, check
from benchmarks.models import ListedPlace

from .comparison import compare, with_mean, without_duckdb


def before_each(servers, sides, data, options):
    rng, results = random.Random(options.seed), {"postgresql": Result(), "library": Result()}
    gc.freeze()
    for number in range(-CALLS_PER_TURN, options.rounds * CALLS_PER_TURN):
        place = rng.choice(data.listed_places)
        low, high = size(place, rng)
        # The place leaves the range that is asked for, so a stale answer is a wrong one.
        ListedPlace(*place._replace(population=high + 1)).save()
        calls, answers = {number: (place.continent, (low, high))}, {}
        for name in rng.sample(list(results), len(results)):
            result = results[name] if number >= 0 else Result()
            answers[name] = result.add(sides[name].take_turn(WHOLE_PAGE.name, calls))
        check(WHOLE_PAGE, calls, answers, results)
    note = "Each save() changes the answer, and is not timed. Both sides then ask, in either order."
    return compare("A write before every query", {WHOLE_PAGE: results}, note)


def flip(keys, rng):
    ListedPlace.objects.filter(pk=rng.choice(keys)).update(population=F("population").bitxor(1))


def unmoved_by_flips(query):
    return query.name not in ("sum_set", "page_three")


def while_flipping(condition, queries, servers, sides, data, options):
    sides, write = without_duckdb(sides), partial(flip, [place.id for place in data.listed_places])
    measure = partial(race_all, queries, sides, data, options, unmoved_by_flips)
    title, results = under(condition, write, sides, [partial(Child, servers=servers)], measure)
    note = (
        f"A stream aims at {WRITES_A_SECOND} writes a second. Redis's CPU time includes the "
        "writes. Each flips the last bit of a population, which changes a column that pages read "
        "but only two answers, the sum and the page by population. Those are not compared, but "
        "the sums of all continents are afterwards."
    )
    table = compare(title, results, note)
    if totals(ListedPlace.redis_objects) != totals(ListedPlace.objects):
        table.problems.append(f"{condition}: the library missed some of the writes")
    return with_mean(table) if len(queries) > 1 else table


stream = partial(while_flipping, "stream", [WHOLE_PAGE])
queries_after_writes = partial(while_flipping, "write", LISTINGS)
queries_in_stream = partial(while_flipping, "stream", LISTINGS)


def totals(manager):
    """Unlike the page, these sums show whether the writes arrived."""
    continents = ListedPlace.objects.values_list("continent", flat=True).distinct()
    return {
        name: manager.filter(continent=name).aggregate(Sum("population")) for name in continents
    }

"""The queries that the demo prints. Each is kept as text, so that what is shown is what runs."""

import sqlite3
import textwrap
import time
from contextlib import closing
from itertools import islice, pairwise
from statistics import median

from django.contrib.gis.measure import D
from django.db import connection
from django.db.models import Count, Q

from django_redis_indexer import Facet, Point
from example_project.places.finder import EDGES
from example_project.places.models import Network, Place
from example_project.places.templatetags.places import brief
from example_project.places.timing import measure

SETUP = "places = Place.redis_objects; paris = Point(lat=48.857, lon=2.352)"
QUERIES = {
    "Prefix": 'places.filter(name__startswith="San ").order_by("name")[:4]',
    "Range": 'places.filter(population__range=(500_000, 1_000_000)).order_by("-population")[:3]',
    "Word": 'places.filter(name__contains_word="city").order_by("-population")[:3]',
    "Nearest": 'places.filter(country="DE").nearest("location", paris)[:3]',
    "Within a distance": "places.filter(location__distance_lte=(paris, D(km=300))).count()",
    "Autocomplete": 'places.filter(name__autocomplete="sao pa").order_by("-population")[:3]',
    "Search with a typing mistake": 'places.search("new yrk", fuzzy=True, boost="population")[:1]',
    "Did you mean": 'places.suggest("frankfrut")',
    "Facets": 'places.filter(population__gte=1_000_000).facets("country")',
    "IP address": 'Network.redis_objects.filter(block__contains="192.0.0.5")',
}
LIST_PAGE = """\
facets = [Facet(name, ignore_own_filter=True) for name in ("continent", "country")]
facets += [Facet("population", ignore_own_filter=True, edges=EDGES)]
rows = places.filter(continent__in=["Africa", "Europe"], population__gte=100_000)
rows.count(), list(rows.order_by("-population")[:10]), rows.facets(*facets)"""
UPDATE = 'Place.objects.filter(name="Paris", country="FR").update(population=99_000_000)'
RESTORE = "UPDATE places_place SET population = {} WHERE name = 'Paris' AND country = 'FR'"
LARGEST = 'places.order_by("-population")[:2]'
RUNS, RUN_SECONDS = 50, 0.25

NAMES = {"D": D, "EDGES": EDGES, "Facet": Facet, "Network": Network, "Place": Place, "Point": Point}


def show():
    exec(SETUP, NAMES)
    print(f"\n>>> {SETUP}\nEach time is the median of up to {RUNS} runs. No answer is cached.\n")
    for title, code in QUERIES.items():
        show_query(title, code)
    show_list_page()
    if paris := Place.objects.filter(name="Paris", country="FR").first():
        show_writes(paris.population)


def show_list_page():
    *earlier, code = LIST_PAGE.splitlines()
    exec("\n".join(earlier), NAMES)
    answer = show_query("A whole list page", code, *earlier)
    by_orm, ms, _ = timed(list_page_by_orm)
    verdict = "the same answer" if by_orm == answer else "A DIFFERENT ANSWER"
    print(f"That page by the ORM: {ms:.2f} ms from SQLite, with covering indexes, for {verdict}\n")


def list_page_by_orm():
    there, large = Q(continent__in=["Africa", "Europe"]), Q(population__gte=100_000)
    rows, anysize = Place.objects.filter(there, large), Place.objects.filter(there)

    def counts(rows, field):
        return dict(rows.values_list(field).annotate(count=Count("*")))

    def between(low, high):
        ends = {"population__gte": low, "population__lt": high}
        return anysize.filter(**{name: end for name, end in ends.items() if end}).count()

    facets = {
        "continent": counts(Place.objects.filter(large), "continent"),
        "country": counts(rows, "country"),
        "population": {span: between(*span) for span in pairwise([None, *EDGES, None])},
    }
    return rows.count(), list(rows.order_by("-population", "-pk")[:10]), facets


def show_writes(population):
    eval(UPDATE, NAMES)
    show_query("After update(), which sends no signal", LARGEST, UPDATE)
    sql = RESTORE.format(population)
    with closing(sqlite3.connect(connection.settings_dict["NAME"])) as other, other:
        other.execute(sql)
    time.sleep(2)
    show_query("2 s after SQL from outside Django", LARGEST, f"# {sql}")


def timed(ask):
    """Return the answer, the median of its milliseconds, and whoever gave it."""
    runs, deadline = [], time.monotonic() + RUN_SECONDS
    while len(runs) < 3 or (len(runs) < RUNS and time.monotonic() < deadline):
        runs.append(measure(ask))
    answers, times, sources = zip(*runs, strict=True)
    return answers[-1], median(times), " and ".join(sorted(set(sources)))


def show_query(title, code, *earlier):
    compiled = compile(code, title, "eval")
    answer, ms, sources = timed(lambda: eval(compiled, NAMES))
    print(f"{title}: {ms:.2f} ms from {sources}")
    for line in (*earlier, code):
        print(f">>> {line}")
    print(textwrap.indent(describe(answer) or "nothing", "    "), end="\n\n")
    return answer


def describe(answer):
    match answer:
        case int():
            return f"{answer:,}"
        case None | str():
            return answer
        case (int(count), page, facets):
            first = ", ".join(map(str, page[:3]))
            return f"{count:,} places: {first} and so on\n{describe(facets)}"
        case dict():
            return "\n".join(map(describe_counts, answer.values()))
        case Network():
            return f"{answer}: {answer.purpose or answer.country_name}"
        case Place(distance=distance):
            return f"{answer}, {distance.km:,.0f} km away"
        case Place():
            return f"{answer}, population {answer.population:,}"
    return "\n".join(map(describe, answer))


def describe_counts(counts):
    first = ", ".join(f"{label(value)} {count:,}" for value, count in islice(counts.items(), 7))
    return first + (f" and {len(counts) - 7} more" if len(counts) > 7 else "")


def label(value):
    match value:
        case (low, high):
            return f"under {brief(high)}:" if low is None else f"from {brief(low)}:"
    return value

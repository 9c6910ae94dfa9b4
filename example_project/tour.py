"""The queries that the demo prints. Each is kept as text, so that what is shown is what runs."""

import sqlite3
import textwrap
import time
from contextlib import closing
from itertools import islice
from statistics import median

from django.contrib.gis.measure import D
from django.db import connection

from django_redis_indexer import Point
from example_project.places.models import Network, Place
from example_project.places.timing import measure

SETUP = "places = Place.redis_objects; paris = Point(lat=48.857, lon=2.352)"
QUERIES = {
    "Prefix": 'places.filter(name__startswith="San ").order_by("name")[:4]',
    "Range": 'places.filter(population__range=(500_000, 1_000_000)).order_by("-population")[:3]',
    "Word": 'places.filter(name__contains_word="city").order_by("-population")[:3]',
    "Nearest": 'places.filter(country="DE").nearest("location", paris)[:3]',
    "Within a distance": "places.filter(location__distance_lte=(paris, D(km=300))).count()",
    "Autocomplete": 'places.filter(name__autocomplete="sao pa").order_by("-population")[:3]',
    "Search with a typing mistake": 'places.search("frankfrut", fuzzy=True)[:3]',
    "Facets": 'places.filter(population__gte=1_000_000).facets("country")',
    "IP address": 'Network.redis_objects.filter(block__contains="192.0.0.5")',
}
UPDATE = 'Place.objects.filter(name="Paris", country="FR").update(population=99_000_000)'
RESTORE = "UPDATE places_place SET population = {} WHERE name = 'Paris' AND country = 'FR'"
LARGEST = 'places.order_by("-population")[:2]'
RUNS, RUN_SECONDS = 50, 0.25

NAMES = {"D": D, "Network": Network, "Place": Place, "Point": Point}


def show():
    exec(SETUP, NAMES)
    print(f"\n>>> {SETUP}\nEach time is the median of up to {RUNS} runs. Nothing is cached.\n")
    for title, code in QUERIES.items():
        show_query(title, code)
    if paris := Place.objects.filter(name="Paris", country="FR").first():
        show_writes(paris.population)


def show_writes(population):
    eval(UPDATE, NAMES)
    show_query("After update(), which sends no signal", LARGEST, UPDATE)
    sql = RESTORE.format(population)
    with closing(sqlite3.connect(connection.settings_dict["NAME"])) as other, other:
        other.execute(sql)
    time.sleep(2)
    show_query("2 s after SQL from outside Django", LARGEST, f"# {sql}")


def show_query(title, code, *earlier):
    compiled, timings = compile(code, title, "eval"), []
    deadline = time.monotonic() + RUN_SECONDS
    while len(timings) < 3 or (len(timings) < RUNS and time.monotonic() < deadline):
        answer, timing = measure(title, code, lambda: eval(compiled, NAMES))
        timings.append(timing)
    sources = " and ".join(sorted({timing.source for timing in timings}))
    print(f"{title}: {median(timing.ms for timing in timings):.2f} ms from {sources}")
    for line in (*earlier, code):
        print(f">>> {line}")
    print(textwrap.indent(describe(answer) or "nothing", "    "), end="\n\n")


def describe(answer):
    match answer:
        case int():
            return f"{answer:,}"
        case {"country": counts}:
            first = ", ".join(f"{code} {count:,}" for code, count in islice(counts.items(), 6))
            return first + (f" and {len(counts) - 6} more" if len(counts) > 6 else "")
        case Network():
            return f"{answer}: {answer.purpose or answer.country_name}"
        case Place(distance=distance):
            return f"{answer}, {distance.km:,.0f} km away"
        case Place():
            return f"{answer}, population {answer.population:,}"
    return "\n".join(map(describe, answer))

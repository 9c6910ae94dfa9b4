"""The queries behind the page of places."""

import re

from django.contrib.gis.measure import D
from django.core.paginator import Paginator

from django_redis_indexer import Facet
from django_redis_indexer.text.analysis import analyze
from example_project.places.models import Place
from example_project.places.timing import Timed

PAGE_SIZE = 10
SUGGESTIONS = 8
EDGES = (3_000, 10_000, 30_000, 100_000, 300_000, 1_000_000)
# Each is counted without its own filter, so that the other choices stay on offer.
FACETS = (
    Facet("continent", ignore_own_filter=True),
    Facet("country", ignore_own_filter=True),
    Facet("population", ignore_own_filter=True, edges=EDGES),
)


def filtered(places, form, near=None):
    lookups = {
        "continent__in": form.asked["continent"] or None,
        "country__in": form.asked["country"] or None,
        "population__gte": form.asked["min"],
        "population__lte": form.asked["max"],
        "location__distance_lte": near and (near, D(km=form.radius)),
    }
    return places.filter(**{name: value for name, value in lookups.items() if value is not None})


def fields_for(q):
    """A lone word is a name. Otherwise "paris", one slip from "Pakis", would find all Pakistan."""
    return ["name", "region"] if len(q.split()) > 1 else ["name"]


def search(places, q):
    return places.search(q, fields=fields_for(q), fuzzy=True, prefix=True, boost="population")


def plain(text):
    return " ".join(analyze(text))


def find(form):
    """The data lacks most provinces and abbreviations, so "Austin, TX" is tried as "Austin" too."""
    found = find_named(form, form.words)
    parts = re.fullmatch(r"(.+?)(?:, *(.+)| +(\w{2,3}))", form.words)
    if parts and not found["page"] and (shorter := find_named(form, parts[1]))["page"]:
        return shorter | {"left_out": parts[2] or parts[3]}
    return found


def find_named(form, q):
    """Return a page of places, the facets' counts, a better spelling and the time of each."""
    near, sort = form.asked["near"], form.asked["sort"]
    rows = candidates = filtered(Timed(Place.redis_objects), form, near)
    if q:
        rows = search(rows, q)
    ordered = rows.nearest("location", near) if near else rows
    if sort or not (q or near):
        ordered = ordered.order_by(sort or "-population")

    counts, paginator = rows.facets(*FACETS), Paginator(ordered, PAGE_SIZE)
    # Every place is on one continent, so the total needs no query of its own.
    chosen = set(form.asked["continent"] or counts["continent"])
    paginator.count = sum(counts["continent"].get(name, 0) for name in chosen)
    page = paginator.get_page(form.asked["page"])
    # A spelling is offered only if it is that of the first place, and what was typed is not.
    first = plain(f"{page[0].name} {page[0].region}") if page and page.number == 1 else ""
    meant = first and plain(q) not in first and candidates.suggest(q, fields=fields_for(q))
    return {
        "page": page,
        "counts": counts,
        "meant": meant and plain(meant) in first and meant,
        "steps": rows.steps,
        "timings": rows.timings,
    }


def suggestions(form):
    """Choosing one moves the centre, so the distance from the present one does not count."""
    return search(filtered(Place.redis_objects, form), form.words)[:SUGGESTIONS]

"""The queries behind the page of places."""

from django.contrib.gis.measure import D
from django.core.paginator import Paginator

from django_redis_indexer import Facet
from django_redis_indexer.text.analysis import analyze
from example_project.places.abbreviations import plain_words, split_region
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
    return ["name", "region"] if len(plain_words(q).split()) > 1 else ["name"]


def search(places, q):
    text, prefix = plain_words(q), True
    while parts := split_region(text):
        text, within = parts
        places, prefix = places.filter(within), False
    fields = fields_for(text)
    return places.search(text, fields=fields, fuzzy=True, prefix=prefix, boost="population")


def matching(places, form):
    rows = filtered(places, form, form.asked["near"])
    return search(rows, form.asked["q"]) if form.asked["q"] else rows


def find(form):
    """Return a page of places, the facets' counts, a better spelling and the time of each."""
    q, near, sort = form.asked["q"], form.asked["near"], form.asked["sort"]
    places = Timed(Place.redis_objects)
    rows = matching(places, form)
    ordered = rows.nearest("location", near) if near else rows
    if sort or not (q or near):
        ordered = ordered.order_by(sort or "-population")

    counts, paginator = rows.facets(*FACETS), Paginator(ordered, PAGE_SIZE)
    # Every place is on one continent, so the total needs no query of its own.
    chosen = form.asked["continent"] or counts["continent"]
    paginator.count = sum(counts["continent"].get(name, 0) for name in chosen)
    page = paginator.get_page(form.asked["page"])
    has_best_match = q and page and page.number == 1 and not (near or sort)
    return {
        "page": page,
        "counts": counts,
        "meant": better_spelling(places, q, page) if has_best_match else None,
        "wider": None if page else wider_search(form),
        "steps": places.steps,
        "timings": places.timings,
    }


def better_spelling(places, q, page):
    """Correct the text by the best match alone. Among all places, "caior" is closest to Čair."""
    if any(analyze(place.name) == analyze(q) for place in page):
        return None
    return places.filter(pk=page[0].pk).suggest(plain_words(q), fields=fields_for(q), prefix=True)


def wider_search(form):
    """Return a search to offer in place of one that found nothing. Only the visitor drops a word.

    The data lacks most provinces, so "Toronto, Ontario" leads to an offer of "Toronto".
    """
    q = form.asked["q"] or ""
    offers = [(form.without_filters(), "Search without the filters" if q else "See all places")]
    words = plain_words(q).partition(",")[0].split()
    for length in range(len(words), 0, -1):
        text = " ".join(words[:length])
        shorter, label = form.changed(q=text), f"Search for “{text}” alone"
        offers += [(shorter, label), (shorter.without_filters(), f"{label}, without the filters")]
    for offer, label in offers:
        if count := matching(Place.redis_objects, offer).count():
            return {"label": label, "url": offer.link(), "count": count}
    return None


def suggestions(form):
    """Choosing one moves the centre, so the distance from the present one does not count."""
    return search(filtered(Place.redis_objects, form), form.asked["q"] or "")[:SUGGESTIONS]

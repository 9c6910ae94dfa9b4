"""Index the same pages with both backends, and time their searches in turns."""

import gc
import random
import re
import statistics
import time
from collections import Counter

from django.core.management import call_command
from django.core.paginator import Paginator
from django.db import connection
from wagtail.models import Page

from benchmarks.measure import CALLS_PER_TURN
from benchmarks.report import Table, progress
from tests.third_party.wagtail_site.tables import migrate

from . import pages

BACKENDS = "default", "postgresql"
# The backend searches this expression, but Wagtail 8.1's migrations give it no index.
BETTER_INDEX = "CREATE INDEX ON wagtailsearch_indexentry USING gin ((title || body))"


def results_page(backend, text):
    """As the search view of Wagtail's project template does, and with public()."""
    page = Paginator(Page.objects.live().public().search(text, backend=backend), 10).page(1)
    return page.paginator.count, list(page)


def kinds_of_query(texts):
    """Return for each kind a function that draws a query. PostgreSQL ignores stop words."""
    every = [re.findall(r"\b[a-z]{4,}\b", text) for text in texts]
    having = Counter(word for words in every for word in set(words))
    with connection.cursor() as cursor:
        stop = "SELECT word FROM unnest(%s::text[]) word WHERE to_tsvector('english', word) = ''"
        cursor.execute(stop, [list(having)])
        for (word,) in cursor.fetchall():
            del having[word]

    def in_share(least, most):
        words = sorted(word for word, n in having.items() if least < n / len(texts) <= most)
        return lambda rng: rng.choice(words)

    def from_a_page(count):
        return lambda rng: " ".join(
            rng.sample([w for w in rng.choice(every) if w in having], count)
        )

    return {
        "A rare word, in up to 0.1% of the pages": in_share(0, max(0.001, 1 / len(texts))),
        "A word in 0.1% to 2%": in_share(0.001, 0.02),
        "A common word, in over 2%": in_share(0.02, 1),
        "Any word of a random page": from_a_page(1),
        "Two words of a random page": from_a_page(2),
    }


def race(draw, options):
    """Return each backend's milliseconds, and for how many queries their counts are equal."""
    rng, times, alike = random.Random(options.seed), {name: [] for name in BACKENDS}, 0
    for turn in range(-1, options.rounds):  # The first only warms up connections and caches.
        texts, counts = [draw(rng) for _ in range(CALLS_PER_TURN)], {}
        for name in rng.sample(BACKENDS, 2):
            for text in texts:
                start = time.perf_counter()
                counts[name, text], _ = results_page(name, text)
                times[name] += [(time.perf_counter() - start) * 1000] * (turn >= 0)
        alike += sum(turn >= 0 and counts["default", t] == counts["postgresql", t] for t in texts)
    return *times.values(), alike


def run(count, options):
    with progress(f"Loading {count:,} pages"):
        migrate()
        texts = pages.load(count, options.seed)
    for name in BACKENDS:
        with progress(f"update_index --backend {name}"), connection.cursor() as cursor:
            cursor.execute("ANALYZE")
            call_command("update_index", backend_name=name, chunk_size=2000, verbosity=0)
    with connection.cursor() as cursor:
        cursor.execute("VACUUM ANALYZE")
    kinds = kinds_of_query(texts)
    gc.freeze()
    title = f"A Wagtail results page, {count:,} pages"
    yield table(title, kinds, options)
    with connection.cursor() as cursor:
        cursor.execute(BETTER_INDEX)
        cursor.execute("ANALYZE")
    yield table(f"{title}, once PostgreSQL has an index of title || body", kinds, options)
    call_command("redis_index", "drop", verbosity=0)


def table(title, kinds, options):
    rows = []
    for kind, draw in kinds.items():
        ours, theirs, alike = race(draw, options)
        means = statistics.mean(ours), statistics.mean(theirs)
        medians = statistics.median(ours), statistics.median(theirs)
        rows.append([kind, *means, means[1] / means[0], *medians, f"{alike} of {len(ours)}"])
    means = [statistics.mean(row[at] for row in rows) for at in (1, 2)]
    rows.append(["All five kinds", *means, means[1] / means[0], None, None, None])
    columns = ["Query", "Redis, mean", "PostgreSQL, mean", "Times as fast"]
    return Table(
        title,
        [*columns, "Redis, median", "PostgreSQL, median", "Equal counts"],
        rows,
        "In ms, for `live().public().search()`: the count and ten pages. The two split and stem "
        "some words differently, so a few counts differ.",
    )

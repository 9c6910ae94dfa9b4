"""What applications add to a search: groups, their own QuerySets, and several models at once."""

import random
from statistics import median

from django.conf import settings
from django.db.models import Q
from django.test import override_settings

from benchmarks import tables
from benchmarks.measure import timed
from benchmarks.models import Answer, Definition, Post
from benchmarks.report import Table, progress
from django_redis_indexer import search_across

CALLS = 150
POSTS, PLAIN = Post.redis_objects, Post.objects
ALLOWED = Q(thread__lt=6000) | Q(votes__gte=900)
SEARCHES = {
    "A plain top ten": lambda text: POSTS.search(text),
    "`collapse()` by thread": lambda text: POSTS.search(text).collapse("thread"),
    "With `search_rank__gte`": lambda text: POSTS.search(text).filter(search_rank__gte=2),
    "With a filter that only SQL has, which a fifth pass": lambda text: POSTS.search(text).filter(
        shelf=1
    ),
    "`wrap()` of a permission subquery": lambda text: POSTS.wrap(
        PLAIN.filter(pk__in=PLAIN.filter(ALLOWED))
    ).search(text),
    "`search_across()` three models": lambda text: search_across(
        [POSTS, Answer.redis_objects, Definition.redis_objects], text
    ),
}
# Each takes the manager, and gives a page or a count.
LISTS = {
    "A page by votes, with a filter that only SQL has": lambda rows: list(
        rows.filter(shelf=1).order_by("-votes")[:20]
    ),
    "The same by title": lambda rows: list(rows.filter(shelf=1).order_by("title")[:20]),
    "Its count": lambda rows: rows.filter(shelf=1).count(),
    "A page under a permission subquery": lambda rows: list(
        rows.filter(pk__in=PLAIN.filter(ALLOWED)).order_by("-votes")[:20]
    ),
    "The count under it": lambda rows: rows.filter(pk__in=PLAIN.filter(ALLOWED)).count(),
    "A page under one that no index answers": lambda rows: list(
        rows.filter(pk__in=PLAIN.filter(shelf=1)).order_by("-votes")[:20]
    ),
}


def medians(functions, arguments):
    """They take turns, so that a busy moment of the machine costs them alike."""
    times = [[timed(function, argument) for function in functions] for argument in arguments]
    return [1e3 * median(own) for own in zip(*times, strict=True)]


def load(definitions):
    rng, table = random.Random(0), Post._meta.db_table
    threads = len(definitions) // 6
    posts = [
        (pk, row.word, row.text, rng.randrange(threads), rng.randrange(1000), rng.randrange(5))
        for pk, row in enumerate(definitions)
    ]
    tables.load(Post, posts)
    tables.load(Answer, [post[:3] for post in posts[::100]])
    tables.load(Definition, [post[:3] for post in posts[::10]])
    columns = "title", "thread", "votes", "shelf"
    tables.execute(*(f"CREATE INDEX ON {table} ({name})" for name in columns), f"ANALYZE {table}")


def searches(texts):
    functions = [lambda text, ask=ask: list(ask(text)[:10]) for ask in SEARCHES.values()]
    found = medians(functions, texts)
    return [[title, ms, ms / found[0]] for title, ms in zip(SEARCHES, found, strict=True)]


def run(servers, data, options):
    definitions, rng = data.definitions, random.Random(options.seed)
    with progress("load posts"):
        load(definitions)
    words = [[w for w in row.text.split() if w.isalpha() and len(w) > 3] for row in definitions]
    texts = [rng.choice(own) for own in rng.sample([own for own in words if own], CALLS)]
    usual = override_settings(REDIS_INDEXER=settings.REDIS_INDEXER | {"FALLBACK": True})
    with usual, tables.indexed(Post), tables.indexed(Answer), tables.indexed(Definition):
        columns = ["Query", "Median, ms", "Times a plain top ten"]
        title = f"{len(definitions):,} posts"
        yield Table(f"{title}, and a word drawn from one", columns, searches(texts))
        yield Table(f"{title}, and a word that half have", columns, searches(["of"] * 30))
        rows = []
        for name, ask in LISTS.items():
            sides = [lambda _, ask=ask, rows=rows: ask(rows) for rows in (PLAIN, POSTS)]
            orm, ours = medians(sides, range(60))
            rows.append([name, orm, ours, ours / orm])
        by_votes = [lambda _: list(POSTS.order_by("-votes")[:10])]
        by_votes.append(lambda _: list(POSTS.order_by("-votes").collapse("thread")[:10]))
        plain, collapsed = medians(by_votes, range(60))
        note = f"By votes, `collapse()` takes {collapsed:.2f} ms and a plain top ten {plain:.2f}."
        columns = ["Query", "ORM, ms", "Library, ms", "Times the ORM"]
        yield Table(f"{title}, with no search", columns, rows, note)

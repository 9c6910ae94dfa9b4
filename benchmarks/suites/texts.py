"""Long texts, where a query should not pay for the length of what it does not ask for."""

import random
import re
from contextlib import ExitStack
from functools import partial

from django.db.models.expressions import RawSQL

from benchmarks import tables, traffic
from benchmarks.child import Child
from benchmarks.conditions import CONDITIONS, costs, race_all, under
from benchmarks.measure import call_once
from benchmarks.models import Text
from benchmarks.report import Table, progress
from benchmarks.sides import Side
from benchmarks.sides.postgresql import index_and_analyze, refill, where
from benchmarks.workload import Query, nothing, same_values
from example_project import datasets

TEXTS = 300
SHORTEST, LONGEST = 20_000, 200_000
WORDS = ("history", "of", "art")
NOTE_KEY = 0
NOTE = (
    "PostgreSQL has a stored tsvector with GIN, and ranks by ts_rank. Each write changes one short "
    "row, to or from a word of the queries."
)


class Texts(Side):
    def titles(self):
        return sorted(self.texts.values_list("pk", "title"))

    def top_titles(self):
        return [pk for pk, _ in self.ranked().values_list("pk", "title")[:10]]

    def top_rows(self):
        return [row.pk for row in self.ranked()[:10]]


class SqlTexts(Texts):
    texts = Text.objects
    turn_limit = 1

    def ranked(self):
        query = " & ".join(WORDS)
        rank = RawSQL("ts_rank(words, %s::tsquery)", [query])
        return self.texts.filter(where("words @@ %s::tsquery", query)).order_by(rank.desc())

    def phrase_count(self):
        return self.texts.filter(where("words @@ 'of <-> the'::tsquery")).count()


class LibraryTexts(Texts):
    texts = Text.redis_objects
    turn_limit = 1

    def ranked(self):
        return self.texts.search(" ".join(WORDS))

    def phrase_count(self):
        return self.texts.search('"of the"').count()


def make_texts(count):
    rng, definitions = random.Random(0), list(datasets.definitions())
    yield NOTE_KEY, "A note", "note"
    for pk in range(1, count + 1):
        chosen = rng.sample(definitions, LONGEST // 50)  # One is about 75 characters long.
        body = ".\n".join(row.text for row in chosen)[: rng.randint(SHORTEST, LONGEST)]
        yield pk, chosen[0].word, body


def rewrite_note(rng):
    body = f"{rng.choice([*WORDS, 'the'])} note {rng.randrange(1000)}"
    Text(NOTE_KEY, "A note", body).save()


def queries_of(rows):
    matching = {
        pk for pk, _, body in rows if all(re.search(rf"(?i)\b{word}\b", body) for word in WORDS)
    }

    def best_matches(args, first, second):
        """Each side has its own ranking formula."""
        return set(second) <= matching and len(set(second)) == min(10, len(matching))

    return [
        Query("titles", "Every key and title", nothing, same_values),
        Query("top_titles", "Top ten of `history of art`, as titles", nothing, best_matches),
        Query("top_rows", "The same, as instances with their texts", nothing, best_matches),
        Query("phrase_count", 'Count of `"of the"`', nothing, same_values),
    ]


def run(servers, data, options):
    parts, count = options.suites["texts"], options.texts or TEXTS // data.step
    traffic.start_counting()
    with progress(f"load {count} texts"):
        rows, table = list(make_texts(count)), Text._meta.db_table
        tables.load(Text, [])
        words = "words tsvector GENERATED ALWAYS AS (to_tsvector('simple', body)) STORED"
        refill(table, [words], rows)
        index_and_analyze(table, {"text_by_word": f"{table} USING gin (words)"})
    what = f"{count} texts of {sum(len(body) for *_, body in rows) / 1e6:.1f} MB in all"
    sides = {"postgresql": SqlTexts(servers, None), "library": LibraryTexts(servers, None)}
    queries, writers = queries_of(rows), [partial(Child, servers=servers)]
    with tables.indexed(Text):
        if "cold" in parts:
            yield cold(what, queries, sides["postgresql"], servers)
        for condition in (name for name in CONDITIONS if name in parts):
            measure = partial(race_all, queries, sides, data, options)
            title, results = under(condition, rewrite_note, sides, writers, measure)
            yield costs(f"{what}. {title}", results, NOTE)


def cold(what, queries, sql, servers):
    rows, wrong = [], []
    for query in queries:
        with ExitStack() as cleanup:
            reader = Child(LibraryTexts, servers, cleanup)
            calls = [reader.call(call_once, query.name) for _ in range(2)]
        rows.append([query.title])
        for answer, seconds, size in calls:
            rows[-1] += [seconds * 1e3, size / 1e3]
            if not query.agree((), getattr(sql, query.name)(), answer):
                wrong.append(f"{query.name}: a new process gives a wrong answer")
    columns = ["Query", "First call, ms", "KB from Redis", "Second call, ms", "KB from Redis"]
    return Table(f"{what}. A new process for each query", columns, rows, problems=wrong)

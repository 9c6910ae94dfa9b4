"""Whether a search finds what was meant. These figures do not depend on the hardware."""

import random
import re
import sqlite3
from contextlib import closing
from statistics import fmean

from benchmarks import tables
from benchmarks.data import words
from benchmarks.mistakes import mistyped, slips
from benchmarks.models import Definition, StandardPlace
from benchmarks.report import Table, progress
from benchmarks.workload import sentence

CITIES = 150
SHARE = ["Measure", "Of", "Per cent"]


def run(servers, data, options):
    parts, size = options.suites["relevance"], 100 * options.rounds
    if "cities" in parts:
        tables.load(StandardPlace, data.places)
        with tables.indexed(StandardPlace), progress("cities"):
            yield cities(data.places, random.Random(options.seed), size)
    if "mistakes" in parts:
        tables.load(Definition, data.definitions)
        with tables.indexed(Definition), progress("mistakes"):
            yield mistakes(data.definitions, random.Random(options.seed), size)
    if "fts5" in parts:
        rows = [row._replace(text=plainly(row.text)) for row in data.definitions]
        tables.load(Definition, rows)
        with tables.indexed(Definition), progress("FTS5"):
            yield beside_fts5(data, rows, random.Random(options.seed), size // 5)


def share(name, outcomes):
    return [name, len(outcomes), f"{100 * fmean(outcomes):.1f}"]


def cities(places, rng, size):
    def top_three(text):
        found = StandardPlace.redis_objects.search(
            text, fuzzy=True, prefix=True, boost="population"
        )
        return list(found[:3])

    largest = sorted(places, key=lambda place: -place.population)[:CITIES]
    slipped = [
        city.id in [place.id for place in top_three(slip)]
        for city in largest
        for slip in slips(city.name)
    ]
    first = [top_three(city.name)[0].name == city.name for city in largest]
    named = [
        words(place.name) in [words(found.name) for found in top_three(place.name)]
        for place in rng.sample(places, size)
    ]
    rows = [
        share("A large city's name with a letter dropped or swapped: in the top three", slipped),
        share("Its right name: first", first),
        share("Any place's right name: that name in the top three", named),
    ]
    return Table(f"The {CITIES} largest cities", SHARE, rows)


def mistakes(definitions, rng, size):
    manager, rows = Definition.redis_objects, []
    used = [word for row in definitions for word in words(row.text) if word.isalpha()]
    for source, sample in (("running text", used), ("the vocabulary", sorted(set(used)))):
        for count, shortest in ((1, 5), (2, 8)):
            found, suggested, kept = [], [], []
            for word in rng.choices([word for word in sample if len(word) >= shortest], k=size):
                typed = mistyped(rng, word, count)
                top = manager.search(typed, fuzzy=True)[:10]
                found.append(any(word in words(row.text) for row in top))
                suggested.append(manager.suggest(typed) == word)
                kept.append(manager.suggest(word) is None)
            shares = (share("", each)[2] for each in (found, suggested, kept))
            rows.append([source, count, size, *shares])
    columns = ["Words from", "Mistakes", "Of", "Found", "Suggested", "Right word left alone"]
    note = "A word is found if a text in the top ten has it. The last three columns are per cent."
    return Table("Mistyped words", columns, rows, note)


def plainly(text):
    """FTS5 has no joined or derived forms, so both get only words that have none."""
    return " ".join(re.findall(r"[^\W\d_]+|[1-9]\d*", text.lower()))


def quoted(words, between=" "):
    return between.join(f'"{word}"' for word in dict.fromkeys(words))


def plain_query(rng, texts, number):
    """Return a query from the words of random texts, in this syntax and in FTS5's."""
    while len(found := words(rng.choice(texts).text)) < 3:
        pass
    (a, b, c), at = rng.sample(found, 3), rng.randrange(len(found) - 1)
    other, phrase = rng.choice(words(rng.choice(texts).text)), f'"{found[at]} {found[at + 1]}"'
    return [
        *[(a, quoted([a]))] * 3,
        *[(f"{a} {b}", quoted([a, b]))] * 2,
        (f"{a} {b} {c}", quoted([a, b, c])),
        (phrase, phrase),
        (f"{a} OR {other}", quoted([a, other], " OR ")),
        (f"{a} -{other}", f'"{a}" NOT "{other}"'),
    ][number % 9]


def beside_fts5(data, texts, rng, size):
    starts = [rng.choice(words(row.text))[:4] for row in rng.sample(texts, size // 4)]
    sentences = [plainly(" ".join(sentence(data, rng))).split() for _ in range(size)]
    kinds = {
        "Words, phrases, OR and negation": [
            (*plain_query(rng, texts, number), "all") for number in range(size)
        ],
        "A prefix": [(f"{start}*", f'"{start}"*', "all") for start in starts],
        '15 words, match="most"': [(" ".join(w), quoted(w, " OR "), "most") for w in sentences],
    }
    rows, wrong = [], []
    with closing(sqlite3.connect(":memory:")) as fts:
        fts.execute("CREATE VIRTUAL TABLE texts USING fts5(text)")
        pairs = [(row.id, row.text) for row in texts]
        fts.executemany("INSERT INTO texts (rowid, text) VALUES (?, ?)", pairs)
        for kind, queries in kinds.items():
            worth, same = [], 0
            for ours, theirs, match in queries:
                ask = "SELECT rowid, -bm25(texts) FROM texts WHERE texts MATCH ?"
                scores = dict(fts.execute(ask, [theirs]))
                found = Definition.redis_objects.search(ours, match=match)
                keys = found.values_list("pk", flat=True)
                agrees = found.count() == len(scores)
                agrees = agrees and (len(scores) > 5000 or set(keys.all()) == scores.keys())
                same += agrees
                wrong += [f"FTS5 has other matches for {ours!r}"] * (not agrees)
                best = sum(sorted(scores.values())[-10:])
                worth.append(
                    100 * sum(scores.get(pk, 0) for pk in keys[:10]) / best if best else 100
                )
            rows.append([kind, len(queries), same, f"{fmean(worth):.2f}", f"{min(worth):.2f}"])
    columns = ["Queries", "Of", "Same matches", "Mean worth", "Worst"]
    note = (
        "A top ten's worth is the sum of FTS5's scores for its rows, as a percentage of that sum "
        "for FTS5's own. Past 5,000 matches only their number is compared. A prefix puts the whole "
        "word first, which FTS5 does not."
    )
    return Table("Beside SQLite's FTS5", columns, rows, note, wrong)

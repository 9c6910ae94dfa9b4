"""Arrays, records, partitions and async code give one answer, which is that of brute force."""

import os
import random
import sqlite3
from collections import Counter
from contextlib import closing

import pytest
from asgiref.sync import async_to_sync
from django.db import models, transaction

from django_redis_indexer import AutocompleteIndex, ScoreIndex, SetIndex, WordIndex
from django_redis_indexer.engine import segments, snapshot
from django_redis_indexer.engine.candidates import Candidates
from django_redis_indexer.engine.snapshot import Snapshot
from django_redis_indexer.indexes.words import fuzzy
from django_redis_indexer.sync.handle import handle_of
from tests.support.marks import once, slow
from tests.support.scratch import column, fill, forget_models, keys, model_of, transactional_db  # noqa: F401
from tests.support.search_oracle import arrangement, matches
from tests.support.tunings import tune

WORDS = ["harbour", "harbor", "arbour", "castle", "castles", "cast", "note", "book", "notebook"]
WORDS += ["television", "mission", "the"]
SEEDS = range(int(os.environ.get("PROPERTY_SEEDS", 1)))


@pytest.fixture
def source():
    return "redis"


def shop(create, rng, words):
    indexes = WordIndex("title", weight=2), WordIndex("body"), AutocompleteIndex("title")
    fields = {"title": models.TextField(), "body": models.TextField()}
    numbers = {"sales": models.IntegerField(null=True), "kind": models.IntegerField()}
    model = create(model_of(*indexes, ScoreIndex("sales"), SetIndex("kind"), **fields, **numbers))
    model.objects.bulk_create(
        model(
            title=" ".join(rng.choices(words, k=rng.randint(0, 2))),
            body=" ".join(rng.choices(words, k=rng.randint(0, 4))),
            sales=rng.choice([None, -5, 0, rng.randrange(10**6)]),
            kind=rng.randrange(3),
        )
        for _ in range(70)
    )
    return model


def typed_word(rng, words):
    word, at = rng.choice(words), rng.randrange(4)
    slip = word[:at] + rng.choice(["", "x", word[at : at + 1] * 2]) + word[at + 1 :]
    return rng.choice([word, slip, slip[:6], word + rng.choice(words)]).ljust(4, "e")


def some_options(rng):
    return {
        "fuzzy": rng.random() < 0.7,
        "prefix": rng.random() < 0.5,
        "match": rng.choice(["all", "most"]),
    }


def ranks(rows):
    return [(row.pk, row.search_rank) for row in rows]


@slow
@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(("tuning", "partitions"), [("columns", 1), ("lists", 3), ("default", 1)])
def test_matches_and_pages(create, serve, monkeypatch, seed, tuning, partitions):
    rng = random.Random(f"{seed} {tuning}")
    tune(monkeypatch, tuning)
    for module in (segments, snapshot):
        monkeypatch.setattr(module, "MAX_RANGES", 4)
    model = shop(create, rng, WORDS)
    manager, every, found = serve(model, partitions=partitions), list(model.objects.all()), 0
    for _ in range(25):
        typed = list(dict.fromkeys(typed_word(rng, WORDS) for _ in range(rng.randint(1, 2))))
        options, fields = some_options(rng), rng.choice([["title", "body"], ["body"]])
        kinds, boost = rng.choice([[0, 1, 2], [1]]), rng.choice([None, "sales"])
        rows = manager.filter(kind__in=kinds) if len(kinds) == 1 else manager
        rows = rows.search(" ".join(typed), **options, fields=fields, boost=boost)
        expected = [
            row
            for row in every
            if row.kind in kinds and matches([getattr(row, f) for f in fields], typed, **options)
        ]
        story, whole, start = (typed, options, fields), ranks(rows.all()), rng.choice([0, 0, 5])
        assert sorted(pk for pk, _ in whole) == keys(expected), story
        assert whole == sorted(whole, key=lambda pair: pair[::-1], reverse=True), story
        assert ranks(rows[start : start + 3]) == whole[start : start + 3], story
        assert rows.count() == len(expected), story
        assert rows.facets("kind")["kind"] == Counter(column(expected, "kind")), story
        found += bool(expected)
    assert found > 10


@slow
@pytest.mark.parametrize("seed", SEEDS)
def test_a_transaction_sees_what_redis_will(create, build, monkeypatch, answered, seed):
    rng, odd = random.Random(seed), ["Wi-Fi", "wifi", "wi fi", "Lübeck", "note-book", "서울역"]
    tune(monkeypatch, "columns")
    model, words = shop(create, rng, WORDS + odd), [*WORDS, *odd, "harbours", "telephone"]
    build(model, partitions=2)
    texts = [" ".join(typed_word(rng, words) for _ in range(rng.randint(1, 2))) for _ in range(9)]
    queries = [(text, some_options(rng)) for text in [*texts, "wi-fi", "telefone", "the bok", "성"]]
    queries += [(text, {"fuzzy": True}) for text in ("notte-book", "wifi thenote")]
    queries += [('"wi-fi the" OR "the note-book" cast', {"match": "most", "prefix": True})]

    def answers():
        rows = model.redis_objects
        return [
            (
                ranks(rows.search(text, **options, boost="sales")[:4]),
                rows.filter(kind=1).suggest(text),
                column(rows.filter(title__autocomplete=text[:4])[:4], "pk"),
            )
            for text, options in queries
        ]

    before = answers()
    with transaction.atomic():
        model.objects.filter(pk__lt=9).update(body="telephone harbours", kind=1)
        model.objects.filter(pk__gt=65).delete()
        inside = answers()
    answered.clear()
    assert answers() == inside != before
    assert set(answered) == {"redis"}


@once
def test_a_word_saved_a_moment_ago_is_found(create, serve, monkeypatch):
    def load(self, snapshot):
        loads.append(snapshot)
        return usual(self, snapshot)

    model = create(model_of(WordIndex("value"), value=models.TextField()))
    fill(model, "value", [" ".join(f"w{row}x{n}" for n in range(100)) for row in range(25)])
    rows, loads, usual = serve(model), [], fuzzy.FuzzyExpander._load
    monkeypatch.setattr(fuzzy.FuzzyExpander, "_load", load)
    assert rows.search("w9x99z", fuzzy=True).count() == 1 and len(loads) == 1
    assert not rows.search("telivison", fuzzy=True)
    again = rows.search("telivison", fuzzy=True)
    assert again.count() == 0
    for text in [*(f"filler{n}" for n in range(60)), "television"]:
        model.objects.create(value=text)
    assert again.count() == 1 and len(loads) == 1

    # The log no longer reaches back to the copy that this process has.
    model.objects.create(value="refrigerator")
    model.objects.create(value="microwave")
    ((server, key),) = handle_of(rows.schema, "default").current.partitions
    server.call("ZREMRANGEBYRANK", f"{key}:words:value:new-terms", 0, -2)
    assert rows.suggest("refridgerater") == "refrigerator" and len(loads) == 2


@once
@pytest.mark.parametrize("cache_mb", [0, 8])
def test_a_row_that_gets_a_new_word_during_a_search_stays_found(
    rows_of, settings, monkeypatch, cache_mb
):
    def call(self, *before):
        calls.append(self)
        if len(calls) == moment:
            yield lambda: rows.model.objects.filter(pk=1).update(value=f"harbou{'xyzw'[moment]}")
        return (yield from usual(self, *before))

    settings.REDIS_INDEXER = settings.REDIS_INDEXER | {"CACHE_MB": cache_mb}
    rows, usual = rows_of(models.TextField(), ["harbor", "hat"], WordIndex("value")), Snapshot.call
    monkeypatch.setattr(Snapshot, "call", call)
    for moment in (2, 1):
        calls = []
        assert keys(rows.search("harbour", fuzzy=True)[:5]) == [1]
        assert len(calls) >= moment


@once
def test_the_best_rows_of_rare_words_take_one_small_call(rows_of, monkeypatch):
    values = [f"old {'town ' * (n % 9 == 0)}{'and ' * n}" for n in range(99)]
    rows = rows_of(models.TextField(), values, WordIndex("value"))
    monkeypatch.setattr(Snapshot, "call", None)
    assert column(rows.search("old")[1:3], "pk") == [1, 3]
    assert column(rows.search("Town old")[:2], "pk") == [1, 10]


@once
def test_a_rare_word_beside_a_common_one_takes_one_call(rows_of, monkeypatch):
    """The common word's postings fill many blocks, and some rare rows fall between or past them."""
    rare = {0, 1, 82, 83, 84, 700, 701, 5998, 5999, *range(3, 6000, 251)}
    common = {n for n in range(2, 5999) if n % 83 > 1}
    values = [f"x {'old ' * (n in common)}{'town' * (n in rare)}" for n in range(6000)]
    rows = rows_of(models.TextField(), values, WordIndex("value"))
    monkeypatch.setattr(Snapshot, "call", None)
    assert sorted(keys(rows.search("old town")[:50])) == sorted(n + 1 for n in rare & common)


@once
def test_a_small_table_is_searched_by_postings_from_the_start(create, build, monkeypatch):
    fields = {"title": models.TextField(), "body": models.TextField()}
    model = create(model_of(WordIndex("title"), WordIndex("body"), **fields))
    model.objects.bulk_create(model(title="x", body="of " + "x " * n) for n in range(200))
    build(model)
    monkeypatch.setattr(Candidates, "segment", None)
    assert column(model.redis_objects.search("of")[:3], "pk") == [1, 2, 3]


@once
def test_two_words_that_were_typed_as_one(rows_of):
    values = [f"{'of the' if n % 2 else 'the of'} {'sea ' * n}" for n in range(150)]
    rows = rows_of(models.TextField(), values, WordIndex("value"))
    found = rows.search("ofthe", fuzzy=True)
    assert column(found[:3], "pk") == [2, 4, 6] and found.count() == 75
    assert rows.suggest("ofthe") == "of the"


@once
def test_async(rows_of):
    async def ask():
        return [row.value async for row in found], await rows.asuggest("castel")

    rows = rows_of(models.TextField(), ["castle", "hat"], WordIndex("value"))
    found = rows.search("castel", fuzzy=True, fields=iter(["value"]))
    assert async_to_sync(ask)() == (["castle"], "castle")


@slow
@once
@pytest.mark.parametrize("tuning", ["columns", "default"])
def test_ranks_are_those_of_fts5_times_the_arrangement(rows_of, monkeypatch, tuning):
    tune(monkeypatch, tuning)
    rng, words = random.Random(0), [f"w{a}{b}" for a in "abcde" for b in "abcdefgh"]
    odds = [1 / (1 + n) for n in range(40)]  # The commonest take several blocks.
    # Postings have the places of a short text, its cell those of a longer one, and then a set.
    lengths = [
        *rng.choices(range(1, 13), k=540),
        *rng.choices(range(25, 90), k=57),
        1200,
        1300,
        1400,
    ]
    texts = [" ".join(rng.choices(words, odds, k=length)) for length in lengths]
    rows = rows_of(models.TextField(), texts, WordIndex("value"))
    with closing(sqlite3.connect(":memory:")) as fts:
        fts.execute("CREATE VIRTUAL TABLE texts USING fts5(text)")
        fts.executemany("INSERT INTO texts VALUES (?)", zip(texts))
        for count in [15, 1, 1, 2, 2, 3] * 5:
            typed = rng.sample(words, count) if count != 3 else [*words[:2], rng.choice(words[9:])]
            match, between = ("most", " OR ") if count == 15 else ("all", " ")
            ask = "SELECT rowid, -bm25(texts) FROM texts WHERE texts MATCH ?"
            expected = dict(fts.execute(ask, [between.join(typed)]))
            for pk, text in enumerate(texts, 1):
                if pk in expected:
                    expected[pk] *= arrangement(text, typed, texts, match)
            found = rows.search(" ".join(typed), match=match)
            top, whole = ranks(found[:10]), ranks(found.all())
            assert top == whole[:10] and found.count() == len(expected), typed
            # The two have different floors for the idf of a word that half the rows have.
            assert dict(whole) == pytest.approx(expected, abs=0.02), typed

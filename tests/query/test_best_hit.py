"""The row that was meant comes first, whoever answers, and no hidden row moves a rank."""

import random

import pytest
from django.db import models, transaction

from django_redis_indexer import AutocompleteIndex, RedisManager, SetIndex, WordIndex
from tests.support.marks import once, slow
from tests.support.scratch import (  # noqa: F401
    Scratch,
    column,
    fill,
    forget_models,
    model_of,
    transactional_db,
)
from tests.support.tunings import each_tuning, tune

FILLER = [f"some unrelated text about {word}" for word in ["rain", "wind", "snow"] * 20]
LONG = " and so on" * 15
# A query, the row that must come first, and one that must not.
PLAIN = [
    ("thomas martin", "Thomas Martin", "Martin Thomas"),
    ("load test", "Run a load test before each release day", "Test the pump, then load it"),
    ("bora bora", "Bora Bora travel guide", "Bora"),
    ("chó", "Thức ăn của chó", "Thức ăn cho mèo"),
    ("resume", "Send a resume today", "Send a résumé today"),
    ("@robin", "Thanks to @robin for this", "A robin sang"),
    ("#launch", "Photos from the #launch party", "The launch party"),
    ("lakes", "Lakes of the north", "The north lakes"),
    ("pier", "Pier", "Pier pier"),
    ("wifi router", "A small Wi-Fi router", "A router, small Wi-Fi"),
    ("salt and pepper", "Buy salt & pepper", "Buy pepper & salt"),
    ("red fox", f"a{LONG} red fox", f"a red{LONG} fox"),
    ("grey wolf", f"a{LONG * 30} grey wolf", f"a grey{LONG * 30} wolf"),
]
STEMMED = [
    ("animation", "Animation for beginners", "Animals"),
    ("connection", "A note on the connection", "Connected"),
    ("running shoes", "Two running shoes", "Shoes for running"),
]


@pytest.mark.parametrize(("cases", "language"), [(PLAIN, None), (STEMMED, "english")])
@each_tuning
def test_the_first_hit(rows_of, monkeypatch, tuning, cases, language):
    tune(monkeypatch, tuning)
    # Ties go to the highest key.
    texts = FILLER + [case[1] for case in cases] + [case[2] for case in cases]
    rows = rows_of(models.TextField(), texts, WordIndex("value", language=language))
    for query, best, other in cases:
        for options in ({}, {"match": "most"}, {"fuzzy": True, "prefix": True}):
            found = rows.search(query, **options)
            if not (language and options):
                assert column(found[:1]) == [best], (query, options)
            assert {best, other} <= set(column(found.all())) or query == "salt and pepper"


def test_autocomplete_puts_a_fields_start_first(rows_of):
    names = ["North Lakeside Road", "Lakeside", "Great Lakes", "Lakes", "Road to Lakeside"]
    rows = rows_of(models.TextField(), names, AutocompleteIndex("value"))
    assert column(rows.filter(value__autocomplete="lakes")[:3]) == [names[n] for n in (3, 2, 1)]
    assert column(rows.filter(value__autocomplete="road to l")[:1]) == [names[4]]
    assert column(rows.filter(value__autocomplete="lakeside ro")) == [names[0], names[4]]


def ranks(rows):
    return list(rows.values_list("pk", "search_rank"))


def random_text(rng):
    words = ["old", "town", "café", "cafe", "wi-fi", "wifi", "new", "@new", "towns", "&", "and"]
    return " ".join(rng.choices(words, k=rng.choice([1, 2, 3, 5, 8, 27, 30, 60, 1100])))


@once
@slow
@pytest.mark.parametrize("source", ["redis"])
@pytest.mark.parametrize(("tuning", "partitions"), [("columns", 1), ("lists", 3), ("default", 1)])
def test_every_path_gives_the_same_ranks(create, serve, answered, monkeypatch, tuning, partitions):
    tune(monkeypatch, tuning)
    rng, text = random.Random(tuning), models.TextField
    indexes = WordIndex("title", weight=2), WordIndex("body", language="english")
    model = create(model_of(*indexes, title=text(), body=text()))
    model.objects.bulk_create(
        model(title=random_text(rng)[:150], body=random_text(rng)) for _ in range(60)
    )
    rows = serve(model, partitions=partitions)
    for _ in range(25):
        words = [
            "old",
            "town",
            "café",
            "cafe",
            "wifi",
            "wi-fi",
            "@new",
            '"old town"',
            "and",
            "twon",
        ]
        query = " ".join(rng.choices(words, k=rng.randint(1, 3)))
        options = {"fuzzy": rng.random() < 0.3, "prefix": rng.random() < 0.3}
        options |= {"match": rng.choice(["all", "most"]), "fields": rng.choice([None, ["title"]])}
        found = rows.search(query, **options)
        whole = ranks(found)
        assert [hit for at in range(0, 15, 5) for hit in ranks(found[at : at + 5])] == whole[:15]
        with transaction.atomic():  # Python then judges every row.
            model.objects.update(title=models.F("title"))
            assert dict(ranks(found.all())) == pytest.approx(dict(whole)), (query, options)
            transaction.set_rollback(True)
    answered.clear()


class AnnsRows(models.Manager):
    def get_queryset(self):
        return super().get_queryset().filter(owner="ann")


@each_tuning
@pytest.mark.parametrize("is_indexed", [True, False], ids=["indexed", "not indexed"])
def test_ranks_depend_only_on_the_managers_rows(
    create, build, configure, monkeypatch, tuning, is_indexed
):
    class Note(Scratch):
        owner, text = models.TextField(), models.TextField()
        objects = AnnsRows()
        redis_objects = RedisManager(WordIndex("text"), *[SetIndex("owner")] * is_indexed)

    def every_rank():
        queries = [("merger", {}), ("merger plan", {"match": "most"}), ("mergre p", loose)]
        return [ranks(Note.redis_objects.search(text, **options)) for text, options in queries]

    tune(monkeypatch, tuning)
    configure(FALLBACK=True)
    create(Note)
    loose, texts = {"fuzzy": True, "prefix": True}, ["the merger plan", "a merger", "plan", *FILLER]
    Note.objects.bulk_create(Note(owner="ann", text=text) for text in texts)
    build(Note)
    before = every_rank()
    Note.objects.bulk_create(Note(owner="bob", text=f"merger plans{LONG}") for _ in range(30))
    assert all(before) and every_rank() == before
    with transaction.atomic():
        Note.objects.create(owner="bob", text="merger")
        assert every_rank() == before

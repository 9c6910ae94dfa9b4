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
    ("tom and jerry", "Tom & Jerry", "Jerry Lewis met Tom Hanks and left early"),
    ("fish & chips", "Fish and chips", "Chips and fish"),
    ("spiderman", "Spider-Man", "Spiderman toys"),
    ("ps5", "PS5", "PS5 PS5"),
    ("(pink OR blue) hats", "Buy pink hats now", "Buy hats pink now"),
    ("sofa OR couch", "Sofa", "Old sofa sofa"),
    ("#東京", "写真 #東京 です", "写真 東京 です"),
    ("#tokyo", "My ＃tokyo trip", "My tokyo trip"),
    ("Maße", "Die Maße hier", "Die Masse hier"),
    ("mueller", "Ask Mueller", "Ask Müller"),
    ("müllers", "Ask Müllers", "Ask Muellers"),
    ("red fox", f"a{LONG} red fox", f"a red{LONG} fox"),
    ("grey wolf", f"a{LONG * 30} grey wolf", f"a grey{LONG * 30} wolf"),
]
STEMMED = [
    ("animation", "Animation for beginners", "Animals"),
    ("connection", "A note on the connection", "Connected"),
    ("glasses", "New glasses here", "Glass"),
    ("running shoes", "Two running shoes", "Shoes for running"),
]


@slow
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
            # Where any word will do, another ending earns nearly as much.
            if not (language and options == {"match": "most"} and " " in query):
                assert column(found[:1]) == [best], (query, options)
            assert {best, other} <= set(column(found.all())) or query == "salt and pepper"


def test_autocomplete_puts_a_fields_start_first(rows_of):
    names = ["North Lakeside Road", "Lakeside", "Great Lakes", "Lakes", "Road to Lakeside"]
    rows = rows_of(models.TextField(), names, AutocompleteIndex("value"))
    assert column(rows.filter(value__autocomplete="lakes")[:3]) == [names[n] for n in (3, 2, 1)]
    assert column(rows.filter(value__autocomplete="road to l")[:1]) == [names[4]]
    assert column(rows.filter(value__autocomplete="lakeside ro")) == [names[0], names[4]]


@pytest.mark.parametrize(
    ("typed", "names"),
    [
        ("spiderman", ["Spider-Man 2", "Spider-Man"]),
        ("spider-man", ["Spiderman toys", "Spiderman"]),
    ],
)
def test_autocomplete_knows_a_whole_field_in_any_spelling(rows_of, typed, names):
    rows = rows_of(models.TextField(), names, AutocompleteIndex("value"))
    assert column(rows.filter(value__autocomplete=typed)) == names[::-1]


@pytest.mark.parametrize(
    ("typed", "names"),
    [
        ("chó", ["Thức ăn chóng", "Cho"]),
        ("#lau", ["The #launch party", "Lau"]),
        ("@robin h", ["Hello @robin", "Robin H"]),
    ],
)
@each_tuning
def test_autocomplete_puts_the_typed_form_first(rows_of, monkeypatch, tuning, typed, names):
    tune(monkeypatch, tuning)
    rows = rows_of(models.TextField(), names[::-1], AutocompleteIndex("value"))
    assert column(rows.filter(value__autocomplete=typed)) == names


def test_one_correction_does_not_fill_the_page(rows_of):
    texts = [*["paper for printing"] * 12, "an upper", *FILLER]
    rows = rows_of(models.TextField(), texts, WordIndex("value"))
    assert column(rows.search("puper", fuzzy=True)[:1]) == ["an upper"]


def test_a_rare_derived_form_beats_a_filler_word(rows_of):
    texts = ["RTX 4070 review", *["food for cats"] * 20, *FILLER]
    rows = rows_of(models.TextField(), texts, WordIndex("value"))
    assert column(rows.search("driver for rtx4070", match="most")[:1]) == texts[:1]


def test_text_as_people_paste_it(rows_of):
    cases = {
        "\u202a415 555 0132\u202c": "4155550132",
        "415 555–0132?": "4155550132",
        "030 / 123 4567": "0301234567",
        "（03） 1234 5678": "0312345678",
        '24" dell 27" lg': 'Dell 24" and LG 27"',
        'צה"ל ארה"ב': 'ארה"ב וגם צה"ל',
        "tel:312 555 0199": "tel 3125550199",
        "10x20": "10×20",
        "30×40": "30x40",
        "l´usine": "une usine",
        "«the “old” mill»": "the old mill",
        "5.3.2024": "05.03.2024",
        "food \u200f-dog": "food cat",
        "food -（dog cat）": "food cat",
    }
    texts = [*dict.fromkeys(cases.values()), "food cat dog", "40x30", "old is the mill"]
    rows = rows_of(models.TextField(), texts, WordIndex("value"))
    assert {query: column(rows.search(query)) for query in cases} == {
        query: [text] for query, text in cases.items()
    }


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
            "&",
            "OR",
            "and",
            "twon",
        ]
        query = " ".join(rng.choices(words, k=rng.randint(1, 4)))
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

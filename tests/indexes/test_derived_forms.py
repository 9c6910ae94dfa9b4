"""Words that are written otherwise than they are typed, and groups in a query."""

import os
import random

import pytest
from django.db import models, transaction

from django_redis_indexer import AutocompleteIndex, WordIndex
from django_redis_indexer.indexes.words import cells, positions
from django_redis_indexer.schema.manifest import fingerprint
from tests.support.marks import once, slow
from tests.support.scratch import column, fill, forget_models, keys, model_of, transactional_db  # noqa: F401
from tests.support.search_oracle import as_typed, has_derived, has_written, holds
from tests.support.tunings import tune

pytestmark = once


@pytest.fixture
def texts(rows_of):
    def texts(*values, **options):
        indexes = WordIndex("value", **options), AutocompleteIndex("value")
        return rows_of(models.TextField(), values, *indexes)

    return texts


# For each text, the queries that find it and those that must not.
FORMS = {
    "Laptop 16 GB": (["laptop 16GB", "16gb"], ["61gb", "gb16"]),
    "Lindenweg 14c": (["lindenweg 14 c", "lindenweg14c"], ["lindenweg 1 4", "14d"]),
    "iPhone15Pro": (["iphone 15 pro", "iphone15", "iphone", "15pro"], ["iphone pro15"]),
    "iphone 14": (["iPhone14"], []),
    "RTX4090 Ti": (["rtx 4090ti", "rtx4090ti"], ["409"]),
    "K1A0B1": (["K1A 0B1"], []),
    "refreshCalendars": (["calendars", "refresh calendars", "refreshcalendars"], ["fresh"]),
    "parse the XML parser": (["XMLParser"], ["xmlparser"]),
    "Office 020 7946 0018": (["02079460018", "0207 946 0018", "office 79460018"], ["0207947"]),
    "tel 02079460019": (["020 7946 0019", "(020) 7946-0019"], ["020 7946 0018"]),
    "+44 (20) 7946 0020": (["442079460020", "02079460020", "020 7946 0020"], []),
    "06.12.34.56.78": (["0612345678", "06 12 34 56 78"], []),
    "020 7946 0021\n020 7946 0022\n020 7946 0023": (["02079460022"], []),
    "1 2 3 4 5 6 7": ([], ["12", "1234567"]),
    "192.168.11.1": ([], ["192.168.1.11"]),
    "Desk lamp 0427": (["desk lamp 427", "00427"], ["4270"]),
    "agent 7": (["agent 007"], ["agent 70"]),
    "rate 1.05": ([], ["1.5", "rate 5"]),
    "Bread & Butter": (["bread and butter", "bread butter", "bread & butter"], []),
    "salt and pepper": (["salt & pepper", "salt&pepper"], []),
    "Star Harbour Deluxe": (["Star Harbour™ Deluxe", "Star® Harbour℠"], []),
    "Acme™ glue": (["acme glue"], []),
    "Une école rurale": (["l'école", "d’école rurale"], ["o'école"]),
    "dell'arte": (["arte", "l'arte"], []),
    "data\u200bbase 12\u200b34": (["database", "data base", "1234"], []),
    "notebook": (["note\u200bbook", "no\u00adte\u2060bo\u200dok\ufeff", "note\u3164book"], []),
    "GrößeÄndern": (["aendern", "größe ändern", "groesseaendern"], []),
}


@slow
@pytest.mark.parametrize("language", [None, "french"])
def test_forms(texts, language):
    rows = texts(*FORMS, language=language)
    for text, (finding, missing) in FORMS.items():
        for typed in finding + missing:
            answers = [rows.search(typed), rows.filter(value__contains_word=typed)]
            if typed in finding:
                answers += [rows.search(typed, prefix=True, fuzzy=True)]
                answers += [rows.filter(value__autocomplete=typed)]
            assert {text in column(each) for each in answers} == {typed in finding}, typed


@pytest.mark.parametrize("filler", ["", "and so on " * positions.LONG])
@slow
def test_phrases(texts, filler):
    phrases = {
        "a 16GB laptop": ["a 16 gb laptop"],
        "a 32 GB laptop": ["a 32GB laptop"],
        "call refreshCalendars now": ["call refresh calendars now", "call refreshcalendars now"],
        "Bread & Butter": ["bread and butter", "bread butter", "bread & butter"],
        "salt and pepper": ["salt & pepper"],
        "on 020 7946 0018 today": ["on 02079460018 today", "on 0207 946 0018 today"],
        "on 02079460019 today": ["on 020 7946 0019 today"],
        "lamp 0427 école": ["lamp 427 l'école"],
    }
    rows = texts(*(filler + text for text in phrases))
    for pk, own in enumerate(phrases.values(), 1):
        for typed in own:
            assert keys(rows.search(f"「{typed}」")) == [pk], typed
            assert keys(rows.filter(value__contains_phrase=typed)) == [pk], typed
            assert (
                keys(rows.filter(value__autocomplete_phrase=typed[:-1])) == [pk] or " l'" in typed
            )
    assert not rows.search('"bread and and butter" OR "call calendars" OR "on 7946"')


def test_unfinished_numbers(texts):
    rows = texts("02079460018", "room 4", "room 42", "room 0427", "1 212 555 0132")
    cases = {"020 7946 00": [1], "room 04": [2, 4], "room 42": [3, 4], "12": [], "12125": [5]}
    for typed, expected in cases.items():
        assert keys(rows.search(typed, prefix=True)) == expected
        assert keys(rows.filter(value__autocomplete=typed)) == expected


@pytest.mark.parametrize("options", [{}, {"prefix": True, "fuzzy": True}])
def test_the_text_as_typed_comes_first(texts, options):
    pairs = [("laptop 16GB", "laptop 16 GB"), ("calendars", "myCalendars"), ("427", "0427")]
    pairs += [("disk 32 TB", "disk 32TB"), ("l'école", "école"), ("ham and eggs", "ham & eggs")]
    # A lone word as it was typed comes first however long its text is.
    tails = [" bag" if " " in typed else " with a long description" * 20 for typed, _ in pairs]
    rows = [[typed + tail, other] for (typed, other), tail in zip(pairs, tails, strict=True)]
    found = texts(*(text for own in rows for text in own), *"x" * 30)
    for (typed, _), own in zip(pairs, rows, strict=True):
        assert column(found.search(typed, **options)[:2]) == own
        assert column(found.search(typed, **options)[:1]) == own[:1]


def test_groups(texts):
    rows = texts("a class method", "method call", "function call", "git push --force", "git push")
    assert keys(rows.search("(class method) OR (function call)")) == [1, 3]
    assert keys(rows.search("method -(class method)", match="most")) == [2]
    assert keys(rows.search("(class method) OR (function ca", prefix=True)) == [1, 3]
    assert keys(rows.search("git push --force")) == [4]
    assert (
        rows.suggest("(clas method) OR 「clas」 -(clas a)")
        == "(class method) OR 「clas」 -(clas a)"
    )


@pytest.mark.parametrize("level", ["w{0} -(", "w{0} OR (-x{0} ", "w{0} OR (x{0} ", "w{0} OR (-("])
def test_the_deepest_groups(texts, level):
    rows = texts("w0", "other")
    query = "".join(map(level.format, range(32 if "x" in level else 64)))
    assert 1 in keys(rows.search(query)) and 1 in keys(rows.search(query).to_queryset())


def test_an_analyzer_of_ones_own_gets_each_number_alone(texts):
    rows = texts("1,2", "1 2", analyzer=lambda text: text.split(","))
    assert keys(rows.search("1 2")) == [1]


@pytest.mark.parametrize("source", ["sql"])
def test_other_rules_make_another_declaration(texts, monkeypatch):
    schema = texts().schema

    def each():
        return {
            fingerprint(type(schema)(schema.model, schema.name, [kind("value")], (), None))
            for kind in (WordIndex, AutocompleteIndex)
        }

    now = each()
    monkeypatch.setattr(cells, "RULES", "")
    assert not now & each()


WORDS = ["16gb", "16", "gb", "016", "32Gb", "myPhone", "phone", "my", "myPhone16", "myphone", "and"]
WORDS += ["ecole", "l'ecole", "case"]


def some_query(rng, depth):
    if not depth or rng.random() < 0.3:
        return rng.choice(WORDS)
    operator = rng.choice(["AND", "AND", "OR", "OR", "NOT"])
    return operator, *(some_query(rng, depth - 1) for _ in range(1 if operator == "NOT" else 2))


@pytest.mark.parametrize("seed", range(int(os.environ.get("PROPERTY_SEEDS", 1))))
@pytest.mark.parametrize(("tuning", "partitions"), [("columns", 1), ("lists", 3), ("default", 1)])
@slow
def test_every_path_agrees_with_brute_force(create, build, monkeypatch, seed, tuning, partitions):
    rng = random.Random(f"{seed} {tuning}")
    tune(monkeypatch, tuning)
    monkeypatch.setattr(positions, "LONG", rng.choice([30, 4000]))
    values = [" ".join(rng.choices([*WORDS, "&"], k=rng.randint(1, 4))) for _ in range(70)]
    values = [text for text in values if "& &" not in text]
    model = create(model_of(WordIndex("value"), value=models.TextField()))
    fill(model, "value", values)
    build(model, partitions=partitions)
    rows, queries = model.redis_objects, [some_query(rng, 2) for _ in range(60)]
    searches = [(as_typed(query), {}) for query in queries]
    for _ in range(40):
        options = {"prefix": rng.random() < 0.5, "fuzzy": rng.random() < 0.5}
        searches += [(rng.choice(["{} {}", '"{} {}"']).format(*rng.sample(WORDS, 2)), options)]

    def answers():
        found = [rows.search(text, **options) for text, options in searches]
        whole = [list(each.values_list("pk", "search_rank")) for each in found]
        assert [column(each[:3], "pk") for each in found] == [[*dict(own[:3])] for own in whole]
        return whole

    from_postings = answers()
    for query, found in zip(queries, from_postings, strict=False):
        expected = {pk for pk, text in enumerate(values, 1) if holds(query, text, has_derived)}
        assert set(dict(found)) == expected, query
        if isinstance(query, str):
            written = [
                holds(query, values[pk - 1].replace("'", "' "), has_typed) for pk, _ in found
            ]
            assert written == sorted(written, reverse=True), query
    with transaction.atomic():  # Its own rows are read from their cells, or from SQL.
        model.objects.update(value=models.functions.Concat("value", models.Value(" ")))
        assert answers() == from_postings


def has_typed(text, word):
    return has_written(text, word) or ("'" in word and word.replace("'", "' ") in text)

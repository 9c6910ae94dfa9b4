"""Each test runs on Redis and on the fallback, and fails if the other one answers."""

import unicodedata
from decimal import Decimal

import pytest
from django.db import models

from django_redis_indexer import AutocompleteIndex, NotIndexed, ScoreIndex, SetIndex, WordIndex
from django_redis_indexer.schema.manifest import fingerprint
from django_redis_indexer.text.markup import visible_text
from tests.marks import once
from tests.values.scratch import column, model_of

pytestmark = once


@pytest.fixture
def texts(rows_of):
    def texts(*values, **options):
        indexes = WordIndex("value", **options), AutocompleteIndex("value")
        return rows_of(models.TextField(null=True), values, *indexes)

    return texts


@pytest.fixture
def sized(create, serve):
    def sized(pairs, *indexes, size=None):
        size = size or models.IntegerField(null=True)
        model = create(model_of(*indexes, value=models.TextField(), size=size))
        model.objects.bulk_create(model(value=value, size=size) for value, size in pairs)
        return serve(model)

    return sized


def found(rows, query, **options):
    return set(column(rows.search(query, **options)))


def test_punctuation_inside_a_word(texts):
    versions = ["release 1.2", "release 2.1", "release 12"]
    wireless = ["free Wi-Fi here", "free wifi here", "free wi fi here", "fi wi"]
    names = {"cant stop": "Can't Stop", "vuejs": "Vue.js-based", "wh1000xm4": "WH-1000XM4"}
    names |= {"ab-12": "AB12", "ann@example.com": "ann@example.com", "10000": "10,000 m"}
    names |= {"luebeck": "Lübeck", "lubeck": "Lübeck", "Köln": "Koeln", "🍕": "pizza night🍕"}
    rows = texts(*versions, *wireless, *set(names.values()), "example.com/ann")
    assert found(rows, "1.2") == found(rows, "1.2", fuzzy=True) == {"release 1.2"}
    assert found(rows, "release -1.2") == {"release 2.1", "release 12"}
    assert found(rows, "12 release") == {"release 12"}
    assert found(rows, "wi-fi") == found(rows, '"free Wi-Fi here"') == set(wireless[:3])
    assert found(rows, "wifi") == found(rows, '"free wifi here"') == set(wireless[:2])
    assert found(rows, '"wifi free"') == found(rows, '"here wifi"') == set()
    for typed, text in names.items():
        assert found(rows, typed) == {text}, typed
        assert column(rows.filter(value__contains_word=typed)) == [text], typed
        assert column(rows.filter(value__autocomplete=typed)) == [text], typed


KEYSTROKES = {
    "서울역": "ㅅ 서 성 서우 서울 서울ㅇ 서울여 서울역",
    "광화문": "ㄱ 고 과 광 광ㅎ 광호 광화 광홤 광화무",
    "달걀": "다 달 닭 달갸",
    "닭발": "달 닭 닭ㅂ",
    "ガッコウ": "か が がつ がっ がっk がっこ",
    "ที่นี่": "ท ที ที่ ที่น",
    "Can't Stop": "can can' can't cant",
    "Lübeck": "lü lu lue lueb",
}


def test_each_keystroke_keeps_the_row(texts):
    rows = texts(*KEYSTROKES, "수원", "선우")
    for text, steps in KEYSTROKES.items():
        for typed in steps.split():
            assert text in column(rows.filter(value__autocomplete=typed)), typed
            assert text in found(rows, unicodedata.normalize("NFD", typed), prefix=True), typed
    assert found(rows, "서우", prefix=True) == found(rows, "성", prefix=True) == {"서울역"}
    assert found(rows, "서우") == set()


def test_the_whole_word_comes_first(texts):
    names = ["Bathgate", "the old town of Bath", "Bathurst", "Bath"]
    rows = texts(*names)
    for ranked in (rows.search("bath*"), rows.search("bath", prefix=True)):
        assert column(ranked[:2]) == ["Bath", "the old town of Bath"] and ranked.count() == 4
    completed = rows.filter(value__autocomplete="bath")
    expected = [names[n] for n in (1, 3, 0, 2)]
    assert column(completed.all()) == column(completed.to_queryset()) == expected
    assert column(completed.reverse()[:3]) == expected[:0:-1]
    assert column(completed.order_by("pk")) == names
    assert found(rows, "bath ", prefix=True) == {"Bath", "the old town of Bath"}
    assert found(rows, "bat old", prefix=True) == set()
    assert len(found(rows, "bath -ol", prefix=True)) == 2


@pytest.mark.parametrize("field", [models.IntegerField, models.FloatField])
def test_rows_with_no_rank_come_last(sized, field):
    pairs = [("sand", None), ("salt", 5), ("sandal", -3), ("sands", 0)]
    rows = sized(pairs, AutocompleteIndex("value", rank_by="size"), size=field(null=True))
    assert column(rows.filter(value__autocomplete="s")[:2]) == ["salt", "sands"]
    assert column(rows.filter(value__autocomplete="sand")) == ["sands", "sandal", "sand"]
    assert column(rows.filter(value__autocomplete="s").order_by("-size")[:2]) == ["sand", "salt"]


def test_html(texts):
    page = '<p title="a > hidden"><strong>caf&eacute;</strong></p><p>l<b>at</b>te<!-- note -->'
    rows = texts(page + "<style>bold</style>", html=True, language="english")
    assert [len(found(rows, query)) for query in ("café", '"cafes latte"', "latt*")] == [1, 1, 1]
    assert not rows.search("strong OR hidden OR note OR bold OR eacute OR stro*")


@pytest.mark.parametrize("start", ["<a ", "<a b='", "<!--", "<script ", "&#1", "<"])
def test_broken_html_is_read_once_through(start):
    assert visible_text("1 < 2 " + start * 50_000 + "9" * 5000).startswith("1 < 2")


def test_mistakes(texts):
    rows = texts(
        "television", "New York", "york new", "now", "notebook", "note book", "Lima", "car"
    )
    for typed in ("telivison", "tellevission", "tele vision"):
        assert found(rows, typed, fuzzy=True) == {"television"} and not rows.search(typed)
    assert found(rows, "new yrk", fuzzy=True) == {"New York", "york new"}
    assert found(rows, "newyork", fuzzy=True) == {"New York"}
    assert column(rows.search("note book", fuzzy=True)) == ["note book", "notebook"]
    assert column(rows.search("notebook", fuzzy=True)) == ["notebook", "note book"]
    for size in range(5, 10):
        assert found(rows, "telivison"[:size], fuzzy=True, prefix=True) == {"television"}
    assert found(rows, "lma", fuzzy=True, prefix=True) == {"Lima"}
    for too_far in ("yrk", "cat", "nwe yrk", "lamo", "tilivesun"):
        assert found(rows, too_far, fuzzy=True) == set(), too_far


def test_a_chance_match_does_not_hide_a_much_larger_one(sized):
    pairs = [("Pairs", 300), ("Pairs Creek", 50), ("Paris", 2_000_000), ("Parks", 40_000)]
    rows = sized([*pairs, *[("other", 1)] * 9], WordIndex("value"), ScoreIndex("size"))
    assert column(rows.search("pairs", fuzzy=True)) == ["Pairs", "Pairs Creek", "Paris"]
    assert "Paris" in column(rows.search("pairs", fuzzy=True, boost="size")[:2])
    assert column(rows.search("parks", fuzzy=True, boost="size")) == ["Parks", "Paris"]


def test_most_words(texts):
    wanted = ["blue jeans men", "blue jeans", "jeans", "the hat"]
    rows = texts(*wanted, "the blue cap of the day", "the end of it", "socks")
    assert not rows.search("the blue jeans for men")
    ranked = rows.search("the blue jeans for men -cap", match="most")
    assert column(ranked) == [*wanted, "the end of it"]
    assert (
        column(rows.search("bleu jea", match="most", fuzzy=True, prefix=True))[:2] == wanted[1::-1]
    )


def test_synonyms(texts):
    synonyms = [["sofa", "couch"], ["NYC", "New York City"], ["tv", "television"]]
    cities = {"NYC", "new york city"}
    rows = texts("couches", "sofa", "city new york", *cities, synonyms=synonyms, language="en")
    assert column(rows.search("sofas")) == ["sofa", "couches"]
    assert column(rows.search("couch", prefix=True)) == ["couches", "sofa"]
    assert found(rows, "nyc") == cities
    assert found(rows, "new york city") == {*cities, "city new york"}
    assert found(rows, '"sofa"') == {"sofa"} and not rows.search("couch -sofa")
    assert rows.filter(value__contains_word="couch").count() == 2
    plain = WordIndex("value", language="en"), AutocompleteIndex("value")
    schema = rows.schema
    bare = type(schema)(schema.model, schema.name, plain, ("id", "value"), None)
    assert fingerprint(bare) == fingerprint(schema)


@pytest.mark.parametrize(
    ("field", "sizes"),
    [
        (models.FloatField(null=True), [1e300, 2.5, None, -1e300]),
        (
            models.DecimalField(max_digits=9, decimal_places=2, null=True),
            [9, Decimal("0.5"), None, -3],
        ),
    ],
)
def test_boost_is_gentle(sized, field, sizes):
    pairs = [("boots", size) for size in sizes] + [("boots " + "and more " * 20, 10)]
    rows = sized(pairs, WordIndex("value"), ScoreIndex("size"), size=field)
    ranked = column(rows.search("boots", boost="size"), "pk")
    assert [pk for pk in ranked if pk < 5] == [1, 2, 3, 4] and ranked.index(3) < ranked.index(5)


def test_a_boost_may_be_computed(sized):
    index = ScoreIndex("small", expression=100 - models.F("size"))
    rows = sized([("hat", 50), ("hat", 1), ("hat", 99)], WordIndex("value"), index)
    assert column(rows.search("hat", boost="small"), "size") == [1, 50, 99]


def test_suggest(sized):
    pairs = [("television set", 1)] * 3 + [("New York", 1), ("secret project", 0), ("yak", 1)]
    pairs += [("letter", 1), ("meter", 1), ("meter", 1), ("recieve", 1)] + [("receive", 1)] * 150
    rows = sized(pairs, WordIndex("value", language="english"), SetIndex("size"))
    expected = {
        "telivison": "television",
        'Set, (telivison) -telivison "telivison"': 'Set, (television) -telivison "telivison"',
        "tele vision": "television",
        "newyork": "new york",
        "New yrk": "New york",
        "leter": "letter",
        "recieve": "receive",
        "qqqq secert": "qqqq secret",
        **dict.fromkeys(["television", "televisions", "yak meter", "qqqq", "", "-"]),
    }
    assert {typed: rows.suggest(typed) for typed in expected} == expected
    assert rows.filter(size=1).suggest("secert") is rows.none().suggest("secert") is None
    assert rows.search("project").suggest("secert") == "secret"


@pytest.mark.parametrize("source", ["sql"])
def test_wrong_options_are_refused(texts):
    rows = texts()
    for error, message, options in [
        (ValueError, '"all" or "most"', {"match": "any"}),
        (TypeError, "list of one or more", {"fields": "value"}),
        (TypeError, "list of one or more", {"fields": []}),
        (NotIndexed, r'WordIndex\("other"\)', {"fields": ["other"]}),
        (NotIndexed, r'ScoreIndex\("other"\)', {"boost": "other"}),
        (TypeError, "name of one field", {"boost": 2}),
    ]:
        with pytest.raises(error, match=message):
            rows.search("a", **options)
    with pytest.raises(TypeError, match="takes a string"):
        rows.suggest(None)
    for synonyms in (["sofa", "couch"], {"sofa": "couch"}, [["sofa"]], [["a", 1]], None):
        with pytest.raises(TypeError, match="list of lists"):
            WordIndex("value", synonyms=synonyms)

"""Each test runs on Redis and on the fallback, and fails if the other one answers."""

import unicodedata
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from django.db import models

from django_redis_indexer import AutocompleteIndex, NotIndexed, ScoreIndex, SetIndex, WordIndex
from django_redis_indexer.schema.manifest import fingerprint
from django_redis_indexer.text.analysis import analyze, read
from django_redis_indexer.text.markup import visible_text
from tests.support.marks import once
from tests.support.scratch import column, forget_models, model_of, transactional_db  # noqa: F401
from tests.support.tunings import each_tuning, tune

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


SCOTLAND, ENGLAND = (
    "🏴" + "".join(chr(0xE0000 + ord(letter)) for letter in f"{region}\x7f")
    for region in ("gbsct", "gbeng")
)
# For each text, the queries that find it and those that must not.
SPELLINGS = {
    "usb c to wifi": (['"usb-c to wi-fi"'], ['"wi-fi to usb-c"']),
    "dont use wi fi": (['"don\'t use wi-fi"'], []),
    "Juergen Muller": (['"Jürgen Müller"', "Jürgen-Müller"], ['"Müller Jürgen"']),
    "room 35": (["35"], ["3-5"]),
    "apt 12-3": (["12-3"], ["1-23", "123"]),
    "shutter 1/250": (["1/250"], ["1250"]),
    "on 2024-1-5": (["2024-1-5"], ["15"]),
    "call 555-1234": (["5551234"], []),
    "1,000-2,000": (["1000", "2000"], []),
    "ISBN 978-0-306-40615-7": (["9780306406157", "978-030640615-7"], []),
    "DCD-771-C2-QW-X": (["dcd771c2", "771c2qwx", "dcd771c2qwx"], ["dcdc2"]),
    "Postgres v16.4.1": (["16.4.1", "v16.4"], ["16.1.4"]),
    "Postgres 16.4.1": (["V16.4.1"], ["v16"]),
    "می\u200cخواهم": (["می خواهم", "میخواهم"], []),
    "می خواهم": (["می\u200cخواهم"], []),
    "👩 🚀": (["🚀"], ["👩\u200d🚀"]),
    "👩🏽\u200d🚀": (["👩\u200d🚀"], ["👩", "🚀"]),
    SCOTLAND: ([SCOTLAND], [ENGLAND, "🏴"]),
}


def test_spellings(texts):
    rows = texts(*SPELLINGS)
    for text, (finding, missing) in SPELLINGS.items():
        assert [query for query in finding + missing if text in found(rows, query)] == finding


KEYSTROKES = {
    "서울역": "ㅅ 서 성 서우 서울 서울ㅇ 서울여 서울역",
    "광화문": "ㄱ 고 과 광 광ㅎ 광호 광화 광홤 광화무",
    "달걀": "다 달 닭 달갸",
    "닭발": "달 닭 닭ㅂ",
    "ガッコウ": "か が がつ がっ がっk がっこ",
    "ที่นี่": "ท ที ที่ ที่น",
    "Can't Stop": "can can' can't cant",
    "Lübeck": "lü lu lue lueb",
    "まっちゃ": "まt まtc まtch",
    "3000000": "3, 3,0 3,00 3,000 3,000,0",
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
    expected = [names[n] for n in (3, 1, 0, 2)]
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


@pytest.mark.parametrize(
    ("html", "words"),
    [
        ("Lyon<sup>2</sup> H<sub>2</sub>O", "lyon 2 h 2 o lyon2 h2o h2 2o"),
        ("<ruby>漢<rp>(</rp><rt>かん</rt>字<rt>じ</ruby>を", "漢 字 を か ん じ"),
        ("<svg><style/></svg>after", "after"),
        ("<script>a</script foo>after", "after"),
        ("<a href=/x?a='b>link</a> rest", "link rest"),
        ("<table><tr><td>a<td>b</table>c<br>d<template>e</template>", "a b c d"),
        ("<My-Tag>a</My-Tag>b<noscript><img src=c></noscript>", "a b"),
    ],
)
def test_html_is_read_as_a_browser_reads_it(html, words):
    plain, aliases, *_ = read(visible_text(html), analyze)
    assert [*plain, *(word for *_, word in aliases)] == words.split()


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


def test_mistakes_in_the_parts_of_a_word(texts):
    names = {"Saint Etienne", "Saint-Étienne"}
    rows = texts(*names, "Etienne Saint", "Saint Denis")
    for typed in ("saint-etiene", "siant-etiene", "saint-ettiennne"):
        assert found(rows, typed, fuzzy=True) == names and not rows.search(typed)
    for typed in ("siant-et", "saint-eteen"):
        assert found(rows, typed, fuzzy=True, prefix=True) == names
    assert rows.suggest("Saint-etiene") == "Saint-etienne"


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


def test_filler_words_do_not_bury_the_one_that_matters(texts):
    fillers = ["what is left of a meal when all of the guests have gone"] * 4 + ["that"] * 9
    rows = texts("volcano", *fillers, *["it is a thing"] * 6, *["other things of note"] * 20)
    for typed, options in [
        ("what is a volcano", {"fuzzy": True}),
        ("what is a volcnao", {"fuzzy": True}),
        ("what is a volc", {"prefix": True}),
    ]:
        assert column(rows.search(typed, match="most", **options)[:2]) == ["volcano", fillers[0]]


def test_synonyms_that_share_a_word(texts):
    rows = texts("ny jersey", "ny and nj", synonyms=[["ny", "new york"], ["nj", "new jersey"]])
    assert found(rows, "new york new jersey") == found(rows, "new jersey new york") == {"ny and nj"}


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


@each_tuning
@pytest.mark.parametrize("field", [models.DateField, models.DateTimeField])
def test_boost_favours_recent_rows(sized, monkeypatch, tuning, field):
    counted_as = {
        2031: 2031,
        2026: 2026,
        2025: 2025,
        1950: 1950,
        1066: 1900,
        9999: 1900,
        None: 1900,
    }
    days = [year and datetime(year, 1, 1, 12, tzinfo=UTC) for year in counted_as]
    pairs = [("boots", day) for day in days] + [("boots " + "and more " * 20, days[1])]
    tune(monkeypatch, tuning)
    rows = sized(pairs, WordIndex("value"), ScoreIndex("size"), size=field(null=True))
    plain = dict(rows.search("boots").values_list("pk", "search_rank"))
    boosted = dict(rows.search("boots", boost="size").values_list("pk", "search_rank"))
    for pk, year in enumerate(counted_as.values(), 1):
        assert boosted[pk] / plain[pk] == pytest.approx(2 ** ((year - 2030) / 5), rel=0.005, abs=0)
    # The better match of 2025 is ahead of the poor one of 2026.
    assert list(boosted)[:5] == [1, 2, 3, 8, 4]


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


def test_suggest_drops_no_part_of_a_word(sized):
    rows = sized([("Etienne", 1), ("Saint Malo", 1)], WordIndex("value"), SetIndex("size"))
    assert rows.suggest("St-Etienne") is None
    assert rows.suggest("Saint-Mallo") == "Saint-malo"


def test_suggest_judges_a_word_by_all_the_rows_that_have_it(sized):
    pairs = [("red hat", 1), ("warm coat", 1), ("leather boots", 1), ("blue goat", 1)] * 3
    pairs += [("red boat", 1), ("heath walk", 1), ("red coat", 0), ("red moat", 0)]
    rows = sized(pairs, WordIndex("value"), SetIndex("size")).filter(size=1)
    assert rows.suggest("red coat") is rows.suggest("red goat") is None
    assert rows.suggest("red moat") == "red boat"  # Only a hidden row has moat.
    assert rows.suggest("wram goat") == "warm goat"
    assert rows.suggest("leath") == "heath" and rows.suggest("leath", prefix=True) is None
    assert rows.suggest("botos leath", prefix=True) == "boots leath"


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

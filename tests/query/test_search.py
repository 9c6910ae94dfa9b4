"""search(), word lookups and autocomplete."""

import random
import unicodedata
from math import log

import pytest
from django.db import models

from django_redis_indexer import (
    AutocompleteIndex,
    QueryTooLarge,
    RedisManager,
    SetIndex,
    WordIndex,
)
from tests.support.marks import once, slow
from tests.support.scratch import (  # noqa: F401
    Scratch,
    column,
    fill,
    forget_models,
    keys,
    model_of,
    transactional_db,
)


@pytest.fixture
def texts(rows_of):
    def texts(*values, **options):
        return rows_of(models.TextField(null=True), values, WordIndex("value", **options))

    return texts


def found(rows, query, **options):
    return set(column(rows.search(query, **options)))


def test_punctuation(texts):
    text = "d'Arc likes north-west C++"
    rows = texts(text, "Name a@example.com", "", None)
    for query in ("d'Arc", "d’Arc", "west", "north-west", "c++", '"likes north', "arc !!!"):
        assert column(rows.search(query)) == [text], query
        assert column(rows.filter(value__contains_word=query)) == [text], query
    assert found(rows, "Name <a@example.com>") == {"Name a@example.com"}
    for query in ("c#", "c", "!!!", "", " ", "*", '""', "-", "-!!!", "OR"):
        assert not rows.search(query), query
        assert not rows.filter(value__contains_word=query), query
        assert not rows.filter(value__contains_any_word=query), query


def test_the_query_is_folded_as_the_data_is(texts):
    typed = {"Vélo": "velo", "Straße": "STRASSE", "Łódź": "lodz", "Москва": "москва"}
    typed |= {"Đà Nẵng": "da nang", "Ἀθῆναι": "αθηναι", "مُحَمَّد": "محمد", "हिन्दी": "हिन्दी"}
    forms = {text: {unicodedata.normalize(form, text) for form in ("NFC", "NFD")} for text in typed}
    rows = texts(*(form for both in forms.values() for form in both))
    for text, plain in typed.items():
        for query in (plain, *forms[text]):
            assert found(rows, query) == forms[text]
            assert set(column(rows.filter(value__contains_word=query))) == forms[text]


def test_scripts_without_spaces(texts):
    rows = texts("我喜欢音乐", "乐音", "東京タワーとiPhone", "ฉันรักดนตรี")
    assert found(rows, "音乐") == found(rows, "喜欢 我") == {"我喜欢音乐"}
    assert column(rows.filter(value__contains_word="音乐")) == ["我喜欢音乐"]
    assert found(rows, "电影") == found(rows, "京東") == set()
    assert found(rows, "乐 -音乐") == {"乐音"}
    assert found(rows, "タワー iphone") == {"東京タワーとiPhone"}
    assert found(rows, "ดนตรี") == {"ฉันรักดนตรี"}


def test_syntax(texts):
    rows = texts("old town harbour", "town old castle", "older harbour", "new castle", None)
    expected = {
        "old town": [1, 2],
        '"old town"': [1],
        '"town old" OR "new castle"': [2, 4],
        "harbour OR castle old": [1, 2],
        "harbour or castle": [],
        "old -castle": [1],
        'town -"old town"': [2],
        "-harbour": [2, 4, 5],
        "old*": [1, 2, 3],
        '"old tow"*': [1],
        "harbour -olde*": [1],
        "old -old": [],
    }
    assert {query: keys(rows.search(query)) for query in expected} == expected
    assert keys(rows.filter(value__contains_any_word="new older")) == [3, 4]
    assert keys(rows.exclude(value__contains_word=["castle", "OLD"])) == [1, 3, 4, 5]


def test_the_rank_is_bm25(texts):
    values = ["cat", "cat cat dog", "cat dog bird fish", "dog", "fish"]
    rows = texts(*values)

    def bm25(text, word):
        having, count = sum(word in value for value in values), text.split().count(word)
        odds = (5 - having + 0.5) / (having + 0.5)
        idf = max(log(odds), 0.001 * log(1 + odds))
        return idf * count * 2.2 / (count + 1.2 * (0.25 + 0.75 * len(text.split()) / 2))

    factors = zip(values, [2, 1.5, 1.5], strict=False)  # For being the word, or beginning with it.
    expected = {text: (bm25(text, "cat") + bm25(text, "bird")) * n for text, n in factors}
    ranked = rows.search("cat OR bird")
    assert dict(ranked.values_list("value", "search_rank")) == pytest.approx(expected)
    assert column(ranked) == sorted(expected, key=expected.get, reverse=True)
    assert column(ranked.order_by("search_rank")) == sorted(expected, key=expected.get)
    assert column(ranked.order_by("pk")) == values[:3]


def test_weights_and_several_fields(create, serve):
    @create
    class Page(Scratch):
        title = models.TextField()
        body = models.TextField()
        site = models.IntegerField(default=0)
        redis_objects = RedisManager(
            WordIndex("title", weight=5), WordIndex("body"), SetIndex("site")
        )

    pairs = [("old", "town"), ("town", "old"), ("new", "city"), ("old", "old")]
    Page.objects.bulk_create(Page(title=a, body=b, site=a == b) for a, b in pairs)
    rows = serve(Page)
    assert column(rows.search("old"), "pk") == [4, 1, 2]
    assert column(rows.search("town"), "pk") == [2, 1]
    assert keys(rows.search("old town")) == keys(rows.filter(site=0).search("old")) == [1, 2]
    assert keys(rows.search("old -town")) == [4]
    assert not rows.search('"old town"')


def test_words_of_related_rows(create, serve):
    @create
    class Book(Scratch):
        redis_objects = RedisManager(WordIndex("review__text"))

    @create
    class Review(Scratch):
        book = models.ForeignKey(Book, models.CASCADE)
        text = models.TextField()

    first, second, unread = (Book.objects.create() for _ in range(3))
    given = [(first, "very long"), (first, "story"), (first, "very long"), (second, "long story")]
    Review.objects.bulk_create(Review(book=book, text=text) for book, text in given)
    rows = serve(Book)
    assert keys(rows.search("long story")) == [first.pk, second.pk]
    assert list(rows.search('"long story" OR "story very"')) == [second]
    assert list(rows.exclude(review__text__contains_word="story")) == [unread]


def test_stemming(texts):
    rows = texts("running shoes", "she runs", "a runner", "the university", language="english")
    assert found(rows, "run") == found(rows, "RUNNING") == {"running shoes", "she runs"}
    assert found(rows, '"run shoe"') == {"running shoes"}
    assert keys(rows.filter(value__contains_word="universities")) == [4]
    assert found(rows, "runing", fuzzy=True) >= {"running shoes"}
    assert found(rows, "univresity", fuzzy=True) == {"the university"}


def test_several_words_rank_alike_whichever_script_finds_them(texts):
    rng, words = random.Random(0), ["old", "older", "town", "sea", "hat", "a"]
    rows = texts(*(" ".join(rng.choices(words, k=rng.randint(1, 8))) for _ in range(80)))
    for text in ("old town", "sea a hat", "old absent", "old -town sea", "old OR a hat", "a a-sea"):
        alone, beside_a_filter = rows.search(text), rows.filter(pk__gt=0).search(text)
        ranks = [[(row.pk, row.search_rank) for row in each] for each in (alone, beside_a_filter)]
        assert ranks[0] == ranks[1], text
        assert list(rows.search(text)[2:5]) == list(alone)[2:5]
    assert rows.search("old town").count() > 5


def test_a_prefix_may_be_longer_than_the_stem(texts):
    rows = texts("running shoes", "she runs", "the university", "happy", language="english")
    for text in ("running", "university", "happy"):
        for size in range(1, len(text) + 1):
            assert any(text in value for value in found(rows, f"{text[:size]}*")), text[:size]
    assert found(rows, "runn*") == found(rows, '"running sh"*') == {"running shoes"}
    assert found(rows, "run -runn*") == {"she runs"}
    assert found(rows, "universities*") == {"the university"}


def test_an_analyzer_of_ones_own(texts):
    rows = texts("New York,a\x01b", "new york", "York", analyzer=lambda text: text.split(","))
    assert column(rows.filter(value__contains_word="New York")) == ["New York,a\x01b"]
    assert found(rows, '"New York"') == found(rows, "a\x01b") == {"New York,a\x01b"}
    assert found(rows, "Yo*") == found(rows, "York") == {"York"}
    assert found(rows, "a") == found(rows, "\ud800") == found(rows, "\0") == set()


def test_fuzzy_puts_exact_matches_first(texts):
    long = "harbor " + "word " * 50
    rows = texts("harbour harbour", long, "arbor", "harder", "cat", "москва")
    assert found(rows, "harbor") == {long}
    assert column(rows.search("harbor", fuzzy=True)) == [long, "harbour harbour", "arbor"]
    assert column(rows.search("harbor", fuzzy=True)[:1]) == [long]
    assert found(rows, "hrabor wrod", fuzzy=True) == {long}
    assert found(rows, "масква", fuzzy=True) == {"москва"}
    assert found(rows, "harbor -arbor", fuzzy=True) == {long, "harbour harbour"}
    for exact in ("cut", '"harbr"', "harbr*"):
        assert found(rows, exact, fuzzy=True) == set()
    assert rows.search("harbor", fuzzy=True).count() == 3


@slow
@once
@pytest.mark.parametrize("source", ["redis"])
@pytest.mark.parametrize("options", [{}, {"language": "english"}, {"analyzer": str.split}])
def test_any_string_is_a_query(texts, options):
    pieces = [
        *'""--**  \t\n\0\x01\x02\\\'()[]{}%+#“é音乐́\ud800\U0010ffff😀',
        "OR",
        " OR ",
        "old",
        "town",
    ]
    pick = random.Random(0)

    def text():
        return "".join(pick.choices(pieces, k=pick.randint(0, 12)))

    storable = [text().replace("\0", "").replace("\ud800", "") for _ in range(30)]
    rows, matched = texts(*storable, **options), 0
    for _ in range(150):
        query, fuzzy = text(), pick.random() < 0.1
        results = rows.search(query, fuzzy=fuzzy)
        assert list(results[:3]) == list(results.to_queryset()[:3]), query
        assert rows.filter(value__contains_word=query).count() <= 30
        matched += results.exists()
    assert matched > 3


def test_limits_of_a_query(texts):
    words = [f"word{n}" for n in range(64)]
    rows = texts(" ".join(words), "音" * 1000)
    for query in (" ".join(words), " OR ".join(words), "* ".join(words), "音" * 1000):
        assert len(rows.search(query)) == 1
    mistyped = [word.replace("word", "wrod") for word in words]
    assert len(rows.search(" ".join(mistyped[:16] + words[16:]), fuzzy=True)) == 1
    assert len(rows.search(" ".join(mistyped[:17]), fuzzy=True)) == 0
    for query, limit in ((" ".join([*words, "more"]), 64), ("a" * 1001, 1000)):
        with pytest.raises(QueryTooLarge, match=f"the limit is {limit}"):
            rows.search(query)
        with pytest.raises(QueryTooLarge, match=f"the limit is {limit}"):
            rows.filter(value__contains_word=query)
    with pytest.raises(TypeError, match="takes a string"):
        rows.search(None)


def test_autocomplete(create, serve):
    index = AutocompleteIndex("value", rank_by="size")
    model = create(model_of(index, value=models.TextField(), size=models.IntegerField(default=0)))
    fill(
        model,
        "value",
        ["São Paulo", "Richmond", "New Richmond", "Paulo Afonso", "The Hague", "北京市"],
    )
    model.objects.update(size=100 - models.F("pk"))
    rows = serve(model)
    expected = {
        "são": ["São Paulo"],
        "sao pa": ["São Paulo"],
        "PA  sã": ["São Paulo"],
        "new ri": ["New Richmond"],
        "p": ["São Paulo", "Paulo Afonso"],
        "richmond": ["Richmond", "New Richmond"],
        "the": ["The Hague"],
        "北京": ["北京市"],
        **{typed: [] for typed in ("aulo", "richmonds", "京北", "", "!!!")},
    }
    assert {typed: column(rows.filter(value__autocomplete=typed)) for typed in expected} == expected
    smallest = rows.filter(value__autocomplete="ri").order_by("size")
    assert column(smallest) == ["New Richmond", "Richmond"]

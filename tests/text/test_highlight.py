import html
import random
import re
import unicodedata

import pytest
from django.template import Context, Engine
from django.utils.safestring import SafeString

from django_redis_indexer.text.analysis import analyze
from django_redis_indexer.text.highlight import highlight


def marked(*args, **kwargs):
    return highlight(*args, **kwargs).replace("<mark>", "[").replace("</mark>", "]")


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("velo strasse", "Un [Vélo], une [Straße]."),
        ("c++ west", "north-[west] [C++] C# C"),
        ("north-west", "west of north, [north west], [Northwest]"),
        ("wifi luebeck 🍕", "[Wi-Fi] wi fi [Lübeck] [🍕]"),
        ("1.2", "2.1 [1.2] 12 v[1.2]"),
        ("👩\u200d🚀 خواهم", "👩🚀[👩🏽\u200d🚀] می\u200c[خواهم]"),
        ('"old town"', "old [Old, town] town"),
        ('"old to"* harb*', "[old tower] top [harbour] hard"),
        ("a OR b -c", "[a] [b] c"),
        ("音乐", "音，我喜欢[音乐]。乐"),
        ("서울 が", "[서울]에서 か[が]"),
        ("cooperate acme", "[co\u00adoperate] [Acme]™"),
        ("हिन्दी", "[हिन्दी] हिन्द"),
        ("16GB 14 c", "[16 GB] [16gb] 16 [14c]"),
        ("calendars 427", "refresh[Calendars] ([0427]) 4270"),
        ("02079460018", "5, [020 7946 0018]."),
        ("020 7946 0018", "tel. [02079460018]"),
        ("bread and butter", "[Bread] [&] [Butter]"),
        ('"bread and butter"', "some [Bread & Butter] here"),
        ("l'école", "[L’école], une [école], d'[école]"),
        ("database Acme™", "[data\u200bbase] [Acme]®"),
        ("(a b) OR c -(d e)", "[a] [b] [c] d e"),
        ('!!! "?"', "nothing !!!"),
    ],
)
@pytest.mark.parametrize("form", ["NFC", "NFD"])
def test_matches_keep_their_spelling(query, expected, form):
    expected = unicodedata.normalize(form, expected)
    assert html.unescape(marked(re.sub(r"[\[\]]", "", expected), query)) == expected


def test_everything_is_escaped():
    result = highlight(SafeString("<b>&amp"), '"b amp"')
    assert result == "&lt;<mark>b&gt;&amp;amp</mark>"
    assert isinstance(result, SafeString)


def test_no_text():
    assert highlight(None, "a") == highlight("", "a") == ""


def test_snippet_prefers_distinct_terms_to_repeats():
    text = "old old old " + "filler " * 20 + "old harbour " + "filler " * 20
    assert marked(text, "old harbour", length=30) == "…filler [old] [harbour] filler…"
    assert highlight(text, "old", length=None).count("<mark>") == 4


@pytest.mark.parametrize(
    ("query", "expected"),
    [("one", "[one] two…"), ("five", "…four [five]"), ("six", "one two…")],
)
def test_cuts_fall_between_words(query, expected):
    assert marked("one two three four five", query, length=11) == expected


def test_a_word_longer_than_the_snippet_is_cut():
    assert marked("b " + "a" * 500, "aa*", length=5) == "…[aaaaa]…"


def test_stemming():
    assert marked("He runs, running", "run", language="en") == "He [runs], [running]"
    assert marked("He runs, running", "runn*", language="en") == "He runs, [running]"


def test_fuzzy():
    assert marked("a harbour", "harbor") == "a harbour"
    assert marked("a harbour", "harbor", fuzzy=True) == "a [harbour]"
    assert marked("a harbour", '"harbor"', fuzzy=True) == "a harbour"
    assert marked("running", "runing", fuzzy=True, language="en") == "[running]"


@pytest.mark.parametrize(
    ("query", "options", "expected"),
    [
        ("leather bo", {"prefix": True}, "[Leather] [boots] leathery"),
        ("copy", {"prefix": True}, "Use [copy](y) here"),
        ("cop", {"prefix": True, "fuzzy": True}, "Use [copy](y) here"),
        ("copy", {"fuzzy": True}, "Use [copy](y) a-[copy]"),
        ('"to use cop"*', {}, "how [to use copy](y)"),
        ("iphone", {"prefix": True, "fuzzy": True}, "[iPhone]15"),
        ("서우", {"prefix": True}, "[서울]역"),
        ("telivison newyork", {"fuzzy": True}, "[television] in [New York], new"),
        ("new yrk note book", {"fuzzy": True}, "[New] [York] [notebook]"),
        ("the telivis", {"fuzzy": True, "prefix": True}, "he has [the] [television]"),
        ("sofas", {"synonyms": [["sofa", "day bed"]], "language": "en"}, "a [day bed], a day"),
    ],
)
def test_whatever_matched_is_marked(query, options, expected):
    assert marked(re.sub(r"[\[\]]", "", expected), query, **options) == expected


def test_html_is_reduced_to_its_text_and_escaped():
    text = "<p><b>caf&eacute;</b> &lt;script&gt;</p><script>café()</script>"
    assert highlight(text, "cafe b", html=True) == "<mark>café</mark> &lt;script&gt;"
    assert marked("Lyon<sup>2</sup>", "lyon", html=True) == "[Lyon]2"


def test_template_tag():
    engine = Engine(libraries={"redis_indexer": "django_redis_indexer.templatetags.redis_indexer"})
    template = engine.from_string("{% load redis_indexer %}{% highlight text 'bo' prefix=True %}")
    assert template.render(Context({"text": "<boots"})) == "&lt;<mark>boots</mark>"


def test_custom_analyzer():
    def codes(text):
        return re.findall(r"[\w-]+", text.lower())

    assert marked("(AB-1) ab 1", "ab-1", analyzer=codes) == "([AB-1]) ab 1"


@pytest.mark.parametrize("options", [{"length": 0}, {"language": "en", "analyzer": analyze}])
def test_bad_options(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        highlight("a", "a", **options)


def test_any_snippet_is_an_escaped_piece_of_the_text():
    rng = random.Random(1)
    alphabet = "ab  <>&\"'-*+#音乐é\u0301\u00adกี™ß\ud800ü.10A()\u200b🍕🇫성"
    for _ in range(2000):
        text, query = ("".join(rng.choices(alphabet, k=rng.randrange(n))) for n in (60, 8))
        length, options = (
            rng.randrange(1, 70),
            dict.fromkeys(["fuzzy", "prefix"], rng.random() < 0.3),
        )
        plain = re.sub(
            "<mark>([^<]+)</mark>", r"\1", highlight(text, query, length=length, **options)
        )
        assert not set(plain) & set("<>\"'")
        piece = html.unescape(plain.strip("…"))
        assert piece in text
        assert bool(text) <= len(piece) <= length


@pytest.mark.parametrize(
    ("text", "query", "expected"),
    [
        ("<i> Vélo", "velo", "&lt;i&gt; <mark>Vélo</mark>"),
        (1990, 1990, "<mark>1990</mark>"),
        ("None", None, "None"),
        (None, "none", ""),
    ],
)
def test_template_filter(text, query, expected):
    engine = Engine(libraries={"redis_indexer": "django_redis_indexer.templatetags.redis_indexer"})
    template = engine.from_string("{% load redis_indexer %}{{ text|highlight:query }}")
    assert template.render(Context({"text": text, "query": query})) == expected

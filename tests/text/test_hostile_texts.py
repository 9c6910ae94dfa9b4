"""Texts that would take minutes or gigabytes, if their cost grew faster than their size."""

import resource

import pytest
from django.db import models

from django_redis_indexer import WordIndex, highlight
from django_redis_indexer.text.analysis import analyze, read
from django_redis_indexer.text.markup import visible_text
from tests.support.marks import once, slow
from tests.support.scratch import column, forget_models, transactional_db  # noqa: F401

pytestmark = once

MANY = 20_000


def numbered(template, count=MANY):
    return "".join(map(template.format, range(count)))


# A browser opens every <b> again in each paragraph.
REOPENED = f"<p>{numbered('<b a={}>', 3000)}</p>{'<p>x</p>' * 9000}"
HTML = {
    "reopened formatting": (REOPENED, ["x"] * 9000),
    "unclosed blocks": ("<div>x" * MANY, ["x"] * MANY),
    "stray end tags": ("<span>" * MANY + "</div>" * MANY + "x", ["x"]),
    "misnested formatting": ("<b><p><a>x</b>" * MANY, ["x"] * MANY),
    "tables": ("<table>x<tr><td>" * MANY, ["x"] * MANY),
    "foreign elements": ("<svg><foreignObject>" * MANY + "</p>" * MANY + "x", ["x"]),
    "templates": ("<template>y" * MANY + "</template>" * MANY + "x", ["x"]),
    "ruby": ("<ruby>x <rt>y" * MANY, ["x"] * MANY + ["y"] * MANY),
    "tag names": (numbered("<a{}>") + "x", ["x"]),
    "attributes": (f"<p{numbered(' a{}=1', 10 * MANY)}>x", ["x"]),
    "entities": ("&#120;&nbsp" * MANY + "&#" + "9" * MANY, ["x"] * MANY),
    **{
        f"unclosed {start}": ("x" + start * MANY, ["x"])
        for start in ("<!--", "<a ", "<a b='", "</", "<?", "<![CDATA[", "<script><!--")
    },
}


def words_of_html_within_limits():
    resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
    resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
    return {name: analyze(visible_text(html)) for name, (html, _) in HTML.items()}


@slow
def test_html(spawn):
    found = spawn(f"{__name__}:words_of_html_within_limits").result()
    assert [name for name, (_, words) in HTML.items() if found[name] != words] == []


def test_html_is_saved_found_and_highlighted(rows_of):
    rows = rows_of(models.TextField(), ["other"], WordIndex("value", html=True))
    rows.create(value=(page := REOPENED + "harbour"))
    assert column(rows.search('"x harbour"')) == [page]
    assert highlight(page, "harbour", html=True, length=11) == "…x x <mark>harbour</mark>"


@pytest.mark.parametrize("count", [1, 60, 600, MANY])
@pytest.mark.parametrize("marks", ["\u0301\u0323", "\u0301\u200d\u0323\u00ad"])
def test_no_number_of_accents_splits_a_word(marks, count):
    assert analyze(f"e{marks * count}b c") == ["eb", "c"]


@pytest.mark.parametrize(
    "marks", ["\u0951\u094d", "\u0951\u200d\u094d\u00ad", "\u0f73\u0f75", "\u094d\uff9e"]
)
def test_marks_that_spell_a_word_stay_in_it(marks):
    word, after = analyze(f"k{marks * MANY}b c")
    assert (word[0], len(word), after) == ("k", 100, "c")


@pytest.mark.parametrize("word", ["🇫🇷", "👩\u200d🚀", "c++", "c#", "\u1100\u1161\u11a8"])
def test_a_long_run_has_the_words_of_a_short_one(word):
    assert analyze(f"{word}!" * 2000) == analyze(word) * 2000


def test_a_long_compound_has_few_aliases_for_each_part():
    plain, aliases, *_ = read("ü-" * 5000, analyze)
    assert plain == ["u"] * 5000
    assert len(aliases) < 7 * 5000
    assert max(len(word) for *_, word in aliases) == 100


@pytest.mark.parametrize(
    "piece", ["a1", "aB", "wordWord", "07 ", "0", "0-", "a&", "a\u200b", "A1 "]
)
@slow
def test_derived_forms_are_few_for_each_word(piece):
    plain, aliases, derived, _ = read(piece * MANY, analyze)
    assert 0 < len(plain) <= 2 * MANY
    assert len(aliases) + len(derived) <= 20 * MANY


@slow
@pytest.mark.parametrize(("word", "count"), [("音", 1000), ("🍕", 64), ("a-", 64)])
def test_a_long_query_that_matches_everywhere_is_highlighted(word, count):
    snippet = highlight(f"b {word * MANY} c", word * count, length=None)
    assert snippet.replace("<mark>", "").replace("</mark>", "") == f"b {word * MANY} c"
    assert snippet.startswith(f"b <mark>{(word * MANY).rstrip('-')}</mark>")


@slow
def test_words_that_an_analyzer_makes_up_are_highlighted():
    def analyzer(text):
        return text.replace("-", " dash ").split()

    snippet = highlight("a" + "-" * MANY, "a", analyzer=analyzer, length=None)
    assert snippet == "<mark>a</mark>" + "-" * MANY

import random

import pytest

from django_redis_indexer.exceptions import QueryTooLarge
from django_redis_indexer.text.syntax import (
    Group,
    SearchClause,
    Term,
    flattened,
    parse,
    without_operators,
)


def show(clauses):
    def term(t):
        if isinstance(t, Group):
            return f"[{', '.join(show(t.clauses))}]"
        return (f"<{t.text}>" if t.phrase else t.text) + "…" * t.prefix

    return ["NOT " * c.negated + "|".join(map(term, c.options)) for c in clauses]


def test_structure():
    assert parse('Old OR ne* -"a b"') == [
        SearchClause((Term("Old", False, False), Term("ne", False, True)), False),
        SearchClause((Term("a b", True, False),), True),
    ]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", []),
        (" old  town old ", ["old", "town", "old"]),
        ('harbour "old town" -castle', ["harbour", "<old town>", "NOT castle"]),
        ("a b OR c OR d e", ["a", "b|c|d", "e"]),
        ("a or b ORE", ["a", "or", "b", "ORE"]),
        ("OR a OR OR b OR", ["a|b"]),
        ("OR", ["OR"]),
        ('a "OR" -OR', ["a", "<OR>", "NOT OR"]),
        ("a OR -b OR c", ["a", "NOT b", "c"]),
        ('north-west "a"-b', ["north-west", "<a>", "-b"]),
        ('ha** "old to"* -ca*', ["ha…", "<old to>…", "NOT ca…"]),
        ("git push --force ---x", ["git", "push", "--force", "---x"]),
        ("(a b) OR (c d) e", ["[a, b]|[c, d]", "e"]),
        ("(a b)OR(c -d)", ["[a, b]|[c, NOT d]"]),
        ("a -(b c) -(d OR e) -(-f)", ["a", "NOT [b, c]", "NOT d|e", "f"]),
        ("((a) (b OR (c OR d)))", ["a", "b|c|d"]),
        ("a OR (-b)", ["a|[NOT b]"]),
        ("a) b OR (c d", ["a", "b|[c, d]"]),
        ("() -() (OR) a", ["a"]),
        ("copy(y) (s)he", ["copy(y)", "(s)he"]),
        ("(f(a, b) c) OR d", ["[f(a,, b, c]|d"]),
        ('(a "b) c") OR d', ["[a, <b) c>]|d"]),
        ("(" * 499 + "a" + ")" * 499, ["a"]),
        ("-(" * 499 + "a", ["NOT a"]),
        ("call (020) 7946 0018", ["call", "020 7946 0018"]),
        ("「a b」『c d』 »e f« ‹g h› 《i》", ["<a b>", "<c d>", "<e f>", "<g h>", "<i>"]),
        ("‚a b‘ -‘the dog’s bone’", ["<a b>", "NOT <the dog’s bone>"]),
        ("‘til Hawai‘i l’a", ["‘til", "Hawai‘i", "l’a"]),
        ("'tis dogs' ’90s kids’", ["'tis", "dogs'", "’90s", "kids’"]),
        ('- * -- -* "" -" "', []),
        ('a "old town', ["a", "<old town>"]),
        ("“a b” „c d“ « e f »", ["<a b>", "<c d>", "<e f>"]),
        (
            '«a “b” c» "d ‹e›" 「f『g』」 »h« »i«',
            ["<a “b” c>", "<d ‹e›>", "<f『g』>", "<h>", "<i>"],
        ),
        ("“a “b” c” “d”", ["<a “b” c>", "<d>"]),
        ("tel:415 555 0132 -no:1 2", ["tel:", "415 555 0132", "NOT no:1", "2"]),
        ('5" nail gun', ['5"', "nail", "gun"]),
        ('title:"a b"', ["title:", "<a b>"]),
        ("Name <a@example.com> !!!", ["Name", "<a@example.com>", "!!!"]),
    ],
)
def test_syntax(text, expected):
    assert show(parse(text)) == expected


@pytest.mark.parametrize("separator", [" ", " OR ", "-", " -"])
def test_word_limit(separator):
    assert parse(separator.join(map(str, range(64))))
    with pytest.raises(QueryTooLarge, match="65 words"):
        parse(separator.join(map(str, range(65))))


@pytest.mark.parametrize("text", ["-".join("a" * 65), "a " * 65, "\ufdfa " * 17, "a音" * 33])
def test_words_are_counted_after_folding_and_with_repeats(text):
    with pytest.raises(QueryTooLarge, match="words, and the limit is 64"):
        parse(text)


def test_length_limit():
    assert parse(" " * 1000) == []
    with pytest.raises(QueryTooLarge, match="1001 characters"):
        parse(" " * 1001)


def test_any_string_is_accepted():
    rng = random.Random(1)
    pieces = [*'""“”«‘’「(())--**   \n\0\ud800()\\\'ab音é', "OR", " OR "]
    for _ in range(5000):
        alphabet = [*pieces, chr(rng.randrange(0x110000))]
        text = "".join(rng.choices(alphabet, k=rng.randrange(40)))
        assert all(clause.options for clause in parse(text))
        terms = [term for clause in flattened(parse(text)) for term in clause.options]
        assert all(term.text and (term.text in text or term.is_numbers) for term in terms)


def test_a_text_without_operators_has_only_words_that_must_match():
    assert without_operators('-a "b c"* OR (wi-fi) can’t').split() == [
        *("a", "b", "c", "or", "wi-fi", "can't")
    ]
    rng, pieces = random.Random(1), [*'ab -*()（）"“«「‘’‚\u200d', "OR", " "]
    for _ in range(3000):
        text = "".join(rng.choices(pieces, k=rng.randint(1, 9)))
        for (term,), negated in parse(without_operators(text)):
            assert not (negated or term.phrase or term.prefix), text

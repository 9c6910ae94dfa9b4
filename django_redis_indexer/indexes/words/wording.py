"""From the text of a search box to a filter, and to the words that earn a rank."""

import re
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from ...engine.filters import NOTHING, And, Filter, Not, Or
from ...engine.structures import PackedColumn, Postings
from ...schema.binding import Index
from ...storage.encoding import equal_to
from ...text.patterns import Pattern, whole
from ...text.syntax import Group, SearchClause, Term, parse
from ...text.variants import EXACT, Form, Language, Meaning, Variant
from .arrangement import Arrangement
from .patterns import Has, any_of

# Words with no parts, and short numbers with no leading zero and no other number after them.
_WORD = r"(?:[a-zA-Z][a-z]{0,39}|[A-Z]{2,40}|[1-9][0-9]{0,5}(?! [0-9]))"
_PLAIN = re.compile(rf"(?!.*OR){_WORD}(?: {_WORD}){{0,19}}")
_AMPERSAND = (Term("&", False, False),)
# The offset of a word's term in the query, and of the word in that term. Fields may split a term
# into different words, so this is how the searches of two models identify the same word.
Origin = tuple[int, int]


class Searchable(Index):
    """What a search needs of an index: see index.py."""

    methods = "search", "suggest", "asuggest"

    path: str
    weight: float
    synonyms: Sequence[Sequence[str]]
    language: Language
    postings: Postings
    written: Postings  # The postings of the unstemmed words.
    lengths: PackedColumn
    total: str  # The name under which Redis adds up the lengths of the texts.

    def form_test(self, form: Form) -> Filter:
        raise NotImplementedError

    def test(self, variant: Variant) -> Has:
        raise NotImplementedError


class Options(NamedTuple):
    fuzzy: bool = False
    prefix: bool = False
    match: str = "all"
    fields: Iterable[str] | None = None
    boost: str | None = None
    trusted: frozenset[str] | None = None  # Set by suggest(): the terms that it takes to be right.


class Part(NamedTuple):
    """One variant of a typed word or phrase, in one field."""

    field: int
    test: Has
    variant: Variant


class Wording:
    """A parsed search over some fields: its filter, and the words that count towards the rank."""

    def __init__(self, fields: Sequence[Searchable], text: str, options: Options) -> None:
        self.fields, self.text, self.options = fields, text, options
        # The words that are scored. The parts of one word share its IDF.
        self.words: list[list[Part]] = []
        self.origins: list[Origin] = []  # The origin of each of ``words``.
        # For each position of the query, the offsets in ``words`` that may stand there. An & has
        # none.
        self.typed: list[list[int]] = []
        self.is_plain = False  # A row must have each of some words, which have no other variant.
        self.has_inexact_variants = False
        self._nodes: dict[Hashable, Filter] = {}
        self._numbers: dict[Hashable, int] = {}  # Each word's offset in ``words``.
        self.filter = self._filter()

    def arrangement(self, field: int) -> tuple[list[list[int]], Arrangement]:
        """Return the typed words that apply to a field, and their Arrangement in it."""
        typed, tests, length = list[list[int]](), list[list[Has]](), 0
        for at, place in enumerate(self.typed):
            if parts := [part for n in place for part in self.words[n] if part.field == field]:
                typed.append(place)
                tests.append([part.test for part in parts])
                counted = [parts[0], *(part for part in parts if not part.variant.terms)]
                length += max(len(part.variant.pattern) for part in counted)
            elif not place and typed and any(self.typed[at:]) and self.fields[field].language.stem:
                typed.append(typed[-1])
                tests.append([Has(self.fields[field].postings, (equal_to("and"),))])
                length += 1
        return typed, Arrangement(tests, length)

    def _filter(self) -> Filter:
        fuzzy, prefix, match = self.options[:3]
        if not (fuzzy or prefix) and _PLAIN.fullmatch(self.text) and (node := self._plain()):
            return node
        clauses = parse(self.text, prefix)
        trusted, several = self.options.trusted, _least_terms(clauses) > 1
        needs_several_terms = fuzzy and several and match == "all"
        # suggest() counts the variants of short words alone, before it tries them beside the rest.
        short = needs_several_terms or (several and trusted is not None)
        each = [one.language.meanings(clauses, fuzzy, short, trusted or ()) for one in self.fields]
        if not (node := self._clauses(clauses, enumerate(zip(*each, strict=True)), False)):
            return NOTHING
        if (
            needs_several_terms
            and self.words
            and all(any(p.variant.weak for p in own) for own in self.words)
        ):
            strong = [p.test for own in self.words for p in own if not p.variant.weak]
            return And([*(node.children if type(node) is And else [node]), any_of(strong)])
        return node

    def _clauses(
        self, clauses: Sequence[SearchClause], terms: Iterator[Any], is_excluded: bool
    ) -> Filter | None:
        """``terms`` gives the number and the meanings of each term in turn."""
        wanted: list[Filter] = []
        unwanted: list[Filter] = []
        for options, negated in clauses:
            start = len(self.typed)
            nodes = [
                self._clauses(option.clauses, terms, is_excluded or negated)
                if type(option) is Group
                else self._term(*next(terms), negated=is_excluded or negated)
                for option in options
            ]
            if options[1:] and len(self.typed) - start == len(options):
                self.typed[start:] = [[n for place in self.typed[start:] for n in place]]
            elif options == _AMPERSAND and not (nodes[0] or is_excluded or negated):
                self.typed.append([])
            if found := [node for node in nodes if node]:
                (unwanted if negated else wanted).append(_join(Or, found))
        if wanted and self.options.match == "most" and not is_excluded:
            wanted = [_join(Or, wanted)]
        return _join(And, [*wanted, *map(Not, unwanted)]) if wanted or unwanted else None

    def _plain(self) -> Filter | None:
        """A fast path for the usual query: a few words, each with only one variant."""
        if any(field.synonyms or not field.language.stem for field in self.fields):
            return None
        for term, word in enumerate(self.text.lower().split()):
            parts = []
            for number, field in enumerate(self.fields):
                pattern = (equal_to(field.language.stem(word)),)  # type: ignore[misc]
                form = Form((whole([word]),), ()) if field.language.stems else None
                parts.append(
                    Part(number, Has(field.postings, pattern), Variant(pattern, EXACT, form=form))
                )
            if (key := tuple([part.variant.pattern for part in parts])) not in self._nodes:
                self._nodes[key] = any_of([part.test for part in parts])
                self._numbers[key] = len(self.words)
                self.words.append(parts)
                self.origins.append((term, 0))
            self.typed.append([self._numbers[key]])
        wants_all = self.options.match == "all"
        self.is_plain = wants_all and len(self.typed) == len(self.words)
        return _join(And if wants_all else Or, list(self._nodes.values()))

    def _term(self, term: int, fields: Sequence[list[Meaning]], *, negated: bool) -> Filter | None:
        """Each of the term's words may be in any field."""
        found = [[(field, meaning) for meaning in own] for field, own in enumerate(fields) if own]
        if not found:
            return None
        every = Or if self.options.match == "most" and not negated else And
        if len(found) > 1 and len(set(map(len, found))) > 1:  # The analyzers split it differently.
            ways = [
                [self._word([one], (term, n), negated) for n, one in enumerate(own)]
                for own in found
            ]
            return Or(list(map(every, ways)))
        words = enumerate(zip(*found, strict=True))
        return _join(every, [self._word(own, (term, n), negated) for n, own in words])

    def _word(
        self, meanings: Sequence[tuple[int, Meaning]], origin: Origin, negated: bool
    ) -> Filter:
        # A word that is typed twice may have other variants each time, by its neighbours.
        key = negated, *[(field, len(own), *_certain(own)) for field, own in meanings]
        if key not in self._nodes:
            parts = [Part(n, self.fields[n].test(one), one) for n, own in meanings for one in own]
            self._nodes[key] = any_of([part.test for part in parts])
            if not negated:
                self._numbers[key] = len(self.words)
                self.words.append(parts)
                self.origins.append(origin)
                self.has_inexact_variants |= any(
                    p.variant.closeness.level < EXACT.level for p in parts
                )
        if not negated:
            self.typed.append([self._numbers[key]])
        return self._nodes[key]


def _least_terms(clauses: Sequence[SearchClause]) -> int:
    """Count the terms that a row must match, if it takes the shortest of each choice."""
    return sum(
        min(_least_terms(each.clauses) if type(each) is Group else 1 for each in options)
        for options, negated in set(clauses)
        if not negated
    )


def _certain(meaning: Meaning) -> list[Pattern]:
    """Return the patterns without a fuzzy term, since fuzzy terms compare by identity."""
    return [one.pattern for one in meaning if set(map(type, one.pattern)) == {tuple}]


def _join(branch: type[And] | type[Or], nodes: Sequence[Filter]) -> Filter:
    nodes = list(dict.fromkeys(nodes)) if len(nodes) > 1 else nodes
    return nodes[0] if len(nodes) == 1 else branch(nodes)

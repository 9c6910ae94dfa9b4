"""Query variants: the spellings, synonyms, completions and corrections of each typed word."""

from collections.abc import Container, Iterable, Sequence
from typing import NamedTuple

from ..storage.encoding import Range, equal_to, starting_with
from .analysis import (
    Analyzer,
    Spellings,
    Stemming,
    analyze,
    derived_groups,
    derived_phrases,
    phrase_spellings,
    stemmer_of,
    word_groups,
)
from .derived import may_be_unfinished
from .forms import marked_forms
from .keystrokes import digits_so_far
from .patterns import Pattern, prefix_patterns, whole
from .syntax import SearchClause, Term, flattened
from .typos import FuzzyTerm, NearPrefix, NearWord, SplitWord
from .vocabulary import HEADS, MAX_LENGTH
from .words import is_unspaced

# How long the typed word or the intended one must be for one typo to be allowed, and for two.
ONE_TYPO_LENGTH, TWO_TYPOS_LENGTH = 4, 8
MAX_FUZZY_WORDS = 16  # In one query. A fuzzy word takes many times the work of an exact one.
Synonyms = Iterable[Iterable[str]]


class Closeness(NamedTuple):
    """How close a variant is to what was typed."""

    level: int  # Rows that match at a higher level rank first.
    share: float  # The fraction of the score that the typed word itself would get.


EXACT, SYNONYM = Closeness(3, 1.0), Closeness(3, 0.9)
PREFIX, FAR = Closeness(2, 0.8), Closeness(0, 0.4)
ONE_TYPO, UNLIKELY_TYPO = Closeness(1, 0.7), Closeness(1, 0.5)


class Form(NamedTuple):
    """The exact form that was typed: the ending, accents, @ or # that a folded stem lacks."""

    spellings: tuple[Pattern, ...]  # A row must have one of these among its unstemmed words.
    marked: tuple[Range, ...]  # A row must have all of these among its words with accents, @ or #.


class Variant(NamedTuple):
    """One thing that a typed word may stand for."""

    pattern: Pattern
    closeness: Closeness
    stems: bool = False  # The pattern applies to a text's stems, and not to its words as written.
    weak: bool = False  # The word is so short that this counts only if another word matches.
    terms: tuple[Term, ...] = ()  # The typed terms that this variant corrects.
    derived: bool = False  # True for a derived form, such as 16 gb for 16GB.
    form: Form | None = None  # Set if a text can match this variant without the exact typed form.


Meaning = list[Variant]  # The variants of one group of words, closest first.


class Language:
    """Turns the queries for one field into variants, by its analyzer and synonyms."""

    def __init__(self, analyzer: Analyzer, synonyms: Synonyms = ()) -> None:
        self.analyzer, self.stems = analyzer, type(analyzer) is Stemming
        self.stem = stemmer_of(analyzer)
        self.written = analyze if self.stems else analyzer
        self.synonyms: dict[tuple[str, ...], dict[Pattern, None]] = {}
        for texts in synonym_lists(synonyms):
            alike = [words for text in texts for words in phrase_spellings(text, analyzer)]
            for words in alike:
                self.synonyms.setdefault(words, {}).update(dict.fromkeys(map(whole, alike)))
        self.longest = max(map(len, self.synonyms), default=0)

    def meanings(
        self,
        clauses: Sequence[SearchClause],
        fuzzy: bool = False,
        needs_several_terms: bool = False,
        trusted: Container[str] = (),
    ) -> list[list[Meaning]]:
        """Return a list for each term, with the variants of each of its groups of words.

        With ``needs_several_terms`` a row must match several terms, so typos are allowed in short
        ones too. ``trusted`` has the terms that are known to be spelled correctly.
        """
        found, neighbours, spent = [], list[tuple[Term, Spellings, Meaning]](), 0
        for options, negated in flattened(clauses):
            neighbours = neighbours if options else []
            for term in options:
                allows_typos = fuzzy and not (negated or term.phrase or term.text in trusted)
                allows_typos = allows_typos and term.unfinished == term.prefix
                groups = self._groups(term, self.analyzer)
                written = self._groups(term, analyze) if self.stems else groups
                pairs = zip(groups, written, strict=True)
                found.append(
                    [self._exact(own, term, self._form(term, as_typed)) for own, as_typed in pairs]
                )
                self._add_derived(term, found[-1], groups, written)
                alone = negated or term.phrase or len(options) > 1
                neighbours = [] if alone else neighbours
                for own, spellings, meaning in zip(groups, written, found[-1], strict=True):
                    unfinished = term.prefix and meaning is found[-1][-1]
                    if unfinished:
                        starts = spellings + digits_so_far(term.text) * (not term.phrase)
                        meaning += [
                            Variant(p, PREFIX) for words in starts for p in prefix_patterns(words)
                        ]
                    if allows_typos and not is_unspaced(spellings[0][0][0]):
                        spent += len(spellings[-1])
                        allows_typos = spent <= MAX_FUZZY_WORDS
                    if allows_typos and len(spellings[0]) == 1:
                        meaning += self._typo_variants(
                            term, spellings[0][0], own[0][0], unfinished, needs_several_terms
                        )
                    if allows_typos and len(spellings[-1]) > 1:
                        meaning += _typo_variants_of_parts(
                            term, max(spellings, key=len), unfinished
                        )
                    meaning.sort(key=_order)
                    if allows_typos or self.longest:
                        neighbours.append((term, own, meaning))
                        self._join(neighbours, allows_typos, unfinished)
                    else:
                        neighbours = []
                neighbours = [] if alone else neighbours
        return found

    def _groups(self, term: Term, analyzer: Analyzer) -> list[Spellings]:
        if term.phrase:
            return [spellings] if (spellings := phrase_spellings(term.text, analyzer)) else []
        if term.is_numbers and not self.stem:  # A custom analyzer gets each term separately.
            return [group for text in term.text.split() for group in word_groups(text, analyzer)]
        return word_groups(term.text, analyzer)

    def _add_derived(
        self, term: Term, meanings: list[Meaning], groups: list[Spellings], written: list[Spellings]
    ) -> None:
        def derived(analyzer: Analyzer) -> list[Spellings]:
            if term.phrase:
                return [derived_phrases(term.text, analyzer)]
            return derived_groups(term.text, analyzer)

        if not (groups and (more := derived(self.analyzer))):
            return
        for meaning, typed, own in zip(meanings, groups, more, strict=False):
            new = [whole(words) for words in own if words not in typed]
            meaning += [Variant(pattern, EXACT, self.stems, derived=True) for pattern in new]
        if term.prefix:
            more, typed = derived(analyze) if self.stems else more, written[-1]
            starts = [w for w in more[-1] if w not in typed and may_be_unfinished(w, typed[-1])]
            # The start of a phone number stands for its earlier groups too.
            for meaning, own in zip(meanings, more, strict=False):
                patterns = [p for words in starts if words in own for p in prefix_patterns(words)]
                meaning += [Variant(pattern, PREFIX, derived=True) for pattern in patterns]

    def _form(self, term: Term, written: Spellings) -> Form | None:
        accented, tagged = marked_forms(term.text) if self.stem else ((), ())
        marked = tuple(map(starting_with if term.prefix else equal_to, (*accented, *tagged)))
        ways = (prefix_patterns(words) if term.prefix else [whole(words)] for words in written)
        spellings = tuple(pattern for own in ways for pattern in own) if self.stems else ()
        return Form(spellings, marked) if spellings or marked else None

    def _exact(self, spellings: Spellings, term: Term, form: Form | None) -> Meaning:
        own = list(map(whole, spellings))
        found = [Variant(pattern, EXACT, self.stems, form=form) for pattern in own]
        if self.synonyms and not term.phrase:
            others = {other: None for words in spellings for other in self.synonyms.get(words, ())}
            found += [
                Variant(each, SYNONYM, self.stems, form=form) for each in others if each not in own
            ]
        return found

    def _typo_variants(
        self, term: Term, word: str, stem: str, unfinished: bool, needs_several_terms: bool
    ) -> Meaning:
        size, terms = len(word), (term,)
        if size + 2 > MAX_LENGTH or is_unspaced(word[0]) or not any(map(str.isalpha, word)):
            return []
        # A word with digits is likely a code. Codes differ little, so allow fewer typos in them.
        is_code = any(map(str.isdigit, word))
        if size < ONE_TYPO_LENGTH:
            if is_code or size < 2 + unfinished or not (needs_several_terms or unfinished):
                return []
            near = NearWord(word, 1, 2 if needs_several_terms else ONE_TYPO_LENGTH)
            return [Variant((near,), ONE_TYPO, weak=needs_several_terms, terms=terms)]
        found = [Variant((NearWord(word, 1, 2, easy=True),), ONE_TYPO, terms=terms)]
        if size > ONE_TYPO_LENGTH:
            found.append(
                Variant((SplitWord(word, False), SplitWord(word, True)), ONE_TYPO, terms=terms)
            )
        found.append(Variant((NearWord(word, 1, 2, easy=False),), UNLIKELY_TYPO, terms=terms))
        if self.stems and len(stem) > ONE_TYPO_LENGTH:
            found.append(Variant((NearWord(stem, 1, 2),), FAR, stems=True))
        if size + 2 >= TWO_TYPOS_LENGTH and not is_code:
            found.append(
                Variant(
                    (NearWord(word, 2, TWO_TYPOS_LENGTH * (size < TWO_TYPOS_LENGTH)),),
                    FAR,
                    terms=terms,
                )
            )
        if unfinished and size >= HEADS[0]:
            found.append(
                Variant((NearPrefix(word, 1 + (size >= TWO_TYPOS_LENGTH and not is_code)),), FAR)
            )
        return found

    def _join(
        self, groups: list[tuple[Term, Spellings, Meaning]], allows_typos: bool, unfinished: bool
    ) -> None:
        """Add the variants that span several groups: longer synonyms, and words typed apart."""
        for count in range(2, min(max(self.longest, 2), len(groups)) + 1):
            terms, spellings, meanings = zip(*groups[-count:], strict=True)
            words = tuple(word for own in spellings for word in own[-1])
            others = [other for other in self.synonyms.get(words, ()) if other != whole(words)]
            found = [Variant(other, SYNONYM, self.stems) for other in others]
            if allows_typos and count == 2 and not terms[0].prefix:
                found += self._without_space(terms, unfinished)
            for meaning in meanings if found else ():
                meaning += found
                meaning.sort(key=_order)

    def _without_space(self, terms: tuple[Term, ...], unfinished: bool) -> Meaning:
        first, second = (term.text for term in terms)
        if first[-1].isdigit() and second[0].isdigit():
            return []
        words = list(self.written(first + second))
        if len(words) != 1 or any(words == list(self.written(one)) for one in (first, second)):
            return []
        found = [Variant(whole(words), ONE_TYPO, terms=terms)]
        return found + [Variant(pattern, FAR) for pattern in prefix_patterns(words) if unfinished]


def _order(variant: Variant) -> tuple[int, bool, float]:
    """Sort by closeness. A derived form comes last in the level below its own."""
    level, share = variant.closeness
    return variant.derived - level, variant.derived, -share


def _typo_variants_of_parts(term: Term, parts: Sequence[str], unfinished: bool) -> Meaning:
    """Return the variants of a word with punctuation inside, allowing typos in each part."""

    def allows_typos(part: str) -> bool:
        return ONE_TYPO_LENGTH <= len(part) <= MAX_LENGTH - 2 and not any(map(str.isdigit, part))

    def near(part: str, most: int) -> Range | FuzzyTerm:
        if not allows_typos(part):
            return equal_to(part)
        return NearWord(part, most if len(part) >= TWO_TYPOS_LENGTH else 1, 2, or_fewer=True)

    if is_unspaced(parts[0][0]) or not any(map(allows_typos, parts)):
        return []
    found = [Variant(tuple(near(part, 1) for part in parts), ONE_TYPO, terms=(term,))]
    if any(len(part) >= TWO_TYPOS_LENGTH for part in parts):
        found.append(Variant(tuple(near(part, 2) for part in parts), FAR, terms=(term,)))
    if unfinished:
        *before, last = parts
        start: Range | FuzzyTerm = starting_with(last)
        if allows_typos(last) and len(last) >= HEADS[0]:
            start = NearPrefix(last, 1 + (len(last) >= TWO_TYPOS_LENGTH))
        found.append(Variant((*(near(part, 2) for part in before), start), FAR))
    return found


def synonym_lists(synonyms: Synonyms) -> list[list[str]]:
    if not isinstance(synonyms, str | dict) and isinstance(synonyms, Iterable):
        lists = [list(own) if isinstance(own, list | tuple) else [] for own in synonyms]
        if all(len(own) > 1 and all(isinstance(text, str) for text in own) for own in lists):
            return lists
    raise TypeError(
        "synonyms is a list of lists, each of two or more texts that mean the same, "
        'such as [["sofa", "couch"]].'
    )

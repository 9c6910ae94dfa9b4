"""From the text of a search box to a filter and a BM25 rank."""

from collections import Counter
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from math import log
from typing import Any, NamedTuple

from ..exceptions import NotIndexed
from ..storage.encoding import equal_to, starting_with
from ..text.analysis import analyze
from ..text.syntax import Term, parse
from ..text.typos import near_misses
from .base import Cells, Measure
from .filters import NOTHING, And, Lookup, Node, Not, Or, Test
from .schema import Schema
from .structures import Terms
from .word import WordIndex
from .wordcells import encode_words, length_of, needle, words_in

K1, B = 1.2, 0.75  # The usual BM25 constants.
MAX_FORGIVEN = 10  # Words of one query, since each has hundreds of near misses to look up.


@dataclass(slots=True, eq=False)
class AnyWord(Test):
    words: frozenset[str]

    def holds(self, cells: Cells) -> bool:
        return not self.words.isdisjoint(words_in(cells[self.cell.position]))


class Part(NamedTuple):
    """A word, phrase or prefix that earns score, in one field."""

    field: int
    kind: str  # "word", "phrase", "prefix", or "any" of the near misses.
    words: Sequence[str]

    def frequency(self, cell: str) -> int:
        if self.kind == "any":
            found = words_in(cell)
            return sum(map(found.count, set(found).intersection(self.words)))
        text, count, at = needle(self.words, self.kind == "prefix"), 0, -1
        while (at := cell.find(text, at + 1)) >= 0:
            count += 1
        return count

    def counts(self, vocabulary: Counter[str]) -> list[int]:
        """Return how many rows have each word."""
        counts = [vocabulary[word] for word in self.words]
        if self.kind == "prefix":
            counts[-1] = sum(n for word, n in vocabulary.items() if word.startswith(self.words[-1]))
        return counts


class Weights(NamedTuple):
    tops: list[tuple[int, Part, float]]  # Each part, after its term's number, and its best score.
    averages: list[float]  # The length of each field.
    bonus: float  # For each term that a row has exactly.


def earned(top: float, count: Any, length: Any, average: float) -> Any:
    """BM25, of numbers or of arrays. Both must give the same bits, or ties would break apart."""
    return top * count / (count + (K1 * (1 - B) + length * (K1 * B / average)))


class Search(Measure):
    """``known`` narrows a fuzzy search to the near misses that some row has."""

    name = "search_rank"

    def __init__(
        self, schema: Schema, text: str, fuzzy: bool, known: Container[str] | None = None
    ) -> None:
        self.schema, self.text, self.fuzzy, self.known = schema, text, fuzzy, known
        self.fields = [index for index in schema.indexes if isinstance(index, WordIndex)]
        if not self.fields:
            raise NotIndexed(f"search() needs a WordIndex on {schema.model._meta.label}.")
        self.for_prefixes = len(self.fields)  # The fields from here on answer only prefixes.
        if "*" in text:
            self.fields += [field.unstemmed for field in self.fields if field.unstemmed]
        self.forgiven: set[str] = set()
        self.terms: list[list[Part]] = []  # The parts of a term share one idf.
        clauses: list[Node] = []
        for clause in parse(text):
            found = [self._term(term, clause.negated) for term in clause.options]
            if options := [node for node in found if node]:
                either = _join(Or, options)
                clauses.append(Not(either) if clause.negated else either)
        self.filter = _join(And, clauses) if clauses else NOTHING
        self.parts = [part for term in self.terms for part in term]

    def __reduce__(self) -> tuple[Any, ...]:
        return Search, (self.schema, self.text, self.fuzzy)

    def _term(self, term: Term, negated: bool) -> Node | None:
        """Each of the term's words may be in any field."""
        per_field = [self._parts(number, term) for number in range(len(self.fields))]
        per_field = [parts for parts in per_field if parts]
        if not per_field:
            return None
        if len({len(parts) for parts in per_field}) > 1:  # The analyzers split it differently.
            each = [[self._word([part], term, negated) for part in parts] for parts in per_field]
            return Or([And(words) for words in each])
        return _join(And, [self._word(parts, term, negated) for parts in zip(*per_field)])  # noqa: B905

    def _parts(self, number: int, term: Term) -> list[Part]:
        field = self.fields[number]
        if number >= self.for_prefixes and not term.prefix:
            return []
        groups = (
            [encode_words(field.analyzer(term.text))] if term.phrase else field.groups(term.text)
        )
        parts = [
            Part(number, "phrase" if words[1:] else "word", words) for words in groups if words
        ]
        if parts and term.prefix and not field.unstemmed:
            parts[-1] = parts[-1]._replace(kind="prefix")
        return parts

    def _word(self, parts: Sequence[Part], term: Term, negated: bool) -> Node:
        if not negated and list(parts) not in self.terms:
            self.terms.append(list(parts))
        if self.fuzzy and not (negated or term.phrase) and all(p.kind == "word" for p in parts):
            parts = [self._near(part, term) for part in parts]
            self.terms.append(list(parts))
        return _join(Or, [self._lookup(part) for part in parts])

    def _near(self, part: Part, term: Term) -> Part:
        field = self.fields[part.field]
        # A mistake is one edit from the word as it is spelled, and may be more from its stem.
        typed = [w for w in analyze(term.text) if encode_words(field.analyzer(w)) == part.words]
        misses: set[str] = set()
        for word in typed:
            allowed = word in self.forgiven or len(self.forgiven) < MAX_FORGIVEN
            if allowed and (found := _misses(field, word)):
                self.forgiven.add(word)
                misses |= found
        kept = {miss for miss in misses if self.known is None or miss in self.known}
        return Part(part.field, "any", sorted({*kept, *part.words}))

    def _lookup(self, part: Part) -> Lookup:
        field = self.fields[part.field]
        if part.kind != "any":
            return field.phrase(part.words, part.kind == "prefix")
        test = AnyWord(field.cell, frozenset(part.words))
        return Lookup(test, terms=[self.terms_of(part)], exact=True)

    def terms_of(self, part: Part) -> Terms:
        """Return a range for each word of the part."""
        ranges = [equal_to(word) for word in part.words]
        if part.kind == "prefix":
            ranges[-1] = starting_with(part.words[-1])
        return Terms(self.fields[part.field].postings, ranges)

    def guesses(self) -> list[tuple[str, str]]:
        """Return each near miss, after the name of the sorted set that may have it."""
        near = [part for part in self.parts if part.kind == "any"]
        return [(self.fields[p.field].postings.name, word) for p in near for word in p.words]

    def statistics(self, rows: Sequence[Cells]) -> list[int]:
        """Return the rows, each field's total length and each word's rows. They all add up."""
        columns = [[cells[field.cell.position] for cells in rows] for field in self.fields]
        words = [Counter(w for cell in column for w in set(words_in(cell))) for column in columns]
        found = [n for part in self.parts for n in part.counts(words[part.field])]
        return [len(rows), *(sum(map(length_of, column)) for column in columns), *found]

    def weights(self, statistics: Sequence[int]) -> Weights:
        rows, counts = max(statistics[0], 1), iter(statistics[1 + len(self.fields) :])
        averages = [max(total, 1) / rows for total in statistics[1 : 1 + len(self.fields)]]
        tops = []
        for number, term in enumerate(self.terms):
            each = [(sum if p.kind == "any" else min)(islice(counts, len(p.words))) for p in term]
            having = min(sum(each), rows)
            odds = (rows - having + 0.5) / (having + 0.5)
            # A word that half the rows have would otherwise score nothing, or less.
            idf = max(log(odds), 0.001 * log(1 + odds))
            tops += [
                (number, part, self.fields[part.field].weight * idf * (K1 + 1)) for part in term
            ]
        # In a fuzzy search, one more exact word outweighs any score.
        return Weights(tops, averages, sum(top for *_, top in tops) if self.fuzzy else 0)

    def scorer(self, weights: Weights) -> Callable[[Cells], float]:
        tops, averages, bonus = weights

        def score(cells: Cells) -> float:
            total, exact = 0.0, set()
            for number, part, top in tops:
                cell = cells[self.fields[part.field].cell.position]
                if count := part.frequency(cell):
                    total += earned(top, count, length_of(cell), averages[part.field])
                    exact |= set() if part.kind == "any" else {number}
            return total + len(exact) * bonus

        return score


@lru_cache(maxsize=4 * MAX_FORGIVEN)  # A fuzzy search is made twice: see ``known``.
def _misses(field: WordIndex, word: str) -> set[str]:
    misses = near_misses(word)
    if field.analyzer is analyze:
        return misses
    return {found for miss in misses for found in encode_words(field.analyzer(miss))}


def _join(branch: type[And] | type[Or], nodes: Sequence[Node]) -> Node:
    return nodes[0] if len(nodes) == 1 else branch(nodes)

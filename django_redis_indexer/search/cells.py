"""A text's words as one cell, such as ``"2 old town "``: their number, then each and a space.

Looking for `` old `` finds a word, `` old town `` a phrase and `` ol`` a prefix. The aliases come
last, each after a mark that says which words it stands for.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from ..schema.binding import Schema
from ..schema.filters import Node, Or, Predicate, Test
from ..schema.paths import Column
from ..schema.structures import Cell, Cells, Posting, Postings, Terms, Values
from ..storage.encoding import PAST, TOP, encode_text
from ..text.analysis import Analyzer, Words, read
from ..text.markup import visible_text
from ..text.patterns import Pattern, among, count_starts
from ..text.typos import Guess, Half, halves

GAP = PAST  # Stands between the texts of related rows, so that no phrase spans two.
_MARK = PAST + "@"
_SPACE = "\x02\x05\x03"  # An escape that encode_text() leaves free.
# The most that a posting can say. A row that reaches either is scored from its record.
MAX_COUNT, MAX_LENGTH = 255, 65535


def encode_words(words: Iterable[str]) -> list[str]:
    # A query may hold a lone surrogate, which cannot be sent and is in no stored text.
    sendable = (word.encode(errors="backslashreplace").decode() for word in words if word)
    return [encode_text(word).replace(" ", _SPACE) for word in sendable]


def words_in(cell: str) -> list[str]:
    """Return the words and their aliases."""
    words = cell.split(" ")[1:-1]
    return [word for word in words if word[:2] not in (GAP, _MARK)] if GAP in cell else words


def text_of(cell: str) -> Words:
    plain, *marked = cell[:-1].split(" " + _MARK)
    aliases = [
        (int(a), int(b), w) for a, b, w in (m.replace(",", " ", 1).split(" ") for m in marked)
    ]
    return Words(plain.split(" ")[1:], aliases)


def texts_in(cell: str) -> list[str]:
    """Return the cell that each related row's text would have by itself."""
    if f" {GAP} " not in cell:
        return [cell]
    words, aliases = text_of(cell)
    gaps = [-1, *(at for at, word in enumerate(words) if word == GAP), len(words)]
    marked: list[list[str]] = [[] for _ in gaps]
    for start, end, alias in aliases:
        first = gaps[(text := bisect_left(gaps, start) - 1)] + 1
        marked[text].append(f"{_MARK}{start - first},{end - first} {alias}")
    return [
        " ".join([str(end - gap - 1), *words[gap + 1 : end], *own, ""])
        for gap, end, own in zip(gaps, gaps[1:], marked, strict=False)
    ]


def length_of(cell: str) -> int:
    return int(cell[: cell.index(" ")])


def word_cell(
    schema: Schema, name: str, column: Column, analyzer: Analyzer, html: bool = False
) -> Cell:
    def compute(values: Values) -> str:
        texts = values[column.path] if column.group else [values[column.path]]
        words: list[str] = []
        marked: list[str] = []
        for text in texts:
            if text:
                (plain, aliases), at = (
                    read(visible_text(text) if html else text, analyzer),
                    len(words),
                )
                marked += [f"{_MARK}{at + start},{at + end} {word}" for start, end, word in aliases]
                words += plain
            words.append(GAP)
        length = len(words) - len(texts)
        return " ".join([str(length), *words[:-1], *marked, ""])

    return schema.cell(name, compute, group=column.group, split_texts=texts_in)


def word_postings(schema: Schema, cell: Cell) -> Postings:
    """A posting says how often the text has the word, and how many words it has."""

    def postings(cells: Cells) -> list[Posting]:
        words = words_in(cells[cell.position])
        length = min(length_of(cells[cell.position]), MAX_LENGTH).to_bytes(2)
        if len(set(words)) == len(words):
            once = b"\1" + length
            return [(word, b"", once) for word in words]
        counts = Counter(words).items()
        return [(word, b"", min(count, MAX_COUNT).to_bytes() + length) for word, count in counts]

    return schema.add_postings(cell.name, postings, cell, after=3)


class Has(Test):
    """Looks for a pattern in a cell of words, and in the postings that are made from it."""

    __slots__ = ("pattern", "postings", "substrings")

    def __init__(self, postings: Postings, pattern: Pattern) -> None:
        self.cell, self.postings, self.pattern = postings.reads[0], postings, pattern
        self.substrings = _substrings(pattern)

    def holds(self, cells: Cells) -> bool:
        cell = cells[self.cell.position]
        if self.substrings and len(self.pattern) == 1:
            return self.substrings[0] in cell
        return self.count(cell) > 0

    def count(self, cell: str) -> int:
        if self.are_substrings_enough(cell):
            count = 0
            for substring in self.substrings:
                at = -1
                while (at := cell.find(substring, at + 1)) >= 0:
                    count += 1
            return count
        if len(self.pattern) == 1:
            return len(among(self.pattern[0], words_in(cell)))
        return count_starts(self.pattern, text_of(cell))

    def are_substrings_enough(self, cell: str) -> bool:
        """They miss a phrase that goes through an alias, since those stand at the cell's end."""
        if not self.substrings or len(self.pattern) == 1 or _MARK not in cell:
            return bool(self.substrings)
        aliases = cell[cell.index(_MARK) :].split(" ")[1::2]
        return not any(among(wanted, aliases) for wanted in set(self.pattern))


def _substrings(pattern: Any) -> list[str]:
    """Return the texts that stand for a pattern in a cell, if a few do."""
    if type(pattern[0]) is Half:
        return [f" {first} {second} " for first, second in halves(pattern[0].typed)]
    substring = " "
    for wanted in pattern:
        if isinstance(wanted, Guess) or wanted[1] not in (wanted[0] + PAST, wanted[0] + TOP):
            return []
        substring += wanted[0] + " " if wanted[1][-1] == PAST else wanted[0]
    return [substring]


def any_of(tests: Sequence[Has]) -> Node:
    """Postings alone answer for single words. For a phrase they tell which records to read."""
    if len(tests) == 1 and len((test := tests[0]).pattern) == 1:
        return Predicate(test, terms=[Terms(test.postings, test.pattern)], exact=True)
    nodes: list[Node] = []
    single: dict[Postings, list[Has]] = {}
    for test in tests:
        if len(test.pattern) == 1:
            single.setdefault(test.postings, []).append(test)
        else:
            terms = [Terms(test.postings, [wanted]) for wanted in dict.fromkeys(test.pattern)]
            nodes.append(Predicate(test, terms=terms))
    for postings, own in single.items():
        terms = [Terms(postings, [test.pattern[0] for test in own])]
        nodes.insert(0, Predicate(Or(own) if own[1:] else own[0], terms=terms, exact=True))
    return nodes[0] if len(nodes) == 1 else Or(nodes)

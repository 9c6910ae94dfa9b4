"""A text's words as one cell, such as ``"2 old town "``: their number, then each and a space.

Looking for `` old `` finds a word, `` old town `` a phrase and `` ol`` a prefix. The aliases come
next, each after a mark that says which words it stands for. Last, the derived words are repeated,
each with a mark in front.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable

from ...engine.structures import Cell, Cells, Posting, Postings, Values
from ...schema.binding import Schema
from ...schema.paths import Column
from ...storage.encoding import PAST, encode_text
from ...text.analysis import Analyzer, Words, read
from ...text.markup import visible_text
from . import positions

GAP = PAST  # Stands between the texts of related rows, so that no phrase spans two.
ALIAS, DERIVED = PAST + "@", PAST + "~"
# Ends a cell's name, and so is in the fingerprint. Raise it when texts get other words or aliases.
RULES = "/2"
_MARKS = GAP, ALIAS, DERIVED
_SPACE = "\x02\x05\x03"  # An escape that encode_text() leaves free.
# A posting has 12 bits for a count and 20 for a length. BM25 can hardly tell more from these.
LENGTH_BITS, MAX_COUNT, MAX_LENGTH = 20, 2**12 - 1, 2**20 - 1


def encode_words(words: Iterable[str]) -> list[str]:
    # A query may hold a lone surrogate, which cannot be sent and is in no stored text.
    sendable = (word.encode(errors="backslashreplace").decode() for word in words if word)
    return [encode_text(word).replace(" ", _SPACE) for word in sendable]


def words_in(cell: str) -> list[str]:
    """Return the words and their aliases."""
    words = cell.split(" ")[1:-1]
    return [word for word in words if word[:2] not in _MARKS] if GAP in cell else words


def written_counts(cell: str) -> Counter[str]:
    """Count each word's places, but for the derived ones. A word with only those stays, with 0."""
    counts = Counter(words_in(cell))
    counts.subtract(cell[:-1].split(" " + DERIVED)[1:])
    return counts


def text_of(cell: str) -> Words:
    plain, *marked = cell[:-1].partition(" " + DERIVED)[0].split(" " + ALIAS)
    aliases = [
        (int(a), int(b), w) for a, b, w in (m.replace(",", " ", 1).split(" ") for m in marked)
    ]
    return Words(plain.split(" ")[1:], aliases)


def texts_in(cell: str) -> list[str]:
    """Return the cell that each related row's text would have by itself."""
    if f" {GAP} " not in cell:
        return [cell]
    words, aliases, *_ = text_of(cell)
    gaps = [-1, *(at for at, word in enumerate(words) if word == GAP), len(words)]
    marked: list[list[str]] = [[] for _ in gaps]
    for start, end, alias in aliases:
        first = gaps[(text := bisect_left(gaps, start) - 1)] + 1
        marked[text].append(f"{ALIAS}{start - first},{end - first} {alias}")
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
        derived: list[str] = []
        length = 0
        for text in texts:
            if text:
                own = read(visible_text(text) if html else text, analyzer)
                for start, end, word in own.aliases:
                    marked.append(f"{ALIAS}{len(words) + start},{len(words) + end} {word}")
                for word in own.derived:
                    derived.append(DERIVED + word)
                words += own.plain
                length += len(own.plain) - own.cuts
            words.append(GAP)
        return " ".join([str(length), *words[:-1], *marked, *derived, ""])

    return schema.cell(name + RULES, compute, group=column.group, split=texts_in, in_sql=False)


def word_postings(schema: Schema, cell: Cell) -> Postings:
    """A posting says how often the text has the word as written, and how many words it has."""

    def postings(cells: Cells) -> list[Posting]:
        words = words_in(cells[cell.position])
        length = min(length_of(cells[cell.position]), MAX_LENGTH)
        once = (1 << LENGTH_BITS | length).to_bytes(4)
        has_derived = DERIVED in cells[cell.position]
        if len(set(words)) == len(words) and not has_derived:
            return [(word, b"", once) for word in words]
        counts = written_counts(cells[cell.position]) if has_derived else Counter(words)
        return [
            (word, b"", once if n == 1 else (min(n, MAX_COUNT) << LENGTH_BITS | length).to_bytes(4))
            for word, n in counts.items()
        ]

    def blocks(cells: Cells) -> list[str]:
        text = cells[cell.position]
        return positions.blocks(cells[0], text_of(text)) if len(text) > positions.LONG else []

    schema.sorted_set(positions.name_for(cell), blocks, cell)
    name = cell.name.removesuffix(RULES)
    return schema.add_postings(name, postings, cell, after=4, counted="vocabulary")

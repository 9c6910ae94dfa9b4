"""A text's words as one cell, such as ``"2 old town "``: their number, then each and a space.

Looking for `` old `` finds a word, `` old town `` a phrase and `` ol`` a prefix.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from ..storage.encoding import PAST, encode_text
from ..text.analysis import Analyzer, analyze
from .base import Cell, Cells, Values
from .columns import Column
from .structures import Posting, Postings

if TYPE_CHECKING:
    from .schema import Schema

GAP = PAST  # Stands between the texts of related rows, so that no phrase spans two.
_SPACE = "\x02\x05\x03"  # An escape that encode_text() leaves free.
# The most that a posting can say. A row that reaches either is scored from its record.
MAX_COUNT, MAX_LENGTH = 255, 65535


def encode_words(words: Iterable[str]) -> list[str]:
    # A query may hold a lone surrogate, which cannot be sent and is in no stored text.
    sendable = (word.encode(errors="backslashreplace").decode() for word in words if word)
    return [encode_text(word).replace(" ", _SPACE) for word in sendable]


def words_in(cell: str) -> list[str]:
    words = cell.split(" ")[1:-1]
    return [word for word in words if word != GAP] if GAP in cell else words


def length_of(cell: str) -> int:
    return int(cell[: cell.index(" ")])


def needle(words: Sequence[str], prefix: bool = False) -> str:
    return f" {' '.join(words)}{'' if prefix else ' '}"


def word_cell(schema: "Schema", name: str, column: Column, analyzer: Analyzer) -> Cell:
    def words_of(text: str | None) -> list[str]:
        if not text:
            return []
        return analyze(text) if analyzer is analyze else encode_words(analyzer(text))

    def compute(values: Values) -> str:
        value = values[column.path]
        if column.group:
            words = [word for text in value for word in (*words_of(text), GAP)]
            return " ".join([str(len(words) - len(value)), *words, ""])
        words = words_of(value)
        return " ".join([str(len(words)), *words, ""])

    return schema.cell(name, compute)


def word_postings(schema: "Schema", cell: Cell) -> Postings:
    """A posting says how often the text has the word, and how many words it has."""

    def postings(cells: Cells) -> list[Posting]:
        words = words_in(cells[cell.position])
        length = min(len(words), MAX_LENGTH).to_bytes(2)
        if len(set(words)) == len(words):
            once = b"\1" + length
            return [(word, b"", once) for word in words]
        counts = Counter(words).items()
        return [(word, b"", min(count, MAX_COUNT).to_bytes() + length) for word, count in counts]

    return schema.add_postings(cell.name, postings, cell, after=3)

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from ..storage.encoding import (
    NULL,
    PAST,
    SEP,
    Range,
    decode_text,
    encode_text,
    equal_to,
    starting_with,
)
from .base import Cells, Scan
from .casing import spellings
from .filters import Between, Contains, EndsWith, Lookup, Node
from .sorted import Per, SortedIndex

if TYPE_CHECKING:
    from .schema import Schema

# Longer values are told apart by testing the rows that share this much.
KEY_LENGTH = 40
# A substring is found by the pieces that start at each character. Long pieces are more selective,
# but a long text has too many different ones, so its pieces are short, and marked as such.
GRAM_LENGTH, SHORT_GRAM_LENGTH, LONG_TEXT = 6, 3, 500
SHORT_GRAM = PAST + "\x05"  # No encoded text starts like this.
GRAMS_COUNTED = 8


class LexIndex(SortedIndex):
    """Prefixes, comparisons and ordering of text. Options add suffixes and substrings."""

    def __init__(
        self, field: str, *, per: Per = None, suffix: bool = False, substring: bool = False
    ) -> None:
        super().__init__(field, per=per, suffix=suffix, substring=substring)

    def bind(self, schema: "Schema") -> None:
        extras = self.options["suffix"] or self.options["substring"]
        self.column(schema, self.field, ("text",) if extras else ("text", "uuid", "ip", "binary"))
        super().bind(schema)
        self.bind_order(schema)
        if self.source.codec.kind != "text":
            return
        path = self.source.path
        self.folded = schema.mapped_cell(
            f"folded:{path}", self.source, lambda text: encode_text(text.casefold())
        )
        self._answer(schema, "startswith", self._startswith)
        schema.answer(path, iexact=self._iexact)
        if self.options["suffix"]:
            self.endings = schema.sorted_set(f"endings:{path}", self._endings, self.folded)
            self._answer(schema, "endswith", self._endswith)
        if self.options["substring"]:
            self.grams = schema.sorted_set(f"grams:{path}", self._grams, self.folded)
            self._answer(schema, "contains", self._contains)

    def _folded_values(self, cells: Cells) -> list[str]:
        return [decode_text(key) for key in cells[self.folded.position].split(SEP) if key != NULL]

    def _endings(self, cells: Cells) -> Iterator[str]:
        return map(_backwards, self._folded_values(cells))

    def _grams(self, cells: Cells) -> Iterator[str]:
        for text in self._folded_values(cells):
            long = len(text) > LONG_TEXT
            mark, size = (SHORT_GRAM, SHORT_GRAM_LENGTH) if long else ("", GRAM_LENGTH)
            for gram in {text[n : n + size] for n in range(len(text))}:
                yield mark + encode_text(gram)

    def _answer(
        self, schema: "Schema", name: str, make: Callable[[str, bool], tuple[Node, Sequence[Scan]]]
    ) -> None:
        def lookup(folded: bool, value: Any) -> Lookup:
            if value is None:
                raise ValueError("Cannot use None as a query value")
            text = str(value).casefold() if folded else str(value)
            if not text:
                return self.comparisons.isnull(False)
            test, scans = make(text, folded)
            return Lookup(test, None, scans)

        lookups = {name: partial(lookup, False), f"i{name}": partial(lookup, True)}
        schema.answer(self.source.path, **lookups)

    def _startswith(self, text: str, folded: bool) -> tuple[Node, Sequence[Scan]]:
        test = Between(self.folded if folded else self.cell, (starting_with(encode_text(text)),))
        return test, self._any_case(text, whole=False) if folded else ()

    def _iexact(self, value: Any) -> Lookup:
        if value is None:
            return self.comparisons.isnull(True)
        text = str(value).casefold()
        test = Between(self.folded, (equal_to(encode_text(text)),))
        return Lookup(test, None, self._any_case(text, True))

    def _any_case(self, text: str, whole: bool) -> list[Scan]:
        if self.sorted_set.parts != (self.cell,):
            return []
        short = len(text) <= KEY_LENGTH
        steps = spellings(text[:KEY_LENGTH], whole and short), whole and short
        single = not self.source.group
        return [
            Scan(self.sorted_set, (), (self.cell,) if single else None, short and single, steps)
        ]

    def _endswith(self, text: str, folded: bool) -> tuple[Node, Sequence[Scan]]:
        test = EndsWith(self.folded if folded else self.cell, encode_text(text))
        return test, [Scan(self.endings, [starting_with(_backwards(text.casefold()))])]

    def _contains(self, text: str, folded: bool) -> tuple[Node, Sequence[Scan]]:
        test = Contains(self.folded if folded else self.cell, encode_text(text))
        text = text.casefold()
        starts = range(0, max(1, len(text) - SHORT_GRAM_LENGTH), len(text) // GRAMS_COUNTED + 2)
        return test, [Scan(self.grams, _gram_ranges(text[start:])) for start in starts]


def _gram_ranges(text: str) -> list[Range]:
    grams = SHORT_GRAM + encode_text(text[:SHORT_GRAM_LENGTH]), encode_text(text[:GRAM_LENGTH])
    return [starting_with(gram) for gram in grams]


def _backwards(text: str) -> str:
    return encode_text(text[: -KEY_LENGTH - 1 : -1])

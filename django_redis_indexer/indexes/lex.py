import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, Unpack

from ..engine.filters import Between, Predicate, Test
from ..engine.structures import AccessPath, Cells, Posting, Postings, Terms
from ..schema.binding import Schema, ValueSource
from ..schema.sorted import Per, SortedIndex
from ..storage.encoding import NULL, decode_text, encode_text, starting_with
from ..text.casing import spellings
from ..text.collation import ORDERS, sort_key

# Longer values are told apart by testing the rows that share this much.
KEY_LENGTH = 40
# A substring is found by the pieces that start at each character, and an ending by the last piece.
PIECE_LENGTH = 4
MAX_PIECES = 6  # For one query. The rows that have all of these pieces are then tested.


@dataclass(slots=True, eq=False)
class Matching(Test):
    """Compares each value with a text, ignoring case if ``folded`` is True."""

    matches: Callable[[str, str], bool]
    text: str
    folded: bool = True

    def holds(self, cells: Cells) -> bool:
        cell = cells[self.cell.position]
        text = decode_text(cell)
        return cell != NULL and self.matches(text.casefold() if self.folded else text, self.text)


class LexIndex(SortedIndex):
    """Prefixes, comparisons and ordering of text. Options add suffixes and substrings."""

    def __init__(
        self,
        field: str,
        *,
        per: Per = None,
        suffix: bool = False,
        substring: bool = False,
        order: Literal["human", "natural"] | None = None,
        **source: Unpack[ValueSource],
    ) -> None:
        if order not in (None, *ORDERS):
            raise ValueError(f'order is "human", "natural" or None (code points), not {order!r}.')
        options = {"suffix": suffix, "substring": substring, "order": order}
        super().__init__(field, source, per=per, **options)

    def bind(self, schema: Schema) -> None:
        extras = self.options["suffix"] or self.options["substring"] or self.options["order"]
        self.column(schema, self.field, ("text",) if extras else ("text", "uuid", "ip", "binary"))
        super().bind(schema)
        if order := self.options["order"]:
            column = replace(self.single_column(schema, self.field), order=order)
            self.bind_own_order(schema, column, lambda text: encode_text(sort_key(text, order)))
        self.bind_order(schema)
        if self.source.codec.kind != "text":
            return
        path, single = self.source.path, not self.source.group
        self._answer(schema, "startswith", self._startswith)
        schema.answer(path, iexact=self._iexact)
        # Through a to-many path, each distinct value is tested, and so no pieces are kept.
        self.endings: Postings | None = None
        self.pieces: Postings | None = None
        if self.options["suffix"]:
            self._answer(schema, "endswith", self._endswith)
            if single:
                self.endings = schema.add_postings(f"endings:{path}", self._endings, self.cell)
        if self.options["substring"]:
            self._answer(schema, "contains", self._contains)
            if single:
                self.pieces = schema.add_postings(f"pieces:{path}", self._pieces, self.cell)

    def _folded(self, cells: Cells) -> str:
        cell = cells[self.cell.position]
        return "" if cell == NULL else decode_text(cell).casefold()

    def _endings(self, cells: Cells) -> Iterator[Posting]:
        if text := self._folded(cells):
            yield _backwards(text), b"", b""

    def _pieces(self, cells: Cells) -> list[Posting]:
        text = self._folded(cells)
        pieces = {text[at : at + PIECE_LENGTH] for at in range(len(text))}
        return [(encode_text(piece), b"", b"") for piece in pieces]

    def _answer(self, schema: Schema, name: str, make: Callable[[str, bool], Predicate]) -> None:
        def lookup(folded: bool, value: object) -> Predicate:
            if value is None:
                raise ValueError("Cannot use None as a query value")
            text = str(value).casefold() if folded else str(value)
            return make(text, folded) if text else self.comparisons.isnull(False)

        lookups = {name: partial(lookup, False), f"i{name}": partial(lookup, True)}
        schema.answer(self.source.path, **lookups)

    def _startswith(self, text: str, folded: bool) -> Predicate:
        if folded:
            return Predicate(
                Matching(self.cell, str.startswith, text), None, self._any_case(text, False)
            )
        return Predicate(Between(self.cell, (starting_with(encode_text(text)),)))

    def _iexact(self, value: object) -> Predicate:
        if value is None:
            return self.comparisons.isnull(True)
        text = str(value).casefold()
        return Predicate(Matching(self.cell, operator.eq, text), None, self._any_case(text, True))

    def _any_case(self, text: str, whole: bool) -> list[AccessPath]:
        if self.sorted_set is None or self.sorted_set.parts != (self.cell,):
            return []
        short = len(text) <= KEY_LENGTH
        steps = spellings(text[:KEY_LENGTH], whole and short), whole and short
        return [AccessPath(self.sorted_set, (), (self.cell,), short, steps)]

    def _endswith(self, text: str, folded: bool) -> Predicate:
        test = Matching(self.cell, str.endswith, text, folded)
        if self.endings is None:
            return Predicate(test)
        terms = [Terms(self.endings, (starting_with(_backwards(text.casefold())),))]
        return Predicate(test, terms=terms, exact=folded and len(text) <= PIECE_LENGTH)

    def _contains(self, text: str, folded: bool) -> Predicate:
        test = Matching(self.cell, operator.contains, text, folded)
        if self.pieces is None:
            return Predicate(test)
        whole = text.casefold()
        last = max(0, len(whole) - PIECE_LENGTH)
        starts = {*range(0, last, max(2, last // (MAX_PIECES - 1))), last}
        pieces = sorted({encode_text(whole[at : at + PIECE_LENGTH]) for at in starts})
        terms = [Terms(self.pieces, (starting_with(piece),)) for piece in pieces]
        return Predicate(test, terms=terms, exact=folded and not last)


def _backwards(text: str) -> str:
    return encode_text(text[: -PIECE_LENGTH - 1 : -1])

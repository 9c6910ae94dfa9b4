from typing import TYPE_CHECKING, Any

from ..storage.encoding import equal_to, starting_with
from ..text.analysis import analyze, phrase_words, word_groups
from .base import Cells, Index, SortKey
from .filters import NOTHING, And, Contains, Lookup, Node
from .structures import Posting, Terms
from .wordcells import needle, word_cell, word_postings, words_in

if TYPE_CHECKING:
    from .schema import Schema

# Prefixes up to this long have postings of their own, in the order of the rank. A longer one
# begins few words, whose postings are read.
SHORT = 3


class AutocompleteIndex(Index):
    """Rows in which each typed word begins some word of the value."""

    def __init__(self, field: str, *, rank_by: str | None = None) -> None:
        if not isinstance(rank_by, str | None):
            raise TypeError(f"rank_by is the name of one field, not {rank_by!r}.")
        super().__init__(field, rank_by=rank_by)

    def bind(self, schema: "Schema") -> None:
        column = self.column(schema, self.field, ("text",))
        self.cell = word_cell(schema, f"words:{column.path}", column, analyze)
        self.words = word_postings(schema, self.cell)
        rank = schema.key.cell
        self.order: tuple[SortKey, ...] = ()
        if rank_by := self.options["rank_by"]:
            source = self.single_column(schema, rank_by)
            rank = schema.orderings[source.path] = schema.value_cell(source)
            self.order = (SortKey(rank, True),)
            schema.pack(rank)
        self.rank = schema.packed[rank]
        name = f"prefixes:{column.path},{rank.name}"
        self.prefixes = schema.add_postings(name, self._prefixes, self.cell, rank, before=8)
        schema.answer(
            column.path, None, autocomplete=self._lookup, autocomplete_phrase=self._phrase
        )

    def _prefixes(self, cells: Cells) -> list[Posting]:
        rank, words = self.rank.key(cells)[:8].ljust(8, b"\0"), words_in(cells[self.cell.position])
        prefixes = {word[:size] for word in words for size in range(1, SHORT + 1)}
        return [(prefix, rank, b"") for prefix in prefixes]

    def _lookup(self, value: Any) -> Node:
        if value is None:
            raise ValueError("Cannot use None as a query value")
        found = [self._typed(words) for words in word_groups(str(value), analyze)]
        return found[0] if len(found) == 1 else And(found) if found else NOTHING

    def _phrase(self, value: Any) -> Node:
        words = phrase_words(value, analyze)
        return self._typed(tuple(words)) if words else NOTHING

    def _typed(self, words: tuple[str, ...]) -> Lookup:
        *whole, last = words
        terms = [Terms(self.words, [equal_to(word)]) for word in dict.fromkeys(whole)]
        if len(last) <= SHORT:
            terms.append(Terms(self.prefixes, [equal_to(last)]))
        else:
            terms.append(Terms(self.words, [starting_with(last)]))
        test = Contains(self.cell, needle(words, prefix=True))
        return Lookup(test, order=self.order, terms=terms, exact=not whole)

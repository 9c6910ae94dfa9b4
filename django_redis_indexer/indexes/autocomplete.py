from typing import TYPE_CHECKING, Any

from ..storage.columns import Packing
from ..storage.encoding import encode_class, equal_to, starting_with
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
_LENGTHS = range(1, SHORT + 1)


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
        # Postings move when their rank changes, so a count, which often does, is ranked by class.
        if rank_by and source.codec.kind == "integer":
            self.rank = schema.mapped_cell(f"class:{source.path}", source, encode_class)
            self.rank_key, self.rank_bytes = Packing().key, 2
        else:
            self.rank, self.rank_key, self.rank_bytes = rank, schema.packed[rank].packing.key, 8
        name, reads = f"prefixes:{column.path},{rank.name}", (self.cell, self.rank)
        self.prefixes = schema.add_postings(
            name, self._prefixes, *reads, before=self.rank_bytes, rank=rank
        )
        schema.answer(
            column.path, None, autocomplete=self._lookup, autocomplete_phrase=self._phrase
        )

    def _prefixes(self, cells: Cells) -> list[Posting]:
        size, words = self.rank_bytes, words_in(cells[self.cell.position])
        rank = self.rank_key(cells[self.rank.position])[:size].ljust(size, b"\0")
        prefixes = {word[:length] for word in words for length in _LENGTHS}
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

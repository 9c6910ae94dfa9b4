from typing import TYPE_CHECKING, Any

from ..storage.encoding import SEP, equal_to, starting_with
from ..text.analysis import analyze, phrase_words, word_groups
from .base import Cell, Cells, Index, Scan, SortKey
from .filters import NOTHING, And, Contains, Lookup, Node
from .wordcells import needle, word_cell, words_in

if TYPE_CHECKING:
    from .schema import Schema

# Prefixes up to this long have entries of their own, in the order of the rank. A longer one is
# either rare, and all its words are read, or common, and soon met among those entries.
SHORT = 2


class AutocompleteIndex(Index):
    """Rows in which each typed word begins some word of the value."""

    def __init__(self, field: str, *, rank_by: str | None = None) -> None:
        if not isinstance(rank_by, str | None):
            raise TypeError(f"rank_by is the name of one field, not {rank_by!r}.")
        super().__init__(field, rank_by=rank_by)

    def bind(self, schema: "Schema") -> None:
        column = self.column(schema, self.field, ("text",))
        self.cell = word_cell(schema, f"words:{column.path}", column, analyze)
        self.rank: tuple[Cell, ...] = ()
        if rank_by := self.options["rank_by"]:
            rank = self.single_column(schema, rank_by)
            self.rank = (schema.value_cell(rank),)
            schema.orderings[rank.path] = self.rank[0]
        name = ",".join([column.path, *(cell.name for cell in self.rank)])
        self.prefixes = schema.sorted_set(f"prefixes:{name}", self._prefixes, self.cell, *self.rank)
        self.words = schema.sorted_set(
            f"completions:{name}", self._long_words, self.cell, *self.rank
        )
        schema.answer(
            column.path, None, autocomplete=self._lookup, autocomplete_phrase=self._phrase
        )

    def _prefixes(self, cells: Cells) -> set[str]:
        rank, words = self._rank(cells), words_in(cells[self.cell.position])
        return {word[:size] + rank for word in words for size in range(1, SHORT + 1)}

    def _long_words(self, cells: Cells) -> list[str]:
        rank, words = self._rank(cells), words_in(cells[self.cell.position])
        return [word + rank for word in words if len(word) > SHORT]

    def _rank(self, cells: Cells) -> str:
        return SEP + cells[self.rank[0].position] if self.rank else ""

    def _lookup(self, value: Any) -> Node:
        if value is None:
            raise ValueError("Cannot use None as a query value")
        found = [self._typed(words) for words in word_groups(str(value), analyze)]
        return found[0] if len(found) == 1 else And(found) if found else NOTHING

    def _phrase(self, value: Any) -> Node:
        words = phrase_words(value, analyze)
        return self._typed(tuple(words)) if words else NOTHING

    def _typed(self, words: tuple[str, ...]) -> Lookup:
        exact = len(words) == 1 and len(words[0]) <= SHORT
        scans = [
            Scan(self.prefixes, [equal_to(word[:SHORT])], self.rank, exact, probed=True)
            for word in words
        ]
        if len(words[-1]) > SHORT:
            rank = self.rank[0] if self.rank else None
            scans.append(Scan(self.words, [starting_with(words[-1])], carries=rank))
        best_first = tuple(SortKey(cell, True) for cell in self.rank)
        return Lookup(Contains(self.cell, needle(words, prefix=True)), None, scans, best_first)

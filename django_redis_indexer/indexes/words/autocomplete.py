from collections.abc import Sequence
from functools import partial
from itertools import chain, zip_longest
from typing import Any, Unpack

import numpy as np

from ...engine.arrays import Array
from ...engine.filters import NOTHING, And, Filter, Or, Predicate
from ...engine.reader import Reader
from ...engine.scores import Hit, Order, Score, SortKey
from ...engine.segments import LargeSegment, Segment
from ...engine.structures import Cells, Posting, Terms
from ...schema.binding import Index, Schema, ValueSource
from ...schema.paths import can_be_null
from ...storage.encoding import NULL, encode_class, equal_to, starting_with
from ...storage.packing import Packing
from ...storage.server import Script
from ...storage.steps import Steps
from ...text.analysis import (
    Spellings,
    analyze,
    derived_groups,
    derived_phrases,
    phrase_spellings,
    word_groups,
)
from ...text.derived import may_be_unfinished
from ...text.forms import marked_forms
from ...text.keystrokes import digits_so_far, without_pending_keys
from ...text.patterns import prefix_patterns, whole
from .arrangement import TOGETHER, WHOLE_FIELD, Arrangement
from .cells import word_cell, word_postings, words_in
from .forms import HasForm, form_postings
from .index import query_text
from .patterns import Has, any_of

COMPLETIONS = Script(__package__, "completions")
# Prefixes up to this length have their own postings, sorted by rank. A longer prefix matches few
# words, so those words' postings are read.
SHORT = 3
_LENGTHS = range(1, SHORT + 1)


class AutocompleteIndex(Index):
    """Rows in which each typed word begins some word of the value."""

    def __init__(
        self, field: str, *, rank_by: str | None = None, **source: Unpack[ValueSource]
    ) -> None:
        if not isinstance(rank_by, str | None):
            raise TypeError(f"rank_by is the name of one field, not {rank_by!r}.")
        super().__init__(field, source, rank_by=rank_by)

    def bind(self, schema: Schema) -> None:
        column = self.column(schema, self.field, ("text",))
        self.cell = word_cell(schema, f"words:{column.path}", column, analyze)
        self.words = word_postings(schema, self.cell)
        self.schema, rank = schema, schema.key.cell
        self.order: tuple[SortKey, ...] = ()
        if rank_by := self.options["rank_by"]:
            source = self.single_column(schema, rank_by)
            rank = schema.value_cell(source)
            schema.orderings.setdefault(source.path, rank)
            schema.pack(rank)
            self.order = (SortKey(rank, True, can_be_null(schema.model, source.path)),)
        else:
            form_postings(schema, self.cell)
        # A posting moves whenever its rank changes. An integer such as a count changes often, so it
        # is rounded to a class.
        if rank_by and source.codec.kind == "integer":
            self.rank = schema.mapped_cell(f"class:{source.path}", source, encode_class)
            self.rank_key, self.rank_bytes = Packing().key, 2
        else:
            self.rank, self.rank_key, self.rank_bytes = rank, schema.packed[rank].packing.key, 8
        name, reads = f"prefixes:{column.path},{rank.name}", (self.cell, self.rank)
        self.prefixes = schema.add_postings(name, self._prefixes, *reads, before=self.rank_bytes)
        schema.answer(column.path, autocomplete=self._lookup, autocomplete_phrase=self._phrase)

    def _prefixes(self, cells: Cells) -> list[Posting]:
        size, words = self.rank_bytes, words_in(cells[self.cell.position])
        cell = cells[self.rank.position]
        rank = (b"" if cell == NULL else self.rank_key(cell))[:size].ljust(size, b"\0")
        prefixes = {word[:length] for word in words for length in _LENGTHS}
        return [(prefix, rank, b"") for prefix in prefixes]

    def _phrase(self, value: object) -> Filter:
        spellings = phrase_spellings(text := without_pending_keys(query_text(value)), analyze)
        return self._typed(text, [spellings] if spellings else [], [derived_phrases(text, analyze)])

    def _lookup(self, value: object) -> Filter:
        groups = word_groups(text := without_pending_keys(query_text(value)), analyze)
        groups = groups and [*groups[:-1], groups[-1] + digits_so_far(text)]
        return self._typed(text, groups, derived_groups(text, analyze)[: len(groups)])

    def _typed(self, text: str, groups: list[Spellings], derived: list[Spellings]) -> Filter:
        if not groups:
            return NOTHING
        order = self.order
        if not order:
            first = Closeness(self.schema, self.words.name, text, groups)
            order = SortKey(first, True), SortKey(self.schema.key.cell)
        found = []
        for typed, more in dict.fromkeys(zip_longest(map(tuple, groups), map(tuple, derived))):
            patterns = [pattern for words in typed for pattern in prefix_patterns(words)]
            for words in more or ():
                patterns += (
                    prefix_patterns(words)
                    if may_be_unfinished(words, typed[-1])
                    else [whole(words)]
                )
            ways = [self._prefix_predicate(pattern, order) for pattern in dict.fromkeys(patterns)]
            found.append(ways[0] if len(ways) == 1 else Predicate(Or(ways), order=order))
        return found[0] if len(found) == 1 else And(found)

    def _prefix_predicate(self, pattern: Any, order: tuple[SortKey, ...]) -> Predicate:
        test, last = Has(self.words, pattern), pattern[-1][0]
        if len(pattern) > 1 or len(last) > SHORT or pattern[-1] != starting_with(last):
            return Predicate(test, order=order)
        terms = [Terms(self.prefixes, (equal_to(last),))]
        return Predicate(test, order=order, terms=terms, exact=True, top=partial(self._top, last))

    def _top(
        self, prefix: str, reader: Reader, order: Order, count: int | None
    ) -> Steps[list[Hit] | None]:
        """Read the best rows from the end of a prefix's postings, which are sorted by rank.

        The rank in a posting may be rounded, so all rows that tie with the last are read too, and
        their records decide the order.
        """
        best_first = self.order[0] if self.order else SortKey(self.rank, True)
        if not (count and order) or order[0] != best_first:
            return None
        args = self.prefixes.name, prefix, count, self.rank_bytes
        records = yield from reader.records(COMPLETIONS, reader.partitions, *args)
        return None if records is None else list(zip(records))


class Closeness(Score):
    """Puts Bath before North Bath, that before Bathgate, and Bathgate before North Bathgate."""

    name = "closeness"

    def __init__(self, schema: Schema, postings: str, text: str, groups: list[Spellings]) -> None:
        self.schema, self.arguments = schema, (postings, text, groups)
        words, marked = schema.postings[postings], chain(*marked_forms(text))
        forms = form_postings(schema, words.reads[0])
        self.forms = [HasForm(forms, starting_with(form)) for form in marked]
        self.filter, self.cells = And(()), words.reads
        self.whole = [any_of([Has(words, whole(each)) for each in own]) for own in groups]
        begins = [
            [Has(words, start) for each in own for start in prefix_patterns(each)] for own in groups
        ]
        self.arrangement = Arrangement(begins, sum(max(map(len, own)) for own in groups))

    def __reduce__(self) -> tuple[Any, ...]:
        return Closeness, (self.schema, *self.arguments)

    def prepare(self, segment: LargeSegment) -> None:
        for test in (*self.forms, *self.whole, *self.arrangement.tests):
            test.prepare(segment)

    def keys(self, segment: Segment, rows: Array, statistics: Sequence[int]) -> Steps[Array]:
        found = yield from self.arrangement.find(segment, rows, exactly=True)
        shares = [1 / len(found.pairs) for _ in found.pairs]
        keys = np.ones(len(rows))
        self.arrangement.lift(keys, found, shares)
        # A typed accent or sign outweighs all else.
        for test in (*self.whole, *self.forms):
            steps = 1 + len(self.whole) * (test in self.forms)
            keys += (yield from test.mask(segment, rows)) * (TOGETHER * WHOLE_FIELD * steps)
        return keys

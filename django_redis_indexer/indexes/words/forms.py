"""Which rows have a word with the accents, or the @ or #, that were typed."""

from ...engine.arrays import Array, Rows
from ...engine.filters import Test, has_terms
from ...engine.segments import LargeSegment, Segment
from ...engine.structures import Cell, Cells, Posting, Postings, Terms
from ...schema.binding import Schema
from ...storage.encoding import Range
from ...storage.steps import Steps
from .cells import FORM, RULES, header_words


def form_postings(schema: Schema, cell: Cell) -> Postings:
    def postings(cells: Cells) -> list[Posting]:
        text = cells[cell.position]
        return [(form, b"", b"") for form in header_words(text, FORM)] if FORM in text else []

    return schema.add_postings(f"forms:{cell.name.removesuffix(RULES)}", postings, cell)


class HasForm(Test):
    __slots__ = ("terms",)

    def __init__(self, postings: Postings, span: Range) -> None:
        self.cell, self.terms = postings.reads[0], Terms(postings, (span,))

    def holds(self, cells: Cells) -> bool:
        ((low, high),) = self.terms.ranges
        return any(low <= form < high for form in header_words(cells[self.cell.position], FORM))

    def prepare(self, segment: LargeSegment) -> None:
        segment.want_posting_list(self.terms)

    def mask(self, segment: Segment, rows: Rows) -> Steps[Array]:
        found = yield from has_terms(segment, self.terms, rows)
        return (yield from Test.mask(self, segment, rows)) if found is None else found

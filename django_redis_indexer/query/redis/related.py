"""Filters through a to-many relation, from the postings of its cells.

A posting has a tag for its related row, so tests of two cells can be about the same one.
"""

from __future__ import annotations  # Or each call would evaluate inner functions' annotations.

from collections.abc import Iterator
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from ...schema.binding import Schema
from ...schema.filters import And, Branch, Node, Not, Or, Related, Test, Unjoined, Wrapper, Xor
from ...schema.structures import Cell, Terms
from ...storage.encoding import EVERYTHING
from ...storage.steps import Steps
from .arrays import Array, distinct, joined, where
from .planner import ranges_of
from .snapshot import Snapshot

MAX_RANGES = 1000  # For more, it is quicker to read every term.


def narrowed(node: Node) -> Node:
    """Move each Related down the tree, until as little as possible under it is about the row."""
    if isinstance(node, Branch):
        return type(node)(list(map(narrowed, node.children)))
    if type(node) is Related:
        return _joining(node, narrowed(node.child))
    return type(node)(narrowed(node.child)) if type(node) in (Not, Unjoined) else node  # type: ignore[attr-defined,call-arg]


def _joining(related: Related, node: Node) -> Node:
    """Every row has at least one related row, which is all NULL if it has no other."""

    def is_about_it(part: Node) -> bool:
        return any(cell in related.cells for cell in _free_cells(part))

    if not is_about_it(node):
        return node
    if type(node) is Or:
        return Or([_joining(related, child) for child in node.children])
    if type(node) is And:
        own = list(filter(is_about_it, node.children))
        rest = [child for child in node.children if child not in own]
        joined = _joining(related, own[0]) if len(own) == 1 else replace(related, child=And(own))
        return And([*rest, joined]) if rest else joined
    return replace(related, child=node)


def _free_cells(node: Node) -> Iterator[Cell]:
    if isinstance(node, Test):
        yield node.cell
    elif type(node) is not Unjoined:
        bound = node.cells if type(node) is Related else ()
        yield from (c for child in node.below() for c in _free_cells(child) if c not in bound)


def terms_for(schema: Schema, node: Node) -> Terms | None:
    """Return the terms of the related rows that pass a test, if a few ranges hold just those."""
    found = ranges_of(node)
    if found and found[0].group and len(found[1]) <= MAX_RANGES:
        return Terms(schema.listed[found[0]], found[1])
    return None


def prepare(schema: Schema, snapshot: Snapshot, node: Node) -> None:
    if terms := terms_for(schema, node):
        for span in terms.ranges:
            snapshot.want_postings(terms.postings, span)
    elif not ranges_of(node):
        for child in node.below():
            prepare(schema, snapshot, child)


def rows(schema: Schema, snapshot: Snapshot, related: Related) -> Steps[Array | None]:
    """Return the numbers of the matches, some more than once, or None if only records can tell."""
    for node in related.child.walk():
        known = isinstance(node, Branch | Wrapper) and type(node) not in (Related, Unjoined)
        listed = (
            isinstance(node, Test) and node.cell in related.cells and node.cell in schema.listed
        )
        if not (known or listed):
            return None
    pairs = yield from _Pairs(schema, snapshot, related.cells[0]).of(related.child)
    return (pairs >> 32).astype(np.intp)


class _Pairs:
    """Finds the related rows that pass a test. Each is its row's number and its own tag."""

    def __init__(self, schema: Schema, snapshot: Snapshot, any_cell: Cell) -> None:
        self.schema, self.snapshot, self.any_cell = schema, snapshot, any_cell

    def of(self, node: Node) -> Steps[Array]:
        cells = set(_free_cells(node))
        if len(cells) == 1:
            return (yield from self._of_cell(cells.pop(), node))
        parts = []
        for child in node.below():
            parts.append(distinct((yield from self.of(child))))
        if type(node) is Or:
            return joined(parts).astype(np.uint64)
        if type(node) is Xor:
            return reduce(np.setxor1d, parts)
        if type(node) is Not or not parts:
            every = yield from self._of_cell(self.any_cell, And(()))
            return reduce(np.setdiff1d, parts, every)
        return reduce(np.intersect1d, parts)

    def _of_cell(self, cell: Cell, node: Node) -> Steps[Array]:
        if found := terms_for(self.schema, node):
            listings = yield from self.snapshot.postings(*found)
            return joined([each.field(0, ">u8") for each in listings]).astype(np.uint64)
        (listing,) = yield from self.snapshot.postings(self.schema.listed[cell], [EVERYTHING])
        terms: Any = ({cell.position: term} for term in listing.terms())
        passes = np.fromiter(map(node.holds, terms), bool)
        return where(listing.field(0, ">u8").astype(np.uint64), listing.for_each_posting(passes))

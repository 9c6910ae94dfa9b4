"""Find the rows of one partition that a plan's filters leave.

It starts from the fewest rows that some structure can list, and otherwise from all of them.
"""

from __future__ import annotations  # Or each call would evaluate inner functions' annotations.

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from math import inf
from operator import itemgetter
from typing import Any, Literal

import numpy as np

from ...schema.filters import And, Between, Node, Not, Predicate, Related
from ...schema.structures import AccessPath, Cell, Cells, Terms
from ...storage.encoding import END, EVERYTHING, are_points
from ...storage.packing import ALIVE
from ...storage.steps import Steps, gather
from ...sync.generations import Partition
from . import related
from .arrays import NO_ROWS, Array, Rows, distinct, unpacked
from .columns import MAX_COMPARED
from .masks import Masks
from .planner import SORTED, Plan, ranges_of
from .reader import Reader
from .snapshot import Snapshot, access_arguments

FEW = 40  # The records of so few rows come with the first call, and no array is used.
# Up to these shares of all rows, listing them takes less time than going through a column.
RANGE_SHARE, LISTED_SHARE, POSTINGS_SHARE = 1 / 400, 1 / 3, 1 / 2
SHORT_LIST = 50_000  # So many rows are sorted as quickly as the first of all rows are tried.
MAX_WALKED = 300  # The end of a page that is worth looking for in order.


class Selection:
    """The matches are ``numbers()``, and the ``records()`` of some others."""

    def __init__(self, reader: Reader, partition: Partition, plan: Plan) -> None:
        self.plan, self.snapshot = plan, Snapshot(reader, partition)
        self.masks = Masks(plan.schema, self.snapshot)
        self.rows: Rows = NO_ROWS
        self.mask: Array | None = None  # Which of those rows match, unless all do.
        self.walked: Array | None = None  # Set if only these, the first in order, were tried.
        self.verdicts: dict[str, Cells | None] = {}
        self.holds = plan.filters[0].holds if len(plan.filters) == 1 else And(plan.filters).holds

    @cached_property
    def _matches(self) -> Array:
        return self.masks.listed(self.rows, self.mask)

    def numbers(self) -> Array:
        return self.snapshot.from_arrays(self._matches)

    def records(self) -> dict[int, tuple[str, Cells]]:
        found, verdicts = {}, self.verdicts
        for number, record in self.snapshot.records.items():
            if record:
                if record not in verdicts:
                    cells = record.split(END)
                    verdicts[record] = cells if self.holds(cells) else None
                if verdict := verdicts[record]:
                    found[number] = record, verdict
        return found

    def count(self) -> int:
        if self.mask is None or self.snapshot.records:
            return len(self.numbers()) + len(self.records())
        return int(np.count_nonzero(self.mask))

    def sure_of(self) -> int:
        """Return how many of the rows that were walked match, and are still where they were."""
        assert self.walked is not None
        rechecked = self.records().keys() - self.snapshot.changed
        return len(self.numbers()) + len(rechecked and rechecked.intersection(self.walked.tolist()))

    def find(
        self, few: int, stop: int | None, prepare: Callable[[Selection], None] | None
    ) -> Steps[Selection]:
        """With ``stop``, it may leave out the matches that come after so many.

        ``few`` takes the place of FEW for a list that has just the matches.
        """
        plan, snapshot = self.plan, self.snapshot
        nodes = _conjuncts(plan)
        lists: list[Array] = []
        walks: list[Any] = []
        access = plan.access_in_order() if stop and stop <= MAX_WALKED else None
        if access and stop and access.exact:
            self._want_walk(access, stop, 0, walks)
        terms, kept = self._want_lists(nodes, few, lists)
        if access and stop and not access.exact and kept > SHORT_LIST:
            count = 2 * stop + (8 if _only_excludes(plan, access) else 4 * min(stop, 25) + 24)
            self._want_walk(access, stop, count, walks)
        snapshot.want_layer(ALIVE, 1)
        for node in nodes:
            self.masks.prepare(node)
        if prepare:
            prepare(self)
        yield from snapshot.fetch()
        if snapshot.complete and access and snapshot.changed:  # The first rows may be so no longer.
            again = Selection(snapshot.reader, snapshot.partition, plan)
            return (yield from again.find(few, None, prepare))
        if snapshot.complete:
            return self
        first = walks[0] if walks and not lists else None
        if access and stop and (yield from self._walk(access, stop, nodes, first)):
            return self
        rows, done = min(lists, key=len, default=None), None
        sizes = [(snapshot.count_of(*each), each, answered) for each, answered in terms]
        size, each, answered = min(sizes, key=itemgetter(0), default=(inf, None, None))
        most = inf if nodes == [answered] else snapshot.size * POSTINGS_SHARE
        if each and size < (most if rows is None else len(rows)):
            rows, done = (yield from self.masks.having(each)), answered
        yield from self._test([node for node in nodes if node is not done], rows)
        return self

    def _test(self, nodes: Sequence[Node], rows: Rows) -> Steps[None]:
        snapshot = self.snapshot
        self.rows, self.mask = rows, None
        vars(self).pop("_matches", None)
        if rows is None and snapshot.rows < snapshot.size:
            alive: Any = yield from snapshot.layer(ALIVE, 1, snapshot.size)
            self.mask = alive.view(bool)
        if rows is None:
            if nodes and snapshot.size:
                self.mask = yield from self.masks.every(nodes, None, self.mask)
            return
        for node in self.masks.cheapest_first(nodes):
            self.rows = rows = self.masks.listed(rows, self.mask)
            self.mask = (yield from self.masks.of(node, rows, None)) if len(rows) else None

    def _want_lists(
        self, nodes: Sequence[Node], few: int, lists: list[Array]
    ) -> tuple[list[tuple[Terms, Node | None]], float]:
        """Return the terms that every match has, each with the node that it answers, if any.

        Also return the fewest rows that any of them had when the process last saw it.
        """
        snapshot, shortest = self.snapshot, inf

        def receive(numbers: bytes) -> None:
            lists.append(snapshot.within(distinct(unpacked(numbers))))

        for access in self.plan.accesses:
            share = RANGE_SHARE * min(1 + len(access.ranges) // 4, 16)
            snapshot.want(
                receive, "ranges", share, few if access.exact else FEW, *access_arguments(access)
            )
        terms = [each for node in nodes for each in self._terms(node)]
        for (structure, spans), answered in terms:
            own = 0 if len(spans) > 1 else few if nodes == [answered] else FEW
            # A column answers for a value that many rows have.
            most = LISTED_SHARE / len(spans) if type(answered) is Between else ""
            counts = [snapshot.want_postings(structure, span, own, most) for span in spans]
            shortest = shortest if None in counts else min(shortest, sum(counts))
        return terms, shortest

    def _terms(self, node: Node) -> list[tuple[Terms, Node | None]]:
        if type(node) is Predicate:
            alone = node.exact and len(node.terms) == 1
            return [(each, node if alone else None) for each in node.terms]
        found = ranges_of(node.child if type(node) is Related else node)
        structure = found and self.plan.schema.listed.get(found[0])
        if not (found and structure and 0 < len(found[1]) <= MAX_COMPARED):
            return []
        listed = found[0].group or are_points(found[1])
        return [(Terms(structure, found[1]), node)] if listed else []

    def _want_walk(self, access: AccessPath, stop: int, count: int, replies: list[Any]) -> None:
        """A count of 0 stands for what is enough if every row of the access path matches."""
        ties, order = self.plan.sortedness(access) != SORTED, self.plan.order
        reverse = bool(order and order[0].descending)
        options = "1" * reverse, "1" * ties, "" if count else stop
        count = count or stop + ties * FEW + ties
        self.snapshot.want(replies.append, "walk", count, *options, *access_arguments(access))

    def _walk(
        self, access: AccessPath, stop: int, nodes: Sequence[Node], reply: Any
    ) -> Steps[bool]:
        """Try the first rows in order, and more of them while that seems the quicker way."""
        tried = 0
        while reply:
            rows, ended = self.snapshot.within(unpacked(reply[0])), reply[1]
            yield from self._test(() if access.exact else nodes, rows)
            self.walked = None if ended else rows
            if ended or (found := self.sure_of()) >= stop:
                if self.plan.sortedness(access) == SORTED:
                    self._keep_first(rows, stop + 2)
                return True
            count = 2 * max(len(rows), stop) * stop // (found + 1) + stop
            if tried or count > min(self.snapshot.size * RANGE_SHARE, 10_000):
                break
            replies: list[Any] = []
            self._want_walk(access, stop, count, replies)
            yield from self.snapshot.fetch()
            reply, tried = replies[0], count
        self.walked = None
        return False

    def _keep_first(self, rows: Array, count: int) -> None:
        """The rows are in order already, so this saves reading their sort keys."""
        if len(numbers := self.numbers()) > count:
            self.walked = rows[: (rows == numbers[count]).argmax()]
            self._matches = numbers[:count]


def _only_excludes(plan: Plan, access: AccessPath) -> bool:
    """Tell whether the other filters are negations, which as a rule most rows pass."""
    rest = (spans for cell, spans in plan.bounds.items() if cell not in access.sorted_set.parts)
    whole = all((spans[0][0], spans[-1][1]) == EVERYTHING for spans in rest)
    return whole and all(type(node) is Not for node in plan.others)


def _conjuncts(plan: Plan) -> list[Node]:
    """The filters, with those on one cell brought together."""
    nodes: list[Node] = [Between(c, spans) for c, spans in plan.bounds.items() if not c.group]
    others = [*plan.others, *plan.joined]
    if any(cell.group for cell in plan.schema.listed):
        return nodes + [related.narrowed(node) for node in others]
    return nodes + others


def select(
    reader: Reader,
    partitions: Sequence[Partition],
    plan: Plan,
    cells: Sequence[Cell] = (),
    prepare: Callable[[Selection], None] | None = None,
    stop: int | None = None,
    wants: Literal["number", "some", "all"] = "some",
) -> Steps[list[Selection]]:
    """``cells`` are those that the caller will read, and ``prepare`` may ask for more."""
    few = {"number": 0, "some": FEW, "all": 1000 * FEW}[wants]
    ask = partial(_prepare, cells, prepare)
    return gather([Selection(reader, each, plan).find(few, stop, ask) for each in partitions])


def _prepare(cells: Sequence[Cell], more: Any, selection: Selection) -> None:
    for cell in cells:
        selection.masks.want_cell(cell)
    if more:
        more(selection)

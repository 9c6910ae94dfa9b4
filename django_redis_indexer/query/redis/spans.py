"""Pages of one sorted range, found by rank."""

from collections.abc import Sequence

from ...indexes.structures import Scan
from ...storage.scripts import Script
from ...storage.steps import Steps
from ...sync.copies import Partition
from .hits import Hit, sort
from .planner import Plan
from .reader import SIZES, Reader

PAGE = Script(__package__, "guard", "ranks", "page")
MEMBER = Script(__package__, "guard", "ranks", "member", raw=True)
SHALLOW = 60  # An offset up to this is cheaper to fetch from every partition than to locate.


class Span:
    """One range that holds just the matches, in order, so that an offset is a rank."""

    def __init__(self, way: Scan, plan: Plan) -> None:
        ((low, high),) = way.ranges
        self.low: str | bytes = "[" + low
        self.high: str | bytes = "(" + high
        self.name, self.order = way.sorted_set.name, plan.order
        self.reverse = int(bool(plan.order) and plan.order[0].descending)

    def page(
        self, reader: Reader, partitions: Sequence[Partition], start: int, size: int | None
    ) -> Steps[list[Hit] | None]:
        """Return None if the page is too long for one call."""
        alone = len(partitions) == 1
        skip, limit = start if alone else 0, -1 if size is None else size if alone else start + size
        args = self.name, self.low, self.high, skip, limit, self.reverse
        replies = yield from reader.ask(PAGE, partitions, *args)
        if 0 in replies:
            return None
        hits: list[Hit] = list(zip(reader.gathered(replies)))
        if alone:
            return hits
        return sort(hits, self.order, ())[start : None if size is None else start + size]

    def skip(self, reader: Reader, partitions: Sequence[Partition], offset: int) -> Steps[int]:
        """Move the start of the range past most of the offset, and return what is left of it.

        Take each partition's member at an equal share of the offset. No more rows than the offset
        come up to the first of those, and nearly as many do, since keys are spread at random.
        """
        while offset > max(SHALLOW, len(partitions)):
            args = self.name, self.low, self.high, offset // len(partitions) - 1, self.reverse
            replies = yield from reader.ask(MEMBER, partitions, *args)
            members = [member for reply in replies for member in reply]
            if not members:
                self.low = self.high = "("  # Fewer rows than the offset are left.
                return 0
            pivot = (max if self.reverse else min)(members)
            passed = (b"[" + pivot, self.high) if self.reverse else (self.low, b"[" + pivot)
            sizes = yield from reader.ask(SIZES, partitions, self.name, *passed)
            offset = max(0, offset - sum(size for (size,) in sizes))
            self.low, self.high = (
                (self.low, b"(" + pivot) if self.reverse else (b"(" + pivot, self.high)
            )
        return offset

"""A plan in words."""

from ..storage.steps import Steps, gather
from .filters import cells_in
from .planner import SORTED, SORTED_BUT_FOR_TIES, Plan
from .reader import Reader
from .snapshot import Snapshot, access_arguments

_ORDERS = {SORTED: "in the wanted order", SORTED_BUT_FOR_TIES: "in order but for ties"}


def explain(reader: Reader, plan: Plan, has_scores: bool) -> Steps[str]:
    layout, snapshots = (
        plan.layout,
        [Snapshot(reader, each) for each in plan.partitions_to_read(reader)],
    )
    lines = [f"Redis answers for {layout.label} from {len(snapshots)} partition(s)."]
    if plan.is_empty:
        return f"{lines[0]}\nNo row can match, so nothing is read."
    keys = [("-" if descending else "") + by.name for by, descending, _ in plan.order]
    lines.append(f"Order: {', '.join(keys)}.")
    only, in_order = None if has_scores else plan.one_range(), plan.access_in_order()
    accesses = [*plan.accesses, *([in_order] if in_order and in_order not in plan.accesses else [])]
    for access in [only] if only else accesses:
        args = access_arguments(access)
        sizes = yield from gather([each.ask("source", 0, *args) for each in snapshots])
        order = _ORDERS.get(plan.sortedness(access), "to be sorted")
        verb = "Read" if only else "May start from"
        lines.append(
            f"{verb} {access.sorted_set.name}: {sum(sizes):,} entries, "
            f"{order}, {'all' if access.exact else 'each tested for a'} match."
        )
    if only:
        return "\n".join(lines)
    parts = [part for each in plan.conjuncts for part in each.walk()]
    for terms in dict.fromkeys(terms for part in parts for terms in part.sources(layout)):
        sizes = yield from gather([each.count(terms) for each in snapshots])
        lines.append(f"Read {terms.postings.name}: {sum(sizes):,} entries.")
    cells = sorted(cells_in(*plan.filters), key=lambda cell: cell.position)
    if names := ", ".join(c.name for c in cells if c in layout.packed or c in layout.listed):
        yield from gather([each.fetch() for each in snapshots])
        rows = sum(snapshot.rows for snapshot in snapshots)
        lines.append(f"Test {names} in this process, for at most {rows:,} rows.")
    return "\n".join(lines)

"""A plan in words."""

from ...schema.filters import Predicate, Test
from ...storage.steps import Steps, gather
from ..spec import Spec
from .planner import SORTED, SORTED_BUT_FOR_TIES, Plan
from .reader import Reader
from .snapshot import Snapshot, access_arguments

_ORDERS = {SORTED: "in the wanted order", SORTED_BUT_FOR_TIES: "in order but for ties"}


def explain(reader: Reader, plan: Plan, spec: Spec) -> Steps[str]:
    snapshots = [Snapshot(reader, partition) for partition in reader.holding(plan)]
    lines = [f"Redis answers for {plan.schema.label} from {len(snapshots)} partition(s)."]
    if plan.is_empty:
        return f"{lines[0]}\nNo row can match, so nothing is read."
    keys = [("-" if descending else "") + by.name for by, descending, _ in plan.order]
    lines.append(f"Order: {', '.join(keys)}.")
    only, in_order = None if spec.scores else plan.one_range(), plan.access_in_order()
    accesses = [*plan.accesses, *([in_order] if in_order and in_order not in plan.accesses else [])]
    for access in [only] if only else accesses:
        sizes = yield from gather(
            [each.ask("count", *access_arguments(access)) for each in snapshots]
        )
        order = _ORDERS.get(plan.sortedness(access), "to be sorted")
        verb = "Read" if only else "May start from"
        lines.append(
            f"{verb} {access.sorted_set.name}: {sum(sizes):,} entries, "
            f"{order}, {'all' if access.exact else 'each tested for a'} match."
        )
    if only:
        return "\n".join(lines)
    nodes = [node for each in plan.filters for node in each.walk()]
    for terms in (terms for node in nodes if type(node) is Predicate for terms in node.terms):
        found = yield from gather([each.postings(*terms) for each in snapshots])
        size = sum(listing.count for listings in found for listing in listings)
        lines.append(f"Read {terms.postings.name}: {size:,} entries.")
    cells = [node.cell for node in nodes if isinstance(node, Test)]
    kept = plan.schema.packed.keys() | plan.schema.listed.keys()
    if names := ", ".join(dict.fromkeys(cell.name for cell in cells if cell in kept)):
        yield from gather([each.fetch() for each in snapshots])
        rows = sum(snapshot.rows for snapshot in snapshots)
        lines.append(f"Test {names} in this process, for at most {rows:,} rows.")
    return "\n".join(lines)

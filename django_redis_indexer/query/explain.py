"""A plan in words."""

from ..indexes.base import Measure
from ..storage.steps import Steps
from .planner import SORTED, SORTED_BUT_FOR_TIES, Plan, Way
from .reader import Reader
from .scan import SCAN, dumps, request
from .spec import Spec

_ORDERS = {SORTED: "in the wanted order", SORTED_BUT_FOR_TIES: "in order but for ties"}


def explain(reader: Reader, plan: Plan, spec: Spec) -> Steps[str]:
    """The choice is the one that Lua makes for the first partition, from its live counts."""
    partitions = reader.holding(plan)
    lines = [f"Redis answers for {plan.schema.label} from {len(partitions)} partition(s)."]
    if plan.is_empty:
        return f"{lines[0]}\nNo row can match, so nothing is read."
    plan = plan.pieces()[0]
    asked = request(plan, "plan", spec.measures) | ({"need": spec.stop} if spec.stop else {})
    replies = yield from reader.ask(SCAN, partitions, dumps(asked))
    chosen, best_first, _ = replies[0]
    keys = [("-" if descending else "") + by.name for by, descending in plan.order]
    lines.append(f"Order: {', '.join(keys)}.")
    if best_first and isinstance(measure := plan.order[0].by, Measure):
        lines.append(f"First try: read the best by {measure.name} until no other can beat them.")
    for number, way in enumerate(plan.best_ways()):
        size = sum(reply[2][number] for reply in replies)
        lines.append(
            f"{'Read' if number + 1 == chosen else 'Pass over'} {_describe(plan, way, size)}."
        )
    return "\n".join(lines)


def _describe(plan: Plan, way: Way, size: int) -> str:
    names = " and ".join(dict.fromkeys(scan.sorted_set.name for scan in way.scans)) or "nothing"
    order = _ORDERS.get(plan.sortedness(way), "to be sorted")
    return (
        f"{names}: {size:,} entries, {order}, {'all' if way.exact else 'each tested for a'} match"
    )

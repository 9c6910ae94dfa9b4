"""Answer a word query while Redis lacks a large write: its candidates are checked in the database.

So no row shows that does not match. A row whose text has just changed may be missing.
"""

from collections.abc import Sequence
from functools import partial

from django.db import connections

from ..engine.counting import count
from ..engine.filters import And
from ..engine.matching import matches_in
from ..engine.paging import page, with_order_scores
from ..engine.planner import Plan
from ..engine.reader import Reader
from ..engine.scores import Hit, sort
from ..engine.segments import SmallSegment
from ..storage.batching import batches
from ..storage.encoding import END
from ..storage.steps import Steps, run
from ..sync.handle import IndexHandle
from .fallback import OnlySQL
from .spec import Spec

MAX_CHECKED = 1000  # Rows beyond those that a query asks for.


def checked_page(handle: IndexHandle, reader: Reader, plan: Plan, spec: Spec) -> Steps[list[Hit]]:
    """The hits have the database's records, and Redis's scores."""
    # Every page starts from the first candidate, so that none repeats a row of another.
    kept: dict[str, Hit] = {}
    wanted = spec.stop
    start, stop = 0, None if wanted is None else wanted + 10
    while start != stop:
        hits = yield from page(reader, plan, spec.scores, start, stop)
        kept |= yield partial(_still_matching, handle, plan, hits)
        if wanted is None or stop is None or len(kept) >= wanted or len(hits) < stop - start:
            break
        start, stop = stop, min(4 * stop, wanted + MAX_CHECKED)
    hits = sort([*kept.values()], plan.order, with_order_scores(spec.scores, plan.order))
    return hits[spec.start : wanted]


def _still_matching(handle: IndexHandle, plan: Plan, hits: Sequence[Hit]) -> dict[str, Hit]:
    connection, found = connections[handle.alias], {}
    for some in batches(hits, 400):
        scores = {hit[0].partition(END)[0]: hit[1:] for hit in some}
        records = handle.loader(connection).records(connection, [*scores])
        rows = [records[row_id].split(END) for row_id in scores if row_id in records]
        matches = run(matches_in(SmallSegment(plan.layout, rows), And(plan.filters)))
        for row_id in (rows[at][0] for own in matches.numbers() for at in own.tolist()):
            found[row_id] = (records[row_id], *scores[row_id])
    return found


def leave_few_to_sql(reader: Reader, spec: Spec) -> Steps[None]:
    """SQL counts the candidates that still match, if they are few. Otherwise Redis counts."""
    if (yield from count(reader, Plan(spec.schema, spec.filters))) <= MAX_CHECKED:
        raise OnlySQL

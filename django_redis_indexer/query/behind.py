"""Answer a word query while Redis lacks a large write: its candidates are checked in the database.

So no row shows that does not match. A row whose text has just changed may be missing.
"""

from collections.abc import Collection, Sequence

from django.db import connections

from ..db.connections import Run, execute_logged
from ..db.functions import Reuse
from ..engine.counting import count
from ..engine.filters import And, cells_in
from ..engine.matching import matches_in
from ..engine.planner import Plan
from ..engine.reader import Reader
from ..engine.scores import Hit
from ..engine.segments import SmallSegment
from ..engine.structures import Cell, Cells
from ..storage.batching import batches
from ..storage.encoding import END
from ..storage.steps import Steps, run
from ..sync.handle import IndexHandle
from .fallback import OnlySQL
from .reading import LiveReader
from .sifting import id_of
from .spec import Spec

MAX_CHECKED = 1000  # Rows beyond those that a query asks for.


def current_rows(
    handle: IndexHandle,
    ids: Sequence[str],
    positions: Collection[int],
    reader: LiveReader | None = None,
    may_lag: bool = False,
    execute: Run = execute_logged,
) -> list[Cells]:
    """Read some rows from the database. Of computed cells, only those at ``positions`` are made.

    With a ``reader``, Redis supplies the ones that are current. If the caller ``may_lag``, a row
    that has any other is left out.
    """
    connection, rows = connections[handle.alias], list[Cells]()
    loader = handle.loader(connection)
    cells_of = handle.schema.function_cells
    used = [f for f in loader.functions if any(c.position in positions for c in cells_of[f.name])]
    # During a deploy, every row's digest may be of other columns than the function now reads.
    skips = may_lag and reader and not reader.generation.overlap
    for some in batches(ids, 400):
        held = {}
        if reader and used:
            held = reader.generation.records(some)
            held = dict(zip(held, reader.checked([*held.values()]), strict=True))
        reuse = Reuse(held, "skip" if skips else "call", used)
        records = loader.records(connection, some, execute, reuse=reuse)
        rows += [records[row_id].split(END) for row_id in some if row_id in records]
    return rows


def still_matching(
    handle: IndexHandle, reader: LiveReader, plan: Plan, hits: Sequence[Hit]
) -> list[Hit]:
    """The hits that are returned have the database's records, and Redis's scores."""
    scores = {id_of(hit): hit[1:] for hit in hits}
    positions = {*reader.slots, *(cell.position for cell in cells_in(*plan.filters))}
    positions |= {key.by.position for key in plan.order if isinstance(key.by, Cell)}
    rows = current_rows(handle, [*scores], positions, reader, may_lag=True)
    matches = run(matches_in(SmallSegment(plan.layout, rows), And(plan.filters)))
    passing = (rows[at] for own in matches.numbers() for at in own.tolist())
    return [(END.join(cells), *scores[cells[0]]) for cells in passing]


def leave_few_to_sql(reader: Reader, spec: Spec) -> Steps[None]:
    """SQL counts the candidates that still match, if they are few. Otherwise Redis counts."""
    if (yield from count(reader, Plan(spec.schema, spec.filters))) <= MAX_CHECKED:
        raise OnlySQL

"""What a search asks of the partitions before it looks for rows."""

from ...indexes.search import Search
from ...storage.batching import batches
from ...storage.steps import Steps, together
from ..spec import Spec
from . import scoring
from .planner import MAX_RANGES
from .reader import SIZES, Reader
from .snapshot import Snapshot


def statistics(reader: Reader, search: Search) -> Steps[list[int]]:
    snapshots = [Snapshot(reader, partition) for partition in reader.partitions]
    for snapshot in snapshots:
        scoring.want_statistics(search, snapshot)
    yield from together([snapshot.fetch() for snapshot in snapshots])
    return scoring.statistics(search, snapshots)


def without_unknown_guesses(reader: Reader, spec: Spec) -> Steps[Spec]:
    """Narrow a fuzzy search's thousands of near misses to the few that some row has."""
    for old in spec.measures:
        if isinstance(old, Search) and old.fuzzy:
            known = set()
            for guesses in batches(old.guesses(), MAX_RANGES * 2):
                args = [part for name, word in guesses for part in (name, f"[{word}", f"({word}\2")]
                for sizes in (yield from reader.ask(SIZES, reader.partitions, *args)):
                    known |= {word for (_, word), n in zip(guesses, sizes, strict=True) if n}
            spec = replacing(spec, old, Search(spec.schema, old.text, True, known))
    return spec


def replacing(spec: Spec, old: Search, new: Search) -> Spec:
    return spec._replace(
        filters=tuple(new.filter if node is old.filter else node for node in spec.filters),
        measures=tuple(new if measure is old else measure for measure in spec.measures),
        order=spec.order and tuple(k._replace(by=new) if k.by is old else k for k in spec.order),
    )

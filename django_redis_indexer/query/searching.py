"""What a search asks of the partitions before it looks for rows."""

from ..indexes.base import SortKey
from ..indexes.search import Search
from ..storage.batching import batches
from ..storage.steps import Steps
from .planner import MAX_RANGES
from .reader import SIZES, Reader
from .scan import SCAN, dumps
from .spec import Spec


def statistics(reader: Reader, search: Search) -> Steps[list[int]]:
    """Add up the partitions' word counts, so that each ranks as a single one would."""
    asked = dumps({"want": "statistics", "measures": [search.lua()], "order": []})
    replies = yield from reader.ask(SCAN, reader.partitions, asked)
    return [sum(numbers) for numbers in zip(*replies, strict=True)]


def without_unknown_guesses(reader: Reader, spec: Spec) -> Steps[Spec]:
    """Narrow a fuzzy search's thousands of near misses to the few that some row has."""
    for old in spec.measures:
        if isinstance(old, Search) and old.fuzzy:
            known = set()
            for guesses in batches(old.guesses(), MAX_RANGES * 2):
                args = [part for name, word in guesses for part in (name, f"[{word}", f"({word}\2")]
                for sizes in (yield from reader.ask(SIZES, reader.partitions, *args)):
                    known |= {word for (_, word), n in zip(guesses, sizes, strict=True) if n}
            new = Search(spec.schema, old.text, True, known)
            spec = spec._replace(
                filters=tuple(new.filter if node is old.filter else node for node in spec.filters),
                measures=tuple(new if measure is old else measure for measure in spec.measures),
                order=spec.order
                and tuple(SortKey(new if by is old else by, d) for by, d in spec.order),
            )
    return spec

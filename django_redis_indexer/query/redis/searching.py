"""What a search asks of the partitions beside its rows."""

from collections import Counter
from itertools import compress

import numpy as np

from ...search.ranking import Search
from ...search.suggestions import WordCounts, words_counted, words_matching
from ...storage.steps import Steps, gather
from . import phrases, scoring
from .arrays import marked
from .planner import Plan
from .reader import Reader
from .selection import Selection, select
from .snapshot import Snapshot


def statistics(reader: Reader, search: Search) -> Steps[list[int]]:
    snapshots = [Snapshot(reader, partition) for partition in reader.partitions]
    for snapshot in snapshots:
        scoring.want_statistics(search, snapshot)
    yield from gather([snapshot.fetch() for snapshot in snapshots])
    return scoring.statistics(search, snapshots)


def count_words(reader: Reader, plan: Plan, search: Search) -> Steps[WordCounts]:
    """Count as words_counted() does, for the rows of a plan."""

    def prepare(selection: Selection) -> None:
        scoring.want_statistics(search, selection.snapshot)

    partitions = () if plan.is_empty else reader.holding(plan)
    selections = yield from select(reader, partitions, plan, prepare=prepare)
    return sum((yield from gather([_count_words(each, search) for each in selections])), Counter())


def _count_words(selection: Selection, search: Search) -> Steps[WordCounts]:
    snapshot, single, several = selection.snapshot, [], []
    for number, parts in enumerate(search.words):
        for position, part in enumerate(parts):
            listings = scoring.listings_of(part.test, snapshot)
            if len(listings) == 1:
                single.append((number, position, listings[0]))
            else:
                lists = [each.rows for each in dict.fromkeys(listings)]
                rows = scoring.having(snapshot, selection.numbers(), lists)
                phrase = yield from phrases.find(snapshot, part.test, rows)
                several.append((number, position, part, phrase))
    found = words_counted(search, [cells for _, cells in selection.records().values()])
    wanted = marked(selection.numbers(), snapshot.latest_size)
    for number, position, listing in single:
        if listing.count:
            counts = np.add.reduceat(wanted.take(listing.numbers), listing.starts(), dtype=np.intp)
            for word, count in zip(listing.terms(), counts.tolist(), strict=True):
                found[number, position, word] += count
    for number, position, part, phrase in several:
        for cell in compress(phrase.cells, wanted.take(phrase.rows).tolist()):
            found.update((number, position, words) for words in words_matching(part, cell))
    return found

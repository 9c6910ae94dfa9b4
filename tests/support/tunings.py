"""Settings of the read path that make a small table take each way that a large one may."""

import pytest

from django_redis_indexer.engine import (
    arrays,
    changes,
    columns,
    matching,
    paging,
    segments,
    snapshot,
)
from django_redis_indexer.indexes.words import patterns, ranking
from tests.support.marks import once, slow

_ARRAYS = {
    (matching, "FEW"): 0,
    (segments, "SMALL"): 0,
    (paging, "SLACK"): 0,
    (paging, "SAMPLE"): 12,
    (patterns, "MANY"): 0,
    (ranking, "MAX_TOP_K"): 0,
}
_SHARES = [(matching, "RANGE_SHARE"), (matching, "POSTINGS_SHARE")]
TUNINGS = {
    "default": {},
    "columns": _ARRAYS
    | dict.fromkeys([*_SHARES, (matching, "MAX_WALKED")], 0)
    | {(snapshot, "MAX_CALL_WORK"): 20, (changes, "LEAST_RECENT"): 4},
    "lists": _ARRAYS
    | dict.fromkeys(_SHARES, 1)
    | {(columns, "MAX_COMPARED"): 1, (matching, "PIECE"): 16},
    "walks": _ARRAYS
    | {(matching, "SHORT_LIST"): 0, (matching, "RANGE_SHARE"): 0.3, (matching, "PIECE"): 50},
    "records": _ARRAYS | {(segments, "RECORD_COST"): 0, (arrays, "SPARSE"): 1},
}


def tune(monkeypatch, name):
    for (module, constant), value in TUNINGS[name].items():
        monkeypatch.setattr(module, constant, value)


# No tuning changes the SQL, so one is enough on each database. A quick run has that one too.
each_tuning = pytest.mark.parametrize(
    "tuning",
    [pytest.param(name, marks=() if name == "columns" else (once, slow)) for name in TUNINGS],
)

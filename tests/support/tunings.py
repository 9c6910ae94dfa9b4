"""Settings of the read path that make a small table take each way that a large one may."""

import pytest

from django_redis_indexer.query.redis import (
    columns,
    paging,
    phrases,
    ranges,
    scoring,
    selection,
    snapshot,
)
from tests.support.marks import once, slow

_ARRAYS = {
    (selection, "FEW"): 0,
    (paging, "SLACK"): 0,
    (paging, "SAMPLE"): 12,
    (phrases, "FEW"): 0,
    (scoring, "MANY"): 0,
    (ranges, "MAX_TOP_K"): 0,
}
_SHARES = [(selection, name) for name in ("RANGE_SHARE", "LISTED_SHARE", "POSTINGS_SHARE")]
_KEEPING = {(snapshot, "WORTH_KEEPING"): 0, (snapshot, "MAX_ARGUMENTS"): 20}
TUNINGS = {
    "default": {},
    "columns": _ARRAYS | _KEEPING | dict.fromkeys([*_SHARES, (selection, "MAX_WALKED")], 0),
    "lists": _ARRAYS | dict.fromkeys(_SHARES, 1) | {(columns, "MAX_COMPARED"): 1},
    "walks": _ARRAYS
    | {
        (selection, "LISTED_SHARE"): 0,
        (selection, "SHORT_LIST"): 0,
        (selection, "RANGE_SHARE"): 0.3,
    },
    "records": _ARRAYS | {(snapshot, "RECORD_COST"): 0, (columns, "SPARSE"): 1},
}


def tune(monkeypatch, name):
    for (module, constant), value in TUNINGS[name].items():
        monkeypatch.setattr(module, constant, value)


# No tuning changes the SQL, so one is enough on each database. A quick run has that one too.
each_tuning = pytest.mark.parametrize(
    "tuning",
    [pytest.param(name, marks=() if name == "columns" else (once, slow)) for name in TUNINGS],
)

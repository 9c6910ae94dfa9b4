"""What every vendor's journal is made of."""

import re
from typing import NamedTuple

EVERY_ROW = "*"  # The key of an event for a change that names no rows, such as TRUNCATE.
BY_ID = "id"  # The source of an event whose key is a row's id, as the signal handlers write it.
START = "[]"  # The position before every event.
POSITION = re.compile(
    r"\[(\d+, (-?\d+|null)(, \[(\[\d+, \d+\](, (?=\[))?)*\])?)?\]"
)  # Any vendor's.


class Event(NamedTuple):
    source: str  # The tag of a Watch, or BY_ID.
    key: str


class Page(NamedTuple):
    """The first events past a position."""

    events: list[Event]
    position: str  # Where a consumer is once it has applied them.
    more: bool
    # False if events past the position have been trimmed, or the database never had it.
    known: bool
    token: str  # The value of the caller's own SQL expression.
    # False if the session may read rows as they were in an old snapshot, or as it has changed them.
    committed: bool = True

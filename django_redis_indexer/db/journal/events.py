"""The types and constants that all vendors' journals share."""

import re
from typing import NamedTuple

EVERY_ROW = "*"  # The key of an event for a change that names no rows, such as TRUNCATE.
BY_ID = "id"  # The source of an event whose key is a row's id, as the signal handlers write it.
START = "[]"  # The position before every event.
POSITION = re.compile(
    r"\[(\d+, (-?\d+|null)(, \[(\[\d+, \d+\](, (?=\[))?)*\])?)?\]"
)  # Matches a position of any vendor.


class Event(NamedTuple):
    source: str  # The tag of a Watch, or BY_ID.
    key: str


class Page(NamedTuple):
    """The first events past a position."""

    events: list[Event]
    position: str  # The consumer's position after it has applied the events.
    more: bool
    # False if events past the position were trimmed, or the database never had that position.
    known: bool
    token: str  # The value of the caller's own SQL expression.
    # False if the session may see an old snapshot, or its own uncommitted writes.
    committed: bool = True

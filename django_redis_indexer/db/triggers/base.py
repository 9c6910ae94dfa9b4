"""What the vendors' modules are given, and what they return."""

import json
from typing import Any, NamedTuple

from ...schema.sources import Watch


class Trigger(NamedTuple):
    name: str
    label: str
    watch: Watch
    verb: str


class Installed(NamedTuple):
    table: str
    detail: Any  # From which the vendor's works() tells whether it does its job.


class CatalogFacts(NamedTuple):
    """What the database's catalog says of some tables. If one changes, any row may have."""

    facts: dict[str, str]  # A column's fact has the key "<table> <column>".
    # It means nothing if these are new, as for an empty partition, or hidden from this role.
    optional: frozenset[str] = frozenset()
    needs_repair: bool = False  # A trigger is in a mode in which it misses some writes.
    counters: frozenset[str] = frozenset()  # These facts are numbers, and only a fall counts.

    def differs_from(self, text: str) -> bool:
        old, new = json.loads(text), self.facts
        lone = old.keys() ^ new.keys()
        return bool(lone - self.optional) or any(
            int(old[name]) > int(new[name]) if name in self.counters else old[name] != new[name]
            for name in old.keys() - lone
        )

    def updated_json(self, text: str = "{}") -> str:
        """Return what to remember in place of earlier facts."""
        hidden = {name: fact for name, fact in json.loads(text).items() if name in self.optional}
        return json.dumps(hidden | self.facts, sort_keys=True)

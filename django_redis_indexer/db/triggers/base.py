"""The types that the vendors' trigger modules take and return."""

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
    detail: Any  # The vendor's works() uses this to tell whether the trigger is functional.


class CatalogFacts(NamedTuple):
    """What the catalog says about some tables. If a fact changes, any row may have changed."""

    facts: dict[str, str]  # A column's fact has the key "<table> <column>".
    # Facts that may appear or vanish harmlessly: those of an empty partition, or those hidden from
    # this role.
    optional: frozenset[str] = frozenset()
    needs_repair: bool = False  # A trigger is in a mode in which it misses some writes.
    # Facts that are numbers, and count as changed only when they decrease.
    counters: frozenset[str] = frozenset()

    def differs_from(self, text: str) -> bool:
        old, new = json.loads(text), self.facts
        lone = old.keys() ^ new.keys()
        return bool(lone - self.optional) or any(
            int(old[name]) > int(new[name]) if name in self.counters else old[name] != new[name]
            for name in old.keys() - lone
        )

    def updated_json(self, text: str = "{}") -> str:
        """Return the facts to store, keeping the optional ones of ``text`` that are now hidden."""
        hidden = {name: fact for name, fact in json.loads(text).items() if name in self.optional}
        return json.dumps(hidden | self.facts, sort_keys=True)

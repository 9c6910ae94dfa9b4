"""Expand a fuzzy term into the words of the index that it matches.

The process caches a copy of each partition's vocabulary. A query expands its fuzzy terms by that
copy, and has Redis check the copy in the same call. The copy may still have words that no row has.
"""

from functools import partial
from typing import Any, NamedTuple

from ...engine.changes import time_of
from ...engine.snapshot import Snapshot
from ...engine.structures import Postings, Terms
from ...storage.steps import Steps
from ...text.typos import FuzzyTerm
from ...text.vocabulary import Vocabulary

# Starts the member that marks a write in the log of new terms. No term has this byte.
MARKER = b"\xff"


class _CachedVocabulary(NamedTuple):
    """A vocabulary, and the newest write in the log of new terms when its load began and ended."""

    vocabulary: Vocabulary
    first: bytes
    last: bytes


class FuzzyExpander:
    def __init__(self, snapshot: Snapshot, postings: Postings) -> None:
        self.postings, self.key = postings, (snapshot.partition.key, ("vocabulary", postings.name))
        self.copy: _CachedVocabulary | None = snapshot.cache.get(self.key)
        # lua/fetch.lua's verdict on the copy, as of ``time``: 1 if it is current.
        self.check: Any = None
        self.time = -1
        # A copy from before the query's first call lacks no word of a text that the query reads.
        self.is_early = bool(self.copy) and not snapshot.version
        if self.copy:
            self._want_check(snapshot, self.copy.first, self.copy.last)

    @classmethod
    def of(cls, snapshot: Snapshot, postings: Postings) -> "FuzzyExpander":
        if (key := ("expander", postings)) not in snapshot.known:
            snapshot.known[key] = cls(snapshot, postings)
        return snapshot.known[key]  # type: ignore[no-any-return]

    def likely_terms(self, fuzzy_term: FuzzyTerm) -> Terms | None:
        """Expand a fuzzy term by the cached copy, which may lack the newest words."""
        if not self.copy:
            return None
        vocabulary, terms = fuzzy_term.found.get(self.key, (None, None))
        if vocabulary is not self.copy.vocabulary:
            terms = Terms(self.postings, tuple(fuzzy_term.ranges(self.copy.vocabulary)))
            fuzzy_term.found[self.key] = self.copy.vocabulary, terms
        return terms  # type: ignore[no-any-return]

    def terms(self, snapshot: Snapshot, fuzzy_term: FuzzyTerm) -> Steps[Terms]:
        new: list[str] = []
        # A row that has changed since the base is in a small segment, which needs no vocabulary.
        while self.check != 1 or (snapshot.follows and self.time < snapshot.pinned.base.time):
            if not self.copy:
                self.is_early, load = False, partial(self._load, snapshot)
                self.copy = yield from snapshot.cache.load_once(self.key, load)
            if self.check in (None, 1):
                self._want_check(snapshot, self.copy.first, self.copy.last)
                yield from snapshot.fetch()
                continue
            newest, log = self.check
            members = log.split(b"\1") if log else []
            markers = [member[1:] for member in members if member.startswith(MARKER)]
            new += [member.decode() for member in members if not member.startswith(MARKER)]
            if not markers:
                self.copy = self.check = None
            elif markers[-1] == newest:
                self.copy = self._keep(
                    snapshot, _CachedVocabulary(self.copy.vocabulary.plus(new), newest, newest)
                )
                self.check = 1
            else:
                self._want_check(snapshot, markers[-1], newest)
                yield from snapshot.fetch()
        terms = self.likely_terms(fuzzy_term)
        assert terms
        return terms

    def _want_check(self, snapshot: Snapshot, first: bytes, last: bytes) -> None:
        def receive(reply: int | list[bytes | None]) -> None:
            self.check, self.time = reply, time_of(snapshot.version)

        snapshot.want(receive, "new_terms", self.postings.name, first, last)

    def _load(self, snapshot: Snapshot) -> Steps[_CachedVocabulary]:
        """Load the whole vocabulary.

        Terms that are added meanwhile come from the log afterwards.
        """
        words, tokens, more = list[str](), [], True
        while more:
            start = f"({words[-1]}\2" if words else "-"
            token, terms, more = yield from snapshot.ask("terms", self.postings.name, start)
            tokens.append(token)
            words += terms.decode().split("\1")[:-1]
        return self._keep(snapshot, _CachedVocabulary(Vocabulary(words), tokens[0], tokens[-1]))

    def _keep(self, snapshot: Snapshot, copy: _CachedVocabulary) -> _CachedVocabulary:
        snapshot.cache.put(self.key, copy, copy.vocabulary.bytes)
        return copy

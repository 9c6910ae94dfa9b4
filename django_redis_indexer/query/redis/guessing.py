"""Find the postings of words that are known only by a test, such as those near a mistyped one.

The process keeps each partition's vocabulary. It asks for the words that its copy gives, and has
that copy checked in the same call. If there are new terms, it adds them and asks again.
The copy may have words that no row has any more, which only have no postings.
"""

from typing import Any, NamedTuple
from weakref import proxy

from ...schema.structures import Postings
from ...text.typos import Guess
from ...text.vocabulary import Vocabulary

MARKER = b"\xff"  # Starts a write's own member of the log of new terms. No term has this byte.


class Tokens(NamedTuple):
    """The writes in the log of new terms between which a vocabulary was read."""

    first: bytes
    last: bytes


class Guesser:
    def __init__(self, snapshot: Any, structure: Postings) -> None:
        # The snapshot holds this, and a cycle would keep its arrays until the collector ran.
        self.snapshot, self.structure = proxy(snapshot), structure
        self.key = snapshot.partition.key, structure.name, "vocabulary"
        self.guesses: list[Guess] = []
        self.new: list[str] = []
        kept: Any = snapshot.cache.get(self.key) or (None, None)
        self.tokens, self.vocabulary = kept
        if self.vocabulary:
            self._want(self._patch, "new_terms", *self.tokens)
        else:
            self._want(self._load, "terms", "-")

    def want(self, guess: Guess) -> Any:
        self.guesses.append(guess)
        return self.vocabulary and self._ask(guess)

    def _ask(self, guess: Guess) -> Any:
        tokens, ranges = guess.found.get(self.key, (None, None))
        if tokens != self.tokens:
            ranges = guess.ranges(self.vocabulary)
            guess.found[self.key] = self.tokens, ranges
        if ranges == self.snapshot.ranges.get((self.structure, guess)):
            return None
        return self.snapshot.want_ranges(self.structure, guess, ranges)

    def _want(self, receive: Any, operation: str, *arguments: bytes | str) -> None:
        self.snapshot.want(receive, operation, self.structure.name, *arguments)

    def _patch(self, reply: Any) -> None:
        if reply == 1:
            return
        newest, log = reply
        members = log.split(b"\1") if log else []
        markers = [member[1:] for member in members if member.startswith(MARKER)]
        if not markers:
            self.tokens, self.vocabulary, self.new = None, None, []
            self._want(self._load, "terms", "-")
            return
        self.new += [member.decode() for member in members if not member.startswith(MARKER)]
        if markers[-1] != newest:
            self._want(self._patch, "new_terms", markers[-1], newest)
        else:
            self.tokens = Tokens(newest, newest)
            self._keep(self.vocabulary.plus(self.new))

    def _load(self, reply: Any) -> None:
        token, terms, more = reply
        # The log has the terms that are added during the later calls.
        self.tokens = Tokens(self.tokens.first if self.tokens else token, token)
        self.new += terms.decode().split("\1")[:-1]
        if more:
            self._want(self._load, "terms", f"({self.new[-1]}\2" if self.new else "-")
        else:
            self._keep(Vocabulary(self.new))

    def _keep(self, vocabulary: Vocabulary) -> None:
        self.vocabulary, self.new = vocabulary, []
        self.snapshot.cache.put(self.key, (self.tokens, vocabulary), vocabulary.bytes)
        for guess in self.guesses:
            self._ask(guess)

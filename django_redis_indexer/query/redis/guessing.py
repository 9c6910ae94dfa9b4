"""Find the postings of words that are known only by a test, such as those near a mistyped one.

The process keeps each partition's vocabulary. It asks for the words that its copy gives, and has
that copy checked in the same call. If words were coined meanwhile, it adds them and asks again.
The copy may have words that no row has any more, which only have no postings.
"""

from typing import Any
from weakref import proxy

from ...schema.structures import Postings
from ...text.typos import Guess
from ...text.vocabulary import Vocabulary


class Guesser:
    def __init__(self, snapshot: Any, structure: Postings) -> None:
        # The snapshot holds this, and a cycle would keep its arrays until the collector ran.
        self.snapshot, self.structure = proxy(snapshot), structure
        self.key = snapshot.partition.key, structure.name, "vocabulary"
        self.guesses: list[Guess] = []
        self.new: list[str] = []
        # The token names the last item of the log of coined words that the vocabulary has.
        kept: Any = snapshot.cache.get(self.key) or (b"", None)
        self.token, self.vocabulary = kept
        if self.vocabulary:
            self._want(self._patch, "coined", self.token)
        else:
            self._want(self._load, "terms", "-")

    def want(self, guess: Guess) -> Any:
        self.guesses.append(guess)
        return self.vocabulary and self._ask(guess)

    def _ask(self, guess: Guess) -> Any:
        token, ranges = guess.found.get(self.key, (None, None))
        if token != self.token:
            ranges = guess.ranges(self.vocabulary)
            guess.found[self.key] = self.token, ranges
        if ranges == self.snapshot.ranges.get((self.structure, guess)):
            return None
        return self.snapshot.want_ranges(self.structure, guess, ranges)

    def _want(self, receive: Any, operation: str, start: Any) -> None:
        self.snapshot.want(receive, operation, self.structure.name, start)

    def _patch(self, reply: Any) -> None:
        if reply == 1:
            return
        newest, items = reply
        if not items:
            self.token, self.vocabulary, self.new = b"", None, []
            self._want(self._load, "terms", "-")
            return
        # Each item starts with the token of the one before, and a token with its number.
        heads, words = zip(*(item.split(b"\1", 1) for item in items), strict=True)
        self.new += b"".join(words).decode().split("\1")
        if int(heads[-1].partition(b":")[0]) + 1 < int(newest.partition(b":")[0]):
            self._want(self._patch, "coined", heads[-1])
        else:
            self.token = newest
            self._keep(self.vocabulary.plus(self.new))

    def _load(self, reply: Any) -> None:
        token, terms, more = reply
        self.token = self.token or token  # The log has what is coined during the later calls.
        self.new += terms.decode().split("\1")[:-1]
        if more:
            self._want(self._load, "terms", f"({self.new[-1]}\2" if self.new else "-")
        else:
            self._keep(Vocabulary(self.new))

    def _keep(self, vocabulary: Vocabulary) -> None:
        self.vocabulary, self.new = vocabulary, []
        self.snapshot.cache.put(self.key, (self.token, vocabulary), vocabulary.bytes)
        for guess in self.guesses:
            self._ask(guess)

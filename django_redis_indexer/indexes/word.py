from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from django.core.exceptions import ImproperlyConfigured

from ..storage.encoding import equal_to, starting_with
from ..text.analysis import (
    SAMPLE,
    Analyzer,
    analyze,
    phrase_words,
    signature,
    stemming,
    word_groups,
)
from .base import Index
from .columns import InvalidDeclaration
from .filters import NOTHING, And, Branch, Contains, Lookup, Node, Or
from .structures import Terms
from .wordcells import encode_words, length_of, needle, word_cell, word_postings

if TYPE_CHECKING:
    from .schema import Schema


class WordIndex(Index):
    """Whole words, and ranked search."""

    def __init__(
        self,
        field: str,
        *,
        weight: float = 1,
        language: str | None = None,
        analyzer: Analyzer | None = None,
    ) -> None:
        if not 0 < weight <= 1e6:
            raise ValueError(f"A WordIndex weight is over 0 and at most 1e6, not {weight!r}.")
        if language and analyzer:
            raise ValueError("A WordIndex takes a language or an analyzer, not both.")
        if not (analyzer is None or callable(analyzer)):
            raise TypeError(f"An analyzer is a function from a text to words, not {analyzer!r}.")
        super().__init__(field, language=language, analyzer=analyzer)
        self.weight = weight

    def bind(self, schema: "Schema") -> None:
        column = self.column(schema, self.field, ("text",))
        self.analyzer, variant = self._analysis()
        self.name = f"words:{column.path}{variant}"
        self.cell = word_cell(schema, self.name, column, self.analyzer)
        self.postings = word_postings(schema, self.cell)
        self.total = f"length:{self.name}"
        schema.totals[self.total] = lambda cells: length_of(cells[self.cell.position])
        schema.answer(
            column.path,
            None,
            contains_word=partial(self._lookup, And),
            contains_any_word=partial(self._lookup, Or),
            contains_phrase=self._contains_phrase,
        )
        # Stems cannot answer prefix*: "running" is held as "run", which runn* would miss.
        self.unstemmed: WordIndex | None = None
        if self.options["language"]:
            self.unstemmed = WordIndex(self.field, weight=self.weight)
            self.unstemmed.bind(schema)

    def _analysis(self) -> tuple[Analyzer, str]:
        """Return the analyzer, and a name that changes when it does."""
        language, analyzer = self.options["language"], self.options["analyzer"]
        if language:
            try:
                stem = stemming(language)
            except (ImproperlyConfigured, ValueError) as error:
                raise InvalidDeclaration("E004", f"{self!r} cannot stem.", str(error)) from None
            return stem, f":{language.lower()}:{signature(stem)}"
        if analyzer is None:
            return analyze, ""
        found = analyzer(SAMPLE)
        if isinstance(found, str | set) or not all(isinstance(word, str) for word in found):
            hint = "An analyzer returns a list of strings, in the order of the text."
            raise InvalidDeclaration("E004", f"The analyzer of {self!r} gave {found!r}.", hint)
        return analyzer, f":{signature(analyzer)}"

    def _lookup(self, combine: Callable[[Sequence[Node]], Branch], value: Any) -> Node:
        if value is None:
            raise ValueError("Cannot use None as a query value")
        texts = value if isinstance(value, list | tuple | set | frozenset) else [value]
        found = [self.phrase(words) for words in self.groups(" ".join(map(str, texts)))]
        return found[0] if len(found) == 1 else combine(found) if found else NOTHING

    def _contains_phrase(self, value: Any) -> Node:
        words = encode_words(phrase_words(value, self.analyzer))
        return self.phrase(words) if words else NOTHING

    def groups(self, text: str) -> list[list[str]]:
        encoded = map(encode_words, word_groups(text, self.analyzer))
        return [words for words in encoded if words]

    def phrase(self, words: Sequence[str], prefix: bool = False) -> Lookup:
        """Match the words side by side. With ``prefix``, the last may go on."""
        ranges = [equal_to(word) for word in words]
        if prefix:
            ranges[-1] = starting_with(words[-1])
        terms = [Terms(self.postings, [span]) for span in dict.fromkeys(ranges)]
        test = Contains(self.cell, needle(words, prefix))
        return Lookup(test, terms=terms, exact=len(words) == 1)

from collections.abc import Callable, Sequence
from functools import partial
from typing import Unpack

from django.core.exceptions import ImproperlyConfigured

from ...engine.filters import NOTHING, And, Branch, Filter, Or
from ...engine.structures import Postings
from ...schema.binding import Schema, ValueSource
from ...schema.paths import InvalidDeclaration
from ...text.analysis import SAMPLE, Analyzer, Stemming, analyze, signature, stemming
from ...text.syntax import SearchClause, Term
from ...text.variants import Form, Language, Synonyms, Variant, synonym_lists
from .cells import encode_words, length_of, word_cell, word_postings
from .forms import HasForm, form_postings
from .patterns import Has, any_of
from .scope import length_column
from .wording import Searchable


class WordIndex(Searchable):
    """Whole words, and ranked search."""

    def __init__(
        self,
        field: str,
        *,
        weight: float = 1,
        language: str | None = None,
        analyzer: Analyzer | None = None,
        synonyms: Synonyms = (),
        html: bool = False,
        **source: Unpack[ValueSource],
    ) -> None:
        if not 0 < weight <= 1e6:
            raise ValueError(f"A WordIndex weight is over 0 and at most 1e6, not {weight!r}.")
        if language and analyzer:
            raise ValueError("A WordIndex takes a language or an analyzer, not both.")
        if not (analyzer is None or callable(analyzer)):
            raise TypeError(f"An analyzer is a function from a text to words, not {analyzer!r}.")
        options = {"language": language, "analyzer": analyzer, "html": bool(html)}
        super().__init__(field, source, **options)
        # Only queries use these two, so they are not among the options that a generation records.
        self.weight, self.synonyms = weight, synonym_lists(synonyms)

    def bind(self, schema: Schema) -> None:
        column = self.column(schema, self.field, ("text",))
        analyzer, suffix = self._analysis()
        self.language, self.path = Language(analyzer, self.synonyms), column.path

        def add(suffix: str, analyzer: Analyzer) -> Postings:
            name = f"words:{column.path}{':html' * html}{suffix}"
            return word_postings(schema, word_cell(schema, name, column, analyzer, html))

        html = self.options["html"]
        self.postings = add(suffix, analyzer)
        self.cell = self.postings.reads[0]
        # Stems cannot answer prefix*: "running" is held as "run", which runn* would miss.
        self.written = add("", analyze) if self.language.stems else self.postings
        self.forms = form_postings(schema, self.written.reads[0])
        self.lengths = length_column(schema, self.cell)
        self.total = f"length:{self.postings.name}"
        schema.totals[self.total] = lambda cells: length_of(cells[self.cell.position])
        schema.answer(
            column.path,
            contains_word=partial(self._lookup, And),
            contains_any_word=partial(self._lookup, Or),
            contains_phrase=self._contains_phrase,
        )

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
        # The built-in analyzers' words need no escaping.
        ours = analyzer is analyze or type(analyzer) is Stemming
        encoded = analyzer if ours else lambda text: encode_words(analyzer(text))
        return encoded, f":{signature(analyzer)}"

    def test(self, variant: Variant) -> Has:
        return Has(self.postings if variant.stems else self.written, variant.pattern)

    def form_test(self, form: Form) -> Filter:
        tests: list[Filter] = [HasForm(self.forms, span) for span in form.marked]
        if form.spellings:
            tests.append(any_of([Has(self.written, pattern) for pattern in form.spellings]))
        return tests[0] if len(tests) == 1 else And(tests)

    def _lookup(self, combine: Callable[[Sequence[Filter]], Branch], value: object) -> Filter:
        texts = value if isinstance(value, list | tuple | set | frozenset) else [query_text(value)]
        return self._node(combine, Term(" ".join(map(str, texts)), False, False))

    def _contains_phrase(self, value: object) -> Filter:
        return self._node(And, Term(query_text(value), True, False))

    def _node(self, combine: Callable[[Sequence[Filter]], Branch], term: Term) -> Filter:
        (meanings,) = self.language.meanings([SearchClause((term,), False)])
        found = [any_of(list(map(self.test, own))) for own in dict.fromkeys(map(tuple, meanings))]
        return found[0] if len(found) == 1 else combine(found) if found else NOTHING


def query_text(value: object) -> str:
    if value is None:
        raise ValueError("Cannot use None as a query value")
    return str(value)

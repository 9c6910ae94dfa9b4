"""The rank of a search: how rare each typed word is, and which rows come first."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import islice
from math import log
from typing import Any, NamedTuple

import numpy as np

from ...engine.arrays import Array
from ...engine.filters import NOTHING, And, Filter, cells_in
from ...engine.matching import collect, matches_in
from ...engine.planner import Plan
from ...engine.reader import Reader
from ...engine.scores import Hit, Order, Score
from ...engine.segments import LargeSegment, Segment, SmallSegment, kept_count
from ...engine.snapshot import Snapshot
from ...engine.structures import Postings, Terms
from ...exceptions import NotIndexed
from ...schema.binding import Schema
from ...schema.paths import canonical_path
from ...storage.server import Argument, Script
from ...storage.steps import Steps
from ...text.patterns import matching_words
from ...text.typos import NearPrefix, SplitWord
from ...text.variants import ONE_TYPO, PREFIX
from .arrangement import ANY_LIFT, AT_START, ONLY_WHOLE, TOGETHER, WHOLE_FIELD, Arrangement
from .boost import Boost
from .cells import MAX_LENGTH, ONLY_ACCENTED, words_in
from .patterns import MANY, Has, likely_terms, terms_of
from .scope import Scope, ScopeStatistics
from .tally import FOR_ALL_WORDS, FOR_MOST_WORDS, FOR_ONE_WORD, K1, Tally, Weight, Weights, earned
from .wording import Options, Origin, Part, Searchable, Wording

TOP_K = Script(__package__, "top_k")
MAX_TOP_K = 50  # Rows.
# Lua can rank MAX_RANKED postings of one word, or look up MAX_LOOKED_UP in other words' postings,
# in less time than a second call takes.
MAX_RANKED, MAX_LOOKED_UP = 1000, 200
DOUBT = 0.5  # With match="most", the factor on a correction's IDF if some rows have the typed word.
# The factor for a word whose accents were not typed. People often leave them out.
UNTYPED_ACCENTS_SHARE = 0.8
USUAL_LENGTH = 20  # The average length to assume for a text when there are no statistics.
_TOP_K_FACTORS = AT_START, WHOLE_FIELD, UNTYPED_ACCENTS_SHARE


class SharedScale(NamedTuple):
    """The scale that the searches of several models share, so that their ranks can be compared."""

    rows: int
    having: Mapping[Origin, tuple[int, int]]  # As Search.rows_having() gives it, added up.
    factor: float  # This model's weight.
    step: float = 0  # What one level of closeness adds, if rows are ranked by those first.


class Search(Score):
    name = "search_rank"
    scope: Scope | None  # Set if the model's manager hides rows.
    boost: Boost | None
    counted: Sequence[tuple[Postings, Any]]
    has_tiers: bool  # Rows rank first by the closeness level of their variants, and then by points.
    scale: SharedScale | None = None

    def __init__(
        self, schema: Schema, text: str, options: Options, scope: Scope | None = None
    ) -> None:
        if not isinstance(text, str):
            raise TypeError(f"A search takes a string, not {text!r}.")
        if options.match not in ("all", "most"):
            raise ValueError(f'match is "all" or "most", not {options.match!r}.')
        self.schema, self.text, self.fields = schema, text, _fields(schema, options.fields)
        if options.fields is not None:
            options = options._replace(fields=tuple(field.path for field in self.fields))
        self.options, self.totals = options, tuple(field.total for field in self.fields)
        self.boost = None if options.boost is None else Boost(schema, options.boost)
        self.wording = wording = Wording(self.fields, text, options)
        self.filter, self.words, self.typed = wording.filter, wording.words, wording.typed
        self.scope = scope
        self.is_any_of_many = options.match == "most" and len(self.words) > 1
        # With match="most", tiers would rank exact filler words above a typo in the word that
        # matters.
        self.has_tiers = wording.has_inexact_variants and not self.is_any_of_many
        # The postings and words whose rows are counted for the IDF.
        self.counted = [
            (test.postings, wanted)
            for parts in self.words
            for _, test, _ in parts
            if _is_counted(test)
            for wanted in test.pattern
        ]
        self.has_statistics = bool(self.counted)
        self.cells = [*{part.test.cell for parts in self.words for part in parts}]
        self.forms = {
            (n, variant.form): self.fields[n].form_test(variant.form)
            for parts in self.words
            for n, _, variant in parts
            if variant.form
        }
        self.cells += cells_in(*self.forms.values()).difference(self.cells) if self.forms else ()
        self.cells += [self.boost.cell] if self.boost else []

    def __reduce__(self) -> tuple[Any, ...]:
        return Search, (self.schema, self.text, self.options, self.scope)

    def over(self, schema: Schema) -> "Search":
        """Return this search without the fields, or the boost, that a generation lacks."""
        live = [field.path for field in self.fields if field in schema.indexes]
        boost = self.boost and self.boost.cell in schema.packed and self.options.boost
        options = self.options._replace(fields=live, boost=boost or None)
        search = Search(schema, self.text, options, self.scope) if live else self
        if self.scale:
            search.share(self.scale)
        return search

    def share(self, scale: SharedScale) -> None:
        self.scale, self.has_tiers = scale, scale.step > 0

    def prepare(self, segment: LargeSegment) -> None:
        for parts in self.words:
            for part in parts:
                part.test.prepare(segment)
        for test in self.forms.values():
            test.prepare(segment)
        if not self.scope:
            self.want_statistics(segment.snapshot)
        if self.boost:
            segment.want_column(self.boost.column)

    def want_statistics(self, snapshot: Snapshot) -> None:
        for name in self.totals:
            snapshot.want_total(name)
        for postings, wanted in self.counted:
            if terms := likely_terms(snapshot, postings, wanted):
                snapshot.want_count(terms)

    def statistics(self, source: Snapshot | SmallSegment) -> Steps[list[int]]:
        """Count the rows, each field's words and each word's rows."""
        if self.scope and isinstance(source, SmallSegment):
            filters, collector = (yield from self.scope.filters()), self._scope_statistics()
            matches = yield from matches_in(source, NOTHING if filters is None else And(filters))
            return list((yield from collector.collect(source, matches)))
        found = [source.rows]
        for name in self.totals:
            found.append((yield from source.total(name)))
        if isinstance(source, Snapshot):
            every = []
            for postings, wanted in self.counted:
                every.append((yield from terms_of(source, postings, wanted)))
                source.want_count(every[-1])
            for terms in every:
                found.append((yield from source.count(terms)))
            return found
        having = {
            cell: Counter(word for text in source.column(cell) for word in set(words_in(text)))
            for cell in {postings.reads[0] for postings, _ in self.counted}
        }
        for postings, wanted in self.counted:
            rows = having[postings.reads[0]]
            found.append(sum(map(rows.__getitem__, matching_words(wanted, rows.keys()))))
        return found

    def own_statistics(self, reader: Reader) -> Steps[Sequence[int]] | None:
        return self._statistics_within(self.scope, reader) if self.scope else None

    def _statistics_within(self, scope: Scope, reader: Reader) -> Steps[Sequence[int]]:
        filters, collector = (yield from scope.filters()), self._scope_statistics()
        if filters is None:
            return collector.nothing
        return (yield from collect(reader, Plan(reader.layout, filters), collector))

    def _scope_statistics(self) -> ScopeStatistics:
        tests = [Has(postings, (wanted,)) for postings, wanted in self.counted]
        return ScopeStatistics([field.lengths for field in self.fields], tests)

    def rows_having(self, statistics: Sequence[int]) -> list[tuple[int, int]]:
        """Return for each word how many rows have it as it was typed, and with typos."""
        counts = iter(statistics[1 + len(self.totals) :])
        return [_rows_having(parts, counts) for parts in self.words]

    def most_points(self, idfs: Sequence[float]) -> float:
        """Return an upper bound on a row's points, before its boost and its tier."""
        most = (K1 + 1) * WHOLE_FIELD * (TOGETHER if self.typed[1:] else 1)
        return most * sum([field.weight for field in self.fields]) * sum(idfs)

    def weights(self, statistics: Sequence[int]) -> tuple[Weights, list[float]]:
        """Return the weight of each variant, and the IDF of each typed word."""
        statistics, scale = statistics or [0] * (1 + len(self.totals)), self.scale
        rows = own_rows = statistics[0] or 1
        if scale:
            rows = scale.rows or 1
            having = [scale.having.get(origin, (0, 0)) for origin in self.wording.origins]
        else:
            having = self.rows_having(statistics)
        idfs = [_idf(typed or misspelled, rows) for typed, misspelled in having]
        # One level of closeness outweighs any score.
        step = scale.step if scale else self.most_points(idfs) if self.has_tiers else 0
        weights: Weights = []
        for parts, idf, (typed, misspelled) in zip(self.words, idfs, having, strict=True):
            fields: dict[int, list[Weight]] = {}
            for n, test, variant in parts:
                (level, share), derived, rarity = variant.closeness, variant.derived, idf
                average = (statistics[1 + n] or USUAL_LENGTH) / own_rows
                if level < PREFIX.level and not self.has_tiers:
                    # Without tiers, lower a typo's IDF: "that" must not score as the rarer "what"
                    # does. But if no row has the typed word, its best correction gets the full
                    # score.
                    doubted = DOUBT * _idf(typed + misspelled, rows)
                    rarity = doubted if typed else idf / ONE_TYPO.share
                top = self.fields[n].weight * rarity * (K1 + 1) * share
                top *= scale.factor if scale else 1
                tiers = step * level, step * (level if self.typed[1:] else max(0, level - 1))
                form = self.forms[n, variant.form] if variant.form else None
                accented = 1 if variant.form and variant.form.marked else UNTYPED_ACCENTS_SHARE
                lift = ANY_LIFT
                if level < PREFIX.level and not self.typed[1:]:
                    # In a one-word query, a correction scores the same wherever it stands.
                    # Otherwise the texts that begin with the commonest correction would fill the
                    # page.
                    top, lift = top * AT_START, ONLY_WHOLE
                weight = Weight(test, top, average, *tiers, derived, n, form, accented, lift)
                fields.setdefault(n, []).append(weight)
            weights.append(list(fields.values()))
        return weights, idfs

    @cached_property
    def arrangements(self) -> dict[int, tuple[list[list[int]], Arrangement]]:
        fields = {part.field for parts in self.words for part in parts}
        return {field: self.wording.arrangement(field) for field in fields}

    def narrow(
        self, segment: Segment, rows: Array, statistics: Sequence[int], count: int, descending: bool
    ) -> Steps[Array]:
        """Look at the order of the words only in rows that may be among the best."""
        if not descending or len(rows) <= count or not (self.typed[1:] or self.has_tiers):
            return rows
        tally = yield from self._tally(segment, rows, statistics)
        most = WHOLE_FIELD * (TOGETHER if self.typed[1:] else 1) * (1 + 1e-9)
        lowest, highest = tally.total(), tally.total(most)
        tally = tally.of((highest >= np.partition(lowest, -count)[-count]).nonzero()[0])
        ranks, in_doubt = yield from self._ranks(segment, tally, exactly=False)
        size = count // 2 + 1
        while in_doubt[is_best := ranks >= np.partition(ranks, -count)[-count]].any():
            at = in_doubt.nonzero()[0]
            size = min(2 * size, len(at))
            at = np.sort(at.take(np.argpartition(ranks.take(at), -size)[-size:]))
            ranks[at], _ = yield from self._ranks(segment, tally.of(at), exactly=True)
            in_doubt[at] = False
        segment.derived[self] = tally.rows[is_best], ranks[is_best]
        return segment.derived[self][0]  # type: ignore[no-any-return]

    def keys(self, segment: Segment, rows: Array, statistics: Sequence[int]) -> Steps[Array]:
        known = segment.derived.get(self)
        if known and len(known[0]) == len(rows) and (known[0] == rows).all():
            return known[1]  # type: ignore[no-any-return]
        tally = yield from self._tally(segment, rows, statistics)
        return (yield from self._ranks(segment, tally, exactly=True))[0]

    def word_points(self, segment: Segment, rows: Array, statistics: Sequence[int]) -> Steps[Array]:
        """Return the ranks without what the order and the place of the words add."""
        return (yield from self._tally(segment, rows, statistics)).total()

    def _tally(self, segment: Segment, rows: Array, statistics: Sequence[int]) -> Steps[Tally]:
        weights, idfs = self.weights(statistics)
        shares = FOR_ALL_WORDS if self.typed[1:] else FOR_ONE_WORD
        # Where most rows match, it is quicker to tally all than to look up each word's among them.
        is_dense = self.is_any_of_many and len(rows) > MANY and 2 * len(rows) > rows[-1] - rows[0]
        every = np.arange(rows[0], rows[-1] + 1) if is_dense else rows
        tally = Tally(
            every, idfs, self.has_tiers, FOR_MOST_WORDS if self.is_any_of_many else shares
        )
        for fields in weights:
            yield from tally.add_word(segment, fields)
        tally = tally.of(rows - rows[0]) if is_dense else tally
        if self.boost:
            tally.boosts = yield from self.boost.lifts(segment, rows)
        return tally

    def _ranks(self, segment: Segment, tally: Tally, exactly: bool) -> Steps[tuple[Array, Array]]:
        """Return the ranks, and a mask of the rows whose rank may be too high.

        With ``exactly``, ignore the mask.
        """
        in_doubt, lifted = np.zeros(len(tally.rows), bool), {}
        for field, points in tally.points.items():
            typed, arrangement = self.arrangements[field]
            found = yield from arrangement.find(segment, tally.rows, exactly)
            idfs = [max(tally.idfs[n] for n in place) for place in typed]
            shares, lifted[field] = _pair_shares(idfs, self.is_any_of_many), points.copy()
            arrangement.lift(lifted[field], found, shares, tally.lifts.get(field))
            in_doubt |= found.in_doubt
        return tally.total(points=lifted), in_doubt

    def top(
        self, reader: Reader, filters: Sequence[Filter], order: Order, count: int
    ) -> Steps[list[Hit] | None]:
        """Let Lua find the best rows that have all of some rare words, in the only field."""
        # This needs a single partition, since none knows the others' statistics.
        alone = (
            self.wording.is_plain
            and not self.forms
            and not (self.scale and (self.has_tiers or self.words[1:]))
            and len(self.fields) == len(filters) == len(reader.partitions) == 1
        )
        if self.boost or not (alone and filters[0] is self.filter and order[0].descending):
            return None
        (field,), spans = self.fields, [span for _, span in self.counted]
        most = MAX_LOOKED_UP if spans[1:] else MAX_RANKED
        # Cached posting lists show in advance when Lua would give up.
        kept = [kept_count(reader, Terms(field.postings, (span,))) for span in spans]
        if count > MAX_TOP_K or min(kept) > most:
            return None
        words = [word for word, _ in spans]
        args: tuple[Argument, ...]
        args = field.postings.name, field.total, count, most, *_TOP_K_FACTORS, *words
        if not (reply := (yield from reader.ask(TOP_K, reader.partitions, *args))[0]):
            return None
        statistics, records, *postings = reply
        if not (records := reader.checked(records)):
            return []
        weights, idfs = self.weights(statistics)
        arrangement, shares, hits = self.arrangements[0][1], _pair_shares(idfs), list[Hit]()
        for row, record in enumerate(records):
            points, places = 0.0, {}
            for ((weight,),), own in zip(weights, postings, strict=True):
                (times, length), where = divmod(own[2 * row], MAX_LENGTH + 1), own[2 * row + 1]
                earns = earned(weight.top, weight.average, times, length)
                points += earns * weight.accented_share if where >= ONLY_ACCENTED else earns
                places[weight.test] = [length << 32 | where]
                if not times:  # Lua cannot rank a derived form.
                    return None
            if (found := arrangement.by_places(places)).in_doubt:
                return None
            if found.begins:
                is_whole = arrangement.is_whole(found.places, found.joined)
                points *= WHOLE_FIELD if is_whole else AT_START
            hits.append((record, points * found.together(shares) if shares else points))
        return hits


def _pair_shares(idfs: Sequence[float], of_many: bool = False) -> list[float]:
    """Return the weight of each pair of adjacent words, by the IDF of the commoner word.

    With match="most", a pair's weight is relative to all the words, and not to all the pairs.
    """
    weights = list(map(min, idfs, idfs[1:]))
    return [weight / sum(idfs if of_many else weights) for weight in weights]


def _fields(schema: Schema, names: Iterable[str] | None) -> list[Searchable]:
    fields = [each for each in schema.indexes if isinstance(each, Searchable)]
    if names is None and fields:
        return fields
    label = schema.model._meta.label
    if not fields:
        raise NotIndexed(f"A search needs a WordIndex on {label}.")
    given = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else []
    if not (given and all(isinstance(name, str) for name in given)):
        raise TypeError(f"fields is a list of one or more names, not {names!r}.")
    paths = {canonical_path(schema.model, name): name for name in given}
    for path in paths.keys() - {field.path for field in fields}:
        raise NotIndexed(f'fields has {paths[path]!r}. Add WordIndex("{path}") to {label}.')
    return [field for field in fields if field.path in paths]


def _is_counted(test: Has) -> bool:
    return type(test.pattern[-1]) not in (SplitWord, NearPrefix)


def _rows_having(parts: Sequence[Part], counts: Iterator[int]) -> tuple[int, int]:
    """Return how many rows have a word as it was typed, and how many with typos.

    A word is as common as its commonest variant, and a phrase is as rare as its rarest word.
    """
    typed: dict[int, int] = {}
    misspelled: dict[int, int] = {}
    for field, test, variant in parts:
        if _is_counted(test):
            most = typed if variant.closeness.level >= PREFIX.level else misspelled
            most[field] = max(most.get(field, 0), min(islice(counts, len(test.pattern))))
    return sum(typed.values()), sum(misspelled.values())


def _idf(having: int, rows: int) -> float:
    having = min(having, rows)
    odds = (rows - having + 0.5) / (having + 0.5)
    # A word that half the rows have would otherwise score nothing, or less.
    return max(log(odds), 0.001 * log(1 + odds))

"""From the text of a search box to a filter and a BM25 rank."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, partial, reduce
from itertools import islice
from math import log
from typing import Any, NamedTuple

import numpy as np

from ...engine.arrays import Array, narrowed
from ...engine.filters import NOTHING, And, Filter, Not, Or, cells_in
from ...engine.matching import collect, matches_in
from ...engine.planner import Plan
from ...engine.reader import Reader
from ...engine.records import MARK
from ...engine.scores import Hit, Order, Score
from ...engine.segments import LargeSegment, Segment, SmallSegment, kept_count
from ...engine.snapshot import Snapshot
from ...engine.structures import PackedColumn, Postings, Terms
from ...exceptions import NotIndexed
from ...schema.binding import Index, Schema
from ...schema.paths import canonical_path
from ...storage.encoding import END, equal_to
from ...storage.server import Script
from ...storage.steps import Steps
from ...text.patterns import Pattern, among, whole
from ...text.readings import BEGUN, EXACT, ONE_MISTAKE, Form, Language, Meaning, Reading
from ...text.syntax import Group, SearchClause, parse
from ...text.typos import Half, NearStart
from .arrangement import AT_START, TOGETHER, WHOLE_FIELD, Arrangement
from .boost import Boost
from .cells import LENGTH_BITS, MAX_LENGTH, ONLY_ACCENTED, words_in
from .patterns import Has, Points, any_of, likely_terms, terms_of
from .scope import Scope, ScopeStatistics

TOP_K = Script(__package__, "top_k")
MAX_TOP_K = 50  # Rows.
# Lua ranks so many postings of one word, or looks up so many in other words', sooner than the
# process can make a second call.
MAX_RANKED, MAX_LOOKED_UP = 1000, 200
K1, B = 1.2, 0.75  # The usual BM25 constants.
DOUBT = 0.5  # With any word enough, what a mistake's share is worth if rows have the typed word.
# What a word earns if a field lacks the ending, the accents or the sign that was typed. Where any
# word will do, another ending is as good a sign of the subject. And accents are often left out.
OTHER_FORM_SHARE, OTHER_FORM_SHARE_OF_MANY, UNTYPED_ACCENTS_SHARE = 0.4, 0.9, 0.8
USUAL_LENGTH = 20  # Of a text, where no statistics may be used.
DERIVED_SHARE = 0.5  # Of what the word would earn as it was typed.
# A row that needs a derived form to match earns less than this share of what the least word can.
DERIVED_CEILING = 0.001
_TOP_K_FACTORS = AT_START, WHOLE_FIELD, UNTYPED_ACCENTS_SHARE
# Words with no parts, and numbers with no leading zero and no other number after them.
_WORD = r"(?:[a-zA-Z][a-z]{0,39}|[A-Z]{2,40}|[1-9][0-9]{0,39}(?! [0-9]))"
_PLAIN = re.compile(rf"(?!.*OR){_WORD}(?: {_WORD}){{0,19}}")


class Searchable(Index):
    """What a search needs of an index: see index.py."""

    methods = "search", "suggest", "asuggest"

    path: str
    weight: float
    synonyms: Sequence[Sequence[str]]
    language: Language
    postings: Postings
    written: Postings  # Those of the words with their endings.
    lengths: PackedColumn
    total: str  # The name under which Redis adds up the lengths of the texts.

    def form_test(self, form: Form) -> Filter:
        raise NotImplementedError

    def test(self, reading: Reading) -> Has:
        raise NotImplementedError


class Options(NamedTuple):
    fuzzy: bool = False
    prefix: bool = False
    match: str = "all"
    fields: Iterable[str] | None = None
    boost: str | None = None
    trusted: frozenset[str] | None = None  # Set by suggest(): the terms that it takes to be right.


class Part(NamedTuple):
    """One reading of a typed word or phrase, in one field."""

    field: int
    test: Has
    reading: Reading


class Weight(NamedTuple):
    test: Has
    top: float  # The most that it can earn.
    average: float  # The length of its field.
    tier: float  # What is added for being so close to what was typed.
    derived_tier: float = 0.0  # And in its place, for a derived form.
    derived: bool = False  # Every row that has this reading has it in a derived form.
    field: int = 0
    form: Filter | None = None  # The rows that have it just as it was typed.
    accented_share: float = 1.0  # For a row that has it only with accents.


# For each typed word and each field, its readings. The first that a row has is the one to count.
Weights = list[list[list[Weight]]]


def earned(top: float, average: float, count: Any, length: Any) -> Any:
    """BM25, of numbers or of arrays. Both must give the same bits, or ties would break apart."""
    return top * count / (count + (K1 * (1 - B) + length * (K1 * B / average)))


class Search(Score):
    name = "search_rank"
    words: list[list[Part]]  # Those that earn score. The parts of one share its idf.
    word_nodes: list[Filter]  # The part of the filter for each of those.
    typed: list[int]  # Their places in that list, in the typed order and with repeats.
    scope: Scope | None = None  # Set if the model's manager hides rows.
    boost: Boost | None
    counted: Sequence[tuple[Postings, Any]]
    is_plain = False  # A row must have each of some words, which have no other reading.
    is_loose: bool  # Rows are ranked first by how close their readings are.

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
        self.words, self._nodes, self.is_loose = [], dict[Any, Filter](), False
        self.word_nodes, self.typed, self.scope = [], [], scope
        self.filter = self._filter()
        # Where any word will do, levels would put exact filler words above the one that matters.
        self.is_loose &= options.match == "all" or len(self.words) == 1
        # The postings, and the words in them, whose rows are counted to tell what is rare.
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
            (n, reading.form): self.fields[n].form_test(reading.form)
            for parts in self.words
            for n, _, reading in parts
            if reading.form
        }
        self.cells += cells_in(*self.forms.values()).difference(self.cells) if self.forms else ()
        self.cells += [self.boost.cell] if self.boost else []

    def __reduce__(self) -> tuple[Any, ...]:
        return Search, (self.schema, self.text, self.options, self.scope)

    def over(self, schema: Any) -> "Search":
        """Return this search without the fields, or the boost, that a generation lacks."""
        live = [field.path for field in self.fields if field in schema.indexes]
        boost = self.boost and self.boost.cell in schema.packed and self.options.boost
        options = self.options._replace(fields=live, boost=boost or None)
        return Search(schema, self.text, options, self.scope) if live else self

    # The filter.

    def _filter(self) -> Filter:
        fuzzy, prefix, match = self.options[:3]
        if not (fuzzy or prefix) and _PLAIN.fullmatch(self.text) and (node := self._plain()):
            return node
        clauses = parse(self.text, prefix)
        trusted, several = self.options.trusted, _least_terms(clauses) > 1
        pinned = fuzzy and several and match == "all"
        # suggest() counts the readings of short words alone, before it tries them beside the rest.
        short = pinned or (several and trusted is not None)
        each = [one.language.meanings(clauses, fuzzy, short, trusted or ()) for one in self.fields]
        if not (node := self._clauses(clauses, zip(*each, strict=True), False)):
            return NOTHING
        if pinned and self.words and all(any(p.reading.weak for p in own) for own in self.words):
            strong = [p.test for own in self.words for p in own if not p.reading.weak]
            return And([*(node.children if type(node) is And else [node]), any_of(strong)])
        return node

    def _clauses(
        self, clauses: Sequence[SearchClause], terms: Iterator[Any], is_excluded: bool
    ) -> Filter | None:
        """``terms`` gives the meanings of each term in turn."""
        wanted: list[Filter] = []
        unwanted: list[Filter] = []
        for options, negated in clauses:
            nodes = [
                self._clauses(option.clauses, terms, is_excluded or negated)
                if type(option) is Group
                else self._term(next(terms), is_excluded or negated)
                for option in options
            ]
            if found := [node for node in nodes if node]:
                (unwanted if negated else wanted).append(_join(Or, found))
        if wanted and self.options.match == "most" and not is_excluded:
            wanted = [_join(Or, wanted)]
        return _join(And, [*wanted, *map(Not, unwanted)]) if wanted or unwanted else None

    def _plain(self) -> Filter | None:
        """Most queries are a few words that each have one reading. This is quicker for those."""
        if any(field.synonyms or not field.language.stem for field in self.fields):
            return None
        for word in self.text.lower().split():
            parts = []
            for number, field in enumerate(self.fields):
                pattern = (equal_to(field.language.stem(word)),)  # type: ignore[misc]
                form = Form((whole([word]),), ()) if field.language.stems else None
                parts.append(
                    Part(number, Has(field.postings, pattern), Reading(pattern, EXACT, form=form))
                )
            if (key := tuple([part.reading.pattern for part in parts])) not in self._nodes:
                self._nodes[key] = any_of([part.test for part in parts])
                self.words.append(parts)
                self.word_nodes.append(self._nodes[key])
            self.typed.append(self.word_nodes.index(self._nodes[key]))
        wants_all = self.options.match == "all"
        self.is_plain = wants_all and len(self.typed) == len(self.words)
        return _join(And if wants_all else Or, list(self._nodes.values()))

    def _term(self, fields: Sequence[list[Meaning]], negated: bool) -> Filter | None:
        """Each of the term's words may be in any field."""
        found = [[(field, meaning) for meaning in own] for field, own in enumerate(fields) if own]
        if not found:
            return None
        every = Or if self.options.match == "most" and not negated else And
        if len(found) > 1 and len(set(map(len, found))) > 1:  # The analyzers split it differently.
            return Or([every([self._word([one], negated) for one in own]) for own in found])
        return _join(every, [self._word(own, negated) for own in zip(*found, strict=True)])

    def _word(self, meanings: Sequence[tuple[int, Meaning]], negated: bool) -> Filter:
        # A word that is typed twice may have other readings each time, by its neighbours.
        key = negated, *[(field, len(own), *_certain(own)) for field, own in meanings]
        if key not in self._nodes:
            parts = [Part(n, self.fields[n].test(one), one) for n, own in meanings for one in own]
            self._nodes[key] = any_of([part.test for part in parts])
            if not negated:
                self.words.append(parts)
                self.word_nodes.append(self._nodes[key])
                self.is_loose |= any(part.reading.closeness.level < EXACT.level for part in parts)
        if not negated:
            self.typed.append(self.word_nodes.index(self._nodes[key]))
        return self._nodes[key]

    # The rank.

    def prepare(self, segment: LargeSegment) -> None:
        snapshot = segment.snapshot
        for parts in self.words:
            for part in parts:
                part.test.prepare(segment)
        for test in self.forms.values():
            test.prepare(segment)
        for name in () if self.scope else self.totals:
            snapshot.want_total(name)
        for postings, wanted in () if self.scope else self.counted:
            if terms := likely_terms(snapshot, postings, wanted):
                snapshot.want_count(terms)
        if self.boost:
            segment.want_column(self.boost.column)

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
            found.append(sum(map(rows.__getitem__, among(wanted, rows.keys()))))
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

    def weights(self, statistics: Sequence[int]) -> tuple[Weights, list[float]]:
        """Also return how rare each word is."""
        statistics = statistics or [0] * (1 + len(self.totals))
        rows, counts = statistics[0] or 1, iter(statistics[1 + len(self.totals) :])
        having = [_rows_having(parts, counts) for parts in self.words]
        idfs = [_idf(typed or guessed, rows) for typed, guessed in having]
        # One level of closeness outweighs any score.
        most = (K1 + 1) * WHOLE_FIELD * (TOGETHER if self.typed[1:] else 1)
        step = most * sum([f.weight for f in self.fields]) * sum(idfs) if self.is_loose else 0
        weights: Weights = []
        for parts, idf, (typed, guessed) in zip(self.words, idfs, having, strict=True):
            fields: dict[int, list[Weight]] = {}
            for n, test, reading in parts:
                (level, share), average = (
                    reading.closeness,
                    (statistics[1 + n] or USUAL_LENGTH) / rows,
                )
                rarity = idf
                if level < BEGUN.level and not self.is_loose:
                    # No level keeps a mistake down, and "that" must not earn as the rarer "what"
                    # does. But if no row has what was typed, its best correction stands for it.
                    doubted = DOUBT * _idf(typed + guessed, rows)
                    rarity = doubted if typed else idf / ONE_MISTAKE.share
                top = self.fields[n].weight * rarity * (K1 + 1) * share
                tiers = step * level, step * max(0, level - 1)
                form = self.forms[n, reading.form] if reading.form else None
                accented = 1 if reading.form and reading.form.marked else UNTYPED_ACCENTS_SHARE
                weight = Weight(test, top, average, *tiers, reading.derived, n, form, accented)
                fields.setdefault(n, []).append(weight)
            weights.append(list(fields.values()))
        return weights, idfs

    @cached_property
    def arrangements(self) -> dict[int, tuple[list[int], Arrangement]]:
        """By field: the typed words that it can have, and what it must have of them."""
        found = {}
        for field in {part.field for parts in self.words for part in parts}:
            own = {n: [p for p in self.words[n] if p.field == field] for n in self.typed}
            typed = [n for n in self.typed if own[n]]
            length = sum(
                max(len(p.reading.pattern) for p in own[n] if p is own[n][0] or not p.reading.terms)
                for n in typed
            )
            found[field] = typed, Arrangement([[p.test for p in own[n]] for n in typed], length)
        return found

    def narrow(
        self, segment: Segment, rows: Array, statistics: Sequence[int], count: int, descending: bool
    ) -> Steps[Array]:
        """Read the texts of only those rows that may be among the best."""
        if not descending or len(rows) <= count or len(self.typed) < 2:
            return rows
        ranks, in_doubt = yield from self._ranks(segment, rows, statistics, exactly=False)
        size = count
        while True:
            least = np.partition(ranks, -count)[-count]
            if not in_doubt[ranks >= least].any():
                break
            at = in_doubt.nonzero()[0]
            size = min(2 * size, len(at))
            at = np.sort(at.take(np.argpartition(ranks.take(at), -size)[-size:]))
            ranks[at], _ = yield from self._ranks(segment, rows.take(at), statistics, exactly=True)
            in_doubt[at] = False
        best = (ranks >= least).nonzero()[0]
        segment.derived[self] = rows.take(best), ranks.take(best)
        return segment.derived[self][0]  # type: ignore[no-any-return]

    def keys(self, segment: Segment, rows: Array, statistics: Sequence[int]) -> Steps[Array]:
        known = segment.derived.get(self)
        if known and len(known[0]) == len(rows) and (known[0] == rows).all():
            return known[1]  # type: ignore[no-any-return]
        return (yield from self._ranks(segment, rows, statistics, exactly=True))[0]

    def _ranks(
        self, segment: Segment, rows: Array, statistics: Sequence[int], exactly: bool
    ) -> Steps[tuple[Array, Array]]:
        """Unless it is ``exactly``, the rows that the second array flags may rank lower."""
        weights, idfs = self.weights(statistics)
        many = self.options.match == "most" and len(self.words) > 1
        tally = _Tally(rows, self.is_loose, OTHER_FORM_SHARE_OF_MANY if many else OTHER_FORM_SHARE)
        for fields in weights:
            yield from tally.add_word(segment, fields)
        total, in_doubt = np.zeros(len(rows)), np.zeros(len(rows), bool)
        for field, points in sorted(tally.points.items()):
            typed, arrangement = self.arrangements[field]
            found = yield from arrangement.find(segment, rows, exactly)
            shares = _pair_shares([idfs[n] for n in typed], many)
            total += points * arrangement.factors(found, shares, tally.as_typed.get(field))
            in_doubt |= False if found.in_doubt is None else found.in_doubt
        if tally.any_derived:
            tops = [weight.top for fields in weights for own in fields for weight in own]
            scale = DERIVED_CEILING * min(tops) / (sum(tops) * WHOLE_FIELD * TOGETHER or 1)
            total[~self._match_as_typed(tally.underived, len(rows))] *= scale
        if self.boost:
            total *= yield from self.boost.lifts(segment, rows)
        return total if tally.tiers is None else total + tally.tiers, in_doubt

    def _match_as_typed(self, typed: list[list[Any]], count: int) -> Array:
        """Return whether each of some matching rows would match without derived forms too."""
        known = {node: np.zeros(count, bool) for node in self.word_nodes}
        for node, own in zip(self.word_nodes, typed, strict=False):
            for places in own:
                known[node][places] = True

        def holds(node: Filter) -> Array:
            if node in known:
                return known[node]
            if not (isinstance(node, And | Or) and node.children):
                return np.ones(count, bool)
            return reduce(
                np.minimum if type(node) is And else np.maximum, map(holds, node.children)
            )

        return holds(self.filter)

    def top(
        self, reader: Reader, filters: Sequence[Filter], order: Order, count: int
    ) -> Steps[list[Hit] | None]:
        """Let Lua find the best rows that have all of some rare words, in the only field."""
        # Of several partitions, none would know the others' statistics.
        alone = (
            self.is_plain
            and not self.forms
            and len(self.fields) == len(filters) == len(reader.partitions) == 1
        )
        if self.boost or not (alone and filters[0] is self.filter and order[0].descending):
            return None
        (field,), spans = self.fields, [span for _, span in self.counted]
        most = MAX_LOOKED_UP if spans[1:] else MAX_RANKED
        # Postings that the process keeps tell when the call would be wasted.
        kept = [kept_count(reader, Terms(field.postings, (span,))) for span in spans]
        if count > MAX_TOP_K or min(kept) > most or max(kept) > 5 * MAX_RANKED:
            return None
        args = (
            field.postings.name,
            field.total,
            count,
            most,
            *_TOP_K_FACTORS,
            *[word for word, _ in spans],
        )
        if not (reply := (yield from reader.ask(TOP_K, reader.partitions, *args))[0]):
            return None
        statistics, records, *postings = reply
        records, (weights, idfs) = reader.checked(records), self.weights(statistics)
        if not records:
            return []
        arrangement, points, places = self.arrangements[0][1], np.zeros(len(records)), {}
        for ((weight,),), own in zip(weights, postings, strict=True):
            both, where = np.array(own).reshape(-1, 2).T
            if not (counts := both >> LENGTH_BITS).all():  # Lua cannot rank a derived form.
                return None
            earns = earned(weight.top, weight.average, counts, lengths := both & MAX_LENGTH)
            points += np.where(where >= ONLY_ACCENTED, earns * weight.accented_share, earns)
            places[weight.test] = [lengths << 32 | where]
        found = arrangement.by_places(places)
        if found.in_doubt is not None and len(at := found.in_doubt.nonzero()[0]):
            cell = field.postings.reads[0]
            texts = [records[row].split(END)[cell.position] for row in at.tolist()]
            if any(text.startswith(MARK) for text in texts):
                return None
            arrangement.settle(found, at, [{cell: arrangement.occurrences_in(t)} for t in texts])
        ranks = points * arrangement.factors(found, _pair_shares(idfs), None)
        return list(zip(records, ranks.tolist(), strict=True))


class _Tally:
    """What some rows earn by the typed words, before their arrangement counts."""

    def __init__(self, rows: Array, has_tiers: bool, other_form_share: float) -> None:
        self.rows, self.other_form_share = rows, other_form_share
        self.points: dict[int, Array] = {}  # This and the next are by field.
        self.as_typed: dict[int, Array] = {}  # Whether no word is there in another form.
        self.tiers = np.zeros(len(rows)) if has_tiers else None
        # For each word, the places of the rows that have it in a form that is not derived.
        self.underived: list[list[Any]] = []
        self.any_derived = False

    def add_word(self, segment: Segment, fields: list[list[Weight]]) -> Steps[None]:
        rows, closest = self.rows, None if self.tiers is None else np.zeros(len(self.rows))
        self.underived.append([])
        for readings in fields:
            lacking = None  # The places of the rows that have no closer reading.
            for weight in readings:
                some = rows if lacking is None else rows.take(lacking)
                earn = partial(earned, weight.top, weight.average)
                found = yield from weight.test.points(segment, some, earn)
                if not len(found.earned):
                    continue
                places = found.at if lacking is None else lacking[found.at]
                tier = yield from self._add(segment, weight, places, found)
                if closest is not None:
                    closest[places] = np.maximum(closest[places], tier)
                if weight is readings[-1] or len(found.earned) == len(some):
                    break
                (left := np.ones(len(some), bool))[found.at] = False
                lacking = left.nonzero()[0] if lacking is None else narrowed(lacking, left)
        if self.tiers is not None and closest is not None:
            self.tiers += closest

    def _add(self, segment: Segment, weight: Weight, places: Any, found: Points) -> Steps[Any]:
        """Return the tier of each of these rows."""
        points, count, field = found.earned, len(self.rows), weight.field
        tier: Any = weight.tier
        if found.accented is not None:
            points = np.where(found.accented, points * weight.accented_share, points)
        if weight.form:
            has_form = yield from weight.form.mask(segment, self.rows[places])
            points = np.where(has_form, points, points * self.other_form_share)
            self.as_typed.setdefault(field, np.ones(count, bool))[places] &= has_form
        derived = np.ones(len(points), bool) if weight.derived else found.derived
        if derived is None:
            self.underived[-1].append(places)
        else:
            points = np.where(derived, points * DERIVED_SHARE, points)
            tier, self.any_derived = np.where(derived, weight.derived_tier, tier), True
            self.underived[-1].append(np.arange(count)[places][~derived])
        if field not in self.points:
            self.points[field] = np.zeros(count)
        self.points[field][places] += points
        return tier


def _pair_shares(idfs: Sequence[float], of_many: bool = False) -> list[float]:
    """Two neighbours count as much as the commoner of them.

    Where any word will do, a pair is only a share of the whole query, and not of all its pairs.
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


def _least_terms(clauses: Sequence[SearchClause]) -> int:
    """Count the terms that a row must match, if it takes the shortest of each choice."""
    return sum(
        min(_least_terms(each.clauses) if type(each) is Group else 1 for each in options)
        for options, negated in set(clauses)
        if not negated
    )


def _certain(meaning: Meaning) -> list[Pattern]:
    """Return the patterns that have no guess. A guess is equal only to itself."""
    return [one.pattern for one in meaning if set(map(type, one.pattern)) == {tuple}]


def _is_counted(test: Has) -> bool:
    return type(test.pattern[-1]) not in (Half, NearStart)


def _rows_having(parts: Sequence[Part], counts: Iterator[int]) -> tuple[int, int]:
    """Return how many rows have a word as it was typed, and how many with mistakes.

    A word is as common as its commonest reading, and a phrase is as rare as its rarest word.
    """
    typed: dict[int, int] = {}
    guessed: dict[int, int] = {}
    for field, test, reading in parts:
        if _is_counted(test):
            most = typed if reading.closeness.level >= BEGUN.level else guessed
            most[field] = max(most.get(field, 0), min(islice(counts, len(test.pattern))))
    return sum(typed.values()), sum(guessed.values())


def _idf(having: int, rows: int) -> float:
    having = min(having, rows)
    odds = (rows - having + 0.5) / (having + 0.5)
    # A word that half the rows have would otherwise score nothing, or less.
    return max(log(odds), 0.001 * log(1 + odds))


def _join(branch: type[And] | type[Or], nodes: Sequence[Filter]) -> Filter:
    nodes = list(dict.fromkeys(nodes)) if len(nodes) > 1 else nodes
    return nodes[0] if len(nodes) == 1 else branch(nodes)

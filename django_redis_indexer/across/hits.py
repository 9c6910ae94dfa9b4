"""The hits of several models as one lazy sequence."""

from collections import Counter
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import Any, Literal, NamedTuple, Self, overload

from django.db.models import Model
from django.db.models.manager import BaseManager

from ..compat import projections, querysets
from ..indexes.words.ranking import Search
from ..indexes.words.wording import Searchable
from ..query.queryset import RedisQuerySet
from ..query.results import Results
from ..query.spec import count_in_slice
from ..schema.binding import Schema
from ..schema.paths import canonical_path, split_path
from ..storage.steps import Steps, arun, blocking, gather, run
from .scale import share_scale

MAX_WEIGHT = 1e6


def search_across(
    querysets: Iterable[RedisQuerySet[Any]],
    text: str,
    *,
    fuzzy: bool = False,
    prefix: bool = False,
    match: Literal["all", "most"] = "all",
    fields: Iterable[str] | None = None,
    boost: str | None = None,
    near: Mapping[str, Any] | None = None,
    weights: Mapping[type[Model], float] | None = None,
) -> "Hits":
    """Search several models at once. Each hit is an instance with ``search_rank``, best first."""
    if isinstance(querysets, RedisQuerySet | BaseManager):
        raise TypeError("search_across() takes a list of queries. For one, call its search().")
    given, weights = list(map(_checked, querysets)), weights or {}
    for model, weight in weights.items():
        if not (isinstance(model, type) and issubclass(model, Model)):
            raise TypeError(f"The keys of weights are model classes, not {model!r}.")
        if not (isinstance(weight, int | float) and 0 < weight <= MAX_WEIGHT):
            raise ValueError(f"A model's weight is over 0 and at most 1e6, not {weight!r}.")
    schemas = [rows._redis_schema for rows in given]
    parts = []
    for rows, own_fields in zip(given, _fields_of_each(schemas, fields), strict=True):
        # Keep a name that no model has, so that search() rejects it.
        is_unknown = not any(_has_field(schema, boost) for schema in schemas)
        has_boost = is_unknown or _has_field(rows._redis_schema, boost)
        options: dict[str, object] = {
            "fuzzy": fuzzy,
            "prefix": prefix,
            "match": match,
            "fields": own_fields,
        }
        options["boost"] = boost if has_boost else None
        options["near"] = _near_of(rows._redis_schema, schemas, near)
        weight = next((weights[cls] for cls in rows.model.__mro__ if cls in weights), 1)
        if own_fields != []:
            parts.append(_Part(rows, text, options, weight))
            parts[-1].matches()  # Raises now if the options are invalid.
    return Hits(parts, [rows.model for rows in given])


def _checked(given: object) -> RedisQuerySet[Model]:
    rows = given.all() if isinstance(given, BaseManager) else given
    if not isinstance(rows, RedisQuerySet):
        raise TypeError(
            f"search_across() takes redis_objects queries, not a {type(given).__name__}. "
            "Model.redis_objects.wrap() makes one of any QuerySet."
        )
    if not rows._redis_projection.has_instances:
        raise TypeError("search_across() gives instances, so it takes no values() query.")
    return rows


def _has_field(schema: Schema, name: object) -> bool:
    return isinstance(name, str) and bool(
        name in schema.computed or split_path(schema.model, name)[0]
    )


def _near_of(
    schema: Schema, schemas: Sequence[Schema], near: Mapping[str, object] | None
) -> Mapping[str, object] | None:
    """Return ``near`` without the fields that only other models have a vector index on."""
    if not isinstance(near, Mapping):
        return near
    elsewhere = {name for each in schemas for name in each.distances} - schema.distances.keys()
    return {name: vector for name, vector in near.items() if name not in elsewhere}


def _fields_of_each(
    schemas: Sequence[Schema], fields: Iterable[str] | None
) -> Sequence[Iterable[str] | None]:
    """Return each model's share of ``fields``: those that it has a word index on."""

    def has_words(schema: Schema, name: str) -> bool:
        paths = (each.path for each in schema.indexes if isinstance(each, Searchable))
        return canonical_path(schema.model, name) in paths

    names = list(fields) if isinstance(fields, Iterable) and not isinstance(fields, str) else []
    if names and all(type(n) is str and any(has_words(s, n) for s in schemas) for n in names):
        return [[name for name in names if has_words(schema, name)] for schema in schemas]
    return [tuple(names) if names or fields == [] else fields] * len(schemas)


class _Part(NamedTuple):
    rows: RedisQuerySet[Model]
    text: str
    options: Mapping[str, Any]
    weight: float

    def matches(self) -> RedisQuerySet[Model]:
        return self.rows.search(self.text, **self.options)


class Hits:
    """The results of search_across(). Like a QuerySet, they are lazy, and cached once read."""

    ordered = True  # For Paginator.

    def __init__(self, parts: Sequence[_Part], models: Sequence[type[Model]]) -> None:
        self._parts, self._models = parts, models
        self._start = 0
        self._stop: int | None = None
        self._instances: list[Model] | None = None

    def __repr__(self) -> str:
        return f"<Hits in {', '.join(model._meta.label for model in self._models)}>"

    def all(self) -> Self:
        """Return a copy that has read nothing."""
        other = type(self)(self._parts, self._models)
        other._start, other._stop = self._start, self._stop
        return other

    __copy__ = all

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle as a list of the hits. Like pickling a QuerySet, this runs the search."""
        return list, (list(self),)

    @overload
    def __getitem__(self, key: int) -> Model: ...

    @overload
    def __getitem__(self, key: slice) -> Self: ...

    def __getitem__(self, key: int | slice) -> Model | Self:
        if not isinstance(key, int | slice):
            raise TypeError(f"Hits take an integer or a slice, not {key!r}.")
        start, stop = (key.start or 0, key.stop) if isinstance(key, slice) else (key, key + 1)
        if min(start, stop or 0) < 0 or getattr(key, "step", None) not in (None, 1):
            raise ValueError("Hits take no negative index and no step.")
        part = self.all()
        if stop is not None:
            part._stop = min(end for end in (self._stop, self._start + stop) if end is not None)
        part._start = self._start + start
        if self._instances is not None:
            part._instances = self._instances[start:stop]
        return part if isinstance(key, slice) else list(part)[0]  # noqa: RUF015

    def __iter__(self) -> Iterator[Model]:
        return iter(run(self._fetch()))

    async def __aiter__(self) -> AsyncIterator[Model]:
        for instance in await arun(self._fetch()):
            yield instance

    def __len__(self) -> int:
        return len(run(self._fetch()))

    def first(self) -> Model | None:
        return next(iter(self[:1]), None)

    async def afirst(self) -> Model | None:
        return next(iter(await arun(self[:1]._fetch())), None)

    def count(self) -> int:
        return run(self._count())

    async def acount(self) -> int:
        return await arun(self._count())

    def exists(self) -> bool:
        return self.count() > 0

    async def aexists(self) -> bool:
        return await self.acount() > 0

    def counts(self) -> dict[type[Model], int]:
        """Return how many hits each model has."""
        return run(self._counts())

    async def acounts(self) -> dict[type[Model], int]:
        return await arun(self._counts())

    def _counts(self) -> Steps[dict[type[Model], int]]:
        if self._start or self._stop is not None:
            raise TypeError("Cannot count each model's hits once a slice has been taken.")
        totals = Counter(dict.fromkeys(self._models, 0))
        for part, count in zip(self._parts, (yield from self._count_each()), strict=True):
            totals[part.rows.model] += count
        return dict(totals)

    def _count_each(self) -> Steps[list[int]]:
        def count(rows: RedisQuerySet[Model]) -> Steps[int]:
            return rows._redis_count() if rows._redis_overrides_nothing else blocking(rows.count)

        return gather([count(part.matches()) for part in self._parts], whole_reads=True)

    def _count(self) -> Steps[int]:
        if self._instances is not None:
            return len(self._instances)
        total = sum((yield from self._count_each()))
        return count_in_slice(total, self._start, self._stop)

    def _fetch(self) -> Steps[list[Model]]:
        if self._instances is None:
            is_empty = self._stop is not None and self._start >= self._stop
            self._instances = [] if is_empty else (yield from self._read())
        return self._instances

    def _read(self) -> Steps[list[Model]]:
        """Merge each model's top hits, and make instances only for those on the page."""
        matches = [part.matches() for part in self._parts]
        scores: list[Any] = [rows._redis_score(Search.name) for rows in matches]
        unsearched = [part.rows for part in self._parts]
        yield from share_scale(unsearched, scores, [part.weight for part in self._parts])
        best = [_TopHits(rows[: self._stop]) for rows in matches]
        ranks = yield from gather([each.ranks() for each in best], whole_reads=True)
        # The sort is stable, so ties keep the order of the models, and then each model's own order.
        merged = sorted(
            ((rank, n, at) for n, own in enumerate(ranks) for at, rank in enumerate(own)),
            key=lambda hit: -hit[0],
        )[self._start : self._stop]
        found = yield from gather(
            [each.instances([at for _, m, at in merged if m == n]) for n, each in enumerate(best)]
        )
        return sorted(chain(*found), key=lambda instance: -getattr(instance, Search.name))


class _TopHits:
    """One model's first hits. If SQL has answered, they are instances already."""

    def __init__(self, rows: RedisQuerySet[Model]) -> None:
        self.rows, self.results = rows, Results(rows)
        self.found: list[Any] = []
        self.is_loaded = querysets.may_hide_rows_on_fetch(rows._redis_own_class)

    def ranks(self) -> Steps[list[float]]:
        results = self.results
        if self.is_loaded:
            self.found = yield partial(list, self.rows)
        else:
            self.found = yield from results.answer("fetch", results.hits, projections.fetch)
        if self.is_loaded or results.source == "sql":
            return [getattr(instance, Search.name) for instance in self.found]
        at = 1 + [score.name for score in results.scores].index(Search.name)
        return [hit[at] for hit in self.found]

    def instances(self, places: Sequence[int]) -> Steps[list[Model]]:
        chosen = [self.found[at] for at in places]
        if self.is_loaded or not chosen:
            return chosen
        return (yield from self.rows._redis_finish(self.results, chosen))

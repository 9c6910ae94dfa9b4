"""suggest(): count the words of a fuzzy search's matches, so that hidden rows have no say."""

from collections.abc import Iterable, Iterator
from typing import Any

from django.db import connections

from ..indexes.base import Cells
from ..indexes.search import Options, Search
from ..indexes.suggestions import Tally, corrected, tally_of
from ..storage.batching import batches
from ..storage.encoding import END
from ..storage.steps import Steps
from ..sync.mirror import mirror_of
from ..sync.replicas import primary_of
from .evaluation import Evaluation
from .redis import searching
from .redis.planner import Plan
from .redis.reader import Reader
from .spec import Spec


def suggestion(rows: Any, text: str, fields: Iterable[str] | None) -> Steps[str | None]:
    """Go by the rows that have all the words, which tell "new york" from "new yak", if any do."""
    if rows._redis_is_sliced:
        raise TypeError("Cannot suggest once a slice has been taken.")
    search = rows._redis_search(text, Options(fuzzy=True, fields=fields))
    if not any(part.reading.terms for parts in search.words for part in parts):
        return None
    search, tally = yield from _tallied(rows, search)
    if len(search.words) > 1 and not tally:
        any_word = Search(search.schema, text, search.options._replace(match="most"))
        search, tally = yield from _tallied(rows, any_word)
    return corrected(search, tally)


def _tallied(rows: Any, search: Search) -> Steps[tuple[Search, Tally]]:
    def from_redis(reader: Reader, spec: Spec) -> Steps[tuple[Search, Tally]]:
        live = next(each for each in spec.measures if isinstance(each, Search))
        return live, (yield from searching.tally(reader, Plan(spec.schema, spec.filters), live))

    def from_sql(matches: Any) -> tuple[Search, Tally]:
        return search, tally_of(search, _cells(search, matches))

    matches = rows.filter()._redis_measured(search, descending=True)
    return Evaluation(matches).summary("suggest", from_redis, from_sql)


def _cells(search: Search, matches: Any) -> Iterator[Cells]:
    schema = search.schema
    ids = [schema.key.id_for(pk) for pk in matches.order_by().values_list("pk", flat=True)]
    connection = connections[primary_of(schema, matches.db)]
    loader = mirror_of(schema, connection.alias).loader(connection)
    for batch in batches(ids, 400):
        yield from (record.split(END) for record in loader.records(connection, batch).values())

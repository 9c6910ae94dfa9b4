"""suggest(): count the words of a fuzzy search's matches, so that hidden rows have no say."""

from collections.abc import Iterable, Iterator
from typing import Any

from django.db import connections

from ..schema.structures import Cells
from ..search.ranking import Options, Search
from ..search.suggestions import WordCounts, corrected, offers, words_counted
from ..storage.batching import batches
from ..storage.encoding import END
from ..storage.steps import Steps
from ..sync.handle import handle_of
from ..sync.replicas import primary_of
from .compat import choices, queries, querysets
from .evaluation import Evaluation
from .redis import searching
from .redis.planner import Plan
from .redis.reader import Reader
from .spec import Spec


def without_chosen_search(rows: Any) -> tuple[Any, Search] | None:
    """Return the rows that a visitor's search looked through, and that search, if both are known.

    A slice from the start only shortens the list of matches. Any other hides the best of them.
    """
    rows = rows.all()
    searches = [mark for mark in choices.chosen_marks(rows) if isinstance(mark, Search)]
    if not searches or rows.query.combinator or queries.outline(rows.query).start:
        return None
    return choices.without_mark(rows, searches[-1]), searches[-1]


def suggestion(
    rows: Any, text: str, fields: Iterable[str] | None, prefix: bool
) -> Steps[str | None]:
    """Judge each word by all the rows that have it, and then choose by those that have the rest.

    The first step keeps "red coat" from becoming "red boat". The second tells "new york" from
    "new yak".
    """
    if rows._redis_is_sliced:
        raise TypeError("Cannot suggest once a slice has been taken.")
    search = rows._redis_search(text, Options(True, prefix, "most", fields, trusted=frozenset()))
    typed = {t.text for parts in search.words for part in parts for t in part.reading.terms}
    if not typed:
        return None
    found = offers(*(yield from _counted(rows, search)))
    if found and len(search.words) > 1:
        trusted = frozenset(typed.difference(*(offer.typed for offer in found)))
        every_word = Search(
            search.schema, text, search.options._replace(match="all", trusted=trusted)
        )
        every_word, counts = yield from _counted(rows, every_word)
        if +counts:
            likely = {(offer.typed, offer.words) for offer in found}
            found = [one for one in offers(every_word, counts) if (one.typed, one.words) in likely]
        else:
            found = [offer for offer in found if offer.stands_alone]
    return corrected(text, found)


def _counted(rows: Any, search: Search) -> Steps[tuple[Search, WordCounts]]:
    def from_redis(reader: Reader, spec: Spec) -> Steps[tuple[Search, WordCounts]]:
        live = next(each for each in spec.scores if isinstance(each, Search))
        return live, (
            yield from searching.count_words(reader, Plan(spec.schema, spec.filters), live)
        )

    def from_sql(matches: Any) -> tuple[Search, WordCounts]:
        return search, words_counted(search, _cells(search, matches))

    matches = rows.filter()._redis_scored(search, descending=True)
    own_rules = querysets.hides_rows_late(matches._redis_own_class)
    return Evaluation(matches, False).answer("suggest", None if own_rules else from_redis, from_sql)


def _cells(search: Search, matches: Any) -> Iterator[Cells]:
    schema = search.schema
    ids = [schema.key.id_for(pk) for pk in matches.order_by().values_list("pk", flat=True)]
    connection = connections[primary_of(schema, matches.db)]
    loader = handle_of(schema, connection.alias).loader(connection)
    for batch in batches(ids, 400):
        yield from (record.split(END) for record in loader.records(connection, batch).values())

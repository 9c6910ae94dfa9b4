"""The classes that modelsearch calls."""

from contextlib import suppress
from functools import partial
from typing import Any

from django.db import Error, connections, router, transaction
from django.db.models import Count, F, Model, Value
from modelsearch.backends import base

from ...compat import queries
from ...db.connections import in_test_case, in_transaction
from ...exceptions import IndexUnavailable
from ...query.queryset import RedisQuerySet
from ...sync import live
from ...sync.catchup import CatchUp
from ...sync.handle import IndexHandle, handle_of
from ...sync.rebuild import rebuild
from .families import AUTOCOMPLETE, IS_INDEXED, MANAGER, Family, declare, family_of
from .queries import has_negation, matching


class SearchCompiler(base.BaseSearchQueryCompiler):
    DEFAULT_OPERATOR = "and"  # As with the database backends.
    HANDLES_ORDER_BY_EXPRESSIONS = True
    is_autocomplete = False

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.family = family_of(self.queryset.model)
        self._rows: RedisQuerySet[Any] | None = None
        self.is_ranked = False

    def rows(self) -> RedisQuerySet[Any]:
        """Return the matches in order. The count and each page start from the same query."""
        if self._rows is None:
            self._rows = self._compile()
        return self._rows

    def _compile(self) -> RedisQuerySet[Any]:
        given = self.queryset.all()
        # A site cannot add to these indexes, so SQL tests what they lack, with no warning.
        given.query.lenient = True
        every = getattr(given.model, MANAGER).wrap(given)
        rows = matching(every, self.query, self._word_indexes(), self.is_autocomplete)
        self.is_ranked = "search_rank" in queries.annotations(rows.query)
        # A row that is not to be indexed has no words, so only a negation could match it.
        if self.is_ranked and self.family.partly_indexed and has_negation(self.query):
            rows = rows.filter(**{IS_INDEXED: True})
        if self.is_ranked and not self.order_by_relevance:
            asked = queries.outline(self.queryset.query)
            rows = rows.order_by(*asked.order_by or ["-pk"])
            return rows.reverse() if asked.reverse else rows
        return rows

    def _word_indexes(self) -> list[str]:
        if self.is_autocomplete and not self.fields:
            return [AUTOCOMPLETE] if AUTOCOMPLETE in self.family.texts else []
        return self.family.word_indexes(self.queryset.model, self.fields)


class AutocompleteCompiler(SearchCompiler):
    is_autocomplete = True


class SearchResults(base.BaseSearchResults):
    supports_facet = True

    def _do_search(self) -> list[Any]:
        rows = self.query_compiler.rows()
        if self._score_field:
            score = F("search_rank") if self.query_compiler.is_ranked else Value(0.0)
            rows = rows.annotate(**{self._score_field: score})
        return list(rows[self.start : self.stop])

    def _do_count(self) -> int:
        total: int = self.query_compiler.rows().count()
        return max(0, (total if self.stop is None else min(total, self.stop)) - int(self.start))

    def facet(self, field_name: str) -> dict[Any, int]:
        compiler = self.query_compiler
        if (field := compiler._get_filterable_field(field_name)) is None:
            raise base.FilterFieldError(
                f'Cannot facet search results with field "{field_name}". Please add '
                f'index.FilterField("{field_name}") to {self.model.__name__}.search_fields.',
                field_name=field_name,
            )
        rows: RedisQuerySet[Any] = compiler.rows()
        if field.field_name in compiler.family.filters:
            return rows.facets(field_name)[field_name]
        groups = rows.to_queryset().order_by().values_list(field_name)
        return dict(groups.annotate(_count=Count("pk", distinct=True)).order_by("-_count"))


class FamilyIndex(base.BaseIndex):
    """Triggers follow every write, so there is little to do when an item is added or deleted."""

    def __init__(self, backend: "SearchBackend", family: Family | None) -> None:
        super().__init__(backend)
        self.family = family

    def get_key(self) -> str:
        return self.family.root._meta.label if self.family else ""

    __str__ = get_key

    def add_item(self, item: Model) -> None:
        """A method may read rows that no trigger watches, so a save calls it again."""
        if self.family and type(item) in self.family.with_methods:
            alias = router.db_for_write(type(item), instance=item)
            handle = handle_of(getattr(self.family.root, MANAGER)._redis_schema, alias)
            transaction.on_commit(partial(_compute_again, handle, item.pk), alias)


def _compute_again(handle: IndexHandle, pk: object) -> None:
    connection = connections[handle.alias]
    if in_transaction(connection):  # A test has run the callback.
        return
    with suppress(IndexUnavailable, Error):  # The save's own sync has reported that.
        generation = handle.known or live.find(handle, connection)
        if generation.schema:
            work = CatchUp(handle, connection, generation)
            work.writer.name, work.writer.if_outdated = "", None
            work.sync([handle.schema.key.id_for(pk)])


class Rebuilder:
    def __init__(self, index: FamilyIndex) -> None:
        self.index = index

    def start(self) -> FamilyIndex:
        return self.index

    def finish(self) -> None:
        assert self.index.family
        root = self.index.family.root
        alias = router.db_for_write(root)
        # Redis sees only committed rows. In a TestCase, the database answers in its place.
        if not in_test_case(connections[alias]):
            handle = handle_of(getattr(root, MANAGER)._redis_schema, alias)
            transaction.on_commit(partial(rebuild, handle), alias)


class SearchBackend(base.BaseSearchBackend):
    query_compiler_class = SearchCompiler
    autocomplete_query_compiler_class = AutocompleteCompiler
    results_class = SearchResults
    rebuilder_class = Rebuilder

    def __init__(self, params: dict[str, Any]) -> None:
        super().__init__(params)
        declare(params)

    def get_index_for_model(self, model: type[Model]) -> FamilyIndex:
        return FamilyIndex(self, family_of(model) if base.class_is_indexed(model) else None)

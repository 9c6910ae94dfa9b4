"""Search from Redis for a ModelAdmin and its autocomplete widgets."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from django.core import checks
from django.core.exceptions import FieldError, ImproperlyConfigured, ValidationError
from django.db.models import Q
from django.http import HttpRequest
from django.utils.text import smart_split, unescape_string_literal

from ...exceptions import NotIndexed, QueryTooLarge
from ...indexes.columns import canonical_path, split_path
from ...indexes.schema import Schema
from ...manager import BoundManager
from ...query.keysets import key_in, known
from ...query.lookups import find_answer
from ...query.queryset import RedisQuerySet

_PREFIXES = {"^": ("istartswith",), "=": ("iexact", "exact"), "@": ("contains_word",)}
_UNPREFIXED = ("icontains", "autocomplete", "contains_word", "istartswith", "exact")


class RedisSearchMixin:
    """Answers a ModelAdmin's ``search_fields`` from Redis, within what get_queryset() allows."""

    model: Any
    redis_manager = "redis_objects"

    def get_redis_matches(
        self, request: HttpRequest, rows: RedisQuerySet[Any], search_term: str
    ) -> RedisQuerySet[Any]:
        """Keep the rows in which each term matches one of the search fields."""
        fields = self.get_search_fields(request)  # type: ignore[attr-defined]
        lookups = [_lookup_for(rows._spec.schema, str(field)) for field in fields]
        return rows.filter(*(_any_of(rows, lookups, term) for term in _terms(search_term)))

    def get_search_results(
        self, request: HttpRequest, queryset: Any, search_term: str
    ) -> tuple[Any, bool]:
        if not search_term.strip():
            return queryset, False
        rows = getattr(self.model, self.redis_manager).using(queryset._db)
        matches = self.get_redis_matches(request, rows, search_term)
        if isinstance(queryset, RedisQuerySet):
            return queryset & matches, False
        if _is_for_widget(request) and _is_whole_table(queryset.query):
            with suppress(NotIndexed):
                return _ordered_like(queryset, matches), False
        # The change list, its filters and its actions may do whatever SQL can.
        schema = matches._spec.schema
        ids = [schema.key.id_for(pk) for pk in matches.order_by().values_list("pk", flat=True)]
        return queryset.filter(key_in(schema, partial(known, ids))), False

    def check(self, **kwargs: Any) -> list[checks.CheckMessage]:
        found = list(super().check(**kwargs))  # type: ignore[misc]
        for problem in self._search_problems():
            found.append(checks.Error(problem, obj=type(self), id="django_redis_indexer.E200"))
        return found

    def _search_problems(self) -> Iterator[str]:
        try:
            manager = getattr(self.model, self.redis_manager, None)
        except ImproperlyConfigured:
            return  # The model's own check reports it.
        if not isinstance(manager, BoundManager):
            yield f"{self.model.__name__} has no RedisManager named {self.redis_manager!r}."
        elif type(self).get_redis_matches is RedisSearchMixin.get_redis_matches:
            for field in self.search_fields or ():  # type: ignore[attr-defined]
                try:
                    _lookup_for(manager.schema, str(field))
                except FieldError as error:
                    yield f"search_fields has {field!r}. {error}"


def _lookup_for(schema: Schema, search_field: str) -> str:
    """Return the first lookup that suits the field's prefix and that an index answers."""
    prefixed = _PREFIXES.get(search_field[:1])
    name = search_field[1:] if prefixed else search_field
    path, lookups = canonical_path(schema.model, name), prefixed or _UNPREFIXED
    column, answered = schema.columns.get(path), schema.lookups.get(path, {})
    is_text = column is not None and column.codec.kind == "text"
    for lookup in lookups:
        if lookup in answered and not (is_text and lookup == "exact"):  # Which minds case.
            return f"{name}__{lookup}"
    has_lookup = not answered and split_path(schema.model, name)[1]
    key = name if has_lookup else f"{name}__{lookups[0]}"
    find_answer(schema, key)  # Or else it names the index to add.
    return key


def _terms(text: str) -> Iterator[str]:
    for term in smart_split(text):
        quoted = len(term) > 1 and term[0] in "\"'" and term[0] == term[-1]
        yield unescape_string_literal(term) if quoted else term


def _any_of(rows: RedisQuerySet[Any], lookups: list[str], term: str) -> Q:
    usable = [(lookup, term) for lookup in lookups if _accepts(rows, lookup, term)]
    return Q(*usable, _connector=Q.OR) if usable else Q(pk__in=[])


def _accepts(rows: RedisQuerySet[Any], lookup: str, term: str) -> bool:
    """A word cannot be compared with a number or a date."""
    try:
        rows.filter((lookup, term))
    except QueryTooLarge:
        raise
    except (ValueError, ValidationError):
        return False
    return True


def _is_for_widget(request: HttpRequest) -> bool:
    return request.resolver_match is not None and request.resolver_match.url_name == "autocomplete"


def _is_whole_table(query: Any) -> bool:
    changes = query.where, query.annotations, query.extra, query.select_related, query.combinator
    return not any(changes) and not query.is_sliced and len(query.alias_map) <= 1


def _ordered_like(queryset: Any, matches: RedisQuerySet[Any]) -> RedisQuerySet[Any]:
    if stated := queryset.query.order_by:
        matches = matches.order_by(*stated)
    elif not matches.ordered:
        matches = matches.order_by("pk")
    return matches if queryset.query.standard_ordering else matches.reverse()

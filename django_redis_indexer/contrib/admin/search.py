"""Search from Redis for a ModelAdmin and its autocomplete widgets."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from copy import copy
from typing import Any, TypeVar

from django.contrib.admin import ModelAdmin
from django.contrib.admin.views.main import SEARCH_VAR, ChangeList
from django.core import checks
from django.core.exceptions import FieldError, ImproperlyConfigured, ValidationError
from django.db.models import Model, Q, QuerySet
from django.http import HttpRequest, HttpResponse
from django.utils.html import format_html
from django.utils.text import smart_split, unescape_string_literal

from ...compat import queries, querysets
from ...exceptions import NotIndexed, QueryTooLarge
from ...indexes.words.ranking import Search
from ...indexes.words.wording import Options
from ...manager import BoundManager
from ...query.advice import advise, advise_own_lookup
from ...query.creation import adopt
from ...query.evaluation import Evaluation
from ...query.fallback import OnlySQL
from ...query.lookups import MAX_LOOKUPS, resolve
from ...query.queryset import RedisQuerySet
from ...query.sql.keysets import key_in
from ...schema.binding import Schema
from ...schema.paths import canonical_path, split_path
from ...text.analysis import analyze
from ..search_fields import within_search_fields, word_fields

M = TypeVar("M", bound=Model)

_PREFIXES = {"^": ("istartswith",), "=": ("iexact", "exact"), "@": ("contains_word",)}
_UNPREFIXED = ("icontains", "autocomplete", "contains_word", "istartswith", "exact")
_PHRASES = {
    **dict.fromkeys(("contains_word", "contains_any_word"), "contains_phrase"),
    "autocomplete": "autocomplete_phrase",
}
# Set on a copy of the request, to learn which rows a change list would show if all of them matched.
_MATCHES_ALL = "_redis_matches_all"


class RedisSearchMixin:
    """Answers a ModelAdmin's ``search_fields`` from Redis, within what get_queryset() allows."""

    model: type[Any]
    redis_manager = "redis_objects"
    # If set, the admin uses search() with these options.
    search_options: Mapping[str, Any] | None = None
    search_suggest = False  # Whether a search that finds nothing says "Did you mean".

    def get_redis_matches(
        self, request: HttpRequest, rows: RedisQuerySet[M], search_term: str
    ) -> RedisQuerySet[M]:
        """Keep the rows in which each term matches one of the search fields."""
        if hasattr(request, _MATCHES_ALL):
            return rows
        fields = self.get_search_fields(request)  # type: ignore[attr-defined]
        if self.search_options is not None:
            return rows.search(search_term, **self._options_for(fields))
        lookups = [_lookup_for(rows._redis_schema, str(field)) for field in fields]
        terms = list(_terms(search_term))
        # Checked before each term is tried against each field.
        if len(terms) * len(lookups) > MAX_LOOKUPS:
            limit = MAX_LOOKUPS // len(lookups)
            raise QueryTooLarge(f"The search has {len(terms)} words, and the limit is {limit}.")
        # A word index ignores a term such as "&", so only the other terms are used.
        if any(lookup.rpartition("__")[2] in _PHRASES for lookup in lookups):
            terms = [term for term in terms if analyze(term)] or terms
        return rows.filter(*(_any_of(rows, lookups, term) for term in terms))

    def get_search_results(
        self, request: HttpRequest, queryset: QuerySet[M], search_term: str
    ) -> tuple[QuerySet[M], bool]:
        if not (search_term.strip() and self.get_search_fields(request)):  # type: ignore[attr-defined]
            return queryset, False
        if isinstance(queryset, RedisQuerySet) and queryset._redis_schema is self._schema():
            return self.get_redis_matches(request, queryset, search_term), False
        schema = self._schema()
        if hasattr(request, _MATCHES_ALL):
            return self.get_redis_matches(request, adopt(queryset, schema), search_term), False
        if _is_for_widget(request):
            with suppress(NotIndexed, OnlySQL):
                matches = self.get_redis_matches(request, adopt(queryset, schema), search_term)
                if stated := queries.outline(queryset.query).order_by:
                    matches = matches.order_by(*stated)
                matches = matches if matches.ordered else matches.order_by("pk")
                Evaluation(matches).read_spec()
                return matches, False
        # The change list, its filters and its actions need a plain SQL QuerySet. The list may also
        # show rows that the default manager hides, so the search covers every row.
        every = adopt(querysets.every_row_like(queryset), schema)
        matches = self.get_redis_matches(request, every, search_term)
        keys = matches.order_by().values_list("pk", flat=True)
        if request.method == "POST":  # An action must find the rows that match when it runs.
            return queryset.filter(pk__in=keys), False
        return queryset.filter(key_in(schema, [schema.key.id_for(pk) for pk in keys])), False

    def changelist_view(
        self, request: HttpRequest, *args: object, **kwargs: object
    ) -> HttpResponse:
        response: HttpResponse = super().changelist_view(request, *args, **kwargs)  # type: ignore[misc]
        listed = (getattr(response, "context_data", None) or {}).get("cl")
        if self.search_suggest and listed and listed.query and not listed.result_count:
            with suppress(NotIndexed):  # With STRICT, for a filter that no index answers.
                if text := self._suggestion(request, listed):
                    link = listed.get_query_string({SEARCH_VAR: text})
                    message = format_html('Did you mean <a href="{}">{}</a>?', link, text)
                    self.message_user(request, message)  # type: ignore[attr-defined]
        return response

    def _suggestion(self, request: HttpRequest, listed: ChangeList) -> str | None:
        """Offer only words of the fields that were searched, in the rows that were searched."""
        schema, fields = self._schema(), self.get_search_fields(request)  # type: ignore[attr-defined]
        if not word_fields(schema, fields):
            return None
        options = self._options_for(fields)
        request = copy(request)
        setattr(request, _MATCHES_ALL, True)
        rows = adopt(copy(listed).get_queryset(request), schema)
        prefix = options.get("prefix", False)
        return rows.suggest(listed.query, prefix=prefix, fields=options["fields"])

    def _options_for(self, search_fields: Iterable[str]) -> dict[str, Any]:
        return within_search_fields(self._schema(), self.search_options or {}, search_fields, self)

    def _schema(self) -> Schema:
        return getattr(self.model, self.redis_manager)._redis_schema  # type: ignore[no-any-return]

    def check(self, **kwargs: object) -> list[checks.CheckMessage]:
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
            return
        fields = self.search_fields  # type: ignore[attr-defined]
        is_fixed = type(self).get_search_fields is ModelAdmin.get_search_fields  # type: ignore[attr-defined]
        is_usual = type(self).get_redis_matches is RedisSearchMixin.get_redis_matches
        if self.search_options is not None:
            try:
                Search(manager._redis_schema, "", Options(**self.search_options))
            except (FieldError, TypeError, ValueError) as error:
                yield f"search_options cannot be used. {error}"
                return
        elif is_usual:
            for field in fields or ():
                try:
                    _lookup_for(manager._redis_schema, str(field))
                except FieldError as error:
                    yield f"search_fields has {field!r}. {error}"
        needs_words = self.search_suggest or self.search_options is not None
        if needs_words and fields and is_fixed and is_usual:
            try:
                self._options_for(fields)
            except ImproperlyConfigured as error:
                yield str(error)


def _lookup_for(schema: Schema, search_field: str) -> str:
    """Return the first lookup that suits the field's prefix and that an index answers."""
    prefixed = _PREFIXES.get(search_field[:1])
    name = search_field[1:] if prefixed else search_field
    path, lookups = canonical_path(schema.model, name), prefixed or _UNPREFIXED
    column, answered = schema.columns.get(path), schema.lookups.get(path, {})
    is_text = column is not None and column.codec.kind == "text"
    for lookup in lookups:
        # ``exact`` is case-sensitive.
        if lookup in answered and not (is_text and lookup == "exact"):
            return f"{name}__{lookup}"
    has_lookup = not answered and split_path(schema.model, name)[1]
    key = name if has_lookup else f"{name}__{lookups[0]}"
    if resolve(schema, key) is None:
        path, _, lookup = key.rpartition("__")
        if not (advice := advise_own_lookup(schema, key)):
            QuerySet(schema.model).values(name)  # Raises the ORM's error for a wrong name.
        raise NotIndexed(advice or advise(schema, path, lookup))
    return key


def _terms(text: str) -> Iterator[str]:
    for term in smart_split(text):
        quoted = len(term) > 1 and term[0] in "\"'" and term[0] == term[-1]
        yield unescape_string_literal(term) if quoted else term


def _any_of(rows: RedisQuerySet[Any], lookups: list[str], term: str) -> Q:
    if len(term.split()) > 1:  # It was in quotes.
        parts = (lookup.rpartition("__") for lookup in lookups)
        lookups = [f"{path}__{_PHRASES.get(name, name)}" for path, _, name in parts]
    usable = [(lookup, term) for lookup in lookups if _accepts(rows, lookup, term)]
    return Q(*usable, _connector=Q.OR) if usable else Q(pk__in=[])


def _accepts(rows: RedisQuerySet[Any], lookup: str, term: str) -> bool:
    """Tell whether the term is valid for the lookup. A word is not, for a number or a date."""
    try:
        rows.filter((lookup, term))
    except QueryTooLarge:
        raise
    except (ValueError, ValidationError):
        return False
    return True


def _is_for_widget(request: HttpRequest) -> bool:
    return request.resolver_match is not None and request.resolver_match.url_name == "autocomplete"

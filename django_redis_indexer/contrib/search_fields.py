"""Restrict search() and suggest() to the ``search_fields`` of a view or an admin."""

from collections.abc import Iterable, Mapping
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.db.models import Model, QuerySet

from ..compat import choices, queries
from ..indexes.words.ranking import Search
from ..indexes.words.wording import Searchable
from ..query.clauses import is_lookup_on
from ..schema.binding import Schema


def word_fields(schema: Schema, search_fields: Iterable[str]) -> list[str]:
    """Return those of the fields that have a WordIndex, without their prefixes and lookups."""
    paths = [index.path for index in schema.indexes if isinstance(index, Searchable)]
    return _among(schema, paths, search_fields)


def within_search_fields(
    schema: Schema, options: Mapping[str, Any], search_fields: Iterable[str], owner: object
) -> dict[str, Any]:
    """Return the options of search(), with ``fields`` narrowed to the ``search_fields``."""
    names, asked = list(map(str, search_fields)), options.get("fields")
    if isinstance(asked, str):
        return dict(options)  # search() rejects a string.
    if fields := word_fields(schema, names) if asked is None else _among(schema, asked, names):
        return {**options, "fields": fields}
    problem = f"{type(owner).__name__} has no words to search: none of its search_fields, {names},"
    if asked is None:
        raise ImproperlyConfigured(f"{problem} has a WordIndex on {schema.model._meta.label}.")
    raise ImproperlyConfigured(f"{problem} is among the fields of its search_options, {asked}.")


def _among(schema: Schema, paths: Iterable[str], search_fields: Iterable[str]) -> list[str]:
    keys = [str(field).lstrip("^=@$") for field in search_fields]
    return [path for path in paths if any(is_lookup_on(schema.model, key, path) for key in keys)]


def without_chosen_search(rows: QuerySet[Model]) -> tuple[QuerySet[Model], Search] | None:
    """Return the rows that a visitor's search looked through, and that search, if both are known.

    A slice from the start only shortens the matches. Any other slice hides the best matches, and so
    gives None.
    """
    rows = rows.all()
    searches = [mark for mark in choices.chosen_marks(rows) if isinstance(mark, Search)]
    if not searches or queries.is_combined(rows.query) or queries.outline(rows.query).start:
        return None
    return choices.without_mark(rows, searches[-1]), searches[-1]

"""The errors that callers may want to catch."""

from django.core.exceptions import BadRequest, FieldError


class NotIndexed(FieldError):
    """No declared index answers this filter or ordering."""


class IndexUnavailable(Exception):
    """Redis cannot answer now, and the database may not or cannot answer in its place."""


class QueryTooLarge(BadRequest, ValueError):
    """A query is past one of the stated limits. Uncaught in a view, it gives a 400."""

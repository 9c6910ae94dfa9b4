"""Template filters, loaded with ``{% load redis_indexer %}``."""

from django import template
from django.utils.safestring import SafeString

from django_redis_indexer.text.highlight import highlight

register = template.Library()


@register.filter(name="highlight")
def highlight_filter(text: object, query: object) -> SafeString:
    """``{{ text|highlight:query }}``: an escaped snippet with the matches in ``<mark>``."""
    return highlight(_as_text(text), _as_text(query))


def _as_text(value: object) -> str:
    return "" if value is None else str(value)

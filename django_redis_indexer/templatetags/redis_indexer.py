"""Template tags and filters, loaded with ``{% load redis_indexer %}``."""

from typing import Any

from django import template
from django.utils.safestring import SafeString

from ..text.highlight import highlight

register = template.Library()


@register.simple_tag(name="highlight")
def highlight_tag(text: object, query: object, **options: Any) -> SafeString:
    """``{% highlight text query fuzzy=True %}``: an escaped snippet with matches in ``<mark>``."""
    return highlight(_as_text(text), _as_text(query), **options)


@register.filter(name="highlight")
def highlight_filter(text: object, query: object) -> SafeString:
    """``{{ text|highlight:query }}``: the same with no options."""
    return highlight_tag(text, query)


def _as_text(value: object) -> str:
    return "" if value is None else str(value)

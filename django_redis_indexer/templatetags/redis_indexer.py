"""Template tags and filters, loaded with ``{% load redis_indexer %}``."""

from typing import TypedDict, Unpack

from django import template
from django.utils.safestring import SafeString

from ..text.analysis import Analyzer
from ..text.highlight import highlight
from ..text.variants import Synonyms

register = template.Library()


class HighlightOptions(TypedDict, total=False):
    """The keyword arguments of highlight()."""

    length: int | None
    language: str | None
    analyzer: Analyzer | None
    synonyms: Synonyms
    html: bool
    fuzzy: bool
    prefix: bool


@register.simple_tag(name="highlight")
def highlight_tag(text: object, query: object, **options: Unpack[HighlightOptions]) -> SafeString:
    """``{% highlight text query fuzzy=True %}``: an escaped snippet with matches in ``<mark>``."""
    return highlight(_as_text(text), _as_text(query), **options)


@register.filter(name="highlight")
def highlight_filter(text: object, query: object) -> SafeString:
    """``{{ text|highlight:query }}``: the same with no options."""
    return highlight_tag(text, query)


def _as_text(value: object) -> str:
    return "" if value is None else str(value)

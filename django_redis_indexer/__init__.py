"""Redis secondary indexes for Django models."""

from .exceptions import IndexUnavailable, NotIndexed, QueryTooLarge
from .indexes.autocomplete import AutocompleteIndex
from .indexes.geo import GeoIndex
from .indexes.interval import IntervalIndex
from .indexes.lex import LexIndex
from .indexes.score import ScoreIndex
from .indexes.set import SetIndex
from .indexes.word import WordIndex
from .manager import RedisManager
from .query.facets import Facet
from .query.queryset import RedisQuerySet
from .storage.geometry import Box, Point
from .sync.capture import deferred_sync
from .text.highlight import highlight

__all__ = [
    "AutocompleteIndex",
    "Box",
    "Facet",
    "GeoIndex",
    "IndexUnavailable",
    "IntervalIndex",
    "LexIndex",
    "NotIndexed",
    "Point",
    "QueryTooLarge",
    "RedisManager",
    "RedisQuerySet",
    "ScoreIndex",
    "SetIndex",
    "WordIndex",
    "deferred_sync",
    "highlight",
]

"""Redis secondary indexes for Django models."""

from .across import search_across
from .exceptions import IndexUnavailable, NotIndexed, QueryTooLarge
from .indexes.geo.geometry import Box, Point
from .indexes.geo.index import GeoIndex
from .indexes.interval import IntervalIndex
from .indexes.lex import LexIndex
from .indexes.score import ScoreIndex
from .indexes.set import SetIndex
from .indexes.vector.index import VectorIndex
from .indexes.words.autocomplete import AutocompleteIndex
from .indexes.words.index import WordIndex
from .manager import RedisManager
from .query.facets import Facet
from .query.queryset import RedisQuerySet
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
    "VectorIndex",
    "WordIndex",
    "deferred_sync",
    "highlight",
    "search_across",
]

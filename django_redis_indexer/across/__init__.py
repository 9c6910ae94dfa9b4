"""search_across(): one search over several models."""

from .hits import Hits, search_across

__all__ = ["Hits", "search_across"]

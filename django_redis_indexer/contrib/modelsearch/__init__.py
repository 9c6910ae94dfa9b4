"""A search backend for Wagtail and modelsearch. docs/wagtail.md shows how to use it."""

from .backend import SearchBackend
from .families import declare

__all__ = ["SearchBackend", "declare"]

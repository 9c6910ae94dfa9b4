"""Bypass django-cachalot, which would otherwise return cached SQL results."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module

from django.apps import apps


@contextmanager
def uncached() -> Iterator[None]:
    """Disable django-cachalot, which, unlike an index, misses other programs' writes."""
    if "cachalot" not in apps.app_configs:
        yield
        return
    disabled = import_module("cachalot.api").cachalot_disabled()
    disabled.__enter__()
    try:
        yield
    finally:
        # If __exit__() were given the exception, the cache would stay disabled.
        disabled.__exit__(None, None, None)

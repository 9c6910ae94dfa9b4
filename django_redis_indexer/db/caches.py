"""Keep a cache of SQL results from answering in Redis's place."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module

from django.apps import apps


@contextmanager
def uncached() -> Iterator[None]:
    """django-cachalot knows nothing of other programs' writes, which an index does follow."""
    if "cachalot" not in apps.app_configs:
        yield
        return
    disabled = import_module("cachalot.api").cachalot_disabled()
    disabled.__enter__()
    try:
        yield
    finally:
        disabled.__exit__(None, None, None)  # Told of an exception, it would stay off.

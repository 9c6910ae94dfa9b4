"""Keep a cache of SQL results from answering in Redis's place."""

from contextlib import AbstractContextManager, nullcontext
from importlib import import_module
from typing import Any

from django.apps import apps


def uncached() -> AbstractContextManager[Any]:
    """django-cachalot knows nothing of other programs' writes, which an index does follow."""
    if "cachalot" not in apps.app_configs:
        return nullcontext()
    return import_module("cachalot.api").cachalot_disabled()  # type: ignore[no-any-return]

"""Private parts of Django's models, cursors and transactions, which the sync of writes needs."""

from collections.abc import Callable
from contextvars import ContextVar
from functools import wraps
from typing import Any

from django.db.backends.sqlite3.base import SQLiteCursorWrapper
from django.db.backends.utils import CursorWrapper
from django.db.models import Model

django_callproc = CursorWrapper.callproc
django_executescript = SQLiteCursorWrapper.executescript


def replace_cursor_methods(callproc: Callable[..., Any], executescript: Callable[..., Any]) -> None:
    """Django runs these two without its execute wrappers."""
    CursorWrapper.callproc = callproc  # type: ignore[method-assign]
    SQLiteCursorWrapper.executescript = executescript  # type: ignore[method-assign]


def set_during_saves(saving: ContextVar[Any]) -> None:
    """Have the variable hold the model while a save() runs its SQL, if Django has the method."""
    if not (usual := getattr(Model, "_save_table", None)) or hasattr(usual, "marks_saves"):
        return

    @wraps(usual)
    def save_table(instance: Model, *args: object, **kwargs: object) -> object:
        token = saving.set(type(instance))
        try:
            return usual(instance, *args, **kwargs)
        finally:
            saving.reset(token)

    vars(save_table)["marks_saves"] = True
    Model._save_table = save_table  # type: ignore[attr-defined]


def has_primary_key(instance: Model) -> bool:
    return instance._is_pk_set()


def in_test_case(connection: Any) -> bool:
    return any(block._from_testcase for block in connection.atomic_blocks)

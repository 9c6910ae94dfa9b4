"""Declarations that are proposed as text, such as ``LexIndex("name", suffix=True)``."""

import ast
from collections import Counter
from collections.abc import Iterable
from typing import Any

from .binding import Schema
from .paths import canonical_path

_SORTED = "ScoreIndex", "LexIndex"  # Either answers all that a SetIndex does.


def spelled(kind: str, field: str, **options: object) -> str:
    arguments = [_literal(field), *(f"{name}={_literal(each)}" for name, each in options.items())]
    return f"{kind}({', '.join(arguments)})"


def _literal(value: object) -> str:
    if isinstance(value, str):
        return f'"{value}"' if value.isidentifier() else repr(value)
    return "..." if value is ... else repr(value)


def _parsed(text: str) -> tuple[str, str, dict[str, Any]]:
    call: Any = ast.parse(text, mode="eval").body
    return call.func.id, call.args[0].value, {each.arg: each.value.value for each in call.keywords}


def merged(wanted: Iterable[tuple[str, int]]) -> dict[str, int]:
    """Return the fewest declarations that do the work of all, commonest first."""
    counts: Counter[tuple[str, str]] = Counter()
    options: dict[tuple[str, str], dict[str, Any]] = {}
    for text, count in wanted:
        kind, field, own = _parsed(text)
        counts[kind, field] += count
        options.setdefault((kind, field), {}).update(own)
    for kind, field in list(counts):
        if kind in _SORTED:
            counts[kind, field] += counts.pop(("SetIndex", field), 0)
    return {spelled(*key, **options[key]): count for key, count in counts.most_common()}


def compared_path(text: str) -> str | None:
    """Return the path whose values a declaration compares. An index of words compares none."""
    kind, field, _ = _parsed(text)
    return field if kind in ("SetIndex", *_SORTED) else None


def is_declared(schema: Schema, text: str) -> bool:
    kind, field, options = _parsed(text)
    kinds = {kind, *_SORTED} if kind == "SetIndex" else {kind}
    return any(
        canonical_path(schema.model, index.field) == canonical_path(schema.model, field)
        and kinds & {cls.__name__ for cls in type(index).__mro__}
        and all(index.options.get(name) for name, value in options.items() if value is True)
        for index in schema.indexes
    )

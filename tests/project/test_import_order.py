"""Imports point one way, so that each layer can be read without those above it."""

import ast
from importlib.util import resolve_name
from pathlib import Path

import django_redis_indexer
from tests.support.marks import once

pytestmark = once
PACKAGE = Path(django_redis_indexer.__file__).parent
LAYERS = [
    {"conf", "exceptions", "signals", "models"},
    {"storage"},
    {"text"},
    {"indexes"},
    {"schema"},
    {"db"},
    {"sync"},
    {"query", "maintenance"},
    {"manager", "checks"},
    {"__init__", "apps"},
    {"contrib", "management", "migrations", "templatetags", "testing"},
]
LEVELS = {name: level for level, names in enumerate(LAYERS) for name in names}


def imported_parts(path):
    package = ".".join(path.parent.relative_to(PACKAGE.parent).parts)
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            names = [f"{module}.{alias.name}" for alias in node.names]
        else:
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        for top, part, *_ in (f"{name}.".split(".") for name in names):
            if top == PACKAGE.name:
                yield part if part in LEVELS else "__init__"


def test_imports_point_down():
    wrong, checked = [], 0
    for path in PACKAGE.rglob("*.py"):
        own = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for part in set(imported_parts(path)) - {own}:
            checked += 1
            if LEVELS[part] >= LEVELS[own]:
                wrong.append(f"{path.relative_to(PACKAGE)} imports {part}")
    assert checked > 50
    assert wrong == []

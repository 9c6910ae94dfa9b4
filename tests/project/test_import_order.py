"""Imports point one way, so that each module can be read without those that use it."""

import ast
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import django_redis_indexer
from tests.support.marks import once

pytestmark = once
PACKAGE = Path(django_redis_indexer.__file__).parent
MODULES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
}
LAYERS = [
    {"conf", "exceptions", "signals", "models"},
    {"storage"},
    {"compat", "engine", "text"},
    {"schema"},
    {"indexes"},
    {"db"},
    {"sync"},
    {"query", "maintenance"},
    {"manager", "checks", "across"},
    {"", "apps"},
    {"contrib", "management", "migrations", "templatetags", "testing"},
]
LEVELS = {name: level for level, names in enumerate(LAYERS) for name in names}


def imports_of(module):
    """Those inside functions and those for types count too."""
    path = MODULES[module]
    package = ".".join(path.parent.relative_to(PACKAGE.parent).parts)
    found = set()
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom):
            source = resolve_name("." * node.level + (node.module or ""), package)
            inner = (f"{source}.{alias.name}" for alias in node.names)
            found |= {name if name in MODULES else source for name in inner}
        elif isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
    return found & MODULES.keys()


def layer(module):
    return f"{module}.".split(".")[1]


def test_imports_point_down():
    pairs = {(layer(module), layer(other)) for module in MODULES for other in imports_of(module)}
    assert len(pairs) > 40
    assert [(a, b) for a, b in pairs if a != b and LEVELS[b] >= LEVELS[a]] == []


def test_no_modules_import_each_other():
    order = TopologicalSorter({module: imports_of(module) for module in MODULES}).static_order()
    assert set(order) == MODULES.keys()  # A circle raises CycleError, which names its modules.


def test_only_the_querysets_own_methods_know_a_kind():
    core = [m for m in MODULES if layer(m) in ("db", "sync", "query", "maintenance", "management")]
    knowing = [m for m in core if any(layer(other) == "indexes" for other in imports_of(m))]
    assert knowing == ["django_redis_indexer.query.queryset"]

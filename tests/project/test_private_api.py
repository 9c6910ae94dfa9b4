"""Django's private API changes between its releases, so queries touch it in one folder."""

import ast
from pathlib import Path

from django.db.models import Manager, QuerySet

import django_redis_indexer
from tests.support.marks import once

PACKAGE = Path(django_redis_indexer.__file__).parent
NAMES = {*dir(QuerySet), *vars(QuerySet()), *dir(Manager), *vars(Manager())}
PRIVATE = {name for name in NAMES if name[0] == "_" and not name.endswith("__")}
INTERNAL = ("django.db.models.sql", "django.db.models.query", "django.db.models.utils")


@once
def test_only_compat_touches_it():
    paths = [
        PACKAGE / "manager.py",
        *PACKAGE.glob("query/**/*.py"),
        *PACKAGE.glob("across/*.py"),
        *PACKAGE.glob("contrib/**/*.py"),
    ]
    found = [
        f"{path.name}:{node.lineno}"
        for path in paths
        if path.parent.name != "compat"
        for node in ast.walk(ast.parse(path.read_text("utf-8")))
        if (isinstance(node, ast.Attribute) and node.attr in PRIVATE)
        or (isinstance(node, ast.ImportFrom) and (node.module or "").startswith(INTERNAL))
    ]
    assert len(paths) > 20 and found == []

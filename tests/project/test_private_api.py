"""Django's private API changes between its releases, so only compat/ touches it."""

import ast
from pathlib import Path

import pytest
from django.db import transaction
from django.db.models import Field, Func, Manager, Model, QuerySet
from django.db.models.options import Options
from django.db.models.sql import Query
from django.db.models.sql.compiler import SQLCompiler

import django_redis_indexer
from tests.support.marks import once

pytestmark = once
PACKAGE = Path(django_redis_indexer.__file__).parent
SAMPLES = QuerySet(), Manager(), Query(None), Field(), Func(), transaction.atomic()
NAMES = {name for each in (*SAMPLES, Model, Options, SQLCompiler) for name in dir(each)}
UNDERSCORED = {name for name in NAMES if name[0] == "_" and not name.endswith("__")}
DOCUMENTED = {"_meta", "_state", "_default_manager", "_base_manager"}
JOINS_AND_COMPILING = {
    *("alias_map", "alias_refcount", "change_aliases", "names_to_path", "resolve_ref"),
    *("get_compiler", "get_from_clause", "split_having_qualify", "execute_sql"),
}
JOINS_AND_COMPILING |= {"join_field", "path_infos", "get_joining_fields"}
# A Query has no public part. Its names are common ones, so they count only on a Query.
OF_QUERY = {name for name in dir(Query(None)) if name[0] != "_"} - {"model", "clone"}
PRIVATE = (UNDERSCORED - DOCUMENTED) | JOINS_AND_COMPILING
INTERNAL = ("django.db.models.sql", "django.db.models.query", "django.db.models.utils")
FOR_ANNOTATIONS = {"Query", "SQLCompiler"}


def contacts(source):
    """Yield the number of each line that touches the private API."""
    nodes = list(ast.walk(ast.parse(source)))
    hints = (getattr(node, part, None) for node in nodes for part in ("annotation", "returns"))
    in_hints = {node for hint in hints if hint for node in ast.walk(hint)}
    imports = [n for n in nodes if isinstance(n, ast.ImportFrom) and not n.level]
    djangos = {
        a.asname or a.name for n in imports if n.module.startswith("django.") for a in n.names
    }
    defined = {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    # A class with no base is not Django's, whatever it calls its attributes.
    baseless = (node for node in nodes if isinstance(node, ast.ClassDef) and not node.bases)
    in_baseless = {node for each in baseless for node in ast.walk(each)}
    subclasses = (n for n in nodes if isinstance(n, ast.ClassDef) and n.name.endswith("Query"))
    in_subclass = {node for each in subclasses if each.bases for node in ast.walk(each)}
    for node in nodes:
        match node:
            case ast.Attribute(
                value=ast.Name(id="query") | ast.Attribute(attr="query"), attr=name
            ) if name in OF_QUERY:
                touches = True
            case (
                ast.Attribute(value=ast.Name(id="self"), attr=name) | ast.FunctionDef(name=name)
            ) if node in in_subclass and name in OF_QUERY:
                touches = True
            case ast.ImportFrom(module=str(module), level=0) if module.startswith(INTERNAL):
                touches = not FOR_ANNOTATIONS.issuperset(alias.name for alias in node.names)
            case ast.Import(names=names):
                touches = any(alias.name.startswith(INTERNAL) for alias in names)
            case ast.Name(id=name):
                touches = name in FOR_ANNOTATIONS & djangos and node not in in_hints
            case ast.Attribute(attr="__class__", ctx=ast.Store()):
                touches = True
            case ast.Attribute(value=ast.Name(id=owner), ctx=ast.Store()) if owner in djangos:
                touches = True
            case ast.Attribute(value=ast.Name(id="self"), attr=name):
                touches = name in PRIVATE - defined and node not in in_baseless
            case ast.Attribute(attr=name):
                touches = name in PRIVATE
            case ast.Call(
                func=ast.Name(id="getattr" | "hasattr" | "setattr"),
                args=[_, ast.Constant(value=name), *_],
            ):
                touches = name in PRIVATE
            case _:
                touches = False
        if touches:
            yield node.lineno


def test_only_compat_touches_it():
    paths = [path for path in PACKAGE.rglob("*.py") if path.parent != PACKAGE / "compat"]
    found = [
        f"{path.relative_to(PACKAGE)}:{line}"
        for path in paths
        for line in contacts(path.read_text("utf-8"))
    ]
    assert len(paths) > 100 and found == []


@pytest.mark.parametrize(
    "source",
    [
        "from django.db.models.sql.where import WhereNode",
        "from django.db.models.sql import Query; Query(model)",
        "from django.db.models import Model; Model.save = save",
        "import django.db.models.sql",
        "rows._result_cache",
        "self._db",
        "rows.query.alias_map",
        "rows.query.add_q(wanted)",
        "query.distinct = False",
        "class OwnQuery(BaseQuery): whole = self.clear_limits()",
        "step.join_field",
        "getattr(Model, '_save_table')",
        "query.__class__ = Other",
    ],
)
def test_each_kind_of_contact_is_found(source):
    assert list(contacts(source)) == [1]

"""The manager's type repeats the QuerySet's signatures. typed_user.py has what mypy checks."""

import ast
import inspect
from textwrap import dedent

from django.db.models import QuerySet

from django_redis_indexer import RedisQuerySet, manager
from tests.support.marks import once


@once
def test_the_managers_type_has_each_method_with_the_querysets_parameters():
    nodes = ast.walk(ast.parse(inspect.getsource(manager)))
    (typed,) = (node for node in nodes if getattr(node, "name", "") == "ManagerOf")
    declared = {node.name: ast.unparse(node.args) for node in typed.body if hasattr(node, "args")}
    del declared["wrap"]
    added = {name for name in dir(RedisQuerySet) if name[0] != "_"} - set(dir(QuerySet))
    sources = {name: dedent(inspect.getsource(getattr(RedisQuerySet, name))) for name in added}
    assert declared == {n: ast.unparse(ast.parse(s).body[0].args) for n, s in sources.items()}

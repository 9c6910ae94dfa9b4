"""The filters that a manager's ``condition`` guarantees, which therefore need no index."""

import operator
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

from django.db.models import Q

from ..compat import queries
from ..compat.where_tree import Clause, Comparison, Junction, Note, leaves
from ..schema.binding import Schema
from .marks import Condition

_TESTS = {"gt": operator.gt, "gte": operator.ge, "lt": operator.lt, "lte": operator.le}


def is_guaranteed(schema: Schema, clause: Clause) -> bool:
    known = _known(schema)
    if not known or clause in known:
        return bool(known)
    if type(clause) is Junction and clause.children and not clause.negated:
        found = (is_guaranteed(schema, child) for child in clause.children)
        return all(found) if clause.connector == Q.AND else clause.connector == Q.OR and any(found)
    if type(clause) is not Comparison or clause.many or clause.transformed or clause.as_indexed:
        return False
    with suppress(TypeError):  # A value is an expression or a subquery.
        alike = (each for each in known if type(each) is Comparison and each.paths == clause.paths)
        return any(_implies(each, clause) for each in alike)
    return False


def implies_condition(schema: Schema, clauses: Sequence[Clause]) -> bool:
    """Tell whether some filters spell out the condition, as those of a wrapped QuerySet may."""
    known = _known(schema)[1:]
    is_all = len(known) == len(queries.filters_of(schema.model, schema.condition or Q()))
    return is_all and all(each in clauses for each in known)


@lru_cache(maxsize=1024)
def _known(schema: Schema) -> list[Clause]:
    if not schema.condition:
        return []
    return [Note(Condition(schema), False)] + [
        clause
        for clause in queries.filters_of(schema.model, schema.condition)
        if all(
            type(leaf) is Comparison and not (leaf.many or leaf.transformed)
            for leaf in leaves(clause)
        )
    ]


def _implies(known: Comparison, wanted: Comparison) -> bool:
    name, value = wanted.lookup, wanted.value
    if name == "isnull":
        return value is False and known.lookup in ("exact", "in", *_TESTS)
    if known.lookup in ("exact", "in"):
        return all(_passes(each, name, value) for each in _listed(known.lookup, known.value))
    if known.lookup not in _TESTS or name[:2] != known.lookup[:2]:
        return False
    return _passes(known.value, name if known.lookup.endswith("e") else f"{name[:2]}e", value)


def _passes(value: Any, lookup: str, bound: Any) -> bool:
    """Text has no order here, since it depends on the collation."""
    if lookup in ("exact", "in"):
        return any(type(x) is type(value) and x == value for x in _listed(lookup, bound))
    return lookup in _TESTS and not isinstance(value, str) and bool(_TESTS[lookup](value, bound))


def _listed(lookup: str, value: object) -> Any:
    return value if lookup == "in" else [value]

"""Questions about the clauses of a WHERE, which compat/where_tree.py has read into plain data."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

from django.db.models import Model, Q

from ..compat import where_tree
from ..compat.where_tree import (
    Clause,
    Comparison,
    Excluded,
    Junction,
    Note,
    SameRow,
    Scored,
    Unreadable,
    leaves,
)
from ..schema.binding import Schema
from ..schema.paths import canonical_path, split_path
from .lookups import answer_for
from .marks import needs_keys


def is_own_filter(model: type[Model], path: str, clause: Clause) -> bool:
    """Tell whether the caller chose a filter, and it is about one field alone."""
    if isinstance(clause, Junction):
        parts = [clause.written] if clause.written else clause.children
        return bool(parts) and all(is_own_filter(model, path, part) for part in parts)
    if not (isinstance(clause, Comparison | Note) and clause.chosen):
        return False
    keys = clause.paths if isinstance(clause, Comparison) else [getattr(clause.mark, "key", "")]
    return any(is_lookup_on(model, key, path) for key in keys)


@lru_cache(maxsize=4096)
def is_lookup_on(model: Any, key: str, path: str) -> bool:
    """Tell whether a filter's key is the path, followed only by transforms and a lookup."""
    key, path = canonical_path(model, key), canonical_path(model, path)
    return (
        f"{key}__".startswith(f"{path}__")
        and split_path(model, key)[0] == split_path(model, path)[0]
    )


def is_indexed(schema: Schema, clause: Clause) -> bool:
    """Tell whether an index answers each lookup of the clause that goes through a to-many join."""

    def passes(leaf: Clause) -> bool:
        if not isinstance(leaf, Comparison):
            return not isinstance(leaf, Unreadable | Scored)
        computes = isinstance(leaf.value, Unreadable) and not leaf.value.outer
        answered = any(answer_for(schema, path, leaf.lookup) for path in leaf.paths)
        return not computes and (answered or not leaf.many)

    return all(map(passes, leaves(clause)))


def needs_key_list(clause: Clause) -> bool:
    """Tell whether making SQL of the clause takes a list of keys from an index."""
    return any(map(_leaf_needs_key_list, leaves(clause)))


def _leaf_needs_key_list(leaf: Clause) -> bool:
    if type(leaf) is SameRow:
        return any(map(needs_key_list, where_tree.conjuncts(leaf.query)))
    if type(leaf) is Comparison and leaf.in_python:
        return True
    return leaf.score.sql() is None if type(leaf) is Scored else needs_keys(mark_of(leaf))


def mark_of(clause: Clause) -> object:
    """Return the score or the lookup of our own that a clause stands for, if any."""
    mark = getattr(clause, "mark", None)
    return mark.mark if isinstance(mark, Excluded) else mark


def to_many_aliases(clauses: Sequence[Clause]) -> set[str]:
    found = (leaf for clause in clauses for leaf in leaves(clause))
    return {leaf.many for leaf in found if type(leaf) is Comparison and leaf.many}


def grouped_by_join(clauses: Sequence[Clause]) -> list[list[Clause]]:
    """Bring together the clauses that share a to-many join."""
    parts: list[tuple[set[str], list[Clause]]] = []
    for clause in clauses:
        joins, members = to_many_aliases([clause]), [clause]
        for other in [part for part in parts if part[0] & joins] if joins else ():
            parts = [part for part in parts if part is not other]
            joins, members = joins | other[0], other[1] + members
        parts.append((joins, members))
    return [members for _, members in parts]


def implies(clause: Clause, test: Callable[[Clause, bool], bool], negated: bool) -> bool:
    """Tell whether the clause implies some leaf that passes ``test``."""
    if not isinstance(clause, Junction):
        return test(clause, negated)
    negated ^= clause.negated
    found = (implies(child, test, negated) for child in clause.children)
    if clause.connector == Q.XOR:
        return not negated and all(found)
    return any(found) if (clause.connector == Q.AND) != negated else all(found)


def requires_join(alias: str, leaf: Clause, negated: bool) -> bool:
    """Tell whether a leaf holds only for rows that have a row in this join."""
    if not isinstance(leaf, Comparison) or alias not in leaf.joins:
        return False
    if leaf.lookup == "isnull":
        return leaf.value is negated
    return not (negated and leaf.null_is_false)

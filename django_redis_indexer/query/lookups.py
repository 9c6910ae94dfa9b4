"""From the arguments of filter() to the filter tree."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import lru_cache
from typing import Any

import django
from django.conf import settings
from django.db.models import Exists, OuterRef, Q, QuerySet, Subquery, Value
from django.utils import timezone

from ..exceptions import NotIndexed, QueryTooLarge
from ..indexes.columns import canonical_path, split_path
from ..indexes.filters import And, Late, Node, Not, Or, Related, Unjoined, Xor
from ..indexes.schema import Answer, Schema
from .advice import advise

MAX_DEPTH = 32
MAX_LOOKUPS = 1000
_BRANCHES = {"AND": And, "OR": Or, "XOR": Xor}


@lru_cache(maxsize=4096)
def find_answer(schema: Schema, key: str) -> tuple[Answer, str]:
    """Return what answers ``field__lookup``, and the lookup's name."""
    path = canonical_path(schema.model, key)
    for name, lookup in (path.rpartition("__")[::2], (path, "exact")):
        if answer := schema.lookups.get(name, {}).get(lookup):
            return answer, lookup
    raise NotIndexed(advise(schema, key))


def in_default_zone() -> bool:
    """Parts of datetimes are indexed in the default time zone."""
    current, default = timezone.get_current_timezone_name(), timezone.get_default_timezone_name()
    return current == default or not settings.USE_TZ


class Builder:
    """Reads one call of filter() or exclude()."""

    def __init__(self, schema: Schema) -> None:
        self.schema, self.late, self.count, self.joins = schema, False, 0, False

    def build(self, children: Iterable[Any], negated: bool) -> list[Node]:
        nodes = [node for child in children if (node := self._node(child, int(negated), 0))]
        if negated:
            return [Not(nodes[0] if len(nodes) == 1 else And(nodes))] if nodes else []
        return self._join(nodes) if self.joins else nodes

    def _node(self, child: Any, nots: int, depth: int) -> Node | None:
        """``nots`` is the number of negations around the child."""
        if type(child) is tuple:
            return self._lookup(child[0], child[1], nots)
        if not isinstance(child, Q):
            return self._expression(child)
        if depth == MAX_DEPTH:
            raise QueryTooLarge(f"The filter is nested more than {MAX_DEPTH} deep.")
        nots += child.negated
        nodes = [node for part in child.children if (node := self._node(part, nots, depth + 1))]
        if not nodes:
            return None
        node = nodes[0] if len(nodes) == 1 else _BRANCHES[child.connector](nodes)
        return Not(node) if child.negated else node

    def _lookup(self, key: str, value: Any, nots: int) -> Node:
        self.count += 1
        if self.count > MAX_LOOKUPS:
            raise QueryTooLarge(f"The filter has more than {MAX_LOOKUPS} lookups. Use __in.")
        answer, lookup = find_answer(self.schema, key)
        make, column = answer
        if hasattr(value, "resolve_expression") and not isinstance(value, Value):
            node = self._unknown_value(key, lookup, value, make)
        else:
            value = value.value if isinstance(value, Value) else value
            if lookup in ("in", "range"):
                value = _items(key, lookup, value)
                if any(item is None for item in value):
                    others = _without_none(key.rpartition("__")[0], lookup, value, nots % 2 == 1)
                    nodes = [self._lookup(*other, nots) for other in others]
                    return nodes[0] if len(nodes) == 1 else Or(nodes)
            node = make(value)
        if column and column.zoned:
            node = _in_zone(node)
        if type(node) is Late:
            self.late = True
        if not (column and column.group):
            return node
        node.group = column.group  # type: ignore[attr-defined]
        if nots:
            return Unjoined(self._related(column.group, node))
        self.joins = True
        return node

    def _unknown_value(
        self, key: str, lookup: str, value: Any, make: Callable[[Any], Node]
    ) -> Node:
        def sql(vendor: str) -> Q:
            return Q((key, value))

        if isinstance(value, OuterRef | Subquery):
            return Late(lambda: None, sql, is_self=key == "pk" and value == OuterRef("pk"))
        if not isinstance(value, QuerySet) or lookup not in ("in", "exact"):
            raise _no_comparison(key, value)
        QuerySet(self.schema.model).filter(sql(""))  # Raises the ORM's errors.
        if value._fields is None:  # type: ignore[attr-defined]
            value = value.values_list(_target_name(self.schema, key))

        def resolve() -> Node | None:
            rows = list(value.all())
            found = [next(iter(r.values())) if isinstance(r, dict) else _single(r) for r in rows]
            # SQL has rules of its own for a NULL among the values.
            if None in found or (lookup == "exact" and not found):
                return None
            return make(found if lookup == "in" else found[0])

        return Late(resolve, sql)

    def _expression(self, expression: Any) -> Node | None:
        """REST framework's SearchFilter asks for rows that exist in a filter of themselves."""
        origin = getattr(getattr(expression, "query", None), "origin", None)
        if isinstance(expression, Exists) and origin and origin.spec.schema is self.schema:
            spec = origin.spec
            rest = [node for node in spec.filters if not getattr(node, "is_self", False)]
            if len(rest) < len(spec.filters) and not spec.sliced:
                self.late |= any(type(part) is Late for node in rest for part in node.walk())
                return Unjoined(And(rest))
        raise NotIndexed(f"No index answers {expression!r}. Use to_queryset().filter() for it.")

    def _join(self, nodes: list[Node]) -> list[Node]:
        """Lookups in one call that go through one relation are about the same related row."""
        flat = list(conjuncts(nodes))
        groups = [set(_groups(node)) for node in flat]
        joined = [node for node, found in zip(flat, groups, strict=True) if found]
        if not joined:
            return flat
        node = joined[0] if len(joined) == 1 else And(joined)
        for group in sorted(set().union(*groups)):
            node = self._related(group, node)
        return [*(node for node, found in zip(flat, groups, strict=True) if not found), node]

    def _related(self, group: str, node: Node) -> Related:
        return Related(node, [cell for cell in self.schema.cells.values() if cell.group == group])


def _items(key: str, lookup: str, given: Any) -> list[Any]:
    if given is None:
        raise ValueError("Cannot use None as a query value")
    items = list(given)
    if lookup == "range" and len(items) != 2:
        raise ValueError(f"{key} takes two values, not {len(items)}.")
    if any(hasattr(kind, "resolve_expression") for kind in set(map(type, items))):
        items = [item.value if isinstance(item, Value) else item for item in items]
        for item in items:
            if hasattr(item, "resolve_expression"):
                raise _no_comparison(key, item)
    return items


def _without_none(path: str, lookup: str, items: list[Any], negated: bool) -> list[tuple[str, Any]]:
    """Return lookups, any of which may hold, that do what a list with None does in the ORM."""
    if lookup == "in":
        known = f"{path}__in", [item for item in items if item is not None]
        return (
            [known, (f"{path}__isnull", True)] if negated and django.VERSION >= (6, 1) else [known]
        )
    # A comparison with NULL is unknown, so such a range is never true, but may be false.
    if not negated:
        return [(f"{path}__in", [])]
    low, high = items
    if low is None and high is None:
        return [(f"{path}__isnull", False)]
    return [(f"{path}__lte", high) if low is None else (f"{path}__gte", low)]


def _no_comparison(key: str, value: Any) -> NotIndexed:
    return NotIndexed(
        f"No index can compare {key} with {value!r}. Use to_queryset().filter() for it."
    )


def conjuncts(nodes: Iterable[Node]) -> Iterator[Node]:
    for node in nodes:
        if type(node) is And:
            yield from conjuncts(node.children)
        else:
            yield node


def _groups(node: Node) -> Iterator[str]:
    if group := getattr(node, "group", None):
        yield group
    elif type(node) is not Unjoined:
        for child in node.below():
            yield from _groups(child)


def _in_zone(node: Any) -> Late:
    resolve = node.resolve if type(node) is Late else lambda: node
    return Late(lambda: resolve() if in_default_zone() else None, node.sql)


def _single(row: Any) -> Any:
    return row[0] if isinstance(row, tuple) and len(row) == 1 else row


def _target_name(schema: Schema, key: str) -> str:
    last = split_path(schema.model, key)[0][-1]
    return str(last.target_field.name) if last.is_relation else "pk"


def resolve_late(node: Node) -> Node | None:
    """Return the tree as it is now, or None if only SQL can answer it."""
    if type(node) is Late:
        return node.resolve()
    children = [resolve_late(child) for child in node.below()]
    if None in children:
        return None
    if all(new is old for new, old in zip(children, node.below(), strict=True)):
        return node
    changes = {"children": children} if hasattr(node, "children") else {"child": children[0]}
    return replace(node, **changes)  # type: ignore[type-var]

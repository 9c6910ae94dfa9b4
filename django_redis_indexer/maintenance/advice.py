"""What `redis_index advise` prints: the declarations to add, and those that nothing used."""

import re
from collections.abc import Iterator
from textwrap import shorten

from django.db import connections
from django.template.defaultfilters import pluralize

from ..db import column_types
from ..schema.binding import Index, Schema
from ..schema.children import ChildrenIndex
from ..schema.manifest import cells_of
from ..schema.paths import InvalidDeclaration, canonical_path, resolve_column
from ..schema.proposals import compared_path, is_declared, merged
from ..sync import usage


def report(schema: Schema, alias: str) -> Iterator[str]:
    lacking, used = usage.read(schema.label, alias)
    wanted = [(each, shape.queries) for shape in lacking for each in shape.declarations]
    to_add = merged((each, n) for each, n in wanted if not is_declared(schema, each))
    useless = {each: why for each in to_add if (why := _why_useless(schema, alias, each))}
    if to_add := {each: n for each, n in to_add.items() if each not in useless}:
        yield f"  Add to {schema.model._meta.object_name}.{schema.name}, and rebuild:"
        yield from (f"        {each},  # {_queries(n)}" for each, n in to_add.items())
    others = [shape for shape in lacking if not shape.declarations]
    if others or useless:
        yield "  No index of a field would answer these:"
        yield from (f"    {_queries(s.queries)}: {shorten(s.reason, 300)}" for s in others)
        yield from (f"    {why}" for why in dict.fromkeys(useless.values()))
    if unused := [index for index in schema.indexes if used and _is_unused(schema, index, used)]:
        yield "  No filter, order, facet or aggregate is on record for these:"
        yield from (f"    {index!r}" for index in unused)


def _why_useless(schema: Schema, alias: str, declaration: str) -> str | None:
    """Return why the column's real type would make the proposed index useless, or None."""
    try:
        path = compared_path(declaration)
        fields = resolve_column(schema, path).behind if path else ()
    except InvalidDeclaration:  # The field has since been removed.
        return None
    for difference in column_types.undeclared(connections[alias], fields).values():
        return f"Queries on {path!r}, which the database compares by {difference.cause}."
    return None


def _queries(count: int) -> str:
    return f"{count:,} quer{pluralize(count, 'y,ies')}"


def _is_unused(schema: Schema, index: Index, used: set[str]) -> bool:
    """Tell whether no query used the index. Its ``per`` and ``rank_by`` cells do not count."""
    path, named = canonical_path(schema.model, index.field), index.field in schema.named
    own = [name for name in cells_of(schema, index) if named or path in re.split("[:/]", name)]
    return bool(own) and type(index) is not ChildrenIndex and used.isdisjoint(own)

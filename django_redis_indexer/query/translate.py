"""From a Query that Django has built to the filter tree and the order that Redis can answer."""

from collections.abc import Sequence
from typing import Any

from django.core.exceptions import FieldError
from django.db import connections
from django.db.models import Q, QuerySet
from django.db.models.sql import Query

from ..compat import queries, where_tree
from ..compat.queries import BaseQuery
from ..compat.where_tree import (
    Clause,
    Junction,
    Note,
)
from ..db.column_types import retyped_cells
from ..engine.filters import And, Filter
from ..engine.scores import Order, Score
from ..exceptions import NotIndexed
from ..schema.binding import Schema
from ..schema.filters import (
    at_this_time,
    has_deferred,
    resolve_deferred,
)
from .advice import joined
from .clauses import (
    grouped_by_join,
    implies,
    is_indexed,
    is_own_filter,
    mark_of,
    needs_key_list,
    to_many_aliases,
)
from .fallback import OnlySQL
from .fitting import parts_of
from .guarantees import implies_condition, is_guaranteed
from .marks import Condition, needs_keys
from .reading import needs_index
from .spec import Spec, group_cell, lookups_order, parse_ordering
from .translator import Translator


def translate(schema: Schema, given: Query, alias: str, ordered: bool) -> Spec:
    """Raise NotIndexed if an index is missing, or OnlySQL if no index would help."""
    query = _translatable(schema, given, alias)
    translator, outline = Translator(schema, alias, query), queries.outline(query)
    filters = translator.filters(query)
    translator.only_sql |= not _is_within_index(schema, query)
    named = annotations_of(schema, outline)
    order = None
    try:
        if ordered and outline.order_by is not None:
            order = parse_ordering(schema, outline.order_by, named)
        elif ordered and outline.grouped:  # The ORM drops Meta.ordering, so it needs no index.
            order = _meta_order_if_indexed(schema)
        elif ordered and translator.missing and not lookups_order(filters):
            parse_ordering(schema, schema.model._meta.ordering or (), {})  # Name its index too.
    except NotIndexed as error:
        translator.missing.append(error.args[0])
    except FieldError:
        raise OnlySQL from None
    try:
        if query.collapse:
            group_cell(schema, query.collapse.name)
    except NotIndexed as error:
        translator.missing.append(error.args[0])
    if translator.is_answered:
        return _spec(schema, query, filters, order)
    lacking = translator.missing + translator.missing_in_subqueries
    if query.lenient or not lacking:
        raise OnlySQL
    # Beside a search, each filter that Redis can test leaves SQL fewer rows to check.
    helps = translator.indexes_would_help or any(map(needs_index, filters))
    if translator.missing:
        raise NotIndexed(joined(lacking, helps))
    raise OnlySQL(joined(lacking, helps))


def _translatable(schema: Schema, given: Any, alias: str) -> Any:
    is_ours = getattr(given, "index_schema", None) is schema
    query = queries.as_compiled(given, alias) if is_ours else None
    if query is None or not queries.yields_one_item_per_row(query):
        raise OnlySQL
    return query


def _spec(schema: Schema, query: BaseQuery, filters: Sequence[Filter], order: Order | None) -> Spec:
    outline = queries.outline(query)
    scores = [each for each in annotations_of(schema, outline).values() if isinstance(each, Score)]
    scores += [by for by, *_ in order or () if isinstance(by, Score) and by not in scores]
    window, deferred = (outline.reverse, outline.start, outline.stop), has_deferred(*filters)
    return Spec(schema, tuple(filters), order, *window, tuple(scores), deferred, query.collapse)


def _is_within_index(schema: Schema, query: BaseQuery) -> bool:
    """Tell whether every match meets the manager's condition, as every row in Redis does."""
    if not schema.condition:
        return True
    clauses, condition = where_tree.conjuncts(query), Note(Condition(schema), False)

    def is_only_of_indexed_rows(leaf: Clause, negated: bool) -> bool:
        return not negated and (leaf == condition or needs_keys(mark_of(leaf)))

    whole = Junction(Q.AND, False, tuple(clauses))
    return implies(whole, is_only_of_indexed_rows, False) or implies_condition(schema, clauses)


def indexed_part(schema: Schema, given: Query, alias: str) -> Spec:
    """Return the Spec of the filters that Redis can test, with deferred ones resolved.

    Raise OnlySQL if the rest cannot be answered, or if those filters need an index too.
    """
    query, filters = _translatable(schema, given, alias), list[Filter]()
    outline, clauses = queries.outline(query), where_tree.conjuncts(query)
    try:
        named = annotations_of(schema, outline)
        order = outline.order_by and parse_ordering(schema, outline.order_by, named)
        if query.collapse:
            group_cell(schema, query.collapse.name)
    except FieldError:
        raise OnlySQL from None
    if not _is_within_index(schema, query):
        raise OnlySQL
    for part in grouped_by_join([each for each in clauses if not is_guaranteed(schema, each)]):
        translator = Translator(schema, alias, query)
        found = translator.conjunction(part)
        now = list(map(resolve_deferred, found)) if translator.is_answered else [None]
        if None not in now:
            filters += filter(None, now)
        elif any(map(needs_key_list, part)):
            raise OnlySQL
        elif to_many_aliases(part) and not (
            queries.is_distinct(query) or all(is_indexed(schema, c) for c in part)
        ):
            raise OnlySQL  # The join repeats rows, as in the ORM, and a count would have them all.
    return _spec(schema, query, filters, () if outline.grouped and not order else order)


def _meta_order_if_indexed(schema: Schema) -> Order:
    try:
        return parse_ordering(schema, schema.model._meta.ordering or (), {})
    except FieldError:
        return ()


def annotations_of(schema: Schema, outline: queries.Outline) -> dict[str, Any]:
    """Return each annotation by its name, or the score that it stands for."""
    found = {}
    for name, annotation in outline.annotations.items():
        score = getattr(annotation, "score", None)
        ours = isinstance(score, Score) and (score.schema, score.name) == (schema, name)
        found[name] = score if ours else annotation
    return found


def indexed_filters(schema: Schema, query: Query, alias: str) -> tuple[list[Filter], bool]:
    """Return the filters that an index can test now, and whether the query has no others.

    They narrow the list of keys that SQL is given for a lookup which it lacks.
    """
    nodes, whole = (
        [],
        queries.yields_one_item_per_row(query) and not where_tree.narrowing_joins(query),
    )
    retyped = retyped_cells(connections[alias], schema)
    for part in grouped_by_join(where_tree.conjuncts(query)):
        translator = Translator(schema, alias, query)
        found = at_this_time(translator.conjunction(part))
        # Under NOT, a list that its own filter had narrowed would let other rows in.
        nested = any(type(clause) is not Note and needs_key_list(clause) for clause in part)
        deferred = has_deferred(*found)
        for_sql = any(retyped & parts_of(node) for node in found)
        if nested or deferred or for_sql or not translator.is_answered:
            whole = False
        else:
            nodes += found
    return nodes, whole


def filters_without(
    schema: Schema, rows: QuerySet[Any], paths: Sequence[str | None]
) -> tuple[list[Filter], list[set[int]]]:
    """Return a list of filters, and for each path the positions of those that its facet keeps."""
    if (query := queries.as_compiled(rows.query, rows.db)) is None:
        raise OnlySQL
    clauses = [each for each in where_tree.conjuncts(query) if not is_guaranteed(schema, each)]
    translator, nodes, found = Translator(schema, rows.db, query), list[Filter](), list[set[int]]()
    places: dict[tuple[int, ...], int] = {}
    for path in paths:
        found.append(set())
        kept = [each for each in clauses if not (path and is_own_filter(rows.model, path, each))]
        for part in grouped_by_join(kept):
            if (key := tuple(map(id, part))) not in places:
                places[key], own = len(nodes), translator.conjunction(part)
                nodes.append(own[0] if len(own) == 1 else And(own))
            found[-1].add(places[key])
    if not translator.is_answered:
        raise OnlySQL
    return nodes, found

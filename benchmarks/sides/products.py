"""A `mixture.Request` put to the library, and to PostgreSQL in each way that may be quickest."""

from functools import partial

from django.db import connection
from django.db.models import Count, Exists, OuterRef, Q

from benchmarks import tables
from benchmarks.catalogue import TAGS
from benchmarks.mixture import PAGE, tag_tests
from benchmarks.models import Product, Tag

from . import postgresql
from .postgresql import tsvector, where

Link = Product.tags.through
TABLE, LINKS = Product._meta.db_table, Link._meta.db_table
WORD = "name__contains_word"


def load(products):
    tables.load(Product, [])
    tables.execute(f"TRUNCATE {Tag._meta.db_table} CASCADE")
    tables.insert(Tag._meta.db_table, [(pk,) for pk in range(1, TAGS + 1)])
    # Checking foreign keys row by row would take most of the loading time, and no read needs them.
    with connection.cursor() as cursor:
        constraints = connection.introspection.get_constraints(cursor, LINKS)
    foreign = [name for name, about in constraints.items() if about["foreign_key"]]
    tables.execute(*(f"ALTER TABLE {LINKS} DROP CONSTRAINT {name}" for name in foreign))
    rows = ((*row[:-1], tsvector(row.name)) for row in products)
    postgresql.refill(TABLE, ["words tsvector"], rows)
    links = ((row.id, tag) for row in products for tag in row.tags)
    tables.insert(LINKS, ((pk, *link) for pk, link in enumerate(links, start=1)))
    columns = [field.column for field in Product._meta.fields if not field.primary_key]
    indexes = postgresql.column_indexes(TABLE, columns)
    indexes["product_by_word"] = f"{TABLE} USING gin (words)"
    postgresql.index_and_analyze(f"{TABLE}, {LINKS}", indexes)


def filtered(manager, filters):
    matches = manager.all()
    for node in filters:
        matches = matches.filter(node)
    return matches


def library(request):
    matches = filtered(Product.redis_objects, request.filters)
    if request.order:
        return list(matches.order_by(*request.order)[request.offset : request.offset + PAGE])
    return matches.facets(*request.facets) if request.facets else matches.count()


def for_sql(node, joined):
    """Rewrite word lookups, which the ORM lacks, and unless `joined` those of the tags."""
    if not isinstance(node, Q):
        lookup, value = node
        if lookup == WORD:
            return where("words @@ %s::tsquery", value)
        if lookup.startswith("tags") and not joined:
            test = {lookup.replace("tags", "tag"): value}
            return Exists(Link.objects.filter(product=OuterRef("pk"), **test))
        return node
    if node.connector == Q.OR and all(type(c) is tuple and c[0] == WORD for c in node.children):
        # One tsquery is one scan of the GIN index.
        children = [(WORD, " | ".join(word for _, word in node.children))]
    else:
        children = node.children
    children = [for_sql(child, joined) for child in children]
    return Q(*children, _connector=node.connector, _negated=node.negated)


def sql(request, joined=False, keys_first=False):
    matches = filtered(Product.objects, [for_sql(node, joined) for node in request.filters])
    if request.facets:
        count = Count("pk", distinct=True) if joined else Count("*")
        return {f: dict(matches.values_list(f).annotate(count=count)) for f in request.facets}
    if not request.order:
        return (matches.values("pk").distinct() if joined else matches).count()
    order = (*request.order, "-id" if request.order[-1].startswith("-") else "id")
    matches = (matches.distinct() if joined else matches).order_by(*order)
    page = slice(request.offset, request.offset + PAGE)
    if keys_first:
        return list(Product.objects.filter(pk__in=matches.values("pk")[page]).order_by(*order))
    return list(matches[page])


def sql_ways(request):
    ways = {"Exists" if tag_tests(request.filters) else "plain": partial(sql, request)}
    # A facet of the tags would share the filter's join, and count only the tags that it names.
    if tag_tests(request.filters) and "tags" not in request.facets:
        ways["distinct()"] = partial(sql, request, joined=True)
    if request.offset >= 1000:
        # Sorting and skipping keys alone can be quicker than doing so with whole rows.
        ways["keys first"] = partial(sql, request, keys_first=True)
    return ways

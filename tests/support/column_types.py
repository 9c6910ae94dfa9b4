"""Columns that the database compares by rules of its own, and what to ask about them."""

from decimal import Decimal
from functools import partial
from typing import NamedTuple

import pytest
from django.db import connection, models
from django.db.models import Count, Max, Min

from tests.support import backends
from tests.support.scratch import keys

TEXT = partial(models.CharField, max_length=30)
MONEY = partial(models.DecimalField, max_digits=9, decimal_places=2)
NAMES = ["acme", "ACME", "Zeta", "beta"]
SIZES = ["small", "large", "medium", "small"]
DAYS = ["2021-03-04", "2021-11-01", "1999-01-01"]
_POSTGRESQL = [
    "CREATE EXTENSION IF NOT EXISTS citext",
    "CREATE EXTENSION IF NOT EXISTS ltree",
    "CREATE COLLATION IF NOT EXISTS caseless"
    " (provider = icu, locale = 'und-u-ks-level2', deterministic = false)",
    "DO $$ BEGIN CREATE TYPE size AS ENUM ('small', 'medium', 'large');"
    " CREATE DOMAIN email AS citext; EXCEPTION WHEN duplicate_object THEN END $$",
]


class Case(NamedTuple):
    sql_type: str
    field: object
    values: list
    other_spellings: tuple = ()


CASES = {
    "postgresql": [
        Case("cidr", TEXT, ["10.1.0.0/16", "10.2.0.0/16", "10.10.0.0/16"], ("10.2/16",)),
        Case("inet", TEXT, ["10.0.0.9", "10.0.0.10", "::1"], ("0::1",)),
        Case("citext", TEXT, NAMES, ("BETA",)),
        Case("email", TEXT, NAMES, ("BETA",)),
        Case("size", TEXT, SIZES),
        Case("macaddr", TEXT, ["08:00:2b:01:02:03", "0a:00:00:00:00:00"], ("08002B010203",)),
        Case("ltree", TEXT, ["a.b", "a.a.z", "a_b"]),
        Case("char(6)", TEXT, ["a", "a b", "b"], ("a  ",)),
        Case("varchar(30) COLLATE caseless", TEXT, NAMES, ("BETA",)),
        Case("real", models.FloatField, [0.1, 0.5, 0.7]),
        Case("numeric", models.IntegerField, [1, 2, 10]),
        Case("numeric(9, 4)", MONEY, [Decimal("1.25"), Decimal("1.26")]),
        Case("date", TEXT, DAYS, ("2021-3-4",)),
    ],
    "mysql": [
        Case("enum('small', 'medium', 'large')", TEXT, SIZES, ("SMALL",)),
        Case("set('b', 'a')", TEXT, ["a", "b", "b,a"], ("A",)),
        Case("float", models.FloatField, [0.1, 0.5, 0.7]),
        Case("decimal(9, 2)", models.IntegerField, [1, 2, 10]),
        Case("date", TEXT, DAYS, ("2021-3-4",)),
    ],
    "sqlite": [
        Case("varchar(30) COLLATE NOCASE", TEXT, NAMES, ("BETA",)),
        Case("decimal", TEXT, ["9", "10", "2.5"], ("09",)),
    ],
}[backends.DATABASE]
LOOSE = next(case for case in CASES if case.values in (NAMES, SIZES))
every_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.sql_type)


@pytest.fixture(autouse=True)
def sql_types(transactional_db, settings):
    settings.REDIS_INDEXER = settings.REDIS_INDEXER | {"FALLBACK": True}
    with connection.cursor() as cursor:
        for statement in _POSTGRESQL if connection.vendor == "postgresql" else ():
            cursor.execute(statement)


def typed(sql_type, field=TEXT, **options):
    """Return a field that keeps its internal type, and whose column has another."""
    plain = field(**options)
    members = {
        "db_type": lambda self, connection: sql_type,
        "get_internal_type": lambda self: plain.get_internal_type(),
    }
    return type("TypedField", (type(plain),), members)(**plain.deconstruct()[3])


def assert_like_the_orm(model, case, path="value"):
    ours, theirs = model.redis_objects, model.objects
    is_text = not model._meta.get_field(path).is_relation
    for value in *case.values, *case.other_spellings:
        for lookup in "exact", "lt", "gte", "in", "istartswith":
            test = {f"{path}__{lookup}": [value] if lookup == "in" else value}
            if lookup != "istartswith" or (is_text and case.sql_type in ("citext", "cidr")):
                assert keys(ours.filter(**test)) == keys(theirs.filter(**test)), test
                assert ours.exclude(**test).count() == theirs.exclude(**test).count(), test
    for order in path, f"-{path}":
        assert list(ours.order_by(order, "pk")) == list(theirs.order_by(order, "pk"))
    counts = theirs.values_list(path).annotate(rows=Count("pk")).order_by()
    assert ours.facets(path)[path] == dict(counts)
    functions = [Count(path, distinct=True)]
    functions += [Min(path), Max(path)] * (case.sql_type not in ("macaddr", "ltree"))
    assert ours.aggregate(*functions) == theirs.aggregate(*functions)

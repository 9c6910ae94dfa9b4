"""Walking a table by its key, as a rebuild does, and what that costs the database."""

from itertools import chain, product

import pytest
from django.db import connection, models

from django_redis_indexer.db.connections import execute
from django_redis_indexer.db.loader import Loader
from tests.support.marks import vendor
from tests.support.scratch import forget_models, model_of, transactional_db  # noqa: F401


@pytest.fixture
def loader_of(create):
    """`loader_of(keys)` fills a table whose key has a column for each part of these."""

    def loader_of(keys):
        fields = {
            name: models.CharField(max_length=9) if type(part) is str else models.IntegerField()
            for name, part in zip("abc", keys[0], strict=False)
        }
        if len(fields) == 1:
            fields["a"].primary_key = True
        else:
            fields["pk"] = models.CompositePrimaryKey(*fields)
        model = create(model_of(**fields, note=models.IntegerField(default=0)))
        model.objects.bulk_create(model(**dict(zip("abc", key, strict=False))) for key in keys)
        return Loader(model.redis_objects.schema, connection)

    return loader_of


def all_ids(loader, batch, **options):
    return list(chain.from_iterable(loader.every_id(connection, batch, **options)))


def handler_reads():
    """Return how many rows and index entries MariaDB has read for this session."""
    return sum(int(n) for _, n in execute(connection, "SHOW STATUS LIKE %s", ["Handler_read%"]))


@pytest.mark.parametrize(
    "parts", [[["", "a", "b"]], [["a", "b"], [-1, 2, 10]], [[1, 2], ["", "x"], [3, 4]]]
)
def test_a_walk_starts_after_any_id(loader_of, parts):
    keys = list(product(*parts))
    loader = loader_of(keys)
    ids = [loader.schema.key.id_of(key) for key in keys]
    assert all_ids(loader, 2) == ids
    for place, row_id in enumerate(ids):
        assert all_ids(loader, 2, after=row_id) == ids[place + 1 :]
    loader.schema.model.objects.order_by("pk")[1].delete()
    assert all_ids(loader, 2, after=ids[1]) == ids[2:]


@vendor("mysql")
@pytest.mark.parametrize("sizes", [(50, 100), (1, 5000), (2, 25, 100)])
def test_composite_keys_are_sought_in_the_index(loader_of, sizes):
    loader = loader_of(list(product(*map(range, sizes))))
    before = handler_reads()
    ids = all_ids(loader, 100)
    assert len(set(ids)) == 5000
    assert handler_reads() - before < 2 * 5000
    before = handler_reads()
    assert len(loader.records(connection, ids[::20])) == 250
    assert handler_reads() - before < 2 * 250

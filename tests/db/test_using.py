"""Each database has an index of its own."""

import pytest
from asgiref.sync import async_to_sync

from django_redis_indexer.sync import replicas
from tests.apps.bookshop.models import Author, Book
from tests.apps.bookshop.stock import keys
from tests.support.fixtures import no_sql_on


@pytest.mark.django_db(transaction=True, databases=["default", "other"])
def test_using(build, monkeypatch):
    for alias, names in (("default", ["ada", "ben"]), ("other", ["ben", "ada"])):
        for pk, name in enumerate(names, 1):
            Author.objects.using(alias).create(pk=pk, name=name)
            Book.objects.using(alias).create(pk=pk, isbn=pk, author_id=pk)
        build(Author, database=alias)
    adas = Author.redis_objects.filter(name__autocomplete="ad")

    monkeypatch.setattr(replicas, "_known", {})  # As in a process that has just started.

    async def distinct_names():
        return [row async for row in adas.using("other").values_list("name").distinct()]

    assert async_to_sync(distinct_names)() == [("ada",)]
    with no_sql_on(Author):
        assert keys(adas) == [1]
        assert [(a.pk, a._state.db) for a in adas.using("other")] == [(2, "other")]
        assert Author.redis_objects.db_manager("other").get(name="ada").pk == 2
        assert async_to_sync(adas.using("other").aget)().pk == 2
    assert keys(adas.using("other").to_queryset()) == [2]
    assert keys(adas.to_queryset().using("other")) == [2]
    assert keys(Book.objects.using("other").filter(author__in=adas)) == [2]
    assert adas.using("other").update(name="eve") == 1
    assert keys(adas.all()) == [1] and keys(adas.using("other")) == []

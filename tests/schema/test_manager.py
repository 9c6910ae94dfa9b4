"""What declaring a RedisManager does to a model, and what it leaves alone."""

import importlib

import pytest
from django.core.management import call_command
from django.db.migrations.state import ModelState
from django.db.models import Manager, QuerySet, signals
from django.shortcuts import get_list_or_404, get_object_or_404

from django_redis_indexer.storage.topology import topology
from django_redis_indexer.sync.generations import scan
from tests.apps.bookshop.models import Author, Book, CuriousAuthor, Genre, Named
from tests.apps.bookshop.stock import book, empty, keys, shop, transactional_db  # noqa: F401
from tests.support.fixtures import no_sql_on
from tests.support.marks import once


@once
@pytest.mark.parametrize("model", [Author, Book, CuriousAuthor])
def test_the_other_managers_are_untouched(model):
    assert [manager.name for manager in model._meta.managers] == ["objects"]
    assert type(model._default_manager) is type(model._base_manager) is Manager
    assert type(model.objects.all()) is QuerySet
    assert ModelState.from_model(model).managers == []


@once
def test_makemigrations_finds_nothing(settings, tmp_path, monkeypatch):
    (tmp_path / "shop_migrations").mkdir()
    (tmp_path / "shop_migrations" / "__init__.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    settings.MIGRATION_MODULES = settings.MIGRATION_MODULES | {"bookshop": "shop_migrations"}
    call_command("makemigrations", "bookshop", verbosity=0)
    (written,) = (tmp_path / "shop_migrations").glob("0001*.py")
    assert not any(word in written.read_text() for word in ("redis", "on_sale", "managers"))
    importlib.invalidate_caches()
    call_command("makemigrations", "bookshop", "django_redis_indexer", check=True, verbosity=0)


def test_each_child_of_an_abstract_model_has_its_own_index():
    with no_sql_on(Author), no_sql_on(Genre):
        assert [a.name for a in Author.redis_objects.filter(name__startswith="c")] == ["cleo oak"]
        assert [g.name for g in Genre.redis_objects.filter(name__startswith="c")] == ["crime"]
    assert not hasattr(Named, "redis_objects") and not hasattr(Author(), "redis_objects")


def test_shortcuts():
    with no_sql_on(Book):
        assert get_object_or_404(Book.redis_objects, isbn="isbn05").pk == 5
        assert len(get_list_or_404(Book.redis_objects.search("river"), year=1993)) == 6


def test_a_model_runs_its_own_code_as_it_loads():
    with no_sql_on(Author):
        author = CuriousAuthor.redis_objects.get(pk=1)
    assert (type(author), author.first_name, author.written) == (CuriousAuthor, "ada", 4)


def test_init_signals_are_sent():
    seen = []

    def receiver(signal, instance=None, **kwargs):
        seen.append(instance and instance.name)

    for signal in (signals.pre_init, signals.post_init):
        signal.connect(receiver, Genre)
    try:
        with no_sql_on(Genre):
            Genre.redis_objects.get(pk=1)
    finally:
        for signal in (signals.pre_init, signals.post_init):
            signal.disconnect(receiver, Genre)
    assert seen == [None, "crime"]


def contents(label):
    """Return the names and all the text of an index's keys."""
    (server,) = topology().servers
    readers = {
        "hash": ("HGETALL",),
        "zset": ("ZRANGE", 0, -1),
        "list": ("LRANGE", 0, -1),
        "string": ("GET",),
    }
    found = []
    for batch in scan(server, "SCAN", batch=1000, match=f"*:{label}:*"):
        for key in batch:
            command, *args = readers[server.call("TYPE", key)]
            found.append((key, server.call_raw(command, key, *args)))
            if key.endswith(":columns"):  # A column has its text backwards, eight bytes at a time.
                found += [block[::-1] for block in server.call_raw("HVALS", key)]
    return repr(found)


def test_redis_holds_only_what_is_declared():
    partly, wholly = contents("bookshop.book.on_sale"), contents("bookshop.book")
    assert "private 3" in wholly and "isbn05" in wholly
    assert "private" not in partly, "a field that is neither indexed nor stored"
    assert "isbn03" in partly and "isbn05" not in partly, "a row outside the condition"
    assert "ada moss" not in wholly, "a field of a related model"

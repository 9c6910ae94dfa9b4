"""What a read costs and keeps stays right and bounded when the data is unusual."""

import hashlib
import sqlite3
import tracemalloc
from contextlib import closing

import pytest
from django.core.management import call_command
from django.db import connection
from django.db.models import IntegerField, TextField
from django.db.models.functions import Reverse

from django_redis_indexer import LexIndex, SetIndex, WordIndex
from django_redis_indexer.engine.snapshot import Snapshot
from django_redis_indexer.sync import handle
from tests.support.marks import once
from tests.support.scratch import forget_models, model_of, transactional_db  # noqa: F401

pytestmark = once


@pytest.fixture
def texts(create, build):
    """Make a model with these texts, whose kind is 1 for odd keys."""

    def make(index, values):
        model = create(model_of(index, SetIndex("kind"), text=TextField(), kind=IntegerField()))
        model.objects.bulk_create(model(pk=n, text=t, kind=n % 2) for n, t in enumerate(values, 1))
        build(model)
        return model

    return make


def test_a_write_that_changes_the_size_of_a_call_loses_no_row(texts, monkeypatch):
    model, ask = texts(WordIndex("text"), ["old town " + "x" * 1500] * 4400), Snapshot.ask

    def write_first(snapshot, *operation):
        model.objects.filter(pk=2).update(text="x" * 30_000)
        return ask(snapshot, *operation)

    monkeypatch.setattr(Snapshot, "ask", write_first)
    assert model.redis_objects.filter(kind=1, text__contains_phrase="old town").count() == 2200


@pytest.mark.skipif(connection.vendor != "sqlite", reason="It restores an SQLite file.")
def test_kept_postings_are_not_used_for_a_build_with_the_same_keys(texts, build, tmp_path):
    model = texts(WordIndex("text"), ["red"] * 400 + ["blue"] * 400)
    with closing(sqlite3.connect(tmp_path / "backup")) as backup:
        connection.connection.backup(backup)
        model.objects.update(text="red")
        build(model)
        assert model.redis_objects.filter(text__contains_word="red").count() == 800
        backup.backup(connection.connection)
    call_command("redis_index", "verify", model._meta.label, "--repair", verbosity=0)
    for known in handle.handles():
        known.forget()
    assert model.redis_objects.filter(text__contains_word="red").count() == 400


def test_one_long_value_in_a_list_takes_little_memory(texts):
    urls = [f"https://example.com/{n}" for n in range(3000)]
    rows = texts(LexIndex("text"), urls).redis_objects
    tracemalloc.start()
    try:
        assert rows.filter(text__in=[*urls[:2000], "y" * 30_000]).count() == 2000
        assert tracemalloc.get_traced_memory()[1] < 20 * 2**20
    finally:
        tracemalloc.stop()


def test_arrays_are_right_after_every_row_has_changed(texts):
    values = [hashlib.sha256(str(n).encode()).hexdigest() * 3 for n in range(1500)]
    model = texts(LexIndex("text", suffix=True), values)
    rows = model.redis_objects.exclude(text__endswith="a")
    rows.count()
    model.objects.update(text=Reverse("text"))
    assert rows.count() == sum(not value.startswith("a") for value in values)

"""update() and delete() after a word lookup act on what the database holds when they run."""

import threading
import time
from contextlib import nullcontext

import pytest
from django.db import connection, connections, models, transaction
from django.db.models import Exists, OuterRef

from django_redis_indexer import AutocompleteIndex, IndexUnavailable, RedisManager, WordIndex
from django_redis_indexer.db.connections import execute, private
from django_redis_indexer.query.sql import in_python
from tests.support.marks import vendor
from tests.support.writes import committing, rebuild

pytestmark = committing


@pytest.fixture
def note(scratch, configure, triggers):
    """Redis has just been found fresh, and so would be trusted for a second."""

    class Note(scratch.Model):
        body, seen = models.TextField(), models.BooleanField(default=False)
        redis_objects = RedisManager(WordIndex("body"), AutocompleteIndex("body"))

    class Pin(scratch.Model):
        note = models.ForeignKey(Note, models.CASCADE)

    configure(TRIGGERS=triggers, FALLBACK=True)
    scratch.create()
    for pk, body in enumerate(["draft one", "final two", "draft three", "final four"], 1):
        Pin.objects.create(pk=pk, note=Note.objects.create(pk=pk, body=body))
    rebuild(Note)
    assert Note.redis_objects.search("draft").count() == 2
    Note.Pin = Pin
    return Note


def unseen(sql):
    with private("default") as other:
        execute(other, sql)


def swap_the_first_two():
    unseen("UPDATE music_note SET body = CASE id WHEN 1 THEN 'final' ELSE 'draft' END WHERE id < 3")


def keys(rows):
    return sorted(rows.values_list("pk", flat=True))


DRAFTS = [
    lambda rows: rows.filter(body__contains_word="draft"),
    lambda rows: rows.exclude(body__contains_word="final"),
    lambda rows: rows.filter(body__autocomplete="dra"),
    lambda rows: rows.search("draft"),
    lambda rows: rows.search("-final"),
]
WRITES = {
    "update": lambda note, drafts: drafts.update(seen=True),
    "to_queryset": lambda note, drafts: drafts.to_queryset().update(seen=True),
    "subquery": lambda note, drafts: note.objects.filter(pk__in=drafts).update(seen=True),
    "exists": lambda note, drafts: note.objects.filter(
        Exists(drafts.filter(pk=OuterRef("pk")))
    ).update(seen=True),
}


@pytest.mark.parametrize("atomic", [False, True])
def test_a_change_that_redis_has_not_heard_of(note, atomic):
    for choose in DRAFTS:
        for name, write in WRITES.items():
            unseen("UPDATE music_note SET seen = false, body = 'draft' WHERE id IN (1, 3)")
            unseen("UPDATE music_note SET seen = false, body = 'final' WHERE id IN (2, 4)")
            note.objects.get(pk=1).save(), note.objects.get(pk=2).save()
            assert keys(choose(note.redis_objects)) == [1, 3]
            swap_the_first_two()
            with transaction.atomic() if atomic else nullcontext():
                assert write(note, choose(note.redis_objects)) == 2, name
            assert keys(note.objects.filter(seen=True)) == [2, 3], name


@pytest.mark.parametrize("choose", DRAFTS[:2])
def test_delete(note, choose):
    swap_the_first_two()
    assert note.Pin.objects.filter(note__in=choose(note.redis_objects)).delete()[0] == 2
    assert keys(note.Pin.objects) == [1, 4]
    unseen("UPDATE music_note SET body = 'final' WHERE id = 3")
    assert choose(note.redis_objects).delete()[0] == 1
    assert keys(note.objects) == [1, 3, 4]


@pytest.mark.parametrize("triggers", [True])
@pytest.mark.parametrize("choose", DRAFTS[:2])
def test_a_row_that_changes_while_the_write_waits_for_its_lock(note, choose):
    locked = threading.Event()

    def edit():
        with transaction.atomic():
            execute(connections["default"], "UPDATE music_note SET body = 'final' WHERE id = 1")
            locked.set()
            time.sleep(0.3)
        connections.close_all()

    thread = threading.Thread(target=edit)
    thread.start()
    locked.wait()
    choose(note.redis_objects).delete()
    thread.join()
    assert keys(note.objects) == [1, 2, 4]


@vendor("mysql")
@pytest.mark.parametrize("triggers", [True])
def test_a_change_after_the_snapshot_of_repeatable_read(note):
    execute(connection, "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
    with transaction.atomic():
        assert note.objects.count() == 4
        unseen("UPDATE music_note SET body = 'final' WHERE id = 1")
        assert note.redis_objects.filter(body__contains_word="draft").update(seen=True) == 1
    assert keys(note.objects.filter(seen=True)) == [3]


@pytest.mark.parametrize("triggers", [True])
def test_a_write_that_cannot_be_sure_changes_nothing(note, configure, stopped_redis, monkeypatch):
    configure(URL=stopped_redis)
    monkeypatch.setattr(in_python, "MAX_EVALUATED", 3)
    with transaction.atomic():
        with pytest.raises(IndexUnavailable):
            note.redis_objects.exclude(body__contains_word="final").delete()
        assert note.objects.count() == 4

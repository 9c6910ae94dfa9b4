"""update() and delete() after a word lookup act on what the database holds when they run."""

import threading
import time
from contextlib import contextmanager, nullcontext
from itertools import count, cycle

import pytest
from django.contrib import admin
from django.db import connection, connections, models, transaction
from django.db.models import Count, Exists, OuterRef

from django_redis_indexer import (
    AutocompleteIndex,
    IndexUnavailable,
    RedisManager,
    SetIndex,
    WordIndex,
)
from django_redis_indexer.contrib.admin import RedisSearchMixin
from django_redis_indexer.db.connections import execute, private
from django_redis_indexer.query.sql import in_python
from tests.support.marks import slow, vendor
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


@slow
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


@contextmanager
def committing_late(sql):
    """Have another connection hold the statement's locks as the block begins."""
    locked = threading.Event()

    def edit():
        with transaction.atomic():
            execute(connections["default"], sql)
            locked.set()
            time.sleep(0.3)
        connections.close_all()

    thread = threading.Thread(target=edit)
    thread.start()
    locked.wait()
    try:
        yield
    finally:
        thread.join()


FIRST_IS_FINAL = "UPDATE music_note SET body = 'final' WHERE id = 1"


@slow
@pytest.mark.parametrize("triggers", [True])
@pytest.mark.parametrize("choose", DRAFTS[:2])
def test_a_row_that_changes_while_the_write_waits_for_its_lock(note, choose):
    with committing_late(FIRST_IS_FINAL):
        choose(note.redis_objects).delete()
    assert keys(note.objects) == [1, 2, 4]


@slow
@pytest.mark.parametrize("triggers", [True])
@pytest.mark.parametrize("how", WRITES)
def test_any_update_that_waits_for_a_lock(note, how):
    with committing_late(FIRST_IS_FINAL):
        assert WRITES[how](note, DRAFTS[0](note.redis_objects)) == 1
    assert keys(note.objects.filter(seen=True)) == [3]


@vendor("postgresql", "mysql")
@pytest.mark.parametrize("triggers", [True])
def test_select_for_update_that_waits_for_a_lock(note):
    with committing_late(FIRST_IS_FINAL), transaction.atomic():
        assert DRAFTS[0](note.redis_objects).select_for_update().order_by("pk").first().pk == 3


@pytest.fixture
def after_each_list(monkeypatch):
    """Have another connection commit at the worst moment: just after keys have been listed."""
    find = in_python.KeyList._find

    def install(statements):
        def find_and_commit(self):
            found = find(self)
            if connection.vendor != "sqlite" or not connection.in_atomic_block:  # It is locked.
                unseen(next(statements))
            return found

        monkeypatch.setattr(in_python.KeyList, "_find", find_and_commit)

    return install


def new_finals(added):
    for pk in count(10):
        added.append(pk)
        yield f"INSERT INTO music_note (id, body, seen) VALUES ({pk}, 'final', false)"


def finals(note):
    return note.redis_objects.filter(body__contains_word="final")


NOT_FINAL = {
    "own": lambda note: note.redis_objects.exclude(body__contains_word="final"),
    "to_queryset": lambda note: NOT_FINAL["own"](note).to_queryset(),
    "subquery": lambda note: note.objects.exclude(pk__in=finals(note)),
    "own subquery": lambda note: note.redis_objects.exclude(pk__in=finals(note)),
    "exists": lambda note: note.objects.filter(~Exists(finals(note).filter(pk=OuterRef("pk")))),
}


@pytest.mark.parametrize("triggers", [True])
@pytest.mark.parametrize("how", NOT_FINAL)
def test_a_negation_spares_the_rows_that_are_added_meanwhile(note, after_each_list, how):
    after_each_list(new_finals(added := []))
    assert NOT_FINAL[how](note).update(seen=True) == 2
    assert keys(note.objects.filter(seen=True)) == [1, 3]
    NOT_FINAL[how](note).delete()
    assert keys(note.objects) == [2, 4, *added]


@pytest.mark.parametrize("triggers", [True])
def test_so_does_a_write_to_a_table_with_no_index(note, after_each_list):
    def pinned_finals():
        for insert in new_finals(added):
            unseen(insert)
            yield f"INSERT INTO music_pin (id, note_id) VALUES ({added[-1]}, {added[-1]})"

    added = []
    after_each_list(pinned_finals())
    assert note.Pin.objects.exclude(note__in=finals(note)).delete()[0] == 2
    assert keys(note.Pin.objects) == [2, 4, *added]


@pytest.mark.parametrize("triggers", [True])
def test_so_does_a_read_that_sql_answers(note, after_each_list):
    after_each_list(new_finals([]))
    rows, none = NOT_FINAL["subquery"](note).order_by("pk"), note.objects.filter(pk=0)
    if connection.vendor != "sqlite":  # There an open cursor keeps others from committing.
        assert [row.pk for row in rows.iterator()] == [1, 3]
    assert rows.last().pk == 3
    assert rows[:9].count() == 2
    assert list(rows.values("seen").order_by().annotate(n=Count("*"))) == [{"seen": False, "n": 2}]
    assert sorted(row.pk for row in none.union(rows.order_by())) == [1, 3]
    assert keys(NOT_FINAL["own"](note).filter(body__regex="a")) == [1, 3]


@pytest.mark.parametrize("triggers", [True])
def test_a_read_whose_rows_never_settle_raises(note, after_each_list):
    after_each_list(
        f"UPDATE music_note SET body = '{body}' WHERE id = 1" for body in cycle(["final", "draft"])
    )
    is_final = Exists(finals(note).filter(pk=OuterRef("pk")))
    with pytest.raises(IndexUnavailable, match="kept changing"):
        list(note.objects.annotate(is_final=is_final))


@pytest.mark.parametrize("triggers", [True])
def test_an_admin_action(note, rf):
    class NoteAdmin(RedisSearchMixin, admin.ModelAdmin):
        search_fields = ["@body"]

    model_admin = NoteAdmin(note, admin.AdminSite())
    rows, _ = model_admin.get_search_results(rf.post("/"), note.objects.all(), "draft")
    swap_the_first_two()
    rows.delete()
    assert keys(note.objects) == [1, 4]


@pytest.fixture
def memo(scratch):
    class Paper(scratch.Model):
        body, seen = models.TextField(), models.BooleanField(default=False)

    class Memo(Paper):
        copies = models.IntegerField(default=0)
        redis_objects = RedisManager(WordIndex("body"))

    scratch.create()
    for pk in 1, 2:
        Memo.objects.create(pk=pk, body="draft")
    rebuild(Memo)
    return Memo


def test_updating_only_a_parents_field(memo):
    drafts = memo.redis_objects.search("draft")
    assert drafts.update(seen=True) == drafts.to_queryset().update(seen=True) == 2


def test_a_parents_row_that_changes_while_the_write_waits(memo):
    with committing_late("UPDATE music_paper SET body = 'final' WHERE id = 1"):
        assert memo.redis_objects.search("draft").update(copies=1) == 1
    assert keys(memo.objects.filter(copies=1)) == [2]


def test_a_write_spares_a_row_that_the_manager_hides_for_its_case(scratch):
    class Public(models.Manager):
        def get_queryset(self):
            return super().get_queryset().filter(status="public")

    class Post(scratch.Model):
        status = models.CharField(max_length=9)
        objects, redis_objects = Public(), RedisManager(SetIndex("status"))

    scratch.create()
    Post.objects.bulk_create([Post(pk=1, status="public"), Post(pk=2, status="Public")])
    rebuild(Post)
    rows = Post.redis_objects
    assert keys(rows) == keys(rows.to_queryset()) == [1]
    assert rows.count() == rows.update(status="public") == rows.all().delete()[0] == 1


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

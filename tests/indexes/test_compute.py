"""compute=: values that Python makes."""

import threading
from collections import Counter
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from io import StringIO
from types import SimpleNamespace
from unittest.mock import patch

import pytest
from django.core.management import call_command
from django.db import OperationalError, models, transaction
from django.db.backends.utils import CursorWrapper
from django.db.models import Max
from django.utils import timezone, translation

from django_redis_indexer import (
    Facet,
    IndexUnavailable,
    LexIndex,
    NotIndexed,
    RedisManager,
    ScoreIndex,
    SetIndex,
    WordIndex,
)
from django_redis_indexer.checks import check_declarations
from django_redis_indexer.query.sql import in_python
from django_redis_indexer.schema.manifest import fingerprint
from django_redis_indexer.testing import assert_index_matches
from tests.support.fixtures import join_recovery
from tests.support.league import expire_verification
from tests.support.marks import needs_redis_server, once, slow
from tests.support.scratch import (  # noqa: F401
    Scratch,
    fill,
    forget_models,
    keys,
    model_of,
    transactional_db,
)
from tests.support.servers import wait_until

START = datetime(2020, 1, 1, 0, 0, 0, 123456, UTC)


@pytest.fixture
def blog(create):
    calls, gate = Counter(), threading.Event()
    gate.set()

    @create
    class Author(Scratch):
        name, visits = models.CharField(max_length=20), models.IntegerField(default=0)

    @create
    class Tag(Scratch):
        name = models.CharField(max_length=20)

    @create
    class Entry(Scratch):
        blocks, views = models.JSONField(), models.IntegerField(default=0)
        author = models.ForeignKey(Author, models.SET_NULL, null=True)
        tags = models.ManyToManyField(Tag)

        def search_text(self):
            calls[self.pk] += 1
            assert gate.wait(30)
            related = [self.author, *self.tags.all(), *self.note_set.all()]
            return [*(b["text"] for b in self.blocks), *(each.name for each in related if each)]

        @property
        def size(self):
            return len(self.blocks) or None

    @create
    class Note(Scratch):
        entry, name = models.ForeignKey(Entry, models.CASCADE), models.CharField(max_length=20)

    reads = ["blocks", "author__name", "tags__name", "note"]
    manager = RedisManager(
        WordIndex("text", compute="search_text", depends_on=reads, version=1),
        ScoreIndex("length", compute="size", output_field=models.IntegerField()),
        ScoreIndex(
            "due",
            compute=lambda entry: START + timedelta(entry.views),
            output_field=models.DateTimeField(),
        ),
        LexIndex("code", compute=lambda entry: f"it's %s {entry.views % 3}"),
        ScoreIndex("views"),
    )
    Entry.add_to_class("redis_objects", manager)
    ann, red = Author.objects.create(name="ann"), Tag.objects.create(name="red")
    entries = [
        Entry.objects.create(blocks=[{"text": f"word{n}"}] * (n % 4), author=ann, views=n)
        for n in range(12)
    ]
    entries[1].tags.add(red)
    return SimpleNamespace(**locals(), found=lambda word: keys(Entry.redis_objects.search(word)))


def test_its_name_acts_as_a_fields_does(blog, serve):
    rows, every = serve(blog.Entry), blog.entries
    assert list(rows.search("word1 ann red")) == [every[1]]
    assert keys(rows.filter(length__gte=2)) == keys(e for e in every if (e.size or 0) >= 2)
    assert keys(rows.exclude(length=1)) == keys(e for e in every if e.size != 1)
    assert keys(rows.filter(length=None)) == keys(every[::4])
    assert keys(rows.filter(code__startswith="it's %s 1")) == keys(every[1::3])
    assert list(rows.order_by("length", "pk")) == sorted(every, key=lambda e: e.size or 9)
    assert list(rows.filter(views=5).values_list("due", "code")) == [
        (START + timedelta(5), "it's %s 2")
    ]
    assert rows.facets("length") == {"length": {1: 3, 2: 3, 3: 3, None: 3}}
    chosen = rows.filter(length=7).facets(Facet("length", ignore_own_filter=True))
    assert chosen["length"][7] == 0
    assert rows.aggregate(most=Max("length")) == {"most": 3}
    assert rows.order_by("pk").collapse("code").count() == 3


@pytest.mark.parametrize("triggers", [True, False])
def test_is_called_again_only_when_what_it_reads_changes(blog, build, configure, triggers):
    configure(TRIGGERS=triggers)
    build(blog.Entry)
    first, second = blog.entries[1:3]
    assert set(blog.calls.values()) == {1}
    blog.calls.clear()
    first.views = 99
    first.save()
    blog.ann.visits = 1
    blog.ann.save()
    assert keys(blog.Entry.redis_objects.filter(code="it's %s 0", views=99)) == [first.pk]
    assert (blog.found("red"), blog.calls) == ([first.pk], {})
    second.tags.add(blog.red)
    note = blog.Note.objects.create(entry=second, name="memo")
    assert (blog.found("red memo"), blog.calls) == ([second.pk], {second.pk: 2})
    blog.red.name = "blue"
    blog.red.save()
    note.delete()
    assert (blog.found("blue"), blog.found("red OR memo")) == ([first.pk, second.pk], [])
    blog.ann.delete()
    assert blog.found("ann") == []
    assert_index_matches(blog.Entry)


def test_follows_other_programs_and_open_transactions(blog, build, another_program):
    build(blog.Entry)
    assert len(blog.found("ann")) == 12
    another_program("UPDATE scratch_author SET name = 'bo'")
    expire_verification(blog.Entry)
    assert (len(blog.found("bo")), blog.found("ann")) == (12, [])
    with transaction.atomic():
        blog.Tag.objects.update(name="green")
        assert blog.found("green") == [blog.entries[1].pk]
        assert blog.Entry.redis_objects.filter(text__contains_word="green").update(views=50) == 1
        transaction.set_rollback(True)
    assert blog.found("green") == []


def test_a_rebuild_has_no_query_for_each_row(blog, build, monkeypatch):
    statements, execute = [], CursorWrapper.execute
    monkeypatch.setattr(
        CursorWrapper, "execute", lambda *args: statements.append(args[1]) or execute(*args)
    )
    build(blog.Entry)
    assert 1 <= sum("scratch_tag" in sql for sql in statements) <= 2


@slow
@needs_redis_server
def test_a_slow_function_holds_up_no_reader(blog, build, configure, another_program):
    configure(FALLBACK=True)
    build(blog.Entry)
    assert blog.found("red") == [blog.entries[1].pk]
    blog.gate.clear()
    try:
        another_program("UPDATE scratch_tag SET name = 'blue'")
        expire_verification(blog.Entry)
        # The function cannot return meanwhile, so a reader that called it would fail.
        assert (blog.found("red"), blog.found("word2")) == ([], [blog.entries[2].pk])
        assert blog.Entry.redis_objects.search("red OR word2").count() == 1
        assert blog.Entry.redis_objects.filter(views__lt=5).count() == 5
        assert blog.Entry.redis_objects.facets("length")["length"][1] == 3
        assert len(blog.Entry.redis_objects.values_list("code")) == 12
    finally:
        blog.gate.set()
    wait_until(lambda: blog.found("blue"), "the new text", timeout=10)
    join_recovery()
    assert_index_matches(blog.Entry)


def test_a_function_that_raises_costs_that_value_only(blog, build):
    build(blog.Entry)
    broken = blog.Entry.objects.create(blocks=[{}], views=77)
    rows = blog.Entry.redis_objects
    assert list(rows.filter(views=77, length=1)) == [broken]
    assert len(blog.found("ann")) == 12
    call_command("redis_index", "status", "scratch", stdout=(output := StringIO()))
    assert f"Row {broken.pk} " in output.getvalue() and "KeyError('text')" in output.getvalue()
    blog.calls.clear()
    blog.Entry.objects.filter(pk=broken.pk).update(views=78)
    assert (rows.get(views=78), blog.calls) == (broken, {})
    blog.Entry.objects.filter(pk=broken.pk).update(blocks=[{"text": "mended"}])
    assert blog.found("mended") == [broken.pk]
    assert_index_matches(blog.Entry)


def test_a_column_that_awaits_its_migration_costs_no_value(blog, build, another_program, caplog):
    build(blog.Entry)
    rename = "ALTER TABLE scratch_author RENAME COLUMN {} TO {}".format
    another_program(rename("visits", "hits"))
    try:
        blog.Author.objects.update(name="bo")
    finally:
        another_program(rename("hits", "visits"))
    call_command("redis_index", "sync", "scratch", verbosity=0)
    assert len(blog.found("bo")) == 12 and "cannot be read" not in caplog.text


@pytest.mark.parametrize("keeps_the_old", [True, False])
def test_searches_go_on_until_a_new_function_is_built(create, build, configure, keeps_the_old):
    def declare(*more):
        words = WordIndex("text", compute=lambda row: "word", depends_on=[])
        model.add_to_class("redis_objects", RedisManager(words, *more))

    configure(FALLBACK=True)
    model, old = create(model_of()), SetIndex("old", compute=str)
    declare(old)
    first = model.objects.create()
    build(model)
    twice = ScoreIndex("twice", expression=2 * models.F("pk"))
    declare(*[old] * keeps_the_old, SetIndex("new", compute=lambda row: "yes"), twice)
    second = model.objects.create()
    found = model.redis_objects.search("word")
    assert keys(found) == keys(found.to_queryset()) == [first.pk, second.pk]
    assert keys(found.filter(new="yes")) == [first.pk, second.pk]
    assert found.filter(twice__gt=0).count() == 2


def test_another_databases_error_is_the_rows(create, build):
    def text(row):
        if row.name == "bad":
            raise OperationalError("The other database is down.")
        return row.name

    model = create(model_of(WordIndex("text", compute=text), name=models.TextField()))
    fill(model, "name", ["bad", "good"])
    build(model)
    fill(model, "name", ["bad", "good"])
    assert model.redis_objects.search("good").count() == 2


def test_what_it_may_return(create, build):
    def text(row):
        own = type(row).objects.values_list("pk", flat=True)
        return [None, (word for word in ["one", ["two"]]), {"key": b"three"}, own, bytes(row.data)]

    price = models.DecimalField(max_digits=9, decimal_places=2)
    indexes = [
        WordIndex("text", compute=text),
        ScoreIndex("price", compute=lambda row: Decimal(1) / 3, output_field=price),
    ]
    model = create(model_of(*indexes, data=models.BinaryField()))
    row = model.objects.create(data=b"crash at 0x1f in alpha")
    build(model)
    model.objects.update(data=b"crash at 0x1f in beta")
    rows = model.redis_objects
    assert rows.search(f"one two three {row.pk} beta").get(price=Decimal("0.33")) == row
    assert not rows.search("none OR generator OR key OR queryset OR alpha")


def test_a_write_calls_no_function_whose_value_is_current(blog, build):
    build(blog.Entry)
    blog.calls.clear()
    assert blog.Entry.redis_objects.filter(text__contains_word="ann").update(views=1) == 12
    assert not blog.calls


@pytest.mark.parametrize("changes", [{"version": 2}, {"depends_on": ["name", "rank"]}])
def test_old_values_serve_between_a_deploy_and_its_rebuild(create, build, configure, changes):
    def declare(*more, **options):
        text = WordIndex("text", compute="name", **{"depends_on": ["name"]} | options)
        model.add_to_class("redis_objects", RedisManager(text, *more))
        return model.redis_objects

    configure(FALLBACK=True, STRICT=False)
    model = create(model_of(name=models.TextField(), rank=models.IntegerField(default=0)))
    declare()
    model.objects.create(name="old")
    build(model)
    rows = declare(WordIndex("other", compute="name"), **changes)
    model.objects.create(name="old")
    assert rows.search("old").count() == rows.search("old").filter(rank=0).count() == 2
    with pytest.raises(IndexUnavailable), patch.object(in_python, "MAX_EVALUATED", 1):
        rows.search("old").delete()


def test_no_requests_state_reaches_it(create, build, settings):
    def state(row):
        return f"{translation.get_language()} {timezone.get_current_timezone_name()}"

    model = create(model_of(SetIndex("state", compute=state)))
    build(model)
    with translation.override("fr"), timezone.override("Asia/Tokyo"):
        model.objects.create()
        assert state(None) == "fr Asia/Tokyo"
    wanted = f"{settings.LANGUAGE_CODE} {settings.TIME_ZONE}"
    assert list(model.redis_objects.values_list("state", flat=True)) == [wanted]


def test_repair_computes_again(create, build):
    made = ["old"]
    model = create(model_of(WordIndex("text", compute=lambda row: made[0])))
    model.objects.create()
    build(model)
    made[0] = "new"
    call_command("redis_index", "verify", "scratch", "--repair", verbosity=0)
    assert model.redis_objects.search("new").count() == 1
    with pytest.raises(NotIndexed, match="does not keep its value"):
        list(model.redis_objects.values("text"))


@once
def test_a_new_version_outdates_the_index():
    def of(**options):
        model = type("Row", (Scratch,), {"__module__": __name__, "name": models.TextField()})
        model.add_to_class("redis_objects", RedisManager(WordIndex("x", compute=str, **options)))
        del model._meta.apps.all_models["scratch"]["row"]
        return fingerprint(model.redis_objects.schema)

    assert of(version=1) == of(version=1) != of(version=2) != of(version=2, depends_on=[])


@once
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"compute": "nothing"}, "names no method"),
        ({"compute": str, "depends_on": ["nothing"]}, "not a field"),
    ],
)
def test_checks(options, message):
    model_of(WordIndex("text", **options))
    (error,) = (each for each in check_declarations(None) if "scratch" in str(each))
    assert error.id.endswith("E012") and message in error.msg


@once
@pytest.mark.parametrize(
    "options",
    [
        {"compute": 1},
        {"version": 1},
        {"compute": str, "depends_on": "body"},
        {"compute": str, "expression": models.F("pk")},
        {"compute": str, "output_field": int},
        {"computed": str},
    ],
)
def test_wrong_options(options):
    with pytest.raises(TypeError, match=[*options][-1]):
        WordIndex("text", **options)


def test_a_text_is_analysed_again_only_if_it_has_changed(create, build):
    def analyzer(text):
        seen.append(text)
        return text.split()

    seen, fields = [], {"text": models.TextField(), "rank": models.IntegerField(default=0)}
    model = create(model_of(WordIndex("text", analyzer=analyzer), **fields))
    fill(model, "text", ["the first text", "the second text"])
    build(model)
    seen.clear()
    model.objects.update(rank=1)
    model.objects.filter(text__contains="second").update(text="the third text")
    assert seen == ["the third text"]
    assert [row.rank for row in model.redis_objects.search("first OR third")] == [1, 1]
    assert_index_matches(model)

"""A value that cannot be read costs that value only."""

import json
from io import StringIO

import pytest
from django.core.management import CommandError, call_command
from django.db import connection, models
from django.db.models import F, Max, Q

from django_redis_indexer import (
    IndexUnavailable,
    RedisManager,
    ScoreIndex,
    SetIndex,
    WordIndex,
)
from django_redis_indexer.testing import assert_index_matches
from tests.support.marks import vendor
from tests.support.writes import answered_by, committing, rebuild, run_sql

pytestmark = committing


def status_of(model):
    output = StringIO()
    call_command("redis_index", "status", "--json", model._meta.label, stdout=output)
    return json.loads(output.getvalue())[0]


def keys(rows):
    return sorted(rows.values_list("pk", flat=True))


def bad_moment():
    return "'infinity'" if connection.vendor == "postgresql" else "'2020-13-45 00:00:00'"


@pytest.fixture(params=["built first", "built afterwards"])
def event(request, scratch):
    """Row 7 of 20 says "keep me", and has a moment that Python lacks."""

    class Event(scratch.Model):
        name = models.CharField(max_length=20)
        at = models.DateTimeField(null=True)
        hall = models.IntegerField()
        notes = models.TextField(default="unstored")
        redis_objects = RedisManager(WordIndex("name"), ScoreIndex("at"), SetIndex("hall"))

    scratch.create()
    Event.objects.bulk_create(Event(pk=pk, name="talk", hall=pk % 2) for pk in range(1, 21))
    if request.param == "built first":
        rebuild(Event)
        assert Event.redis_objects.count() == 20
    run_sql(f"UPDATE music_event SET name = 'keep me', at = {bad_moment()} WHERE id = 7")
    if request.param != "built first":
        rebuild(Event)
    return Event


@vendor("postgresql", "sqlite")
def test_the_row_stays_in_its_other_indexes(event):
    rows = event.redis_objects
    with answered_by("redis"):
        assert rows.count() == 20
        assert rows.facets("hall") == {"hall": {0: 10, 1: 10}}
        assert list(rows.search("keep").values_list("pk", "name")) == [(7, "keep me")]
        for page in rows.filter(hall=1).order_by("pk"), rows.filter(hall=1).defer("notes"):
            found = {row.pk: row.get_deferred_fields() - {"notes"} for row in page[:10]}
            assert found == {pk: {"at"} if pk == 7 else set() for pk in range(1, 21, 2)}


@vendor("postgresql", "sqlite")
def test_sql_answers_for_that_field_until_it_is_corrected(event, caplog):
    rows = event.redis_objects
    with answered_by("sql"):
        assert keys(rows.filter(at__isnull=False)) == [7]
        assert keys(rows.filter(at__isnull=False, name__contains_word="keep")) == [7]
        assert rows.filter(at=None).count() == 19
        assert next(iter(rows.order_by("at").values_list("pk"))) == (7,)
    assert "has a value for 'at' that cannot be read" in caplog.text
    status = status_of(event)
    assert (status["state"], status["detail"][:20]) == ("incomplete", "Row 7 of music.event")
    with pytest.raises(CommandError, match="Row 7"):
        call_command("redis_index", "verify", "music.Event", verbosity=0)

    event.objects.filter(pk=7).update(at=None)
    with answered_by("redis"):
        assert rows.filter(at=None).count() == 20
        assert rows.aggregate(Max("at")) == {"at__max": None}
    assert_index_matches(event)


@vendor("postgresql", "sqlite")
def test_a_write_knows_the_row_by_its_words(event):
    others = event.redis_objects.exclude(name__contains_word="keep")
    assert others.filter(at__isnull=False).update(hall=5) == 0
    assert event.objects.filter(pk__in=others.filter(at__isnull=False)).update(hall=5) == 0
    assert others.delete()[0] == 19
    assert keys(event.objects) == [7]


def fussy(text):
    if "!" in text and "QUICK" not in text:
        raise RuntimeError("no shouting")
    return text.lower().split()


def test_a_write_raises_if_the_words_themselves_are_unknown(scratch):
    class Note(scratch.Model):
        title, body = models.TextField(), models.TextField()
        redis_objects = RedisManager(WordIndex("title"), WordIndex("body", analyzer=fussy))

    scratch.create()
    rebuild(Note)
    Note.objects.create(pk=1, title="one", body="keep this!")
    Note.objects.create(pk=2, title="two", body="drop this")
    rows = Note.redis_objects
    with answered_by("redis"):
        assert (keys(rows.search("one")), keys(rows.search("this"))) == ([1], [2])
    assert "no shouting" in status_of(Note)["detail"]
    others = rows.exclude(body__contains_word="keep")
    for write in others.delete, Note.objects.filter(pk__in=others).delete:
        with pytest.raises(IndexUnavailable, match="cannot tell whether it matches"):
            write()
    assert keys(Note.objects) == [1, 2]
    assert rows.exclude(title__contains_word="one").delete()[0] == 1


@vendor("postgresql", "sqlite")
def test_a_related_row_keeps_its_other_values(scratch):
    class Show(scratch.Model):
        redis_objects = RedisManager(WordIndex("dates__town"), ScoreIndex("dates__at"))

    class Date(scratch.Model):
        show = models.ForeignKey(Show, models.CASCADE, related_name="dates")
        town, at = models.TextField(), models.DateTimeField(null=True)

    scratch.create()
    show = Show.objects.create(pk=1)
    Date.objects.bulk_create(Date(show=show, town=town) for town in ("old york", "new leeds"))
    rebuild(Show)
    run_sql(f"UPDATE music_date SET at = {bad_moment()} WHERE town = 'old york'")
    with answered_by("redis"):
        assert keys(Show.redis_objects.search("leeds york")) == [1]
    with answered_by("sql"):
        dated = Show.redis_objects.filter
        assert keys(dated(dates__town__contains_word="york", dates__at__isnull=False)) == [1]
        assert keys(dated(dates__town__contains_word="leeds", dates__at__isnull=False)) == []


@vendor("sqlite")
@pytest.mark.parametrize("value", ["CAST(x'ff' AS TEXT)", "x'00ff'"])
def test_a_column_that_holds_no_text(scratch, value):
    class Note(scratch.Model):
        title, body = models.TextField(), models.TextField()
        redis_objects = RedisManager(WordIndex("title"), store="__all__")

    scratch.create()
    rebuild(Note)
    Note.objects.create(pk=1, title="one")
    run_sql(f"UPDATE music_note SET body = {value}, title = 'uno'")
    with answered_by("redis"):
        assert [row.title for row in Note.redis_objects.search("uno")] == ["uno"]
    assert status_of(Note)["state"] == "incomplete"


@vendor("postgresql")
def test_a_condition_that_fails_for_one_row_stops_no_other(scratch):
    class Share(scratch.Model):
        name, parts = models.TextField(), models.IntegerField()
        redis_objects = RedisManager(WordIndex("name"), condition=Q(parts__lte=100 / F("parts")))

    scratch.create()
    rebuild(Share)
    Share.objects.bulk_create(Share(pk=n + 1, name="pie", parts=n) for n in range(3))
    with answered_by("redis"):
        assert Share.redis_objects.search("pie").count() == 2
    assert "Row 1 of music.share" in status_of(Share)["detail"]

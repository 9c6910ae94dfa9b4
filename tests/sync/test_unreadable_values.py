"""A value that cannot be read costs that value only."""

import json
from datetime import UTC, date, datetime, time, timedelta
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
from tests.support.marks import slow, vendor
from tests.support.writes import answered_by, committing, rebuild, run_sql

pytestmark = committing


def status_of(model):
    output = StringIO()
    call_command("redis_index", "status", "--json", model._meta.label, stdout=output)
    return json.loads(output.getvalue())[0]


def keys(rows):
    return sorted(rows.values_list("pk", flat=True))


def beyond_python():
    """psycopg2 loads 'infinity' as the last day that Python has."""
    return "'10000-01-01'" if connection.Database.__name__ == "psycopg2" else "'infinity'"


def bad_moment():
    return beyond_python() if connection.vendor == "postgresql" else "'2020-13-45 00:00:00'"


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


# Values that the driver gives as None, or as one that the database does not call equal.
DISGUISED = {
    "mysql": [
        (models.DateField, "'0000-00-00'", date(2020, 1, 1)),
        (models.DateTimeField, "'2020-00-00 00:00:00'", datetime(2021, 1, 1, tzinfo=UTC)),
    ],
    "sqlite": [
        (models.DateField, "''", date(2020, 1, 1)),
        (models.DateTimeField, "'junk'", datetime(2021, 1, 1, tzinfo=UTC)),
        (models.TimeField, "'noon'", time(12)),
    ],
    "postgresql": [(models.DurationField, "'1 year'", timedelta(days=362))],
}[connection.vendor]


@slow
@pytest.mark.parametrize("path", ["value", "parts__value", "copy"])
@pytest.mark.parametrize(("field", "literal", "usual"), DISGUISED)
def test_a_value_that_the_driver_takes_for_another(scratch, field, literal, usual, path):
    class Note(scratch.Model):
        body, value = models.TextField(), field(null=True)
        index = ScoreIndex(path, expression=F("value") if path == "copy" else None)
        redis_objects = RedisManager(WordIndex("body"), index)

    class Part(scratch.Model):
        note = models.ForeignKey(Note, models.CASCADE, related_name="parts")
        value = field(null=True)

    scratch.create()
    rebuild(Note)
    for pk, value in enumerate([usual, None, usual], 1):
        Note.objects.create(pk=pk, body="keep", value=value).parts.create(pk=pk, value=value)
    ours, theirs = Note.redis_objects, Note.objects.alias(copy=F("value"))
    with answered_by("redis"):
        assert keys(ours.filter((f"{path}__isnull", True))) == [2]
    for table in "music_note", "music_part":
        run_sql(f"UPDATE {table} SET value = {literal} WHERE id = 3")
    with answered_by("redis"):
        assert ours.search("keep").count() == 3
    assert literal[:-1] in status_of(Note)["detail"]
    for lookup in ("isnull", True), ("isnull", False), ("lt", usual), ("gt", usual):
        test = Q((f"{path}__{lookup[0]}", lookup[1]))
        wanted = keys(theirs.filter(test))
        with answered_by("sql"):
            assert keys(ours.filter(test)) == wanted
        assert ours.filter(test, body__contains_word="keep").update(body="keep") == len(wanted)


@vendor("postgresql")
def test_months_in_an_array_of_durations(scratch):
    from django.contrib.postgres.fields import ArrayField

    class Plan(scratch.Model):
        terms = ArrayField(models.DurationField())
        redis_objects = RedisManager(SetIndex("terms"))

    scratch.create()
    rebuild(Plan)
    Plan.objects.create(pk=1, terms=[timedelta(days=360)])
    rows = Plan.redis_objects.filter(terms__contains=[timedelta(days=360)])
    with answered_by("redis"):
        assert keys(rows) == [1]
    run_sql("INSERT INTO music_plan VALUES (2, '{1 day, 1 year}')")
    assert keys(rows) == [1, 2]


def test_an_unreadable_primary_key_is_refused_until_its_row_is_gone(scratch, configure):
    class Day(scratch.Model):
        day, body = models.DateField(primary_key=True), models.TextField()
        redis_objects = RedisManager(WordIndex("body"))

    configure(FALLBACK=True)
    scratch.create()
    Day.objects.create(day=date(2020, 1, 1), body="keep")
    rebuild(Day)
    bad = "'0000-00-00'" if connection.vendor == "mysql" else beyond_python()
    run_sql(f"INSERT INTO music_day VALUES ({bad}, 'keep')")
    rows, refusal = Day.redis_objects, "A primary key of music.day cannot be read"
    with answered_by("sql"):
        assert rows.count() == 2
    for action in rows.search("keep").count, rows.exclude(body__contains_word="keep").delete:
        with pytest.raises(IndexUnavailable, match=refusal):
            action()
    with pytest.raises(CommandError, match=refusal):
        rebuild(Day)
    run_sql("DELETE FROM music_day WHERE day <> '2020-01-01'")
    with answered_by("redis"):
        assert rows.search("keep").count() == 1


@vendor("postgresql")
@pytest.mark.parametrize("text", ["1e9000", "[" * 12_000 + "]" * 12_000], ids=["long", "deep"])
def test_json_that_python_cannot_load(scratch, text):
    class Note(scratch.Model):
        body, data = models.TextField(), models.JSONField()
        redis_objects = RedisManager(WordIndex("body"), SetIndex("data__k"), store="__all__")

    scratch.create()
    rebuild(Note)
    Note.objects.create(pk=1, body="keep", data={"k": [1], "long": "x" * 5000})
    run_sql("INSERT INTO music_note VALUES (2, 'keep', %s)", [f'{{"k": {text}}}'])
    with answered_by("redis"):
        found = {row.pk: row.get_deferred_fields() for row in Note.redis_objects.search("keep")}
    assert found == {1: set(), 2: {"data"}}
    written = text.replace("1e9", "1E+9")
    assert Note.redis_objects.facets("data__k") == {"data__k": {"[1]": 1, written: 1}}

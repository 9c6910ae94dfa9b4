"""Once a row is deleted or its text replaced, no key or value in Redis has what only it had."""

import re

import pytest
from django.core.management import call_command
from django.db import models

from django_redis_indexer import (
    AutocompleteIndex,
    GeoIndex,
    IntervalIndex,
    LexIndex,
    ScoreIndex,
    SetIndex,
    WordIndex,
)
from django_redis_indexer.sync import usage
from django_redis_indexer.testing import assert_index_matches
from tests.support.isolation import snapshot
from tests.support.marks import needs_redis_server, once
from tests.support.scratch import Scratch, column, forget_models, model_of, transactional_db  # noqa: F401

pytestmark = [once, needs_redis_server]
# Any two of these letters give the text away, since prefixes and pieces are that short. Limbs hold
# their bytes backwards.
SECRET = "zqxzzq"
TRACE = re.compile(rb"[zqx]{2}", re.IGNORECASE)
LONG = " ".join(f"{SECRET}{n}" for n in range(900))  # More postings than one call writes.
TEXT_INDEXES = {
    "words": [WordIndex("value")],
    "words of html": [WordIndex("value", html=True)],
    "autocomplete": [AutocompleteIndex("value"), AutocompleteIndex("other", rank_by="rank")],
    "lex": [LexIndex("value", suffix=True, substring=True)],
    "human order": [LexIndex("value", order="human")],
    "set": [SetIndex("value")],
    "per": [ScoreIndex("rank", per="value")],
    "stored only": [ScoreIndex("rank")],
}
REMOVALS = {
    "delete": lambda row: row.delete(),
    "update": lambda row: type(row).objects.filter(pk=row.pk).update(value="old", other="old"),
}


@pytest.fixture
def source():
    return "redis"


def traces():
    """Return the keys that have some of the secret. A number's bytes may be any letters."""
    found = []
    for key, content in snapshot("*").items():
        name, parts = key.partition("}")[2], content if type(content) is list else [content]
        if any(map(TRACE.search, [name.encode(), *parts])):
            found.append(name)
    return found


@pytest.mark.parametrize("removal", REMOVALS)
@pytest.mark.parametrize("kind", TEXT_INDEXES)
def test_text(redis_server, create, serve, kind, removal):
    texts = {"value": models.TextField(), "other": models.TextField()}
    model = create(model_of(*TEXT_INDEXES[kind], **texts, rank=models.IntegerField(default=1)))
    model.objects.create(value="old town", other="old town")
    built = model.objects.create(value=f"old {SECRET}a", other=f"{SECRET}a")
    serve(model)
    saved = [
        model.objects.create(value=text, other=SECRET)
        for text in (SECRET, f"old {SECRET} {SECRET}-b", LONG)
    ]
    for row in (built, *saved):
        assert traces()
        REMOVALS[removal](row)
    assert traces() == []
    assert_index_matches(model)


def test_a_word_goes_with_the_last_of_its_blocks(redis_server, rows_of):
    rows = rows_of(models.TextField(), ["old"], WordIndex("value"))
    objects = rows.model.objects
    objects.bulk_create(rows.model(value=f"old {SECRET}") for _ in range(400))
    objects.filter(pk__range=(2, 400)).delete()
    assert ":words:value:new-terms" in traces()
    objects.filter(pk=401).delete()
    assert traces() == []


def test_the_text_of_a_related_row(redis_server, create, serve):
    model = create(model_of(WordIndex("note__text"), SetIndex("note__text")))

    @create
    class Note(Scratch):
        row = models.ForeignKey(model, models.CASCADE)
        text = models.TextField()

    row = model.objects.create()
    serve(model)
    note = Note.objects.create(row=row, text=SECRET)
    assert traces()
    note.delete()
    assert traces() == []


def test_a_text_key(redis_server, create, serve):
    key = models.CharField(max_length=20, primary_key=True)
    model = create(model_of(ScoreIndex("rank"), code=key, rank=models.IntegerField(default=1)))
    serve(model)
    row = model.objects.create(code=SECRET)
    assert traces()
    row.delete()
    assert traces() == []


def test_the_keys_at_which_the_audit_stopped(redis_server, create, serve):
    key = models.CharField(max_length=20, primary_key=True)
    model = create(model_of(ScoreIndex("rank"), code=key, rank=models.IntegerField(default=1)))
    model.objects.bulk_create(model(code=f"{SECRET}{n}") for n in range(250))
    serve(model)
    call_command("redis_index", "sync", "scratch", verbosity=0)
    model.objects.all().delete()
    assert traces() == []


def test_numbers_and_places_leave_the_structures_as_they_were(redis_server, create, serve):
    def structures():
        """A free number keeps its place in the blocks of columns, as zeros."""
        bookkeeping = "}", ":changes", ":free"
        return {key: held for key, held in snapshot("*").items() if not key.endswith(bookkeeping)}

    indexes = (
        ScoreIndex("low"),
        SetIndex("high"),
        GeoIndex("place", lat="lat", lon="lon"),
        IntervalIndex("span", start="low", end="high"),
    )
    fields = {name: models.IntegerField() for name in ("low", "high")}
    model = create(model_of(*indexes, **fields, lat=models.FloatField(), lon=models.FloatField()))
    model.objects.create(low=1, high=2, lat=3.5, lon=4.5)
    serve(model)
    before = structures()
    row = model.objects.create(low=5, high=7, lat=51.5, lon=-0.12)
    assert structures() != before
    row.delete()
    assert structures() == before


def test_what_a_query_looked_for_is_not_on_record(redis_server, create, build, configure):
    configure(FALLBACK=True)
    model = create(model_of(WordIndex("value"), value=models.TextField()))
    build(model)
    row = model.objects.create(value=SECRET)
    rows = model.redis_objects
    assert (
        column(rows.search(SECRET, fuzzy=True))
        == column(rows.filter(value__endswith=SECRET))
        == [SECRET]
    )
    row.delete()
    usage.send()
    assert snapshot("*:usage:*:lacking")
    assert traces() == []

"""Each way to write through the ORM has reached Redis by the time that it returns."""

import json
from contextlib import suppress

import pytest
from asgiref.sync import async_to_sync
from django.core.management import call_command
from django.db import IntegrityError, connection, transaction
from django.db.models import F
from django.db.models.signals import pre_save

from django_redis_indexer.db import triggers
from django_redis_indexer.sync import health
from tests.apps.music.models import Band, Label, Musician, Star, Tag
from tests.support.fixtures import backlog_of
from tests.support.marks import slow
from tests.support.writes import assert_synced, committing, held, names, rebuild

pytestmark = committing
M, R = Musician.objects, Musician.redis_objects


def saved(instance, **changes):
    for name, value in changes.items():
        setattr(instance, name, value)
    instance.save()


@async_to_sync
async def awaited(call):
    await call


def upsert(c):
    target = {"unique_fields": ["email"]} if connection.vendor != "mysql" else {}
    rows = [Musician(name="Lennon", email="john", year=1), Musician(name="Ringo", email="ringo")]
    M.bulk_create(rows, update_conflicts=True, update_fields=["name"], **target)


def bulk_update(c):
    c.john.year, c.paul.year, c.paul.name = 1, None, "Not saved"
    M.bulk_update([c.john, c.paul], ["year"])


Link = Musician.tags.through
# Those that send a model signal, which is all that TRIGGERS False can follow.
SIGNALLED = {
    "create": lambda c: M.create(name="Ringo", band=c.beatles),
    "acreate": lambda c: awaited(M.acreate(name="Ringo")),
    "save": lambda c: saved(c.john, name="Lennon", year=None),
    "save an uncoerced value": lambda c: saved(c.john, year="1940"),
    "save an expression": lambda c: saved(c.john, plays=F("plays") + 1),
    "save a proxy": lambda c: saved(Star.objects.get(name="John"), year=1),
    "get_or_create": lambda c: M.get_or_create(name="Ringo"),
    "update_or_create": lambda c: M.update_or_create(name="John", defaults={"year": 1}),
    "delete": lambda c: c.pete.delete(),
    "delete a proxy": lambda c: Star.objects.get(name="Pete").delete(),
    "delete a queryset": lambda c: M.filter(year=1990).delete(),
    "delete through the index": lambda c: R.filter(bio__contains_word="guitar").delete(),
    "change band": lambda c: saved(c.john, band=c.who),
    "rename a band": lambda c: saved(c.beatles, name="Wings"),
    "delete a band": lambda c: c.beatles.delete(),
    "rename a label": lambda c: saved(c.label, name="EMI"),
    "delete a label": lambda c: c.label.delete(),
    "sign a band": lambda c: saved(c.who, label=c.label),
    "rename a mentor": lambda c: saved(c.john, name="Lennon"),
    "delete a mentor": lambda c: c.john.delete(),
    "reverse create": lambda c: c.who.musicians.create(name="Keith"),
    "add a tag": lambda c: c.john.tags.add(c.bass),
    "create a tag": lambda c: c.john.tags.create(text="harmonica"),
    "remove a tag": lambda c: c.paul.tags.remove(c.bass),
    "set tags": lambda c: c.paul.tags.set([c.piano]),
    "clear tags": lambda c: c.paul.tags.clear(),
    "add to a tag": lambda c: c.bass.musicians.add(c.john),
    "remove from a tag": lambda c: c.bass.musicians.remove(c.paul),
    "clear a tag": lambda c: c.bass.musicians.clear(),
    "rename a tag": lambda c: saved(c.bass, text="low"),
    "delete a tag": lambda c: c.bass.delete(),
}
SILENT = {
    "update": lambda c: M.filter(year=1990).update(year=1991),
    "aupdate": lambda c: awaited(M.aupdate(plays=F("plays") + 2)),
    "update a key": lambda c: M.filter(name="Pete").update(id=c.pete.pk + 100),
    "update through a join": lambda c: M.filter(band__name="Who").update(year=1),
    "update through the index": lambda c: R.filter(bio__contains_word="guitar").update(year=1),
    "update a proxy": lambda c: Star.objects.update(year=1),
    "update bands": lambda c: Band.objects.update(name="Same"),
    "update labels": lambda c: Label.objects.update(name="EMI"),
    "update tags": lambda c: Tag.objects.update(text="same"),
    "bulk_create": lambda c: M.bulk_create(Musician(name=name) for name in "ab"),
    "bulk_create, updating": upsert,
    "bulk_update": bulk_update,
    "reverse add": lambda c: c.who.musicians.add(c.john),
    "reverse remove": lambda c: c.beatles.musicians.remove(c.john),
    "reverse set": lambda c: c.beatles.musicians.set([c.pete]),
    "reverse clear": lambda c: c.beatles.musicians.clear(),
    "create a link": lambda c: Link.objects.create(musician=c.john, tag=c.bass),
    "move a link": lambda c: Link.objects.update(musician=c.john),
    "delete a link": lambda c: Link.objects.filter(tag=c.bass).delete(),
}


def check(write, cast):
    before = held(Musician)
    write(cast)
    assert held(Musician) != before
    assert_synced(Musician, Band)


@pytest.fixture
def built(lasting_indexes, cast):
    if not triggers.installed(connection):  # Otherwise they have kept up since the last test.
        rebuild(Musician, Band)
    return cast


@pytest.mark.parametrize("name", SIGNALLED | SILENT)
def test_write(built, name):
    check((SIGNALLED | SILENT)[name], built)


@slow
@pytest.mark.parametrize("name", SIGNALLED)
def test_write_without_triggers(configure, lasting_indexes, cast, name):
    configure(TRIGGERS=False)
    rebuild(Musician, Band)
    check(SIGNALLED[name], cast)


def test_without_triggers_a_receiver_may_write_in_the_middle_of_a_save(configure, built):
    def audit(**kwargs):
        Tag.objects.create(text="moved")

    configure(TRIGGERS=False)
    rebuild(Musician, Band)
    pre_save.connect(audit, Musician)
    try:
        saved(built.john, band=built.who)
    finally:
        pre_save.disconnect(audit, Musician)
    assert_synced(Musician, Band)


def test_a_rejected_row_is_not_indexed(built):
    rows = [Musician(name="Impostor", email="john"), Musician(name="Ringo", email="ringo")]
    M.bulk_create(rows, ignore_conflicts=True)
    with pytest.raises(IntegrityError):
        M.create(name="Impostor", email="john")
    assert_synced(Musician)
    assert names(R.all()) == ["John", "Paul", "Pete", "Ringo"]


def test_only_what_was_stored_is_indexed(built):
    built.john.bio, built.john.year = "an unsaved draft", 1940
    built.john.save(update_fields=["year"])
    assert_synced(Musician)
    assert names(R.filter(year=1940)) == ["John"]
    assert not R.filter(bio__contains_word="draft")


def test_a_failed_savepoint_in_a_transaction_that_commits(built):
    with transaction.atomic():
        with suppress(IntegrityError), transaction.atomic():
            M.create(name="Inner")
            M.create(name="Impostor", email="john")
        M.create(name="Outer")
        with suppress(IntegrityError), transaction.atomic():
            M.update(email="same", year=1)
    assert_synced(Musician)
    assert names(R.all()) == ["John", "Outer", "Paul", "Pete"]


def test_commit_hooks_find_the_index_current_and_cannot_cancel_the_sync(built):
    def hook():
        assert_synced(Musician)
        raise LookupError

    with pytest.raises(LookupError), transaction.atomic():
        transaction.on_commit(hook)
        M.create(name="Ringo")


@pytest.mark.parametrize("on", [True, False], ids=["triggers", "signals"])
def test_a_fixture_that_refers_to_a_later_row(configure, built, tmp_path, on):
    configure(TRIGGERS=on)
    rebuild(Musician, Band)
    rows = [
        {"model": "music.musician", "pk": 90, "fields": {"name": "Mick", "band": 91, "tags": [92]}},
        {"model": "music.band", "pk": 91, "fields": {"name": "Stones"}},
        {"model": "music.tag", "pk": 92, "fields": {"text": "voice"}},
    ]
    (tmp_path / "rows.json").write_text(json.dumps(rows))
    call_command("loaddata", tmp_path / "rows.json", verbosity=0)
    assert_synced(Musician, Band)
    assert names(R.filter(band__name="Stones", tags__text="voice")) == ["Mick"]


def test_rows_that_the_default_manager_hides_are_indexed_alike_by_sync_and_rebuild(built):
    saved(built.john, retired=True, year=1)
    M.create(name="Stuart", retired=True)
    assert names(R.all()) == ["John", "Paul", "Pete", "Stuart"]
    synced = held(Musician)
    rebuild(Musician)
    assert held(Musician) == synced


def test_a_proxy_shares_the_index(built):
    Star.objects.create(name="Ringo", year=1)
    assert [type(row) for row in Star.redis_objects.filter(year=1)] == [Star]
    assert [type(row) for row in R.filter(year=1)] == [Musician]


@slow
def test_a_large_write_is_synced_whole(built, monkeypatch):
    monkeypatch.setattr(health, "MAX_REQUEST_ROWS", 0)
    M.bulk_create(Musician(name="Extra", band=built.who) for _ in range(2100))
    assert len(held(Musician)) == 2103
    # One row of the journal, and many of the index.
    saved(built.who, name="Orchestra")
    assert sum("Orchestra" in record for record in held(Musician).values()) == 2101
    assert backlog_of("music.musician") == 0

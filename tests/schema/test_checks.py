"""System checks for wrong declarations and settings, none of which needs Redis."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from django.contrib.contenttypes.fields import GenericForeignKey, GenericRelation
from django.contrib.contenttypes.models import ContentType
from django.core import checks
from django.core.exceptions import ImproperlyConfigured
from django.db import connection, models
from django.db.models import Count, F, Q
from django.db.models.functions import Now

from django_redis_indexer import (
    AutocompleteIndex,
    GeoIndex,
    IntervalIndex,
    LexIndex,
    RedisManager,
    ScoreIndex,
    SetIndex,
    WordIndex,
)
from tests.support.marks import once, slow
from tests.support.scratch import Scratch, forget_models, model_of, transactional_db  # noqa: F401

pytestmark = once
ROOT = Path(__file__).parents[2]
NOWHERE = "unix:///not-started/redis"
# The id, a part of the message or the hint, and the declaration.
WRONG = [
    ("E001", "'nmae' is not a field", lambda: RedisManager(SetIndex("nmae"))),
    ("E001", "'parent__nmae'", lambda: RedisManager(LexIndex("parent__nmae"))),
    ("E001", "'name__month'", lambda: RedisManager(SetIndex("name__month"))),
    ("E001", "'nope'", lambda: RedisManager(ScoreIndex("size", per="nope"))),
    ("E001", "'nope'", lambda: RedisManager(AutocompleteIndex("name", rank_by="nope"))),
    ("E001", "'nope'", lambda: RedisManager(GeoIndex("at", lat="size", lon="nope"))),
    ("E002", "holds text", lambda: RedisManager(ScoreIndex("name"))),
    ("E002", "holds integer", lambda: RedisManager(LexIndex("size"))),
    ("E002", "holds integer", lambda: RedisManager(WordIndex("size"))),
    ("E002", "holds text", lambda: RedisManager(GeoIndex("at", lat="name", lon="size"))),
    ("E002", "a key, or", lambda: RedisManager(SetIndex("data"))),
    ("E002", "a key, or", lambda: RedisManager(SetIndex("data__0"))),
    ("E002", 'KT("data__colour")', lambda: RedisManager(LexIndex("data__colour"))),
    ("E002", "It takes these: point", lambda: RedisManager(GeoIndex("size"))),
    ("E002", "differ in type", lambda: RedisManager(IntervalIndex("a", start="size", end="seen"))),
    ("E003", "one value", lambda: RedisManager(AutocompleteIndex("name", rank_by="children"))),
    ("E003", "one value", lambda: RedisManager(GeoIndex("at", lat="seen__day", lon="size"))),
    ("E003", "cannot follow", lambda: RedisManager(SetIndex("twin__size"))),
    ("E004", "known languages", lambda: RedisManager(WordIndex("name", language="klingon"))),
    ("E004", "list of strings", lambda: RedisManager(WordIndex("name", analyzer=str.lower))),
    ("E005", "another name", lambda: RedisManager(GeoIndex("name", lat="size", lon="size"))),
    ("E005", "another name", lambda: RedisManager(GeoIndex("a__b", lat="size", lon="size"))),
    ("E006", "'nope'", lambda: RedisManager(store=["nope"])),
    ("E006", "'parent__name'", lambda: RedisManager(store=["parent__name"])),
    ("E007", "'nope'", lambda: RedisManager(condition=Q(nope=1))),
    ("E007", "'nope'", lambda: RedisManager(condition=Q(size=F("nope")))),
    ("E007", "'nope'", lambda: RedisManager(condition=Q(parent__nope=1))),
    ("E007", "expected a number", lambda: RedisManager(condition=Q(size="abc"))),
    ("E007", "no write", lambda: RedisManager(condition=Q(seen__lt=Now()))),
    ("E007", "no write", lambda: RedisManager(condition=Q(pk__in=ContentType.objects.all()))),
    ("E007", "only foreign keys", lambda: RedisManager(condition=Q(twin__name="a"))),
    ("E007", "aggregate", lambda: RedisManager(condition=Q(size=Count("children")))),
    ("E007", "GenericForeignKey", lambda: RedisManager(condition=Q(subject=1))),
    ("E011", "Now()", lambda: RedisManager(ScoreIndex("age", expression=Now() - F("seen")))),
    ("E009", "ValueError", lambda: RedisManager(WordIndex("name", analyzer=int))),
    ("E011", "Now()", lambda: RedisManager(ScoreIndex("age", expression=Now() - F("seen")))),
    ("E009", "cannot be set up", lambda: RedisManager(WordIndex("name", analyzer=int))),
]


@pytest.fixture(autouse=True)
def no_redis(settings):
    settings.REDIS_INDEXER = {"URL": NOWHERE}


def reported():
    return [m for m in checks.run_checks() if str(m.id).startswith("django_redis_indexer.")]


def own(model):
    return [(m.id.partition(".")[2], f"{m.msg} {m.hint}") for m in reported() if m.obj is model]


def node_with(declaration):
    class Node(Scratch):
        name = models.TextField()
        size = models.IntegerField(default=0)
        seen = models.DateTimeField(null=True)
        data = models.JSONField(null=True)
        parent = models.ForeignKey("self", models.CASCADE, null=True, related_name="children")
        content_type = models.ForeignKey(
            ContentType, models.DO_NOTHING, null=True, related_name="+"
        )
        object_id = models.IntegerField(null=True)
        subject = GenericForeignKey()
        notes = GenericRelation("Node")
        twin = models.ForeignObject("self", models.DO_NOTHING, ["size"], ["id"], related_name="+")
        redis_objects = declaration

    return Node


@pytest.mark.parametrize(("check_id", "text", "declare"), WRONG)
def test_a_wrong_declaration_is_reported_and_fails_no_write(create, check_id, text, declare):
    model = create(node_with(declare()))
    ((found_id, message),) = own(model)
    assert found_id == check_id
    assert text in message
    assert not message.endswith("None")
    model.objects.create(name="a")
    assert model.objects.update(name="b") == 1
    assert model.objects.all().delete()[0] == 1
    with pytest.raises(ImproperlyConfigured, match=re.escape(text)):
        model.redis_objects.count()


def test_a_right_declaration_passes():
    indexes = ScoreIndex("size", per="children"), LexIndex("parent__name"), SetIndex("seen__month")
    assert own(node_with(RedisManager(*indexes, store="__all__", condition=Q(size__gt=0)))) == []


def test_meta_ordering_needs_an_index():
    class Sorted(Scratch):
        name = models.TextField()
        redis_objects = RedisManager()

        class Meta(Scratch.Meta):
            ordering = ["-name"]

    ((check_id, message),) = own(Sorted)
    assert check_id == "W001"
    assert 'Add LexIndex("name")' in message


def test_too_few_partitions(settings):
    model = model_of()
    settings.REDIS_INDEXER = {"URL": [NOWHERE, f"{NOWHERE}2"]}
    ((check_id, message),) = own(model)
    assert check_id == "W002"
    assert "4 or more" in message


def test_another_database(monkeypatch):
    model = model_of()
    monkeypatch.setattr(connection, "vendor", "oracle")
    found = checks.run_checks(tags=[checks.Tags.models])
    assert [m.id for m in found if m.obj is model] == ["django_redis_indexer.E008"]


@pytest.mark.parametrize(
    ("given", "text"),
    [
        (NOWHERE, "must be a dict"),
        ({"URL": NOWHERE, "FALBACK": True}, "unknown key 'FALBACK'"),
        ({"URL": None}, "needs a URL"),
        ({"URL": []}, "needs a URL"),
        ({"URL": "http://user:secret@host.invalid"}, "URL must be"),
        ({"URL": "redis://:secret@host.invalid:port"}, "URL must be"),
        ({"URL": "redis+sentinel://:secret@host.invalid:1"}, "URL must be"),
        ({"URL": ["memory://", NOWHERE]}, "URL must be"),
        ({"URL": NOWHERE, "PREFIX": "a{b}"}, "PREFIX"),
        ({"URL": NOWHERE, "FALLBACK": "no"}, "True or False for FALLBACK"),
        ({"URL": NOWHERE, "TRIGGERS": 0}, "True or False for TRIGGERS"),
        ({"URL": NOWHERE, "OPTIONS": []}, "dict for OPTIONS"),
        ({"URL": NOWHERE, "OPTIONS": {"pasword": "secret"}}, "pasword"),
        ({"URL": f"{NOWHERE}?pasword=secret"}, "pasword"),
    ],
)
def test_a_wrong_setting_is_reported_and_fails_no_write(create, settings, given, text):
    model = create(model_of())
    settings.REDIS_INDEXER = given
    (message,) = reported()
    assert model.objects.create().delete()[0] == 1
    settings.REDIS_INDEXER = {"URL": NOWHERE}
    assert message.id == "django_redis_indexer.E100"
    assert text in message.msg
    assert message.hint
    assert "secret" not in str(message)


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: RedisManager("name"), "Expected an index"),
        (lambda: RedisManager(store="name"), "list of field names"),
        (lambda: RedisManager(store=[1]), "list of field names"),
        (lambda: RedisManager(condition={"size": 1}), "Q object"),
        (lambda: RedisManager(partitions=0), "from 1 to 1024"),
        (lambda: SetIndex(["a", "b"]), "name of a field"),
        (lambda: WordIndex("name", weight=0), "over 0"),
        (lambda: WordIndex("name", analyzer="english"), "a function"),
        (lambda: WordIndex("name", language="en", analyzer=str.split), "not both"),
        (lambda: model_of(objects=RedisManager()), 'cannot be named "objects"'),
    ],
)
def test_a_wrong_argument_is_refused_at_once(declare, message):
    with pytest.raises((TypeError, ValueError), match=message):
        declare()


STARTUP = """
import sys

attempts = []
sys.addaudithook(lambda event, args: event == "socket.connect" and attempts.append(args))

import django
from django.conf import settings
from django.core import checks

settings.configure(
    INSTALLED_APPS=sys.argv[1:],
    DEFAULT_AUTO_FIELD="django.db.models.BigAutoField",
    REDIS_INDEXER={"URL": "unix:///not-started/redis"},
)
django.setup()
from tests.apps.catalog.models import Item

Item.redis_objects.filter(kind="a").search("word")
print([message.id for message in checks.run_checks()], attempts)
"""


@slow
@pytest.mark.parametrize(
    ("apps", "ids"), [(["django_redis_indexer"], []), ([], ["django_redis_indexer.E101"])]
)
def test_starting_and_checking_connect_to_nothing(apps, ids):
    command = [sys.executable, "-c", STARTUP, "tests.apps.catalog", *apps]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.stdout.strip() == f"{ids} []", done.stderr


def test_every_id_is_in_the_manual():
    source = "".join(path.read_text() for path in (ROOT / "django_redis_indexer").rglob("*.py"))
    manual = (ROOT / "docs" / "checks.md").read_text()
    assert set(re.findall(r'[".]([EW]\d{3})"', source)) == set(re.findall(r"`([EW]\d{3})`", manual))

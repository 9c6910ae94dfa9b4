"""SQL gives the same answers when Redis cannot, and says so."""

from contextlib import nullcontext

import pytest
from django.db import transaction

from django_redis_indexer import IndexUnavailable
from django_redis_indexer.query.sql import in_python
from django_redis_indexer.signals import fallback_used
from tests.apps.catalog.models import Item
from tests.apps.music.models import Musician
from tests.support import random_queries
from tests.support.marks import require_redis_server, slow
from tests.support.writes import APPS, answered_by, assert_same_rows, committing, names, rebuild

pytestmark = committing
R = Musician.redis_objects


@pytest.fixture(params=["not built", "declared anew", "stopped"])
def reason(request, indexes, cast, configure, stopped_redis):
    """Put the index out of reach, and return what the warning should say."""
    if request.param == "not built":
        configure(URL=stopped_redis)  # memory:// would build it.
        return "built"
    require_redis_server()
    if request.param == "declared anew":
        rebuild(Musician)
        request.getfixturevalue("settings").USE_TZ = False
        return "another declaration"
    server = request.getfixturevalue("redis_server")
    rebuild(Musician)
    server.stop()
    return "Redis at"


def test_sql_answers_with_a_warning_and_a_signal(reason, configure, caplog):
    def note(sender, using, reason, **kwargs):
        heard.append((sender, using, reason))

    heard = []
    configure(FALLBACK=True)
    fallback_used.connect(note)
    assert [row.name for row in R.search("guitar").order_by("-year")] == ["Pete", "John"]
    ((sender, using, why),) = heard
    assert (sender, using) == (Musician, "default") and reason in why
    assert ("WARNING", f"SQL answers for music.musician: {why}") in [
        (record.levelname, record.getMessage()) for record in caplog.records
    ]
    with answered_by("sql"):
        assert_same_rows(Musician)


def test_with_fallback_off_every_read_raises(reason):
    words = R.filter(bio__contains_word="guitar")
    for read in (R.count, R.first, R.exists, lambda: R.facets("year"), words.delete):
        with pytest.raises(IndexUnavailable, match=reason):
            read()
    assert Musician.objects.count() == 3


def test_python_tests_only_so_many_rows(cast, configure, stopped_redis, monkeypatch):
    assert in_python.MAX_EVALUATED == 10_000
    configure(FALLBACK=True, URL=stopped_redis)
    words = R.filter(bio__contains_word="guitar")
    monkeypatch.setattr(in_python, "MAX_EVALUATED", 3)
    assert words.count() == 2
    monkeypatch.setattr(in_python, "MAX_EVALUATED", 2)
    with pytest.raises(IndexUnavailable, match=r"rebuild.* test more than 2 rows"):
        words.count()
    # What SQL can test does not count, and narrows the rest.
    assert R.filter(year__gt=0).count() == 3
    assert names(words.filter(year=1990)) == ["John"]


@pytest.fixture
def world(request, transactional_db, monkeypatch):
    monkeypatch.setattr(random_queries, "no_sql_on", lambda *_, **__: nullcontext())
    return random_queries.World(request.node.name, rows=60)


@slow
@pytest.mark.django_db(transaction=True, available_apps=[*APPS, "tests.apps.catalog"])
def test_random_queries_with_no_index(world, configure, stopped_redis):
    configure(FALLBACK=True, URL=stopped_redis)
    with answered_by("sql"):
        world.exercise(50)


@slow
@pytest.mark.django_db(transaction=True, available_apps=[*APPS, "tests.apps.catalog"])
def test_random_queries_over_own_writes(world, indexes, monkeypatch):
    monkeypatch.setattr(in_python, "MAX_EVALUATED", 1)
    rebuild(Item)
    with transaction.atomic():
        world.write()
        world.exercise(50)

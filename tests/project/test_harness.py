"""The fixtures give tests the back ends that they were promised."""

import datetime
from contextlib import closing

import pytest
import redis
from django.conf import settings
from django.contrib.auth.models import Group, User
from django.db import connection
from django.db.utils import ConnectionHandler

from tests.support import backends, marks
from tests.support.marks import once, slow, vendor
from tests.support.servers import PgBouncer


def group_names(using):
    return list(Group.objects.using(using).values_list("name", flat=True))


def echo_setting():
    print(getattr(settings, input()))
    input()


def redis_url_in_use():
    return settings.REDIS_INDEXER["URL"]


@slow
@pytest.mark.django_db(transaction=True, databases=["default", "other"])
def test_children_share_both_databases(spawn):
    Group.objects.create(name="here")
    Group.objects.using("other").create(name="there")
    assert spawn(f"{__name__}:group_names", "default").result() == ["here"]
    assert spawn(f"{__name__}:group_names", using="other").result() == ["there"]


@slow
@once
def test_children_follow_the_private_redis(spawn, redis_server, redis_url):
    assert spawn(f"{__name__}:redis_url_in_use").result() == redis_server.url != redis_url


@slow
@once
def test_a_child_takes_overrides_and_can_be_killed_midway(spawn):
    child = spawn(f"{__name__}:echo_setting", settings={"TIME_ZONE": "Asia/Tokyo"})
    child.send("TIME_ZONE")
    assert child.receive() == "Asia/Tokyo"
    child.kill()
    with pytest.raises(ChildProcessError, match="-9"):
        child.result()


@marks.needs_redis_server
def test_the_settings_name_a_running_redis():
    with redis.from_url(settings.REDIS_INDEXER["URL"]) as client:
        assert client.ping()


@pytest.mark.django_db
def test_the_chosen_database_knows_time_zones():
    joined = datetime.datetime(2020, 1, 1, 23, 30, tzinfo=datetime.UTC)
    User.objects.create(username="late", date_joined=joined)
    assert connection.vendor == backends.DATABASE
    assert User.objects.filter(date_joined__date="2020-01-02").exists()


@vendor("postgresql", "mysql")
@pytest.mark.django_db
def test_database_servers_do_not_sort_by_code_point():
    Group.objects.bulk_create([Group(name="B"), Group(name="a")])
    assert Group.objects.earliest("name").name == "a"


@vendor("postgresql")
@marks.needs_program("pgbouncer")
@pytest.mark.django_db(databases=["default", "other"])
def test_clients_of_pgbouncer_take_turns_on_one_server_connection(database_server):
    def backend_of(client):
        with client.cursor() as cursor:
            cursor.execute("SELECT pg_backend_pid(), current_database()")
            return cursor.fetchone()

    with PgBouncer(database_server, pool_size=1) as bouncer:
        clients = ConnectionHandler(
            {name: bouncer.settings("pooled") for name in ("default", "other")}
        )
        with closing(clients["default"]) as first, closing(clients["other"]) as second:
            assert backend_of(first) == backend_of(second)
            assert backend_of(first)[1] == "pooled"
            assert first.settings_dict["DISABLE_SERVER_SIDE_CURSORS"]


@once
@pytest.mark.parametrize(("ci", "outcome"), [(True, pytest.fail), (False, pytest.skip)])
def test_a_missing_program_fails_only_in_ci(monkeypatch, ci, outcome):
    monkeypatch.setattr(backends, "CI", ci)
    with pytest.raises((pytest.fail.Exception, pytest.skip.Exception)) as caught:
        marks.require_program("no-such-program")
    assert caught.type is outcome.Exception

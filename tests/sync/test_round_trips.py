"""What a request costs a quiet site, in round trips to Redis and to PostgreSQL."""

from contextlib import ExitStack, contextmanager, nullcontext

import pytest
from django.db import connection, connections, models, transaction

from django_redis_indexer import IndexUnavailable, RedisManager, ScoreIndex
from django_redis_indexer.sync import usage
from tests.support.isolation import another_process, committing
from tests.support.league import expire_verification
from tests.support.marks import needs_redis_server, slow, vendor
from tests.support.servers import DelayProxy, free_port
from tests.support.writes import answered_by, assert_synced, rebuild, run_sql

pytestmark = [committing, needs_redis_server, slow, vendor("postgresql")]


@pytest.fixture
def site(redis_server, scratch, configure):
    """Gives ten models, and a block that then gives its trips, in a new process."""
    every = []
    for number in range(10):
        members = {"rank": models.IntegerField(), "redis_objects": RedisManager(ScoreIndex("rank"))}
        members["note"] = models.TextField(default="not in Redis")
        every.append(type(f"M{number}", (scratch.Model,), members | {"__module__": __name__}))
    scratch.create()
    for model in every:
        model.objects.bulk_create(model(pk=n, rank=n) for n in range(1, 6))
    with ExitStack() as stack:
        ports = redis_server.port, connection.settings_dict["PORT"]
        proxies = [stack.enter_context(DelayProxy(port, 0)) for port in ports]
        configure(URL=f"redis://127.0.0.1:{proxies[0].port}/0")
        rebuild(*every)
        read(every)  # So that Redis has the scripts.

        @contextmanager
        def trips():
            usage.send()
            before = sum(proxy.trips() for proxy in proxies)
            yield (found := [])
            found.append(sum(proxy.trips() for proxy in proxies) - before)

        with another_process(PORT=proxies[1].port):
            connections["default"].ensure_connection()
            yield every, trips
        configure(URL=redis_server.url)


def read(every):
    with answered_by("redis"):
        pages = (model.redis_objects.only("rank").order_by("-rank")[:2] for model in every)
        return [[row.rank for row in page] for page in pages]


@pytest.mark.parametrize("block", [nullcontext, transaction.atomic])
def test_ten_models_first_and_after_a_pause(site, block):
    every, trips = site
    own = 2 * (block is transaction.atomic)  # BEGIN and COMMIT.
    with trips() as first, block():
        assert read(every) == [[5, 4]] * 10
    for model in every:
        expire_verification(model)
    with trips() as later, block():
        assert read(every) == [[5, 4]] * 10
    if own and connection.Database.__name__ == "psycopg2":
        own += 2  # It has to make and undo the poll's savepoint in trips of their own.
    assert first[0] - own <= 25 and later[0] - own <= 12


def test_a_transaction_that_prepares_every_statement(site):
    if connection.Database.__name__ != "psycopg":
        pytest.skip("Needs psycopg 3.")
    options = {"server_side_binding": True, "prepare_threshold": 0}
    with another_process(OPTIONS=options), transaction.atomic():
        assert read(site[0]) == [[5, 4]] * 10


@pytest.mark.parametrize("sql", ["/* first */ SET app.x = 1", "SELECT pg_advisory_lock(7)"])
def test_a_dead_session_with_state_is_not_replaced(site, another_program, sql):
    every, _ = site
    read(every)
    run_sql(sql)
    expire_verification(every[0])
    another_program(f"SELECT pg_terminate_backend({connection.connection.info.backend_pid})")
    with pytest.raises(IndexUnavailable):
        read(every)


def test_sql_answers_on_a_new_session_if_the_old_one_is_dead(site, another_program, configure):
    (model, *_), _ = site
    configure(URL=f"redis://127.0.0.1:{free_port()}/0", FALLBACK=True)
    for _ in range(3):
        assert model.objects.count() == 5
        another_program(f"SELECT pg_terminate_backend({connection.connection.info.backend_pid})")
        with answered_by("sql"):
            assert model.redis_objects.filter(rank__gt=3).count() == 2


def test_a_page_reads_its_rows_on_a_new_session_if_the_old_one_is_dead(site, another_program):
    (model, *_), _ = site
    read([model])
    another_program(f"SELECT pg_terminate_backend({connection.connection.info.backend_pid})")
    assert model.redis_objects.order_by("-rank")[0].note == "not in Redis"


def test_one_of_ten_has_changed(site, another_program):
    every, _ = site
    read(every)
    another_program("UPDATE music_m7 SET rank = 9 WHERE id = 1")
    for model in every:
        expire_verification(model)
    assert read(every) == [[5, 4]] * 7 + [[9, 5]] + [[5, 4]] * 2


def test_writes_after_a_pause(site):
    (model, *_), trips = site
    read([model])
    model(pk=1, rank=6).save()
    writes = {
        4: model(pk=1, rank=7).save,
        5: lambda: model.objects.filter(pk=2).update(rank=8),
    }
    for most, write in writes.items():
        expire_verification(model)
        with trips() as made:
            write()
        assert made[0] <= most
    assert_synced(model)

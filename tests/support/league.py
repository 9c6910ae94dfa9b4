"""What the tests of rebuilds, outages and topologies share."""

from contextlib import contextmanager
from io import StringIO
from unittest.mock import patch

import redis
from asgiref.sync import async_to_sync
from django.conf import settings
from django.core.management import call_command
from django.db import connection

from django_redis_indexer import IndexUnavailable, RedisManager
from django_redis_indexer.db import state
from django_redis_indexer.schema.registry import schemas
from django_redis_indexer.storage.keys import versioned
from django_redis_indexer.storage.server import Server
from django_redis_indexer.storage.topology import topology
from django_redis_indexer.sync import lease, rebuild
from django_redis_indexer.sync.generations import Generation, keys_by_generation, namespace_of
from django_redis_indexer.sync.handle import handle_of, handles
from tests.apps.league.models import Player
from tests.support.fixtures import backlog_of
from tests.support.servers import wait_until

LABEL = "league.player"


def add_players(count=25, first=1):
    Player.objects.bulk_create(
        Player(pk=pk, name=f"player {pk}", team=f"team {pk % 3}", score=pk % 7)
        for pk in range(first, first + count)
    )


def in_redis():
    return list(Player.redis_objects.order_by("score").values_list("pk", "name", "team", "score"))


def in_sql():
    return list(Player.objects.order_by("score", "pk").values_list("pk", "name", "team", "score"))


def count_async():
    return async_to_sync(Player.redis_objects.all().acount)()


def wait_for_the_right_answer():
    """FALLBACK is off, so this ends only when Redis itself has it."""

    def is_right():
        try:
            return in_redis() == in_sql()
        except IndexUnavailable:
            return False

    wait_until(is_right, "Redis to give the database's rows")
    if thread := handle().thread:
        thread.join()


def handle(model=Player):
    return handle_of(model.redis_objects.schema, "default")


def current_state(model=Player):
    return state.read(connection, model.redis_objects.schema.label)


def live_generation(model=Player):
    return Generation(current_state(model), current_state(model).live, long_timeouts=True)


def generations_in_redis():
    namespace = namespace_of(current_state(), versioned("dri"))
    return set(keys_by_generation(topology(long_timeouts=True), namespace))


def backlog():
    return backlog_of(LABEL)


def expire_verification(model=Player):
    """Do what a second without reads does."""
    live_generation(model).each("HSET", "", "verified_at", 1)
    forget_checks()


def forget_checks():
    for each in handles():
        each.fresh_until, each.poll = 0, None


def configure(own_settings, **changes):
    own_settings.REDIS_INDEXER = settings.REDIS_INDEXER | changes


def command(*args, **options):
    output = StringIO()
    call_command("redis_index", *args, stdout=output, stderr=StringIO(), **options)
    return output.getvalue()


@contextmanager
def behind_its_back():
    """Write as another program does: the triggers fire, and nothing syncs."""
    with patch("django_redis_indexer.sync.capture.Pending.sync"):
        yield


@contextmanager
def counting_timeouts():
    """Collect the calls that waited in vain, which says more than a clock on a busy machine."""
    failure, timeouts = Server.failure, []

    def counting(server, error):
        if isinstance(error, redis.TimeoutError):
            timeouts.append(server.address)
        return failure(server, error)

    with patch.object(Server, "failure", counting):
        yield timeouts


@contextmanager
def declared(*indexes, **options):
    """Run the code of another release, which declares these indexes on Player."""
    usual = vars(Player)["redis_objects"]
    RedisManager(*indexes, **options).contribute_to_class(Player, "redis_objects")
    schemas.cache_clear()
    try:
        yield
    finally:
        Player.redis_objects = usual
        schemas.cache_clear()


def rebuild_in_steps(step, **options):
    """Rebuild in batches of 10, and call ``step`` after each."""
    with patch.object(rebuild, "BATCH", 10):
        return rebuild.rebuild(handle(), progress=lambda rows: step(), **options)


def paused_rebuild(partitions=1, lease_seconds=60, **options):
    """For a child, which prints a line after its first batch and then waits for one."""
    Player.redis_objects.schema.partitions, lease.SECONDS = partitions, lease_seconds
    pauses = [lambda: input("paused\n")]
    try:
        return rebuild_in_steps(lambda: pauses and pauses.pop()(), **options)
    except IndexUnavailable as error:
        return str(error)

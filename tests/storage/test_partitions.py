"""An index spread over partitions and servers answers as a single one does."""

import re
from collections import Counter
from contextlib import contextmanager
from unittest.mock import patch

import pytest

from django_redis_indexer import IndexUnavailable
from django_redis_indexer.engine import paging
from django_redis_indexer.query.reading import LiveReader
from django_redis_indexer.storage import keys
from django_redis_indexer.storage.server import Session
from django_redis_indexer.testing import assert_index_matches
from example_project import datasets
from tests.apps.catalog.models import Item
from tests.apps.league.models import Player
from tests.support.league import (
    add_players,
    configure,
    in_redis,
    in_sql,
    live_generation,
    wait_for_the_right_answer,
)
from tests.support.marks import needs_redis_server, once, slow
from tests.support.random_queries import World
from tests.support.servers import RedisCluster, RedisServer, flushed, hung, stopped

pytestmark = [once, needs_redis_server]


@pytest.fixture(scope="module")
def cluster():
    with RedisCluster(node_timeout=15) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def servers():
    with RedisServer() as a, RedisServer() as b, RedisServer() as c:
        yield a, b, c


@pytest.fixture
def layout(request, settings):
    """Point the settings at the layout that is the parameter, and return its number of servers."""
    if request.param == "cluster":
        configure(settings, URL=request.getfixturevalue("cluster").url)
    elif request.param == "three-servers":
        configure(settings, URL=[server.url for server in request.getfixturevalue("servers")])
    return 1 if request.param == "one-server" else 3


def on(*layouts):
    return pytest.mark.parametrize("layout", layouts, indirect=True)


@contextmanager
def traffic():
    """Collect what is sent and received, in order."""
    send, receive, events = Session.send, Session.receive, []

    def sending(session, commands):
        events.append(("send", session.server.address, commands))
        send(session, commands)

    def receiving(session):
        events.append(("receive", session.server.address, replies := receive(session)))
        return replies

    with patch.object(Session, "send", sending), patch.object(Session, "receive", receiving):
        yield events


@contextmanager
def always_fresh():
    """Keep the check that a reader makes once a second, and script loading, out of the traffic."""
    in_redis()
    start = LiveReader.__init__
    with patch.object(LiveReader, "__init__", lambda self, copy, trusted: start(self, copy, True)):
        yield


@slow
@on("one-server", "three-servers", "cluster")
def test_random_queries_on_six_partitions(layout, build, request):
    world = World(request.node.name)
    build(Item, partitions=6)
    assert len({server for server, _ in live_generation(Item).partitions}) == layout
    world.exercise(100)
    assert_index_matches(Item)


@pytest.fixture(scope="module")
def place_ids():
    return [Player.redis_objects.schema.key.id_for(place.id) for place in datasets.places()]


@slow
@on("three-servers", "cluster")
def test_the_places_spread_evenly_over_the_servers(layout, build, place_ids):
    build(Player, partitions=6)
    rows = Counter()
    for (server, _), ids in live_generation().by_partition(place_ids).items():
        rows[server] += len(ids)
    assert (len(rows), rows.total()) == (3, len(place_ids))
    assert max(rows.values()) < 1.1 * min(rows.values())


@pytest.mark.parametrize("masters", [3, 4, 5, 8])
@pytest.mark.parametrize("each", [1, 2, 16])
def test_every_master_of_an_even_cluster_has_as_many_partitions(masters, each):
    tags = [keys.hash_tag(number, masters * each) for number in range(masters * each)]
    homes = Counter(keys.slot_of(f"{{{tag}}}") * masters // keys.CLUSTER_SLOTS for tag in tags)
    assert homes == dict.fromkeys(range(masters), each)


@slow
@on("three-servers", "cluster")
def test_a_query_is_sent_to_every_server_before_any_is_waited_for(layout, build):
    add_players()
    build(Player, partitions=6)
    with always_fresh(), traffic() as events:
        assert in_redis() == in_sql()
    assert [kind for kind, _, _ in events] == ["send"] * 3 + ["receive"] * 3


@on("three-servers")
def test_a_lookup_by_key_touches_one_partition(layout, build):
    add_players()
    build(Player, partitions=6)
    rows = Player.redis_objects
    for lookup in (lambda: rows.get(pk=7), rows.filter(pk=7, team="team 1").exists):
        lookup()  # The first use of an index is noted, for `advise`.
        with always_fresh(), traffic() as events:
            assert lookup()
        sent = [command for kind, _, commands in events if kind == "send" for command in commands]
        assert len({command[3] for command in sent}) == 1


@on("three-servers")
@pytest.mark.parametrize("order", [("score", "pk"), ("-score", "-pk")])
def test_a_deep_page_does_not_fetch_the_rows_before_it(layout, build, order):
    def strings(reply):
        if isinstance(reply, list):
            return sum(map(strings, reply))
        return isinstance(reply, str | bytes)

    add_players(3000)
    build(Player, partitions=6)
    expected = list(Player.objects.order_by(*order)[2500:2510])
    with always_fresh(), traffic() as events:
        assert list(Player.redis_objects.order_by(order[0])[2500:2510]) == expected
    assert strings([replies for kind, _, replies in events if kind == "receive"]) < 600


@on("three-servers")
def test_a_deep_page_of_any_other_query_fetches_only_sort_keys_before_it(layout, build):
    add_players(1000)
    build(Player, partitions=6)
    expected = list(Player.objects.exclude(team="team 1").order_by("score", "-pk")[500:510])
    rows = Player.redis_objects.exclude(team="team 1").order_by("score", "-pk")
    with always_fresh(), traffic() as events:
        assert list(rows[500:510]) == expected
    received = repr([replies for kind, _, replies in events if kind == "receive"])
    records = re.findall(r'\\x00\d+\\x00"player', received)  # Where the stored values start.
    assert len(expected) == 10
    assert 10 <= len(records) <= 10 + paging.SLACK


@slow
@pytest.mark.parametrize("fault", [stopped, hung, flushed])
def test_one_server_down_gives_the_fallback_and_never_a_part(build, settings, caplog, fault):
    questions = [
        in_redis,
        Player.redis_objects.count,
        lambda: Player.redis_objects.facets("team"),
        lambda: list(Player.redis_objects.filter(team="team 1").order_by("-name")[:5]),
    ]
    add_players()
    with RedisServer() as a, RedisServer() as b, RedisServer() as c:
        configure(settings, URL=[a.url, b.url, c.url])
        build(Player, partitions=6)
        answers = [ask() for ask in questions]
        with fault(b), patch("django_redis_indexer.sync.health.start_recovery"):
            for ask in questions:
                with pytest.raises(IndexUnavailable, match=str(b.port)):
                    ask()
            configure(settings, FALLBACK=True)
            assert [ask() for ask in questions] == answers
            assert caplog.text.count("SQL answers") == len(questions)
            assert Player.objects.update(team="all") == 25
        configure(settings, FALLBACK=False)
        wait_for_the_right_answer()
        assert_index_matches(Player)

"""Two releases side by side: one with the usual declaration or settings, and one with new ones."""

from functools import partial
from importlib import metadata

import pytest
from django.db import connection
from django.db.models import Q
from django.test import override_settings

from django_redis_indexer import IndexUnavailable, LexIndex, ScoreIndex, SetIndex, WordIndex
from django_redis_indexer.db import triggers
from django_redis_indexer.sync import health
from django_redis_indexer.testing import assert_index_matches
from django_redis_indexer.text.analysis import stemming
from tests.apps.league.models import Player, PlayerState
from tests.apps.rivals.models import Player as Rival
from tests.support.league import (
    LABEL,
    add_players,
    backlog,
    command,
    configure,
    current_state,
    declared,
    expire_verification,
    generations_in_redis,
    handle,
    in_redis,
    in_sql,
    live_generation,
    rebuild_in_steps,
    wait_for_the_right_answer,
)
from tests.support.marks import needs_redis_server, once, slow
from tests.support.servers import RedisServer

USUAL = LexIndex("name"), SetIndex("team"), ScoreIndex("score")
RELEASES = {
    "an index added": partial(declared, *USUAL, WordIndex("name")),
    "an index removed": partial(declared, ScoreIndex("score")),
    "a condition": partial(declared, *USUAL, condition=Q(score__gte=0)),
}


def letters(text):
    return [letter for letter in text if letter != " "]


@needs_redis_server
@pytest.mark.parametrize("release", RELEASES)
def test_old_and_new_declarations_side_by_side(build, settings, caplog, release):
    def check(new_is_live):
        """Each release writes, and both see it. Another condition leaves them nothing to share."""
        for writer in (declared(*USUAL), new_code()):
            with writer:
                Player.objects.create(pk=Player.objects.count() + 1, name="late", score=3)
            for is_new, reader in enumerate([declared(*USUAL), new_code()]):
                caplog.clear()
                with reader:
                    assert in_redis() == in_sql()
                unusable = release == "a condition" and is_new != new_is_live
                assert ("another declaration" in caplog.text) == unusable

    new_code = RELEASES[release]
    configure(settings, FALLBACK=True)
    add_players()
    build(Player)
    check(new_is_live=False)
    with new_code():
        rebuild_in_steps(partial(check, new_is_live=False))
    check(new_is_live=True)
    with new_code():
        assert_index_matches(Player)
        assert (generations_in_redis(), backlog()) == ({current_state().live.number}, 0)


@needs_redis_server
def test_a_running_reader_sees_what_a_newer_release_writes(build):
    add_players()
    build(Player)
    assert in_redis() == in_sql()  # And now its stamp is fresh.
    with declared(*USUAL, WordIndex("name")):
        Player.objects.filter(pk=1).update(score=99)
    assert in_redis() == in_sql()


@needs_redis_server
def test_a_changed_analyzer_is_never_answered_from_the_old_words(build):
    add_players()
    with declared(WordIndex("name")):
        build(Player)
    with declared(WordIndex("name", analyzer=letters)):
        with pytest.raises(IndexUnavailable, match="another declaration"):
            Player.redis_objects.filter(name__contains_word="y").count()
        assert "outdated" in command("status", LABEL)
        build(Player)
        assert Player.redis_objects.filter(name__contains_word="y").count() == 25
    assert generations_in_redis() == {current_state().live.number}


@pytest.fixture
def install_stemmer(monkeypatch):
    """`install_stemmer(version)` stands for a new process that has that release of PyStemmer."""
    real = metadata.version

    def install(version):
        monkeypatch.setattr(
            metadata, "version", lambda name: version if name == "PyStemmer" else real(name)
        )
        stemming.cache_clear()

    yield install
    stemming.cache_clear()


@once
@needs_redis_server
def test_a_new_stemmer_is_never_answered_from_the_old_stems(build, install_stemmer):
    def count():
        return Player.redis_objects.filter(name__contains_word="players").count()

    add_players()
    install_stemmer("2.2.0.1")
    with declared(WordIndex("name", language="english")):
        build(Player)
    install_stemmer("2.2.0.3")
    with declared(WordIndex("name", language="english")):
        assert count() == 25
    install_stemmer("3.0.0")
    with declared(WordIndex("name", language="english")):
        with pytest.raises(IndexUnavailable, match="another declaration"):
            count()
        assert "outdated" in command("status", LABEL)
        build(Player)
        assert count() == 25


@once
@needs_redis_server
def test_an_analyzer_can_state_its_version(build, monkeypatch):
    with declared(WordIndex("name", analyzer=letters)):
        build(Player)
    monkeypatch.setattr(letters, "version", 2, raising=False)
    with declared(WordIndex("name", analyzer=letters)):
        assert "outdated" in command("status", LABEL)


def test_the_partition_count_changes_with_redis_answering_throughout(build):
    def write_and_read():
        Player.objects.create(pk=Player.objects.count() + 1)
        assert in_redis() == in_sql()

    add_players()
    build(Player)
    for partitions in (6, 2):
        with declared(*USUAL, partitions=partitions):
            write_and_read()
            rebuild_in_steps(write_and_read)
            write_and_read()
        write_and_read()
        assert len(live_generation().partitions) == partitions
        assert generations_in_redis() == {current_state().live.number}
    assert_index_matches(Player)


def test_a_new_prefix_leaves_no_keys_under_the_old(redis_server, build, settings):
    add_players()
    build(Player)
    configure(settings, PREFIX="other")
    build(Player)
    assert in_redis() == in_sql()
    with redis_server.client() as client:
        assert {key.split(b":")[0] for key in client.scan_iter()} == {b"other"}


@slow
@once
@pytest.mark.parametrize(
    ("before", "after"),
    [("a", "abc"), ("abc", "ab"), ("ab", "ba"), ("ab", "ac"), ("a", "b")],
)
def test_the_server_list_changes_by_a_live_rebuild(redis_server, build, settings, before, after):
    def release(names):
        urls = [{"a": redis_server, "b": b, "c": c}[name].url for name in names]
        return override_settings(REDIS_INDEXER=settings.REDIS_INDEXER | {"URL": urls})

    def old_code_writes_and_reads():
        with release(before):
            Player.objects.create(pk=Player.objects.count() + 1)
            expire_verification()
            assert in_redis() == in_sql()

    add_players()
    with RedisServer() as b, RedisServer() as c:
        with release(before):
            build(Player, partitions=6)
        with release(after):
            rebuild_in_steps(old_code_writes_and_reads)
            moved = current_state()
        with release(before):
            configure(settings, FALLBACK=True)
            Player.objects.filter(pk=1).update(score=99)
            assert in_redis() == in_sql()
            if thread := handle().thread:
                thread.join()
        assert current_state() == moved  # The old release has not taken it back.
        with release(after):
            configure(settings, FALLBACK=False)
            assert in_redis() == in_sql()
            assert_index_matches(Player)
            assert len({server for server, _ in live_generation().partitions}) == len(after)
            assert generations_in_redis() == {moved.live.number}


@once
def test_a_server_known_by_another_name_serves_and_is_mended(redis_server, build, settings):
    add_players()
    build(Player)
    configure(settings, URL=redis_server.url.replace("127.0.0.1", "localhost"))
    assert in_redis() == in_sql()
    with redis_server.client() as client:
        client.flushall()
    wait_for_the_right_answer()
    assert health.recover_and_wait(handle()) == 0


def test_dropping_one_index_leaves_its_namesakes_and_other_keys(build):
    add_players()
    build(Player, PlayerState, Rival)
    server = live_generation().partitions[0].server
    bystanders = ["dri", "dri:1:league.player", "league.player:1"]
    for key in bystanders:
        server.call("SET", key, "mine")
    before = set(server.call("KEYS", "*"))
    epoch = current_state().epoch

    assert command("drop", "league.Player") == "league.player: dropped\n"
    assert set(server.call("KEYS", "*")) == {key for key in before if epoch not in key}
    assert server.call("DEL", *bystanders) == 3
    assert (current_state(), triggers.installed(connection, LABEL), backlog()) == (None, {}, 0)
    for model in (PlayerState, Rival):
        model.objects.create(name="still here")
        assert model.redis_objects.get(name="still here")
    assert_index_matches(PlayerState, Rival)


@needs_redis_server
def test_a_reader_never_sees_half_of_a_dropped_index(build, monkeypatch):
    def read_after_each_deletion(server, *args):
        reply = call(server, *args)
        if args[0] == "UNLINK":
            reader.current = known
            try:
                answers.append(in_redis())
            except IndexUnavailable:
                answers.append(None)
        return reply

    add_players()
    build(Player)
    in_redis()
    reader, known, answers = handle(), handle().current, []
    call = type(known.partitions[0].server).call
    monkeypatch.setattr(type(known.partitions[0].server), "call", read_after_each_deletion)
    command("drop", LABEL)
    assert len(answers) > 5
    assert all(answer in (None, in_sql()) for answer in answers)

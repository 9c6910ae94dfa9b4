"""Passwords, ACL users and TLS in every mode, and what the library asks of Redis."""

import json
import logging
import re
import tempfile
import traceback
from contextlib import ExitStack, contextmanager
from urllib.parse import quote

import pytest
from django.core.exceptions import ImproperlyConfigured
from django.core.management import CommandError

from django_redis_indexer import IndexUnavailable
from django_redis_indexer.storage.topology import topology
from tests.apps.catalog.models import Item
from tests.apps.league.models import Player
from tests.support.children import ROOT
from tests.support.league import (
    LABEL,
    add_players,
    command,
    configure,
    count_async,
    in_redis,
    in_sql,
)
from tests.support.marks import needs_program, needs_redis_server, once, slow
from tests.support.random_queries import World
from tests.support.servers import RedisCluster, RedisNode, RedisSentinel, RedisServer, free_port
from tests.support.servers.tls import certificate_without_address

pytestmark = [once, needs_redis_server]
PASSWORD = "s3cret/p@ss:w#rd?%"
ADMIN = {"username": "admin", "password": "admin-password"}
MANUAL = ROOT / "docs" / "operations.md"


def documented_rules(user):
    """Return the rules of one of the manual's ACL SETUSER commands."""
    (rules,) = re.findall(
        rf"^ACL SETUSER {user} (.*?)\n(?:```|\n)", MANUAL.read_text(), re.M | re.S
    )
    return rules.replace("\\\n", "").replace(">PASSWORD", f">{PASSWORD}").split()


@contextmanager
def running(mode, **security):
    """Yield the URLs without credentials, the data servers, and the sentinels."""
    with ExitStack() as stack:
        if mode == "cluster":
            group = stack.enter_context(RedisCluster(node_timeout=15, **security))
        elif mode == "sentinel":
            group = stack.enter_context(RedisSentinel(sentinels=1, down_after=15, **security))
        else:
            nodes = [RedisNode(**security) for _ in range(2 if mode == "list" else 1)]
            yield [stack.enter_context(node).url for node in nodes], nodes, []
            return
        url = group.url.replace("redis+", "rediss+") if security.get("tls") else group.url
        yield [url], group.nodes, getattr(group, "sentinels", [])


def with_login(urls, user, password):
    return [url.replace("://", f"://{user}:{quote(password, safe='')}@") for url in urls]


def use_everything(build):
    build(Player, partitions=4, workers=2)
    Player.objects.create(pk=Player.objects.count() + 1)
    assert in_redis() == in_sql()
    assert count_async() == Player.objects.count()
    output = "".join(command(action, LABEL) for action in ("verify", "sync", "status"))
    status = command("status", LABEL, "--json")
    assert json.loads(status)[0]["memory"]
    return output + status


def fail_everything():
    """Return all that the failures say."""
    Player.objects.create(pk=Player.objects.count() + 1)
    texts = [command("status", LABEL)]
    for action in (in_redis, count_async, lambda: command("sync", LABEL)):
        with pytest.raises((IndexUnavailable, CommandError)) as error:
            action()
        texts += traceback.format_exception(error.value)
    return "".join(texts)


@slow
@needs_program("openssl")
@pytest.mark.parametrize("mode", ["server", "list", "cluster", "sentinel"])
def test_tls_with_a_password_and_with_the_documented_acl_user(build, settings, caplog, mode):
    caplog.set_level(logging.DEBUG)
    add_players()
    with running(mode, tls=True, **ADMIN) as (urls, nodes, sentinels):
        trust = {"ssl_ca_certs": nodes[0].options["ssl_ca_certs"]}
        for node in nodes + sentinels:
            rules = documented_rules("indexer-sentinel" if node in sentinels else "indexer")
            node.call("ACL", "SETUSER", "indexer", *rules)
        configure(settings, URL=with_login(urls, "indexer", PASSWORD), OPTIONS=trust)
        shown = use_everything(build)

        for node in nodes + sentinels:
            node.call("ACL", "SETUSER", "default", "on", f">{PASSWORD}", "~*", "+@all")
        configure(settings, URL=with_login(urls, "", PASSWORD))
        assert in_redis() == in_sql()
        configure(settings, URL=urls, OPTIONS=trust | {"password": PASSWORD})
        assert in_redis() == in_sql()
        assert "SQL answers" not in caplog.text

        configure(settings, URL=with_login(urls, "indexer", f"{PASSWORD}x"), OPTIONS=trust)
        shown += (refusal := fail_everything())
        assert "invalid username-password pair" in refusal
        configure(settings, URL=with_login(urls, "indexer", PASSWORD), OPTIONS={})
        shown += (refusal := fail_everything())
        assert "certificate verify failed" in refusal
        configure(settings, OPTIONS=trust)
    shown += fail_everything()
    assert "s3cret" not in shown + caplog.text


@slow
@needs_program("openssl")
def test_a_cluster_that_announces_addresses_which_its_certificate_lacks(build, settings, tmp_path):
    add_players()
    cert = certificate_without_address(tmp_path)
    with running("cluster", tls=True) as (_, nodes, _):
        for node in nodes:
            node.call("CONFIG", "SET", "tls-cert-file", cert)
        url, trust = f"rediss+cluster://localhost:{nodes[0].port}", {"ssl_ca_certs": cert}
        configure(settings, URL=url, OPTIONS=trust)
        with pytest.raises(CommandError, match=r"does not list.*ssl_check_hostname"):
            build(Player)
        configure(settings, OPTIONS=trust | {"ssl_check_hostname": False})
        use_everything(build)
        configure(settings, OPTIONS=trust)
        with pytest.raises(IndexUnavailable, match="ssl_check_hostname"):
            count_async()


@slow
def test_sentinels_may_have_no_password_or_their_own(build, settings):
    add_players()
    with running("sentinel", password="data-password") as (urls, _, (sentinel,)):
        configure(settings, URL=with_login(urls, "", "data-password"))
        build(Player)
        sentinel.call("ACL", "SETUSER", "default", "resetpass", ">own-password", ">admin")
        configure(settings, OPTIONS={"sentinel_kwargs": {"password": "own-password"}})
        assert in_redis() == in_sql()
        sentinel.password = "admin"
        sentinel.call("ACL", "SETUSER", "default", "nopass")
        configure(settings, OPTIONS={})
        assert in_redis() == in_sql()


def test_a_unix_socket(build, settings):
    add_players()
    with tempfile.TemporaryDirectory() as folder:  # tmp_path can be too long for a socket.
        with RedisNode("--unixsocket", f"{folder}/socket", password="s3cret") as node:
            configure(settings, URL=f"unix://:s3cret@{folder}/socket?db=2")
            assert "s3cret" not in use_everything(build)
            assert list(node.call("INFO", "keyspace")) == ["db2"]
        assert "s3cret" not in fail_everything()


@pytest.mark.parametrize(
    "url",
    [
        "redis://:s3cret/x@{address}",
        "redis://127.0.0.1:{port}/s3cret@{address}",
        "redis://127.0.0.1:{port}#s3cret@{address}",
        "redis://127.0.0.1:{port}?s3cret@{address}",
        "redis://:s3cret@{address}/one",
        "http://:s3cret@{address}",
        "redis+cluster://:s3cret@127.0.0.1",
        "redis+cluster://:s3cret@{address}/5",
        "redis+sentinel://:s3cret@{address}",
        "unix://:s3cret@",
        "",
    ],
)
def test_a_bad_url_is_refused_without_being_shown(settings, url):
    port = free_port()
    configure(settings, URL=url.format(port=port, address=f"127.0.0.1:{port}"))
    with pytest.raises(ImproperlyConfigured, match="URL must be") as error:
        topology()
    assert "s3cret" not in "".join(traceback.format_exception(error.value))


@pytest.mark.parametrize("scheme", ["redis", "redis+cluster"])
@pytest.mark.parametrize("option", ["pasword", "ssl_ca_certs"])
def test_an_option_that_would_have_no_effect_is_refused(settings, scheme, option):
    configure(settings, URL=f"{scheme}://127.0.0.1:{free_port()}", OPTIONS={option: "s3cret"})
    with pytest.raises(ImproperlyConfigured, match=option) as error:
        topology()
    assert "s3cret" not in str(error.value)


@slow
def test_the_documented_commands_suffice_are_harmless_and_are_in_redis_6_2(build, settings):
    rules = documented_rules("indexer")
    allowed = {rule[1:] for rule in rules if rule.startswith("+")}
    assert not any(name.startswith(("@", "keys", "flush", "config")) for name in allowed)
    scripts = "".join(path.read_text() for path in ROOT.glob("django_redis_indexer/**/*.lua"))
    assert {name.lower() for name in re.findall(r'"([A-Z]{3,})"', scripts)} <= {*allowed, "limit"}
    with RedisServer() as server, server.client(decode_responses=True, protocol=2) as client:
        client.execute_command("ACL", "SETUSER", "indexer", *rules)
        configure(settings, URL=with_login([server.url], "indexer", PASSWORD))
        world = World("commands")
        build(Item, partitions=2)
        lasting = set(client.scan_iter())
        world.exercise(80)
        for action in ("verify", "sync", "status"):
            command(action, "catalog.Item")
        logs = ":changes", ":new-terms", ":used"
        assert all(key.endswith(logs) for key in set(client.scan_iter()) - lasting)
        build(Item)
        command("drop", "catalog.Item")
        assert client.dbsize() == 0
        assert client.acl_log() == []
        if client.info()["redis_version"].startswith("6."):
            return
        connection = client.connection_pool.get_connection()
        for name in allowed:
            connection.send_command("COMMAND", "DOCS", name)
            _, docs = connection.read_response()
            since = docs[docs.index("since") + 1]
            assert tuple(map(int, since.split("."))) <= (6, 2, 0), name

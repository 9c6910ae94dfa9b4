"""Random queries against brute force. PROPERTY_SEEDS=50 runs more of them."""

import os
import random
import subprocess
from pathlib import Path

import pytest

from django_redis_indexer.testing import assert_index_matches
from tests.apps.catalog.models import Item
from tests.support.marks import missing, needs_redis_server, once, slow
from tests.support.random_queries import World
from tests.support.servers import RedisServer
from tests.support.tunings import each_tuning, tune


@pytest.mark.parametrize("seed", range(int(os.environ.get("PROPERTY_SEEDS", 1))))
@each_tuning
def test_random_queries(build, monkeypatch, seed, tuning):
    tune(monkeypatch, tuning)
    world = World(f"{seed} {tuning}")
    build(Item, partitions=1 + (seed + len(tuning)) % 2)
    world.exercise(120)
    assert_index_matches(Item)


@slow
@once
@needs_redis_server
@pytest.mark.parametrize(
    ("locale", "unlike_bytes"),
    # Japanese sorts ASCII as bytes do, but not the characters that end the index's ranges.
    [("en_US", ("a", "B")), ("ja_JP", ("\U0010ffff", "z"))],
    ids=["en_US", "ja_JP"],
)
def test_the_locale_of_the_server_changes_nothing(
    build, settings, monkeypatch, tmp_path, locale, unlike_bytes
):
    """Lua compares strings by it."""
    if not Path("/usr/share/i18n/locales", locale).exists():
        missing("The locales package")
    name = f"{locale}.UTF-8"
    subprocess.run(["localedef", "-i", locale, "-f", "UTF-8", tmp_path / name], check=True)
    monkeypatch.setenv("LOCPATH", str(tmp_path))
    monkeypatch.setenv("LC_ALL", name)
    with RedisServer() as server, server.client() as client:
        assert client.eval("return ARGV[1] < ARGV[2]", 0, *unlike_bytes)
        settings.REDIS_INDEXER = settings.REDIS_INDEXER | {"URL": server.url}
        world = World("locale")
        build(Item)
        pks = [item.pk for item in world.items if item.stock >= 1][:2]
        assert Item.redis_objects.filter(pk__in=pks, stock__gte=1).count() == 2
        world.exercise(100)


@slow
@pytest.mark.parametrize("stem", ["https://example.org/é/", "😀" * 60 + "日" * 7])
def test_texts_that_start_alike_compare_by_code_point(build, monkeypatch, stem):
    """A column has eight bytes to a limb, and only so many limbs."""
    tune(monkeypatch, "columns")
    rng, sizes = random.Random(0), [len(stem) - n for n in (0, 1, 5)] + [8, 7, 6, 0]
    tails = "", "\x01", "a", "B", "aB", "aaaaaa", "aaaaaab", "日", "\U0010ffff"
    names = [stem[:size] + tail for size in sizes for tail in tails]
    Item.objects.bulk_create(Item(name=name, kind=kind) for name in names for kind in "ab")
    build(Item)
    rows = Item.redis_objects.filter(kind="a")
    for low in names:
        high, size = rng.choice(names), rng.randint(1, len(names))
        for found, wanted in (
            (rows.filter(name__gte=low), [name for name in names if name >= low]),
            (rows.filter(name__range=(low, high)), [n for n in names if low <= n <= high]),
            (rows.filter(name__startswith=low), [n for n in names if n.startswith(low)]),
            (rows.exclude(name=low), [name for name in names if name != low]),
        ):
            for order, reverse in ("name", False), ("-name", True):
                page = found.order_by(order).values_list("name", flat=True)[:size]
                assert list(page) == sorted(wanted, reverse=reverse)[:size]

"""The demo, run as run.py runs it, with its answers checked against the data set."""

import os
import re
import signal
import socket
import sqlite3
import subprocess
import sys
import unicodedata
from bisect import bisect
from collections import Counter
from contextlib import closing
from math import acos, cos, radians, sin

import pytest

import run
from example_project import datasets
from tests.support.manual import ROOT, user_environment
from tests.support.marks import needs_program, once, slow
from tests.support.servers import wait_until
from tests.support.web import running

pytestmark = [slow, once]

DEMO = [sys.executable, *run.COMMANDS["demo"]]
LARGEST = 3000


def demo(*arguments, **environment):
    options = {"cwd": ROOT, "env": user_environment(**environment), "encoding": "utf-8"}
    return subprocess.run([*DEMO, *arguments], capture_output=True, **options)


def answers_in(output, source):
    """Each title's lines of results. A query that another source answered is left out."""
    answer = rf"^(.+): [\d.]+ ms from {source}\n(?:>>> .*\n)+((?:    .*\n)+)"
    found = re.findall(answer, output, re.M)
    return {title: [line.strip() for line in lines.splitlines()] for title, lines in found}


def km_from_paris(place):
    here, there, turn = radians(48.857), radians(place.latitude), radians(place.longitude - 2.352)
    return 6371.0088 * acos(sin(here) * sin(there) + cos(here) * cos(there) * cos(turn))


def unaccented(name):
    letters = unicodedata.normalize("NFD", name.lower())
    return "".join(letter for letter in letters if not unicodedata.combining(letter))


def tally(values):
    counts = Counter(sorted(values))
    first = ", ".join(f"{value} {count:,}" for value, count in counts.most_common(7))
    return first + (f" and {len(counts) - 7} more" if len(counts) > 7 else "")


def list_page(places):
    continent = datasets.continents()
    there = [p for p in places if continent[p.country] in ("Africa", "Europe")]
    rows = [p for p in there if p.population >= 100_000]
    edges = {3e3: "3k", 1e4: "10k", 3e4: "30k", 1e5: "100k", 3e5: "300k", 1e6: "1M"}
    sizes = Counter(bisect(list(edges), p.population) for p in there)
    labels = ["under 3k", *(f"from {edge}" for edge in edges.values())]
    first = ", ".join(f"{p.name} ({p.country})" for p in rows[:3])
    return [
        f"{len(rows):,} places: {first} and so on",
        tally(continent[p.country] for p in places if p.population >= 100_000),
        tally(p.country for p in rows),
        ", ".join(f"{label}: {sizes[at]:,}" for at, label in enumerate(labels)),
    ]


@pytest.fixture(scope="module")
def expected():
    places = sorted(datasets.places(15000), key=lambda place: -place.population)[:LARGEST]
    places.sort(key=lambda place: (-place.population, -place.id))
    by_name = sorted(places, key=lambda place: (unaccented(place.name), place.name, place.id))
    german = sorted((place for place in places if place.country == "DE"), key=km_from_paris)

    def lines(rows):
        return [f"{p.name} ({p.country}), population {p.population:,}" for p in rows]

    return {
        "Prefix": lines(p for p in by_name if p.name.startswith("San "))[:4],
        "Range": lines(p for p in places if 500_000 <= p.population <= 1_000_000)[:3],
        "Word": lines(p for p in places if "City" in p.name.split())[:3],
        "Nearest": [f"{p.name} (DE), {km_from_paris(p):.0f} km away" for p in german[:3]],
        "Within a distance": [str(sum(km_from_paris(p) <= 300 for p in places))],
        "Autocomplete": lines(p for p in places if p.name == "São Paulo"),
        "Search with a typing mistake": lines(p for p in places if p.name == "New York City"),
        "Did you mean": ["frankfurt"],
        "Facets": [tally(p.country for p in places if p.population >= 1_000_000)],
        "A whole list page": list_page(places),
        "IP address": [
            "192.0.0.0 to 192.0.0.7: IPv4 service continuity prefix",
            "192.0.0.0 to 192.0.0.255: IETF protocol assignments",
        ],
        "After update(), which sends no signal": [
            "Paris (FR), population 99,000,000",
            *lines(places[:1]),
        ],
        "2 s after SQL from outside Django": lines(places[:2]),
    }


def assert_redis_has_stopped(output):
    port = re.search(r"a private redis-server at redis://127.0.0.1:(\d+)", output)[1]
    # Binding the port shows that it is free, without talking to whoever may have it next.
    socket.create_server(("127.0.0.1", int(port))).close()


@needs_program("redis-server")
def test_on_a_private_server(expected, tmp_path):
    done = demo(f"--largest={LARGEST}", TMPDIR=str(tmp_path))
    assert done.returncode == 0, done.stderr
    assert answers_in(done.stdout, "Redis") == expected
    assert re.search(r"by the ORM: [\d.]+ ms from SQLite.* the same answer", done.stdout)
    assert_redis_has_stopped(done.stdout)
    assert f"SQLite: {tmp_path}" in done.stdout
    assert list(tmp_path.iterdir()) == []


def test_with_no_redis_server_installed(expected, tmp_path):
    done = demo(f"--largest={LARGEST}", TMPDIR=str(tmp_path), PATH=str(tmp_path))
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith("Redis: memory://")
    assert answers_in(done.stdout, "memory://") == expected
    assert list(tmp_path.iterdir()) == []


@needs_program("redis-server")
@pytest.mark.skipif(os.name == "nt", reason="Windows cannot send these signals.")
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP"])
def test_an_interruption_leaves_nothing_behind(name, tmp_path):
    log, scratch = tmp_path / "log", tmp_path / "scratch"
    scratch.mkdir()
    with running(DEMO, log, cwd=ROOT, env=user_environment(TMPDIR=str(scratch))) as process:
        wait_until(lambda: "SQLite: " in log.read_text(), "the demo to start")
        process.send_signal(getattr(signal, name))
        # If the signal lands in an exec(), Python ends by SIGINT, which a shell also shows as 130.
        assert process.wait(60) in (130, -signal.SIGINT), log.read_text()
    assert "Traceback" not in log.read_text()
    assert_redis_has_stopped(log.read_text())
    assert list(scratch.iterdir()) == []


def test_an_interruption_in_a_finalizer_is_not_lost():
    program = """if True:
        import signal, time
        from example_project import demo

        class Doomed:
            def __del__(self):
                signal.raise_signal(signal.SIGINT)

        def run(options):
            Doomed()
            for _ in range(1000):
                time.sleep(0.01)

        demo.run = run
        demo.main()
    """
    done = subprocess.run([sys.executable, "-c", program], cwd=ROOT, capture_output=True)
    assert (done.returncode, done.stderr) == (130, b"")


def test_a_port_in_use_is_reported_before_anything_is_loaded():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = demo("--serve", f"--port={taken.getsockname()[1]}")
    assert (done.returncode, done.stdout) == (1, "")
    assert "Choose another with --port" in done.stderr


def test_a_database_with_the_first_schema_is_migrated(tmp_path):
    program = """if True:
        import django
        from django.core.management import call_command
        from django.db import connection

        django.setup()
        call_command("migrate", "places", "0001")
        with connection.cursor() as cursor:
            cursor.execute("INSERT INTO places_place VALUES (1, 'Lyon', 'FR', 9, 0, 0, '')")
        call_command("migrate")
        call_command("makemigrations", "places", check=True, dry_run=True)
    """
    environment = user_environment(
        DJANGO_SETTINGS_MODULE="example_project.settings", EXAMPLE_DATABASE=str(tmp_path / "db")
    )
    subprocess.run([sys.executable, "-c", program], cwd=ROOT, env=environment, check=True)
    with closing(sqlite3.connect(tmp_path / "db")) as database:
        rows = database.execute("SELECT name, continent, region FROM places_place").fetchall()
    assert rows == [("Lyon", "Europe", "France")]

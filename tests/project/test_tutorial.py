"""docs/tutorial.md, followed from an empty folder to two workers."""

import json
import re
import shlex
import socket
import sqlite3
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from tests.support.manual import ROOT, Project, assert_as_shown, blocks
from tests.support.marks import needs_program, once, slow
from tests.support.servers import RedisServer, free_port, wait_until
from tests.support.web import get, require_module, running

pytestmark = [slow, once, needs_program("redis-server")]

TEXT = (ROOT / "docs/tutorial.md").read_text(encoding="utf-8")
STEPS, PRACTICE_SITE = map(blocks, TEXT.split("## A site to practise on"))
(REQUESTS,) = (block for block in STEPS if block.text.startswith("$ curl"))
PORT_OPTIONS = {"gunicorn": "--bind=127.0.0.1:{}", "uvicorn": "--port={}"}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tutorial")
    with RedisServer() as redis:
        # gunicorn keeps a control socket in the home folder.
        project = Project(folder, redis.url, PYTHONPATH=str(ROOT), HOME=str(folder))
        for block in PRACTICE_SITE + STEPS:
            # `sh` blocks install packages and start servers.
            if block.language != "sh" and block is not REQUESTS:
                project.follow(block)
        yield project


def test_the_declaration_needs_no_migration(project):
    assert "No changes" in project.command("python", "manage.py", "makemigrations", "--check")


@pytest.fixture(params=PORT_OPTIONS)
def port(request, project, tmp_path):
    require_module(request.param)
    line = re.search(rf"^{request.param} .*--workers 2$", TEXT, re.M)[0]
    port, log = free_port(), tmp_path / "log"
    command = [sys.executable, "-m", *shlex.split(line), PORT_OPTIONS[request.param].format(port)]
    with running(command, log, cwd=project.folder, env=project.environment) as server:
        wait_until(lambda: server.poll() is not None or is_listening(port), "the web server")
        assert server.poll() is None, log.read_text()
        yield port
    assert "Internal Server Error" not in log.read_text()


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def test_the_site_under_two_workers(project, port):
    for (_, url), shown in REQUESTS.commands():
        assert_as_shown(get(port, url.removeprefix("http://127.0.0.1:8000"))[1], shown)
    assert get(port, "/nearby/?lat=91&lon=0")[0] == 400
    assert get(port, "/?q=" + "a" * 2000)[0] == 400

    with closing(sqlite3.connect(project.folder / "db.sqlite3", timeout=20)) as database:
        italy = "SELECT population FROM places_place WHERE country = 'IT' ORDER BY 1 DESC"
        populations = [str(population) for (population,) in database.execute(italy)]
        page = get(port, "/?country=IT&page=2")[1]
        assert re.findall(r": (\d+)</li>", page) == populations[20:40]
        assert f"IT ({len(populations)})" in page
        with database:
            database.execute(f"INSERT INTO places_place VALUES (NULL, 'Q{port}', 'XX', 1, 0, 0)")

    time.sleep(2)  # What is promised for a write from outside Django.
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda _: get(port, f"/suggest/?q=q{port}"), range(40)))
    assert answers == [(200, json.dumps({"names": [f"Q{port}"]}))] * 40

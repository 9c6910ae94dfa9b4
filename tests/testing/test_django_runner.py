"""A project's own test suite, run by Django's runner with default settings."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.children import ROOT
from tests.support.marks import needs_redis_server, slow, vendor

SETTINGS = """
SECRET_KEY = "tests"
INSTALLED_APPS = ["django_redis_indexer", "shop"]
DEFAULT_AUTO_FIELD = "django.db.models.AutoField"
DATABASES = {{"default": {database!r}}}
REDIS_INDEXER = {indexer!r}
"""


@pytest.fixture
def manage(tmp_path, database_server, request):
    shutil.copytree(Path(__file__).with_name("shop"), tmp_path / "shop")
    database = {"ENGINE": "django.db.backends.sqlite3", "NAME": str(tmp_path / "shop.sqlite3")}
    if database_server:
        database = database_server.settings(request.node.originalname[:40])

    def manage(*args, **indexer):
        (tmp_path / "settings.py").write_text(SETTINGS.format(database=database, indexer=indexer))
        paths = {"PYTHONPATH": str(ROOT), "PYTHONDONTWRITEBYTECODE": "1"}
        done = subprocess.run(
            [sys.executable, "-m", "django", *args, "--settings=settings"],
            cwd=tmp_path,
            env=os.environ | paths,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout + done.stderr

    return manage


def test_plain_tests_need_no_redis(manage, stopped_redis):
    output = manage("test", "shop.plain", "--noinput", URL=stopped_redis)
    assert "Ran 6 tests" in output


@slow
@needs_redis_server
def test_parallel_clones_keep_apart(manage, redis_url):
    output = manage("test", "shop.cloned", "--parallel=2", "--noinput", URL=redis_url)
    assert "Ran 2 tests" in output


@slow
@vendor("sqlite")
def test_an_index_of_an_in_memory_database(manage, redis_url):
    assert "Ran 1 test" in manage("test", "shop.cloned.First", URL=redis_url)

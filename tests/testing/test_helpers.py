"""django_redis_indexer.testing, as a project of a user's meets it: with Django's defaults."""

import os
import re
import subprocess
import sys
import tomllib

import pytest
from django.db import transaction

from django_redis_indexer.maintenance import lifecycle
from django_redis_indexer.sync.handle import handle_of
from django_redis_indexer.testing import assert_index_matches, private_redis, redis_indexes
from tests.apps.bookshop.models import Author, Book
from tests.support.children import ROOT
from tests.support.fixtures import no_sql_on
from tests.support.marks import once, slow
from tests.support.servers import free_port


def test_redis_indexes_builds_checks_and_cleans_up(transactional_db, settings):
    settings.REDIS_INDEXER = settings.REDIS_INDEXER | {"FALLBACK": True, "PREFIX": "own"}
    Author.objects.create(pk=1, name="ada")
    with redis_indexes(Author):
        with no_sql_on(Author):
            assert Author.redis_objects.get().name == "ada"
        assert settings.REDIS_INDEXER["FALLBACK"] is False
        assert_index_matches(Author)
        ((server, key),) = handle_of(Author.redis_objects.schema, "default").current.partitions
        server.call("DEL", f"{key}:ids")
        with pytest.raises(AssertionError, match=r"bookshop\.author differs"):
            assert_index_matches(Author)
        with pytest.raises(AssertionError, match="not built"):
            assert_index_matches(Book)
        with transaction.atomic(), pytest.raises(RuntimeError, match="TransactionTestCase"):
            assert_index_matches(Author)
    assert lifecycle.known_labels("default") == []
    assert server.call("KEYS", "own:*") == []
    with pytest.raises(ValueError, match="RedisManager"):
        assert_index_matches(Book.genres.through)


@once
def test_private_redis_is_in_memory_without_the_program(monkeypatch):
    monkeypatch.setenv("PATH", "")
    with private_redis() as url:
        assert url == "memory://"


SETTINGS = """
SECRET_KEY = "tests"
INSTALLED_APPS = ["django_redis_indexer", "places"]
DATABASES = {{"default": {{"ENGINE": "django.db.backends.sqlite3", "NAME": "db.sqlite3"}}}}
DEFAULT_AUTO_FIELD = "django.db.models.AutoField"
REDIS_INDEXER = {{"URL": "redis://127.0.0.1:{port}/0"}}
"""
MODELS = """
from django.db import models
from django_redis_indexer import AutocompleteIndex, RedisManager

class Place(models.Model):
    name = models.CharField(max_length=50)
    redis_objects = RedisManager(AutocompleteIndex("name"))
"""
SHARING = """
import os
from django_redis_indexer.testing import RedisIndexTestCase, assert_index_matches
from places.models import Place

class First(RedisIndexTestCase):
    redis_url = os.environ["SHARED_REDIS"]

    def setUp(self):
        self.name = type(self).__name__

    def test_sees_only_its_own_rows(self):
        for count in range(1, 30):
            Place.objects.create(name=self.name)
            with self.assertNumQueries(0):
                self.assertEqual([p.name for p in Place.redis_objects.all()], [self.name] * count)
        assert_index_matches()

    test_again = test_sees_only_its_own_rows

class Second(First):
    pass
"""


@pytest.fixture
def project(tmp_path, redis_server):
    """Its tests are the examples of docs/testing.md. Nothing listens at its own URL."""
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs/testing.md").read_text(), re.S)
    tests = [code for code in examples if "def test_" in code]
    files = {
        "settings.py": SETTINGS.format(port=free_port()),
        "places/__init__.py": "",
        "places/models.py": MODELS,
        "test_sharing.py": SHARING,
        **{f"test_example_{number}.py": code for number, code in enumerate(tests)},
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)

    def run(*args):
        own = {
            "PYTHONPATH": os.pathsep.join([str(tmp_path), str(ROOT)]),
            "DJANGO_SETTINGS_MODULE": "settings",
            "SHARED_REDIS": redis_server.url,
        }
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("PYTEST_")}
        options = {"capture_output": True, "text": True, "timeout": 120}
        done = subprocess.run(
            [sys.executable, "-m", *args], cwd=tmp_path, env=inherited | own, **options
        )
        assert done.returncode == 0, done.stdout + done.stderr
        with redis_server.client() as client:
            assert client.dbsize() == 0
        return done.stdout + done.stderr

    return run


@slow
@once
def test_with_the_django_runner_in_parallel(project):
    assert "Ran 6 tests" in project("django", "test", "--parallel", "2")


@slow
@once
def test_with_pytest_in_parallel(project, tmp_path):
    """The plugin is found by its entry point, and may be named as well."""
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"]
    ((name, module),) = declared["pytest11"].items()
    installed = tmp_path / "stand_in-1.dist-info"
    installed.mkdir()
    (installed / "METADATA").write_text("Name: stand-in\nVersion: 1\n")
    (installed / "entry_points.txt").write_text(f"[pytest11]\n{name} = {module}\n")
    assert "7 passed" in project("pytest", "-n", "2", "-W", "error", "--assert=plain")
    (tmp_path / "conftest.py").write_text(f"pytest_plugins = [{module!r}]")
    assert "1 passed" in project("pytest", "-W", "error", "-k", "from_redis and not Tests")

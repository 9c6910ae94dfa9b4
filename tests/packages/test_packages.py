"""Packages that replace a model's manager or patch Django, each in a project of its own.

Some patch every model or every query, so a child pytest runs each app's `checks.py`.
"""

import json
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.children import ROOT
from tests.marks import missing, once

PROJECT = Path(__file__).with_name("project")
APPS = {
    "djmoney": "prices",
    "safedelete": "notes",
    "polymorphic": "vehicles",
    "modeltranslation": "articles",
    "cachalot": "cached",
}


@once
@pytest.mark.parametrize(("package", "app"), APPS.items(), ids=list(APPS))
def test_package(package, app, tmp_path, database_server, redis_url):
    if find_spec(package) is None:
        missing(package)
    database = {
        "ENGINE": "django.db.backends.sqlite3",
        "NAME": str(tmp_path / "project.sqlite3"),
        "OPTIONS": {"init_command": "PRAGMA synchronous=OFF"},
    }
    if database_server:
        database = database_server.settings(app)
    settings = {
        "INSTALLED_APPS": [
            package,
            "django.contrib.contenttypes",
            "django_redis_indexer",
            f"{__package__}.project.{app}",
        ],
        "DATABASES": {"default": database},
        "REDIS_INDEXER": {"URL": redis_url},
    }
    options = [
        f"--ds={__package__}.project.settings",
        f"--confcutdir={PROJECT}",
        "-pno:cacheprovider",
        "--tb=short",
        "--quiet",
    ]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", *options, PROJECT / app / "checks.py"],
        cwd=ROOT,
        env=os.environ | {"TEST_SETTINGS": json.dumps(settings)},
        capture_output=True,
        text=True,
    )
    if done.returncode:
        pytest.fail(done.stdout + done.stderr, pytrace=False)

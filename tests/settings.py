"""Settings for the tests. conftest.py fills in the addresses of the servers that it starts."""

import json
import os
import pkgutil
from pathlib import Path

from tests.support import backends

SECRET_KEY = "tests"
USE_TZ = True
TIME_ZONE = "Europe/Paris"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
STATIC_URL = "/static/"
# Tests bring their own, with `pytest.mark.urls`.
ROOT_URLCONF = "tests.urls"

CONTRIB_APPS = ["contenttypes", "auth", "sessions", "messages", "staticfiles", "admin"]
INSTALLED_APPS = [
    *(f"django.contrib.{name}" for name in CONTRIB_APPS),
    "django_redis_indexer",
    *(
        f"tests.apps.{module.name}"
        for module in pkgutil.iter_modules([str(Path(__file__).with_name("apps"))])
        if module.ispkg
    ),
]
# The test apps have no migrations, so they could not refer to an app that has.
MIGRATION_MODULES = dict.fromkeys(CONTRIB_APPS)

MIDDLEWARE = [
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
]
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ]
        },
    }
]

ENGINE = "sqlite3" if backends.DATABASE == "sqlite" else backends.DATABASE
DATABASES = {
    alias: {
        "ENGINE": f"django.db.backends.{ENGINE}",
        # An empty host would mean the machine's own database server.
        "HOST": "/not-started",
        "NAME": "/not-started/database",
        # By default, `other` cannot be set up without `default`.
        "TEST": {"DEPENDENCIES": []},
    }
    for alias in ("default", "other")
}

# With no fallback, a test of the Redis path cannot pass on an answer from SQL.
REDIS_INDEXER = {"URL": "memory://", "FALLBACK": False}

# How a child process gets its parent's settings: see support/children.py.
globals().update(json.loads(os.environ.get("TEST_SETTINGS", "{}")))

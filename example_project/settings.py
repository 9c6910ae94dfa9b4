"""Settings for a site on your own machine. EXAMPLE_DATABASE and EXAMPLE_REDIS_URL move its data."""

import os
from pathlib import Path

# The site has no sessions, logins or forms that post, so it signs nothing.
SECRET_KEY = "example"
ALLOWED_HOSTS = ["127.0.0.1", "localhost", "[::1]"]
ROOT_URLCONF = "example_project.urls"
WSGI_APPLICATION = "example_project.wsgi.application"
TIME_ZONE = "UTC"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"

INSTALLED_APPS = ["django.contrib.humanize", "django_redis_indexer", "example_project.places"]
MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "django.middleware.common.CommonMiddleware",
    "example_project.places.middleware.own_content_only",
    "example_project.places.middleware.ExplainOutage",
]
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "APP_DIRS": True,
        "OPTIONS": {"context_processors": ["django.template.context_processors.request"]},
    }
]

DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.sqlite3",
        "NAME": os.environ.get("EXAMPLE_DATABASE", Path(__file__).with_name("db.sqlite3")),
        "OPTIONS": {"init_command": "PRAGMA journal_mode=WAL"},
    }
}
REDIS_INDEXER = {"URL": os.environ.get("EXAMPLE_REDIS_URL", "memory://")}

# Without DEBUG, Django would print neither a view's error nor the warning about a fallback to SQL.
LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "handlers": {"console": {"class": "logging.StreamHandler"}},
    "root": {"handlers": ["console"], "level": "WARNING"},
}

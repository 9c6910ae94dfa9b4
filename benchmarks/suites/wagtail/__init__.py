"""A results page of a Wagtail site, beside Wagtail's own backend for PostgreSQL.

Wagtail needs settings of its own, so each size is measured in a new process.
"""

import json
import os
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from multiprocessing import get_context

import django


def run(servers, data, options):
    for size in sorted(map(int, options.suites["wagtail"])):
        settings = {
            "DATABASES": {"default": servers.postgres.settings(f"wagtail_{size}")},
            "REDIS_INDEXER": {
                "URL": servers.redis.url,
                "FALLBACK": False,
                "OPTIONS": {"socket_timeout": 600},
            },
        }
        pages = min(size // data.step, data.limit or size)
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            yield from pool.submit(in_child, settings, pages, options).result()


def in_child(settings, *args):
    os.environ["DJANGO_SETTINGS_MODULE"] = f"{__name__}.settings"
    os.environ["TEST_DATABASE"], os.environ["TEST_SETTINGS"] = "postgresql", json.dumps(settings)
    django.setup()
    return list(import_module(f"{__name__}.timing").run(*args))

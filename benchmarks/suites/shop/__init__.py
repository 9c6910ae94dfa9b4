"""The page of docs/shop.md on django-oscar's models, beside the ORM on PostgreSQL.

Oscar needs settings of its own, so the work is done in a new process.
"""

import json
import os
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from multiprocessing import get_context

import django

from benchmarks.child import process_id_only

PRODUCTS = 100_000


def run(servers, data, options):
    settings = {
        "DATABASES": {"default": servers.postgres.settings("shop")},
        "REDIS_INDEXER": {
            "URL": servers.redis.url,
            "FALLBACK": False,
            "OPTIONS": {"socket_timeout": 600},
        },
    }
    known = servers._make(map(process_id_only, servers))
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        yield from pool.submit(in_child, settings, known, PRODUCTS // data.step, options).result()


def in_child(settings, *args):
    os.environ["DJANGO_SETTINGS_MODULE"] = "tests.third_party.oscar_shop.settings"
    os.environ["TEST_SETTINGS"] = json.dumps(settings)
    django.setup()
    return list(import_module(f"{__name__}.timing").run(*args))

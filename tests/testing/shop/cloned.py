"""Two workers, whose databases are clones of one that already has an index."""

import os
import sys
import time
from pathlib import Path
from unittest.mock import patch

from django.core.management import call_command
from django.db import transaction
from django.db.models.signals import post_migrate
from django.test import TransactionTestCase

from django_redis_indexer.query.sql import in_python
from django_redis_indexer.testing import assert_index_matches

from .models import Product

R = Product.redis_objects


def rebuild():
    call_command("redis_index", "rebuild", verbosity=0)


def build_before_cloning(**kwargs):
    post_migrate.disconnect(build_before_cloning)
    rebuild()


def meet(step):
    """Wait until the other worker, if there is one, has come as far."""
    Path(f"{step}.{os.getpid()}").touch()
    deadline = time.monotonic() + 60
    while "--parallel=2" in sys.argv and len(list(Path().glob(f"{step}.*"))) < 2:
        assert time.monotonic() < deadline
        time.sleep(0.01)


class Worker:
    def test_sees_only_its_own_rows(self):
        name = type(self).__name__
        Product.objects.create(pk=1, name=name)
        meet("written")
        self.assertEqual(R.search("first OR second").values_list("name", flat=True).get(), name)
        rebuild()
        Product.objects.create(pk=2, name=name)
        meet("built")
        with self.assertNoLogs("django_redis_indexer"):
            self.assertEqual(R.search(name).count(), 2)
            with transaction.atomic(), patch.object(in_python, "MAX_EVALUATED", 1):
                Product.objects.create(pk=3, name=name)
                self.assertEqual(R.search(name).count(), 3)
        meet("read")
        assert_index_matches(Product)


class First(Worker, TransactionTestCase):
    pass


class Second(Worker, TransactionTestCase):
    pass


post_migrate.connect(build_before_cloning)

"""Tests that know nothing of Redis."""

from unittest.mock import patch

from django.db import transaction
from django.test import TestCase, TransactionTestCase

from django_redis_indexer.query.sql import in_python

from .models import Product

R = Product.redis_objects


class InATransaction(TestCase):
    @classmethod
    def setUpTestData(cls):
        cls.kettle = Product.objects.create(name="Red kettle", price=20)

    def setUp(self):
        self.enterContext(self.assertNoLogs("django_redis_indexer"))

    def test_class_data(self):
        self.assertSequenceEqual(R.filter(price__gt=10), [self.kettle])
        self.assertEqual(R.search("kettle").get(), self.kettle)

    def test_own_writes(self):
        mugs = (Product(name="Red mug") for _ in range(3))
        Product.objects.bulk_create(mugs)
        with patch.object(in_python, "MAX_EVALUATED", 1):
            self.assertEqual(R.filter(name__contains_word="red").count(), 4)

    def test_commit_hooks(self):
        seen = []
        with self.captureOnCommitCallbacks(execute=True) as hooks:
            transaction.on_commit(lambda: seen.append(R.count()))
            Product.objects.create(name="Mug")
        self.assertEqual((len(hooks), seen), (1, [2]))

    def test_query_counts(self):
        with self.assertNumQueries(2):
            Product.objects.create(name="Mug")
            self.assertEqual(R.filter(price=0).count(), 1)

    async def test_async(self):
        await Product.objects.acreate(name="Red mug")
        self.assertEqual(await R.search("red").acount(), 2)


class Committing(TransactionTestCase):
    def test_sql_answers(self):
        with self.assertNoLogs("django_redis_indexer"):
            kettle = Product.objects.create(name="Red kettle")
        with self.assertLogs("django_redis_indexer", "WARNING"):
            self.assertEqual(R.search("kettle").get(), kettle)

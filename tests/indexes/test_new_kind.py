from django.db.models import Q

from django_redis_indexer import RedisManager
from django_redis_indexer.sync.handle import handle_of
from django_redis_indexer.sync.rebuild import rebuild
from tests.apps.catalog.models import Item
from tests.support.manual import ROOT, blocks


def test_the_example_in_the_manual(build, monkeypatch):
    names = {}
    page = (ROOT / "docs/architecture.md").read_text("utf-8")
    exec(next(block.text for block in blocks(page) if block.language == "python"), names)
    manager = RedisManager(names["LengthIndex"]("name"))
    manager.name = "by_length"
    monkeypatch.setattr(Item, "by_length", manager, raising=False)
    items = [Item.objects.create(name=name) for name in ("one", "three", "富士山", None)]
    rebuild(handle_of(Item.by_length.schema, "default"))

    three = Q(name__has_length=3)
    for q, expected in ((three, items[::2]), (~three, items[1::2])):
        rows = Item.by_length.filter(q).order_by("pk")
        assert list(rows) == list(rows.to_queryset()) == expected

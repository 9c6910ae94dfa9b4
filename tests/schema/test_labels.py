from unittest.mock import Mock

from django_redis_indexer.management.commands import redis_index
from tests.support.league import LABEL
from tests.support.marks import once


@once
def test_the_declarations_are_listed_once_however_many_labels_there_are(monkeypatch):
    listing = Mock(wraps=redis_index.declarations)
    monkeypatch.setattr(redis_index, "declarations", listing)
    command = redis_index.Command()
    command.options = {"action": "rebuild"}
    handles, _ = command.select([LABEL, "music.Star"] * 50, None)
    assert {handle.schema.label for handle in handles} == {LABEL, "music.musician"}
    assert listing.call_count == 1

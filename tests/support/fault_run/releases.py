"""What the project's releases declare. Each can answer every question."""

from contextlib import contextmanager

from django_redis_indexer import LexIndex, ScoreIndex, SetIndex, WordIndex
from tests.apps.league.models import Player
from tests.support.league import declared

FIRST = "first"
# What each adds. A deploy may go from any to any other, and so also remove an index.
RELEASES = {FIRST: [], "more words": [(WordIndex, "team")], "another order": [(LexIndex, "team")]}


@contextmanager
def running(release, partitions=1):
    indexes = [LexIndex("name"), SetIndex("team"), ScoreIndex("score"), WordIndex("name")]
    with declared(*indexes, *(kind(field) for kind, field in RELEASES[release])):
        Player.redis_objects.schema.partitions = partitions
        yield

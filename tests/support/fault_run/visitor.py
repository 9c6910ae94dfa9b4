"""The one process that uses a physical copy of the database, with the original's Redis."""

import time

from django.core.management import call_command
from django.db import connection

from django_redis_indexer.signals import fallback_used
from tests.apps.league.models import Player
from tests.support.fault_run.questions import ROLLED_BACK, ROWS
from tests.support.fixtures import join_recovery
from tests.support.isolation import rows
from tests.support.servers import wait_until


def visit(port, chance):
    """Its scores are such that the original's readers know them for wrong."""
    fallbacks = []

    def note_fallback(**details):
        fallbacks.append(details)

    def redis_answers():
        Player(pk=chance.randint(1, ROWS), name="copy", score=ROLLED_BACK).save()
        fallbacks.clear()
        assert rows(Player.redis_objects) == rows(Player.objects), "The copy got other rows."
        time.sleep(0.05)
        return not fallbacks

    connection.settings_dict["PORT"] = port
    fallback_used.connect(note_fallback)
    for _ in range(5):
        wait_until(redis_answers, "the copy to get an index of its own")
    join_recovery()
    call_command("redis_index", "drop", "league.Player", verbosity=0)

"""A site that reads once as it loads, which under uWSGI is before the workers are forked."""

import json
import os

import django
from django.db import connection

django.setup()

from tests.apps.league.models import Player  # noqa: E402

Player.redis_objects.count()
LEFT_OPEN = connection.connection is not None


def application(environ, start_response):
    player = Player.redis_objects.get(pk=int(environ["QUERY_STRING"]))
    start_response("200 OK", [])
    return [json.dumps([player.name, os.getpid(), LEFT_OPEN]).encode()]

"""From no indexes, through `advise`, to a site that Redis answers."""

import subprocess
import sys

from tests.manual import ROOT, user_environment
from tests.marks import once

PROGRAM = r"""
import io, re
import django
from django.core.management import call_command
from django.test import Client

django.setup()
import django_redis_indexer as library
from django_redis_indexer.signals import query_executed
from example_project.places.models import Network, Place

def visit():
    paris = Place.objects.get(name="Paris", country="FR").pk
    pages = [
        *("/", "/?page=2", "/?country=DE&min=100000&max=900000", "/?q=san", "/?q=frankfrut"),
        *(f"/?near={paris}&km=300", "/suggest/?q=par", "/backdrop.svg", "/ip/?address=192.0.0.5"),
    ]
    client = Client(raise_request_exception=False, HTTP_HOST="localhost")
    return [client.get(page).status_code for page in pages]

def declare(model, *indexes):
    model.add_to_class("redis_objects", library.RedisManager(*indexes))

def advice(model):
    call_command("redis_index", "advise", model._meta.label, stdout=(output := io.StringIO()))
    return re.findall(r"^ +(\w+Index\(.*\)),  #", output.getvalue(), re.MULTILINE)

declare(Place), declare(Network)
call_command("migrate", verbosity=0)
call_command("load_data", largest=500, verbosity=0)
# A page stops at a lookup that SQL lacks, so its next one shows only in a second round.
for round in range(2):
    visit()
    for model in Place, Network:
        added = [eval(text, vars(library)) for text in advice(model)]
        declare(model, *vars(model)["redis_objects"].indexes, *added)
    call_command("redis_index", "rebuild", verbosity=0)
sources = []
query_executed.connect(note := lambda source, **more: sources.append(source))
print(sorted(set(visit())), sorted(set(sources)), len(sources) > 20, advice(Place))
"""


@once
def test_pasting_the_advice_leaves_no_query_on_sql(tmp_path, redis_url):
    environment = user_environment(
        DJANGO_SETTINGS_MODULE="example_project.settings",
        EXAMPLE_DATABASE=str(tmp_path / "site.sqlite3"),
        EXAMPLE_REDIS_URL=redis_url,
    )
    command = [sys.executable, "-c", PROGRAM]
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.stdout.splitlines()[-1:] == ["[200] ['redis'] True []"], done.stderr[-3000:]

"""From no indexes, through `advise`, to a site that Redis answers."""

import json
import re
import subprocess
import sys

from tests.support.manual import ROOT, user_environment
from tests.support.marks import needs_redis_server, once, slow
from tests.support.scratch import forget_models, transactional_db  # noqa: F401

# Runs the site with other declarations, and then prints its statuses, sources and advice.
SITE = r"""
import json, sys
import django
from django.core.management import call_command
from django.test import Client

django.setup()
import django_redis_indexer as library
from django_redis_indexer.signals import query_executed
from example_project.places import models

for name, texts in json.loads(sys.argv[1]).items():
    indexes = [eval(text, vars(library)) for text in texts]
    getattr(models, name).add_to_class("redis_objects", library.RedisManager(*indexes))
call_command("migrate", verbosity=0)
call_command("load_data", largest=500, verbosity=0)
paris = models.Place.objects.get(name="Paris", country="FR").pk
pages = [
    *("/", "/?page=2", "/?country=DE&min=100000&max=900000", "/?q=Paris,+France"),
    *("/?continent=Europe&continent=Asia&country=DE&country=FR&sort=name", "/?q=new+yrk"),
    *(f"/?near={paris}&km=300", "/suggest/?q=par", "/backdrop.svg", "/ip/?address=192.0.0.5"),
]
sources = set()
query_executed.connect(note := lambda source, **more: sources.add(source))
client = Client(raise_request_exception=False, HTTP_HOST="localhost")
print("Statuses", sorted({client.get(page).status_code for page in pages}), "from", sorted(sources))
call_command("redis_index", "advise")
"""


@slow
@once
@needs_redis_server
def test_pasting_the_advice_leaves_no_query_on_sql(tmp_path, redis_url):
    environment = user_environment(
        DJANGO_SETTINGS_MODULE="example_project.settings",
        EXAMPLE_DATABASE=str(tmp_path / "site.sqlite3"),
        EXAMPLE_REDIS_URL=redis_url,
    )
    declared, outputs = {"Place": [], "Network": []}, []
    for _ in range(2):
        command = [sys.executable, "-c", SITE, json.dumps(declared)]
        done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr[-3000:]
        outputs.append(done.stdout)
        for name, lines in re.findall(r"Add to (\w+)\..*\n((?: {8}.*\n)+)", done.stdout):
            declared[name] += re.findall(r"(\w+\(.*\)),  #", lines)
    assert "sql" in outputs[0]
    assert "Statuses [200] from ['redis']" in outputs[1] and "Add to" not in outputs[1], outputs

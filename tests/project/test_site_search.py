"""docs/site-search.md, followed in a new project."""

from tests.support.manual import ROOT, Project, blocks
from tests.support.marks import needs_program, once, slow
from tests.support.servers import RedisServer

pytestmark = [slow, once, needs_program("redis-server")]


def test_each_step_gives_what_it_shows(tmp_path):
    steps = blocks((ROOT / "docs/site-search.md").read_text(encoding="utf-8"))
    assert len(steps) == 5
    with RedisServer() as redis:
        project = Project(tmp_path, redis.url, PYTHONPATH=str(ROOT))
        project.command("django-admin", "startproject", "mysite", ".")
        project.command("python", "manage.py", "startapp", "help")
        indexer = {"URL": redis.url, "FALLBACK": False}
        apps = ["django_redis_indexer", "help"]
        project.write(
            "mysite/settings.py", f"INSTALLED_APPS += {apps}\nREDIS_INDEXER = {indexer}\n"
        )
        for block in steps:
            project.follow(block)

"""docs/vectors.md, followed in a new project with the real model that it names."""

from tests.support.manual import ROOT, Project, blocks
from tests.support.marks import needs_program, once, slow
from tests.support.servers import RedisServer
from tests.support.web import require_module

pytestmark = [slow, once, needs_program("redis-server")]

SETTINGS = """
INSTALLED_APPS += ["django_redis_indexer", "blog"]
REDIS_INDEXER = {{"URL": "{}", "FALLBACK": False}}
"""


def test_the_guide_gives_what_it_shows(tmp_path):
    for name in "onnxruntime", "tokenizers", "huggingface_hub":
        require_module(name)
    steps = blocks((ROOT / "docs/vectors.md").read_text(encoding="utf-8"))
    session = [block for block in steps if block.language == "pycon"]
    assert len(session) == 2
    with RedisServer() as redis:
        project = Project(tmp_path, redis.url, PYTHONPATH=str(ROOT))
        project.command("django-admin", "startproject", "mysite", ".")
        project.command("python", "manage.py", "startapp", "blog")
        project.write("mysite/settings.py", SETTINGS.format(redis.url))
        for block in steps:
            if block not in session:
                project.follow(block)
        project.follow(session[0]._replace(text="".join(block.text for block in session)))

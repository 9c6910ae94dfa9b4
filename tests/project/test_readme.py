"""The README's code, run from a wheel that is installed outside the checkout."""

import json
import os
import re
import subprocess
import sys
import venv
from zipfile import ZipFile

import pytest

from tests.support.manual import ROOT, Project, blocks
from tests.support.marks import once, slow

pytestmark = once

README = (ROOT / "README.md").read_text(encoding="utf-8")
PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
ROWS = [
    ("São Paulo", 12_400_232, -23.55, -46.64),
    ("São Sebastião do Paraíso", 71_796, -20.92, -46.99),
    ("São Luís", 917_237, -2.53, -44.30),
    ("Paris", 2_138_551, 48.85, 2.35),
    ("Versailles", 85_416, 48.80, 2.13),
    ("London", 8_961_989, 51.51, -0.13),
    ("Brussels", 1_019_022, 50.85, 4.35),
    ("Rome", 2_318_895, 41.89, 12.51),
]
# Prints the names that each of a block's queries finds.
SHOW_ANSWERS = """
import ast, json, sys
from places import models
names, answers = vars(models).copy(), []
for statement in ast.parse(sys.stdin.read()).body:
    if isinstance(statement, ast.Expr):
        answers.append([place.name for place in eval(ast.unparse(statement), names)])
    else:
        exec(ast.unparse(statement), names)
print(json.dumps(answers))
"""


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    subprocess.run([*PIP, "wheel", "--no-deps", "--wheel-dir", folder, ROOT], check=True)
    return next(folder.glob("*.whl"))


@slow
def test_the_wheel_holds_the_whole_package_and_nothing_else(wheel):
    files = (path for path in (ROOT / "django_redis_indexer").rglob("*") if path.is_file())
    wanted = {path.relative_to(ROOT).as_posix() for path in files if path.suffix != ".pyc"}
    with ZipFile(wheel) as archive:
        shipped = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert shipped == wanted
    assert {"lua", "html", "typed"} <= {name.rpartition(".")[2] for name in shipped}


@slow
def test_the_first_example_runs_from_the_installed_wheel(wheel, tmp_path, redis_url):
    venv.create(tmp_path / "venv", symlinks=os.name != "nt")
    python = tmp_path / "venv" / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    requirement = f"{wheel}[memory]" if redis_url == "memory://" else wheel
    subprocess.run([*PIP, "--python", python, "install", "--no-compile", requirement], check=True)
    project = Project(tmp_path, redis_url, python)
    where = project.run("-c", "import django_redis_indexer as package; print(package.__file__)")
    assert where.startswith(str(tmp_path))

    model, queries, settings, commands = (b for b in blocks(README) if b.language != "sh")
    project.command("django-admin", "startproject", "mysite", ".")
    project.write("mysite/settings.py", 'INSTALLED_APPS += ["places"]\n')
    project.follow(model)
    project.follow(settings)
    project.command("python", "manage.py", "makemigrations", "places")
    project.follow(commands)
    project.shell(f"for row in {ROWS!r}: Place(None, *row).save()")

    assert json.loads(project.shell(SHOW_ANSWERS, input=queries.text)) == [
        ["São Paulo", "São Sebastião do Paraíso"],
        ["Paris", "Brussels", "London", "Rome", "São Luís"],
    ]


def test_the_table_lists_every_page_of_the_manual():
    listed = re.findall(r"^\| \[.+?\]\(docs/(.+?)\)", README, re.M)
    assert sorted(listed) == sorted(path.name for path in (ROOT / "docs").glob("*.md"))


def prose(page):
    return re.sub(r"^```.*?^```$", "", page.read_text(encoding="utf-8"), flags=re.M | re.S)


def anchors(page):
    """Return the anchors that GitHub gives to a page's headings."""
    headings = re.findall(r"^#+ (.+)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_every_link_and_anchor_in_the_manual_resolves():
    links = [
        (page, link)
        for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
        for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page))
    ]
    broken = []
    for page, link in links:
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append((page.name, link))
    assert links
    assert broken == []

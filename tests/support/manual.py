"""Follow a page of the manual as its reader would, in a project outside the checkout."""

import doctest
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
DOCUMENTED_URL = "redis://127.0.0.1:6379/0"
# A block that belongs in a file names it in its first line.
FILE_COMMENT = re.compile(r"\{?# ([\w/]+\.\w+)(, at the end)?( #\})?\n")
# Until a page sets the URL, its default must not lead to this machine's own Redis.
SAFE_SETTINGS = '\nREDIS_INDEXER = {"URL": "memory://"}\n'
RUN_DOCTEST = """
import doctest, sys
names = globals().copy()  # The shell has imported the models.
test = doctest.DocTestParser().get_doctest(sys.stdin.read(), names, "block", None, 0)
sys.exit(doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(test).failed)
"""


class Block(NamedTuple):
    language: str
    text: str

    def commands(self):
        """Yield the words of each `$` line, and the output shown below it."""
        for part in re.split(r"^\$ ", self.text, flags=re.M)[1:]:
            line, _, shown = part.partition("\n")
            yield shlex.split(line), shown


def blocks(markdown):
    return [Block(*found) for found in re.findall(r"^```(\w*)\n(.*?)^```", markdown, re.M | re.S)]


def assert_as_shown(output, shown):
    """`...` stands for any text."""
    same = doctest.OutputChecker().check_output(shown.strip(), output.strip(), doctest.ELLIPSIS)
    assert same, f"The manual shows\n{shown}\nbut the output is\n{output}"


def user_environment(**more):
    """This process's environment, without what ties it to the test settings."""
    tied = ("DJANGO_SETTINGS_MODULE", "PYTHONPATH")
    kept = {name: value for name, value in os.environ.items() if name not in tied}
    return kept | {"PYTHONUTF8": "1"} | more


class Project:
    """The only change made to a page's code is the address of Redis."""

    def __init__(self, folder, redis_url, python=sys.executable, **environment):
        self.folder, self.redis_url, self.python = folder, redis_url, python
        self.environment = user_environment(**environment)

    def follow(self, block):
        if FILE_COMMENT.match(block.text):
            self.save(block)
        elif block.language == "pycon":
            self.shell(RUN_DOCTEST, input=block.text)
        else:
            assert block.language == "console", f"No reader could tell what to do with {block}"
            for words, shown in block.commands():
                assert_as_shown(self.command(*words), shown or "...")

    def save(self, block):
        name, at_the_end, _ = FILE_COMMENT.match(block.text).groups()
        text = block.text.replace(DOCUMENTED_URL, self.redis_url)
        if "REDIS_INDEXER" in text:
            assert self.redis_url in text
            # Otherwise a right answer would not show that Redis gave it.
            text += 'REDIS_INDEXER["FALLBACK"] = False\n'
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        self.write(name, text, "a" if at_the_end else "w")

    def write(self, name, text, mode="a"):
        with (self.folder / name).open(mode, encoding="utf-8") as file:
            file.write(text)

    def command(self, program, *arguments):
        start = {"python": [], "django-admin": ["-m", "django"]}[program]
        output = self.run(*start, *arguments)
        if "startproject" in arguments:
            self.write("mysite/settings.py", SAFE_SETTINGS)
        return output

    def shell(self, code, input=None):
        return self.run("manage.py", "shell", "--verbosity=0", "--command", code, input=input)

    def run(self, *arguments, input=None):
        done = subprocess.run(
            [self.python, *arguments],
            cwd=self.folder,
            env=self.environment,
            input=input,
            capture_output=True,
            encoding="utf-8",
        )
        assert done.returncode == 0, f"{arguments}\n{done.stdout}{done.stderr}"
        return done.stdout

"""
Run the project from a fresh clone, with nothing installed but Python 3.11 or newer.

    python run.py test [--all] [pytest arguments]
    python run.py oscar [pytest arguments]
    python run.py wagtail [pytest arguments]
    python run.py django-suite [app ...] [--help]
    python run.py demo [--serve] [--full] [--help]
    python run.py benchmark [arguments]

`test` leaves out the slow tests unless it is given --all.
What each needs is installed in .venv, beside this file.
"""

import hashlib
import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
# tox and other tools may leave a file of that name, which points to an environment of theirs.
VENV = ROOT / (".venv-run" if (ROOT / ".venv").is_file() else ".venv")
PYTHON = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
# Written last, so an interrupted installation is done again.
RECEIPT = VENV / "installed-extras.txt"

COMMANDS = {
    # Each worker starts servers of its own, so more than a few gain little.
    "test": ["-m", "pytest", "--numprocesses=auto", "--maxprocesses=4"],
    "oscar": [
        "-m",
        "pytest",
        "--ds=tests.third_party.oscar_shop.settings",
        "tests/third_party/oscar_shop/checks.py",
    ],
    "wagtail": [
        "-m",
        "pytest",
        "--ds=tests.third_party.wagtail_site.settings",
        "tests/third_party/wagtail_site/checks.py",
    ],
    "django-suite": ["-m", "tests.third_party.django_suite"],
    # -B, so that the demo leaves no __pycache__ in the clone.
    "demo": ["-B", "-m", "example_project.demo"],
    "benchmark": ["-m", "benchmarks"],
}


def extras_for(command):
    extras = {"test" if command in ("django-suite", "oscar", "wagtail") else command}
    if command in ("test", "oscar", "wagtail"):
        extras.add("packages-test" if command == "test" else f"{command}-test")
        database = os.environ.get("TEST_DATABASE")
        if database in ("postgresql", "mysql"):
            extras.add(f"{database}-test")
        if command == "test" and shutil.which("chromium"):
            extras.add("site-test")
        if command == "test" and os.environ.get("CI"):  # Its one test downloads a model.
            extras.add("embedding-test")
    return extras


def fingerprint():
    """What an installation depends on. An editable one is tied to its folder."""
    return hashlib.sha256(bytes(ROOT) + (ROOT / "pyproject.toml").read_bytes()).hexdigest()


def installed_extras():
    recorded = RECEIPT.read_text().split() if RECEIPT.exists() and PYTHON.exists() else []
    return set(recorded[1:]) if recorded[:1] == [fingerprint()] else set()


def install(extras):
    installed = installed_extras()
    if extras <= installed:
        return
    if not (RECEIPT.exists() and PYTHON.exists()):
        venv.create(VENV, with_pip=True, symlinks=os.name != "nt")
    requirement = f".[{','.join(sorted(extras))}]"
    print(f"Installing {requirement} in {VENV}", file=sys.stderr)
    pip = [PYTHON, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    if subprocess.call([*pip, "--editable", requirement]):
        sys.exit(f"pip could not install {requirement}.")
    RECEIPT.write_text(" ".join([fingerprint(), *sorted(installed | extras)]))


def choose_tests(arguments):
    """pytest obeys the last -m, so one among the arguments replaces this one."""
    if "--all" in arguments:
        return [argument for argument in arguments if argument != "--all"]
    return ["-m", "not slow", *arguments]


def run(arguments):
    if os.name == "nt":
        # Windows has no true exec: the shell would get its prompt back at once.
        sys.exit(subprocess.call([PYTHON, *arguments]))
    # Replacing this process lets signals reach the program, which has servers to stop.
    os.execv(PYTHON, [PYTHON, *arguments])


def main(command=None, *arguments):
    if command in ("-h", "--help"):
        print(__doc__.strip())
        return
    if command not in COMMANDS:
        sys.exit(f"The command must be one of: {', '.join(COMMANDS)}.\n{__doc__}")
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit(f"Python 3.11 or newer is needed, and this is {sys.version.split()[0]}.")
    os.chdir(ROOT)
    install(extras_for(command))
    if command == "test":
        arguments = choose_tests(arguments)
    run([*COMMANDS[command], *arguments])


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Measure the library on real data, on servers that this command starts. Needs Linux."""

import argparse
import json
import sys
from dataclasses import asdict
from importlib import import_module
from pathlib import Path

from . import environment
from .data import Data
from .sides import SIDES
from .workload import GROUPS, QUERIES

SUITES = ("queries", "writes", "build", "scale")
IMAGES = (".svg", ".png")


def one_of(known):
    def check(name):
        if name not in known:
            raise argparse.ArgumentTypeError(f"{name!r} is not one of: {', '.join(known)}")
        return name

    return check


def several_of(known):
    return lambda text: [one_of(known)(name) for name in text.split(",")]


def positive(text):
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is less than 1")
    return int(text)


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add, names = parser.add_argument, [*GROUPS, *(query.name for query in QUERIES)]
    add("suites", nargs="*", type=one_of(SUITES), help=f"of {', '.join(SUITES)} (default: all)")
    add("--quick", action="store_true", help="use a twentieth of the data and fewer calls")
    add("--sides", type=several_of(SIDES), default=list(SIDES), help=", ".join(SIDES))
    add("--queries", type=several_of(names), default=GROUPS, help=", ".join(names))
    add("--rounds", type=positive, help="turns for each side (default: 10, or 3 with --quick)")
    add("--seed", type=int, default=1, help="for drawing the arguments")
    add("--json", type=Path, help="write every table here")
    add("--chart", type=Path, help="draw the queries suite here, as .svg or .png")
    options = parser.parse_args()
    options.suites = options.suites or SUITES
    options.rounds = options.rounds or (3 if options.quick else 10)
    for path in (options.json, options.chart):
        if path and not path.parent.is_dir():
            parser.error(f"{path.parent} is not a directory")
    if options.chart and ("queries" not in options.suites or options.chart.suffix not in IMAGES):
        parser.error("--chart needs the queries suite and a name that ends in .svg or .png")
    return options


def main():
    options, tables = parse_arguments(), []

    def show(table):
        tables.append(table)
        print(table.markdown(), flush=True)
        if options.json:
            options.json.write_text(json.dumps([asdict(table) for table in tables], indent=1))

    data = Data(step=20 if options.quick else 1)
    with environment.start() as servers:
        show(environment.describe(servers))
        for suite in options.suites:
            # Suites import models, which needs the settings that name the servers.
            for table in import_module(f"benchmarks.suites.{suite}").run(servers, data, options):
                show(table)
    return "\n".join(problem for table in tables for problem in table.problems) or None


if __name__ == "__main__":
    sys.exit(main())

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

# Each suite, and the parts of it that can be run alone.
SUITES = {
    "queries": (),
    "pages": ("queries", "whole", "first", "readers", "write", "stream", "uncached", "memory"),
    "mix": ("random", "costly"),
    "search": (),
    "relevance": ("cities", "mistakes", "fts5"),
    "writes": (),
    "sync": ("writers", "pause", "parent", "restart", "outside", "snapshot"),
    "quiet": (),
    "backlog": (),
    "build": ("speed", "memory"),
    "scale": ("partitions", "delayed", "tenfold"),
    "shop": ("pages", "rebuild", "save"),
    "tenants": ("still", "write", "stream", "threads", "whole"),
    "texts": ("cold", "still", "write", "stream"),
    "site": (),
    "wagtail": ("10000", "100000"),
    "vectors": ("recall", "memory", "million", "wide"),
    "beside": ("rebuild", "update", "memory", "still", "write", "stream"),
}
# These take minutes, so they run only if they are named or if no suite is.
LONG_PARTS = {"pages": ("queries-write", "queries-stream", "tenfold")}
IMAGES = (".svg", ".png")


def one_of(known):
    def check(name):
        if name not in known:
            raise argparse.ArgumentTypeError(f"{name!r} is not one of: {', '.join(known)}")
        return name

    return check


def several_of(known):
    return lambda text: [one_of(known)(name) for name in text.split(",")]


def all_parts(suite):
    return SUITES[suite] + LONG_PARTS.get(suite, ())


def suite_and_parts(text):
    suite, _, parts = text.partition(":")
    one_of(SUITES)(suite)
    if parts and not SUITES[suite]:
        raise argparse.ArgumentTypeError(f"{suite} has no parts")
    return suite, several_of(all_parts(suite))(parts) if parts else SUITES[suite]


def checkout(text):
    if not Path(text, "django_redis_indexer", "__init__.py").is_file():
        raise argparse.ArgumentTypeError(f"{text} is not a checkout of the library")
    return Path(text).resolve()


def numbers(text):
    return [positive(number) for number in text.split(",")]


def positive(text):
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is less than 1")
    return int(text)


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add, names = parser.add_argument, [*GROUPS, *(query.name for query in QUERIES)]
    listed = "; ".join(f"{suite}:{','.join(all_parts(suite))}".rstrip(":") for suite in SUITES)
    about = f"{listed} (default: all; `pages` alone leaves out its last three)"
    add("suites", nargs="*", type=suite_and_parts, metavar="suite[:part,...]", help=about)
    add("--quick", action="store_true", help="use a twentieth of the data and fewer calls")
    add("--rows", type=positive, help="this many tickets, and at most this many of other rows")
    add("--texts", type=positive, help="this many long texts (default: 300)")
    add("--sides", type=several_of(SIDES), default=list(SIDES), help=", ".join(SIDES))
    add("--queries", type=several_of(names), default=GROUPS, help=", ".join(names))
    add("--numbers", type=numbers, help="run only these queries of the random mix, such as 7,120")
    add("--against", type=checkout, help="another checkout, for the suites beside and queries")
    add("--rounds", type=positive, help="turns for each side (default: 10, or 3 with --quick)")
    add("--seed", type=int, default=1, help="for drawing the arguments")
    add("--json", type=Path, help="write every table here")
    add("--chart", type=Path, help="draw the queries suite here, as .svg or .png")
    options = parser.parse_args()
    named, options.suites = options.suites, {}
    for suite, parts in named or [(suite, all_parts(suite)) for suite in SUITES]:
        options.suites.setdefault(suite, set()).update(parts)
    if "beside" in options.suites and not options.against:
        if named:
            parser.error("the beside suite needs --against")
        del options.suites["beside"]
    if options.against and not options.suites.keys() & {"beside", "queries"}:
        parser.error("--against needs the beside suite or the queries suite")
    if options.against and "library" not in options.sides:
        parser.error("--against needs the library among the sides")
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

    data = Data(step=20 if options.quick else 1, limit=options.rows)
    with environment.start() as servers:
        show(environment.describe(servers))
        for suite in options.suites:
            # Suites import models, which needs the settings that name the servers.
            for table in import_module(f"benchmarks.suites.{suite}").run(servers, data, options):
                show(table)
    return "\n".join(problem for table in tables for problem in table.problems) or None


if __name__ == "__main__":
    sys.exit(main())

"""The `redis_index` management command."""

import json
import signal
import threading
import time
from argparse import ArgumentParser
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, partial
from typing import Any, NoReturn

from django.core.exceptions import ImproperlyConfigured
from django.core.management import BaseCommand, CommandError
from django.db import Error, connections
from django.template.defaultfilters import filesizeformat
from tqdm import tqdm

from ...db.connections import in_transaction
from ...exceptions import IndexUnavailable
from ...maintenance import advice, leftovers, lifecycle
from ...maintenance.status import status, undeclared_status
from ...maintenance.verify import verify
from ...schema.binding import Schema
from ...schema.registry import declarations
from ...sync import health, ownership, usage
from ...sync.handle import IndexHandle
from ...sync.rebuild import rebuild
from ...sync.workers import Progress

WATCH_SECONDS = 0.25
NO_INDEXES = "No installed model declares a RedisManager."
ACTIONS = {
    "rebuild": "build the indexes anew, beside the live ones, and switch to them",
    "verify": "compare the indexes with the database, and exit 1 if they differ",
    "status": "show each index's state, rows, memory and backlog",
    "advise": "print the indexes that would have answered SQL's queries, and those not used",
    "sync": "apply the journal, and rebuild what Redis has lost",
    "drop": "remove the indexes' keys, triggers and journal events",
    "prune": "list the keys that a failover or a restore may have left with no owner",
}
FLAGS = {  # The action that each goes with, and its help.
    "outdated": ("rebuild", "only those that need it"),
    "repair": ("verify", "put right what is found"),
    "json": ("status", "print JSON"),
    "watch": ("sync", "go on until interrupted"),
    "delete": ("prune", "delete those unused for a day"),
    "reset": ("advise", "then start a new record"),
}


class Command(BaseCommand):
    help = "Build, check and remove the Redis indexes of RedisManager declarations."

    def add_arguments(self, parser: ArgumentParser) -> None:
        about = "; ".join(f"{name}: {text}" for name, text in ACTIONS.items())
        add = parser.add_argument
        add("action", choices=ACTIONS, help=about)
        add("labels", nargs="*", metavar="app_label[.Model]", help="default: every index")
        add("--database", choices=tuple(connections), help="default: where each model is written")
        add("--workers", type=int, default=1, help="rebuild: the number of processes")
        for flag, (action, text) in FLAGS.items():
            add(f"--{flag}", action="store_true", help=f"{action}: {text}")
        # Before Python 3.12, argparse rejects a label after an option: `rebuild --workers 2 shop`.
        parser.parse_args = parser.parse_intermixed_args  # type: ignore[method-assign]

    def handle(self, *args: str, **options: Any) -> None:
        self.options, action = options, options["action"]
        for flag, (owner, _) in FLAGS.items():
            if options[flag] and action != owner:
                raise CommandError(f"--{flag} goes with {owner}, not with {action}.")
        if options["workers"] < 1 or (options["workers"] > 1 and action != "rebuild"):
            raise CommandError("--workers goes with rebuild, and is 1 or more.")
        handles, undeclared = self.select(options["labels"], options["database"])
        if action not in ("status", "advise") and any(
            in_transaction(connections[each.alias]) for each in handles
        ):
            raise CommandError(
                f"{action} cannot run in a transaction. In tests, use TransactionTestCase."
            )
        if action == "status":
            self.status(handles, undeclared)
        elif options["watch"]:
            with _until_interrupted() as interrupted:
                self.watch(handles, interrupted)
        else:
            jobs = [(each.schema.label, partial(getattr(self, action), each)) for each in handles]
            self.run_each(jobs + [(pair[0], partial(_drop, *pair)) for pair in undeclared])

    def run_each(self, jobs: Sequence[tuple[str, Callable[[], str]]]) -> None:
        """Run every job, even if some fail, and report the failures at the end."""
        failures = []
        for label, job in jobs:
            try:
                self.report_line(label, job())
            except (CommandError, ImproperlyConfigured, IndexUnavailable, Error) as error:
                if self.options["traceback"]:
                    raise
                failures.append(f"{label}: {error}")
        if failures:
            raise CommandError("\n".join(failures))
        if not jobs and self.options["verbosity"]:
            self.stdout.write(NO_INDEXES)

    def select(
        self, labels: Sequence[str], alias: str | None
    ) -> tuple[list[IndexHandle], list[tuple[str, str]]]:
        """Return the declared indexes, and the label and alias of each undeclared one."""
        declared = {handle.schema.label: handle for handle in lifecycle.declared(alias)}
        takes_undeclared = self.options["action"] in ("status", "drop")
        undeclared = lifecycle.undeclared(alias) if takes_undeclared else []
        known = [*declared, *(label for label, _ in undeclared)]
        chosen = set() if labels else set(known)
        for label, shared in zip(labels, _index_labels(labels), strict=True):
            found = {name for name in known if f"{name}.".startswith(f"{shared}.")}
            if not found:
                raise CommandError(f"{label} has no index. These do: {', '.join(known) or 'none'}.")
            chosen |= found
        return (
            [handle for label, handle in declared.items() if label in chosen],
            [pair for pair in undeclared if pair[0] in chosen],
        )

    def report_line(self, label: str, text: str) -> None:
        if self.options["verbosity"]:
            self.stdout.write(f"{label}: {text}")

    @contextmanager
    def progress_bar(self, handle: IndexHandle) -> Iterator[Progress]:
        if not self.options["verbosity"]:
            yield lambda rows: None
            return
        connection, stream = connections[handle.alias], self.stderr._out
        interval = 0.1 if stream.isatty() else 30  # Each update is a line in a log.

        @cache
        def bar() -> "tqdm[NoReturn]":
            """Made at the first update, since counting a large table is slow."""
            total, label = handle.loader(connection).count(connection), handle.schema.label
            made = tqdm(desc=label, total=total, unit=" rows", file=stream, mininterval=interval)
            return stack.enter_context(made)

        with ExitStack() as stack:
            yield lambda rows: bar().update(rows)

    def rebuild(self, handle: IndexHandle) -> str:
        started = time.monotonic()
        workers, if_outdated = self.options["workers"], self.options["outdated"]
        with self.progress_bar(handle) as progress:
            rows = rebuild(handle, workers=workers, progress=progress, if_outdated=if_outdated)
        return (
            "up to date" if rows is None else f"{rows:,} rows in {time.monotonic() - started:.1f} s"
        )

    def verify(self, handle: IndexHandle) -> str:
        with self.progress_bar(handle) as progress:
            report = verify(handle, self.options["repair"], progress)
        if report.unreadable:
            raise CommandError(str(report))
        if report.clean or self.options["repair"]:
            return f"{'clean' if report.clean else 'repaired'}. {report}"
        self.report_line(handle.schema.label, f"drifted. {report}")
        raise CommandError("Drift was found. Run verify --repair.")

    def advise(self, handle: IndexHandle) -> str:
        lines = list(advice.report(handle.schema, handle.alias))
        if self.options["reset"]:
            usage.forget(handle.schema.label, handle.alias)
        return "\n".join(["from the queries on record", *lines]) if lines else "nothing to advise"

    def sync(self, handle: IndexHandle) -> str:
        return f"{health.recover_and_wait(handle):,} rows synced"

    def drop(self, handle: IndexHandle) -> str:
        return _drop(handle.schema.label, handle.alias)

    def prune(self, handle: IndexHandle) -> str:
        lines = []
        for leftover in leftovers.find(handle):
            if not leftover.abandoned:
                fate = f"used {leftover.idle / 3600:.1f} hours ago, kept"
            elif self.options["delete"]:
                ownership.delete_keys(leftover.namespace)
                fate = "deleted"
            else:
                fate = "unused for a day; --delete removes them"
            lines.append(f"\n  {leftover.namespace}:*  {leftover.keys:,} keys, {fate}")
        return f"{'keys' if lines else 'no keys'} of other epochs{''.join(lines)}"

    def status(self, handles: list[IndexHandle], undeclared: list[tuple[str, str]]) -> None:
        found = [*map(status, handles), *(undeclared_status(*pair) for pair in undeclared)]
        lines = [line for index in found for line in _describe(index)] or [NO_INDEXES]
        self.stdout.write(json.dumps(found, indent=2) if self.options["json"] else "\n".join(lines))

    def watch(self, handles: list[IndexHandle], interrupted: list[int]) -> None:
        """Sync until interrupted, through any outage, and report each failure once."""
        failures: dict[IndexHandle, str] = {}
        while not interrupted:
            for handle in handles:
                if time.monotonic() < handle.retry_at:
                    continue
                try:
                    with health.backing_off(handle):
                        health.recover_and_wait(handle)
                    failures.pop(handle, None)
                except (IndexUnavailable, Error) as error:
                    if isinstance(error, Error):
                        connections[handle.alias].close()
                    if failures.get(handle) != str(error):
                        self.stderr.write(f"{handle.schema.label}: {error}")
                    failures[handle] = str(error)
            time.sleep(WATCH_SECONDS)


@contextmanager
def _until_interrupted() -> Iterator[list[int]]:
    """Yield the signals received, since a driver may turn KeyboardInterrupt into its own error."""
    received: list[int] = []

    def interrupt(number: int, frame: object) -> None:
        received.append(number)
        raise KeyboardInterrupt

    with ExitStack() as stack, suppress(KeyboardInterrupt):
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                stack.callback(signal.signal, number, signal.signal(number, interrupt))
        yield received


def _drop(label: str, alias: str) -> str:
    lifecycle.drop(label, alias)
    return "dropped"


def _index_labels(labels: Sequence[str]) -> Iterator[str]:
    """Yield the labels in their stored form. A proxy or a child gives its shared index's label."""
    sharing: dict[str, Callable[[], Schema]] = {}
    for model, declaration in declarations():
        if model._meta.proxy or (declaration.serves_children and model._meta.parents):
            sharing.setdefault(model._meta.label_lower, partial(declaration.schema, model))
    for label in labels:
        app, dot, rest = label.partition(".")
        schema = sharing.get(label.lower())
        yield schema().label if schema else app + dot + rest.lower()


def _describe(index: dict[str, Any]) -> Iterator[str]:
    facts = [index["state"] + (", rebuilding" if index["rebuilding"] else "")]
    if index["rows"] is not None:
        facts.append(_size(index["rows"], "rows", index["memory"]))
    facts.append(f"backlog {index['backlog']:,}")
    yield f"{index['model']} ({index['database']}): {', '.join(facts)}"
    if index["detail"]:
        yield f"  {index['detail']}"
    for part in index["indexes"]:
        size = _size(part["entries"], "entries", part["memory"])
        yield f"  {part['name']:<32} {size}  {part['declaration']}".rstrip()
    for number, part in enumerate(index["partitions"]):
        size = _size(part["rows"], "rows", part["memory"])
        yield f"  partition {number} on {part['server']}: {size}"


def _size(count: int, unit: str, memory: int | None) -> str:
    return f"{count:,} {unit}" + ("" if memory is None else f", {filesizeformat(memory)}")

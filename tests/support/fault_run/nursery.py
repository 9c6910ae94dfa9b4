"""The process that forks the actors, which is quicker than starting them."""

import itertools
import json
import logging
import multiprocessing
import os
import random
from contextlib import nullcontext
from functools import partial

from django.db import connections

from tests.support.fault_run import actors, releases, sabotage, visitor
from tests.support.fault_run.questions import QUESTIONS


def serve(directory, seed, partitions, without):
    """Obey each line, which names a method of Nursery, and reply with the actors that now run."""
    logging.basicConfig(filename=directory / "warnings", format="%(asctime)s %(message)s")
    with releases.running(releases.FIRST, partitions), sabotage.without(without):
        for question in QUESTIONS.values():  # The actors inherit a cache, and sockets to Redis.
            question.ask()
        connections.close_all()
        nursery = Nursery(directory, seed, partitions, without)
        while line := input():
            method, argument = json.loads(line)
            getattr(nursery, method)(argument)
            print(json.dumps([[pid, seat.role] for pid, (_, seat) in nursery.running.items()]))
    return nursery.crashes


class Nursery:
    def __init__(self, directory, seed, partitions, without):
        self.directory, self.seed = directory, seed
        self.partitions, self.without = partitions, without
        self.pid, self.numbers = os.getpid(), itertools.count()
        self.running = {}  # Each actor's process and seat, by its process id.
        self.crashes = []

    def start(self, release):
        for seat in actors.seats(release):
            # Its own edit would show some sabotage at once, and not by the harm that is meant.
            if not (seat.edits and self.without):
                self._fork(seat)

    def end(self, release):
        """Let each actor of the release finish what it is doing."""
        stop = self.directory / f"stop {release}"
        stop.touch()
        for pid, (process, seat) in list(self.running.items()):
            if seat.release == release:
                process.join()
                if process.exitcode:
                    self.crashes.append(f"{seat} exited with {process.exitcode}")
                del self.running[pid]
        stop.unlink()

    def kill(self, pid):
        """Another actor takes its seat."""
        process, seat = self.running.pop(pid)
        process.kill()
        process.join()
        self._fork(seat)

    def visit_copy(self, release_and_port):
        release, port = release_and_port
        process = self._start_process(release, partial(visitor.visit, port))
        process.join()
        if process.exitcode:
            self.crashes.append(f"the copy's process exited with {process.exitcode}")

    def _fork(self, seat):
        process = self._start_process(seat.release, partial(self._act, seat))
        self.running[process.pid] = process, seat

    def _start_process(self, release, work):
        def target():
            inherited = release == releases.FIRST
            with nullcontext() if inherited else releases.running(release, self.partitions):
                work(chance)

        chance = random.Random(f"{self.seed} {next(self.numbers)}")
        process = multiprocessing.get_context("fork").Process(target=target)
        process.start()
        return process

    def _act(self, seat, chance):
        def goes_on():
            return os.getppid() == self.pid and not stop.exists()

        stop = self.directory / f"stop {seat.release}"
        actors.act(seat, chance, self.directory, goes_on)

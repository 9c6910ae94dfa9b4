"""Judge what the actors log against what the database held, and what Redis was going through."""

import json
import time
from array import array
from bisect import bisect_right
from collections import Counter
from dataclasses import dataclass
from math import inf

from tests.support.fault_run.questions import ARRIVING, LOST, ROWS

PROMISE_SECONDS = 2
DATABASE_DOWN = "with the database down"


@dataclass
class Window:
    """A time in which search may raise. While the database is down, anything may."""

    reason: str
    start: float
    end: float = inf


class History:
    """When the database was first seen to hold each score. One thread adds while another asks."""

    def __init__(self):
        self.rows = {pk: (array("q"), array("d")) for pk in range(1, ROWS + 1)}

    def add(self, held):
        now = time.monotonic()
        for pk, score in held:
            scores, times = self.rows[pk]
            if not scores or score > scores[-1]:
                times.append(now)
                scores.append(score)

    def outdated_at(self, pk, score):
        scores, times = self.rows[pk]
        known = len(scores)
        higher = bisect_right(scores, score, hi=known)
        return times[higher] if higher < known else inf


class Judge:
    def __init__(self, directory):
        self.directory = directory
        self.history, self.windows, self.problems = History(), [], []
        self.counts = Counter()
        self.searches = Counter()  # Those that were answered, by release.
        self.excused = Counter()  # Those that raised, by the reason of their window.
        self.slowest_write = self.slowest_read = self.stalest_read = 0
        self.fault = "none"  # The latest, for the text of a problem.
        self.offsets = Counter()
        self.rewound = Window("", -inf, -inf)  # When Redis last went back to an earlier state.
        # For ARRIVING and LOST: by when no row had it any more, and when the ORM's write returned.
        self.gone_at, self.synced_at = {}, {}

    def expect(self, mark):
        """Rows are about to get the mark."""
        self.gone_at[mark] = self.synced_at[mark] = inf

    def note_gone(self, mark):
        self.gone_at[mark] = time.monotonic()

    def note_synced(self, mark):
        self.synced_at[mark] = time.monotonic()

    def complain(self, problem):
        self.problems.append(f"{problem} (latest fault: {self.fault})")

    def read_logs(self, running):
        """The log of an actor that has ended is removed, or a long run would have thousands."""
        for path in self.directory.glob("log-*"):
            with path.open("rb") as log:
                log.seek(self.offsets[path])
                for line in log:
                    if not line.endswith(b"\n"):  # It is still being written.
                        break
                    self.offsets[path] += len(line)
                    self._judge(**json.loads(line))
            if int(path.name.split("-")[1]) not in running:
                path.unlink()
                del self.offsets[path]

    def _judge(self, actor, release, started, took, **outcome):
        actor = f"{actor} of the release {release!r}"
        if "error" in outcome:
            self.complain(f"failure of {actor}: {outcome['error']}")
        elif "unavailable" in outcome:
            if not self._excuse(started, took, only=DATABASE_DOWN):
                self.complain(f"failure of {actor}: {outcome['unavailable']}")
        elif "wrong" in outcome:
            self.complain(f"wrong answer for {actor} to {outcome['wrong']}")
        elif "raised" in outcome:
            if not self._excuse(started, took):
                self.complain(f"search raised while all was well, for {actor}: {outcome['raised']}")
        elif "committed" in outcome:
            self.counts["writes" if outcome["committed"] else "rollbacks"] += 1
            self.slowest_write = max(self.slowest_write, took)
        else:
            # Redis gave candidates, and the database their rows.
            behind = outcome.get("fell_back", False) and outcome["source"] == "redis"
            self.counts["behind" if behind else outcome["source"]] += 1
            self.counts["quiet"] += outcome.get("quiet", False)
            self.counts["patched"] += outcome.get("patched", False)
            self.searches[release] += outcome["search"]
            self.slowest_read = max(self.slowest_read, took)
            if outcome["rows"]:
                self._judge_age(actor, started, took, outcome["rows"], behind)
            if "crowd" in outcome:
                self._judge_crowd(actor, started, outcome["crowd"], behind)

    def _excuse(self, started, took, only=None):
        for window in reversed(self.windows):
            overlaps = window.start <= started + took and started <= window.end
            if overlaps and only in (None, window.reason):
                self.excused[window.reason] += 1
                return True
        return False

    def _judge_crowd(self, actor, started, is_shown, behind):
        self.counts["crowds" if is_shown else "no crowds"] += 1
        self.counts["crowds behind"] += behind
        allowed = self.gone_at.get(ARRIVING, -inf) + (0 if behind else PROMISE_SECONDS)
        if is_shown and started > min(allowed, self.synced_at.get(ARRIVING, inf)):
            self.complain(f"wrong answer for {actor}: rows that no longer match ({behind=})")

    def _outdated_at(self, pk, score):
        lost_at = self.gone_at.get(LOST, -inf) if score >= LOST else inf
        return min(lost_at, self.history.outdated_at(pk, score))

    def _judge_age(self, actor, started, took, rows, behind):
        scores = {row[1]: row[0] for row in rows}
        # A row that is not on a page of the best was taken to be no better than the last one.
        # While the index is behind, a row that has changed may be missing instead.
        if not behind:
            scores = dict.fromkeys(range(1, ROWS + 1), rows[-1][0]) | scores
        since, pk = min((self._outdated_at(pk, score), pk) for pk, score in scores.items())
        if not behind and self.rewound.start <= started + took:
            since = max(since, self.rewound.end)
        self.stalest_read = max(self.stalest_read, age := started - since)
        if age > (0 if behind else PROMISE_SECONDS):
            self.complain(f"stale read by {actor}: row {pk} was {age:.1f} s old ({behind=})")

    def __str__(self):
        counts, now, seconds = self.counts, time.monotonic(), Counter()
        for window in self.windows:
            seconds[window.reason] += min(window.end, now) - window.start
        excused = ", ".join(
            f"{self.excused[reason]:,} in {total:.1f} s {reason}"
            for reason, total in sorted(seconds.items())
        )
        return (
            f"{counts['writes']:,} writes and {counts['rollbacks']:,} rollbacks; "
            f"the slowest took {self.slowest_write:.2f} s\n"
            f"{counts['redis']:,} reads from Redis and {counts['sql']:,} from SQL; the slowest "
            f"took {self.slowest_read:.2f} s, and the stalest was {self.stalest_read:.2f} s old\n"
            f"{counts['patched']:,} reads patched a limb that their process kept, and "
            f"{counts['quiet']:,} had a poll find nothing new\n"
            f"{counts['behind']:,} more reads had Redis's candidates checked in the database, "
            f"{counts['crowds behind']:,} of them for the crowd\n"
            f"{self.searches.total():,} reads were searches; {self.excused.total():,} steps "
            f"raised while a server was not well: {excused}"
        )

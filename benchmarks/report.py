"""Tables of results, and progress lines."""

import sys
import time
from contextlib import contextmanager
from dataclasses import dataclass, field


@dataclass
class Table:
    """`problems` are wrong answers. They make the run fail."""

    title: str
    columns: list
    rows: list
    note: str = ""
    problems: list = field(default_factory=list)

    def markdown(self):
        lines = [self.columns, ["---"] * len(self.columns), *self.rows]
        body = "\n".join(f"| {' | '.join(map(cell, line))} |" for line in lines)
        return "\n\n".join(filter(None, [f"### {self.title}", body, self.note])) + "\n"


def cell(value):
    if value is None:
        return ""
    if isinstance(value, str):
        return value
    if isinstance(value, int) or abs(value) >= 100:
        return f"{value:,.0f}"
    return f"{value:.1f}" if abs(value) >= 10 else f"{value:.2f}"


@contextmanager
def progress(what):
    start = time.perf_counter()
    yield
    print(f"[{time.perf_counter() - start:5.1f} s] {what}", file=sys.stderr, flush=True)

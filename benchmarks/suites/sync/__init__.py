"""What keeping an index in step costs under load, after a pause and after a fault.

It uses only the public API and the management command, so it can measure any way of syncing.
"""

from benchmarks import tables
from benchmarks.models import BarePlace, StandardPlace
from benchmarks.report import progress

from . import reading, restarting, saving

PARTS = {
    "writers": saving.writers,
    "pause": reading.after_a_pause,
    "parent": saving.parent,
    "restart": restarting.from_a_snapshot,
    "outside": reading.beside_outside_writes,
    "snapshot": saving.under_an_old_snapshot,
}


def run(servers, data, options):
    for name in (name for name in PARTS if name in options.suites["sync"]):
        # New tables for each part, so that none pays for the dead rows that another has left.
        for model in (BarePlace, StandardPlace):
            tables.load(model, data.places)
        tables.execute("CHECKPOINT")  # Otherwise it would run during the measurements.
        with progress(f"sync: {name}"):
            table = PARTS[name](servers, data, options)
        yield table

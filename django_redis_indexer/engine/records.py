"""A row's record: its cells and then its stored values, each in a slot that END separates.

Redis keeps a large slot apart, and leaves in its place a mark with its length and checksum.
So a read pays only for the large slots that it asks for. lua/large.lua puts them back.
"""

from collections.abc import Iterable, Sequence
from zlib import crc32

from ..storage.encoding import END, PAST
from ..storage.server import Script

RECORDS = Script(__package__, "records", raw=True)
LARGE = 500  # Characters.
MARK = PAST + "#"  # No encoded value and no JSON starts like this.


def split_large(slots: Sequence[str]) -> tuple[str, dict[int, str]]:
    """Return the record as Redis holds it, and the large slots by position. The id always stays."""
    large = {at: slot for at, slot in enumerate(slots) if at and len(slot) > LARGE}
    marks = {at: f"{MARK}{len(slot)}.{crc32(slot.encode())}" for at, slot in large.items()}
    return END.join([marks.get(at, slot) for at, slot in enumerate(slots)]), large


def by_id(ids: Iterable[str], reply: Sequence[bytes | None]) -> dict[str, str]:
    """Return the records in a reply of lua/records.lua."""
    pairs = zip(ids, reply[1::2], strict=True)
    return {
        row_id: record.decode(errors="replace") for row_id, record in pairs if record is not None
    }


def large_field(position: int, number: bytes) -> bytes:
    return b"%d:%s" % (position, number)

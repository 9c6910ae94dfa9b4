"""The key layout: ``prefix:layout:1:database:model:epoch:generation:{tag}[:name]``."""

import re
from binascii import crc_hqx
from functools import cache
from itertools import count
from pathlib import PurePath
from zlib import crc32

LAYOUT_VERSION = 3
CLUSTER_SLOTS = 16384


def versioned(prefix: str) -> str:
    """Return the prefix that a generation of this layout records.

    Every release derives a generation's keys from this prefix in the same way, so a writer of one
    release can always invalidate the index of another.
    """
    return f"{prefix}:{LAYOUT_VERSION}"


def every_version(prefix: str) -> set[str]:
    """Return the prefix of each layout so far. Layout 1 recorded the setting as it is."""
    return {prefix, *(f"{prefix}:{layout}" for layout in range(2, LAYOUT_VERSION + 1))}


def namespace(prefix: str, database: str, label: str, epoch: str) -> str:
    """Return what all keys of one index start with. It is safe in a SCAN pattern."""
    name = re.sub(r"[^\w.-]+", "_", PurePath(database).name)[:40]
    return f"{prefix}:1:{name}:{label}:{epoch}"


def partition_key(namespace: str, generation: int, partition: int, partitions: int) -> str:
    """Return the key of a partition's metadata. Its other keys add ``:name`` to it."""
    return f"{namespace}:{generation}:{{{hash_tag(partition, partitions)}}}"


def claim_key(namespace: str) -> str:
    """Return the key that names the database run that owns an epoch.

    It exists only after a second run has appeared.
    """
    return f"{namespace}:owner:{{0}}"


def generation_of(key: str, namespace: str) -> int | None:
    number = key[len(namespace) + 1 :].partition(":")[0]
    return int(number) if number.isdecimal() else None


def partition_of(row_id: str, partitions: int) -> int:
    return crc32(row_id.encode()) % partitions


def slot_of(key: str) -> int:
    """Return the Redis Cluster slot of a key that has a hash tag."""
    return crc_hqx(key[key.index("{") + 1 : key.index("}")].encode(), 0) % CLUSTER_SLOTS


@cache
def hash_tag(partition: int, partitions: int) -> str:
    """Return a tag whose slot is in the middle of this partition's equal share of the slots.

    Cluster hashes tags again, so plain partition numbers would land unevenly on its nodes.
    """
    share = CLUSTER_SLOTS / partitions
    middle = (partition + 0.5) * share
    tags = (f"{partition}.{salt}" for salt in count())
    return next(tag for tag in tags if abs(slot_of(f"{{{tag}}}") - middle) <= share / 16)

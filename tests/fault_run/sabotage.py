"""Take a mechanism out of the library, to show that the run notices."""

from contextlib import ExitStack, contextmanager, suppress
from functools import partial, partialmethod
from unittest.mock import patch

from django_redis_indexer import IndexUnavailable
from django_redis_indexer.db import journal, state
from django_redis_indexer.query.redis.snapshot import Layer, Snapshot
from django_redis_indexer.storage.server import Session
from django_redis_indexer.sync import writer
from django_redis_indexer.sync.drain import Drain
from django_redis_indexer.sync.mirror import mirror_of
from django_redis_indexer.sync.pending import Pending
from tests.apps.league.models import Player

written = []  # The keys of the write that is being made.


@contextmanager
def without(mechanism):
    with ExitStack() as stack:
        if mechanism == "watch":
            stack.enter_context(patch.object(Session, "call", _call_without_watch))
        elif mechanism == "journal":
            stack.enter_context(patch.object(journal, "read", _read_no_entries))
            stack.enter_context(patch.object(Pending, "sync", _sync_once))
        elif mechanism == "checking layers":
            stack.enter_context(patch.object(Snapshot, "want_layer", _use_layer_unchecked))
        elif mechanism == "checking postings":
            unchecked = partialmethod(_use_postings_unchecked, Snapshot.want_postings)
            stack.enter_context(patch.object(Snapshot, "want_postings", unchecked))
        yield


def _call_without_watch(session, commands):
    session.send([("PING",) if command[0] == "WATCH" else command for command in commands])
    return session.receive()


def _read_no_entries(connection, label, *args):
    return state.read(connection, label), []


def _sync_once(pending, connection):
    """Each writer still syncs its own rows after the commit, but nobody knows if that failed."""
    schema = Player.redis_objects.schema
    drain = Drain(mirror_of(schema, connection.alias), connection)
    with suppress(IndexUnavailable):
        ids = [schema.key.id_for(pk) for pk in written]
        writer.sync(schema, drain.live_copy(), ids, partial(drain.loader.records, connection))


def _use_layer_unchecked(snapshot, name, width):
    kept = snapshot.cache.get((snapshot.partition.key, name))
    if name not in snapshot.known and type(kept) is Layer:
        snapshot.known[name] = None
        # It waits for a call all the same, which tells the number of rows.
        snapshot.want(lambda reply: snapshot._use(name, kept, False), "field", "size")
    return name in snapshot.known


def _use_postings_unchecked(snapshot, checked, structure, span, *args):
    if kept := snapshot.cache.get((snapshot.partition.key, structure.name, span)):
        snapshot.known.setdefault((structure, span), kept[1])
    checked(snapshot, structure, span, *args)

"""Take a mechanism out of the library, to show that the run notices."""

from contextlib import ExitStack, contextmanager
from functools import partial, partialmethod
from unittest.mock import patch

from django_redis_indexer.db import journal
from django_redis_indexer.db.identity import Identity
from django_redis_indexer.engine.arrays import NO_ROWS
from django_redis_indexer.engine.changes import Changes
from django_redis_indexer.engine.posting_list import PostingList
from django_redis_indexer.storage.server import Session
from django_redis_indexer.sync.capture import Pending
from django_redis_indexer.sync.catchup import CatchUp

written = []  # The keys of the write that is being made.


@contextmanager
def without(mechanism):
    with ExitStack() as stack:
        if mechanism == "watch":
            sending = partialmethod(_send_without_watch, Session.send)
            stack.enter_context(patch.object(Session, "send", sending))
        elif mechanism == "journal":
            stack.enter_context(
                patch.object(journal, "read", partial(_read_no_events, journal.read))
            )
            syncing = partialmethod(_sync_written, Pending.sync)
            stack.enter_context(patch.object(Pending, "sync", syncing))
        elif mechanism == "checking positions":
            unchecked = partialmethod(_advance_unchecked, CatchUp._advance)
            stack.enter_context(patch.object(CatchUp, "_advance", unchecked))
        elif mechanism == "checking the run":
            stack.enter_context(patch.object(Identity, "run", "any run"))
        elif mechanism == "hiding changed rows":
            stack.enter_context(patch.object(Changes, "hidden", NO_ROWS))
        elif mechanism == "updating postings":
            stack.enter_context(
                patch.object(PostingList, "updated", _only_cut(PostingList.updated))
            )
        yield


def _send_without_watch(session, send, commands):
    send(session, [("PING",) if command[0] == "WATCH" else command for command in commands])


def _read_no_events(read, *args):
    """Each writer still syncs its own rows after the commit, but nobody knows if that failed."""
    return read(*args)._replace(events=[])


def _sync_written(pending, sync, *args):
    for schema, change in pending.changes.items():
        change.ids, change.unnamed = {schema.key.id_for(pk) for pk in written}, 0
    sync(pending, *args)


def _advance_unchecked(work, advance, *args, **kwargs):
    """Give advance.lua whatever position and receipt it has, so that its check always passes."""
    for partition in work.group:
        server, key = partition
        work.position = server.call("HGET", key, "position")
        receipt = server.call("GET", f"{key}:lease:receipt:{work.name}")
        work.writer.receipts[partition] = int(receipt or 0)
    advance(work, *args, **kwargs)


def _only_cut(updated):
    return lambda old, changed, postings, size: updated(old, NO_ROWS, {}, size)

"""Run one generator with or without an event loop, so reads are written once.

A generator of steps yields a list of Redis calls, to be made at once, or a function that blocks
(it uses SQL, say). It is sent the result, or thrown the error.
"""

from collections.abc import Callable, Generator, Sequence
from typing import Any, TypeVar, cast

from asgiref.sync import sync_to_async
from django.utils.asyncio import async_unsafe

from .aio import aexchange
from .server import Call, exchange

T = TypeVar("T")
Steps = Generator[list[Call] | Callable[[], Any], Any, T]
_exchange = async_unsafe(exchange)  # As in the ORM, a blocking read must not stall an event loop.


def blocking(function: Callable[[], T]) -> Steps[T]:
    return cast(T, (yield function))


def gather(each: Sequence[Steps[T]], whole_reads: bool = False) -> Steps[list[T]]:
    """Run several generators of steps concurrently, so that their calls share round trips.

    If a round trip fails, the error is thrown into every generator that had a call in it.
    ``whole_reads`` may each begin with functions that block, and make their first calls together.
    """
    if len(each) == 1:
        return [(yield from each[0])]
    results: list[Any] = [None] * len(each)
    replies: dict[int, Any] = dict.fromkeys(range(len(each)))
    waiting: dict[int, Any] = {}
    failed = False
    while True:
        for position, reply in replies.items():
            try:
                steps = each[position]
                waiting[position] = steps.throw(reply) if failed else steps.send(reply)
            except StopIteration as end:
                results[position] = end.value
        if not waiting:
            return results
        # A function that blocks goes last, since it may be waiting for what a call brings.
        # Before its first call, though, a read holds nothing that another could wait for.
        whole_reads = whole_reads and any(map(callable, waiting.values()))
        ready = () if whole_reads else [*waiting.items()]
        calls = {n: waiting.pop(n) for n, step in ready if type(step) is list}
        failed = False
        try:
            if calls:
                found = iter((yield [call for own in calls.values() for call in own]))
                replies = {position: [next(found) for _ in own] for position, own in calls.items()}
            else:
                position = next(n for n, step in waiting.items() if callable(step))
                replies = {position: (yield waiting.pop(position))}
        except Exception as error:
            replies, failed = dict.fromkeys(calls or [position], error), True


def run(steps: Steps[T]) -> T:
    try:
        step = next(steps)
        while True:
            try:
                result = _exchange(step) if isinstance(step, list) else step()
            except Exception as error:
                step = steps.throw(error)
            else:
                step = steps.send(result)
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]
    finally:
        steps.close()  # After a cancellation, others may be waiting for what it was loading.


async def arun(steps: Steps[T]) -> T:
    try:
        step = next(steps)
        while True:
            try:
                result = await (
                    aexchange(step) if isinstance(step, list) else sync_to_async(step)()
                )
            except Exception as error:
                step = steps.throw(error)
            else:
                step = steps.send(result)
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]
    finally:
        steps.close()  # After a cancellation, others may be waiting for what it was loading.

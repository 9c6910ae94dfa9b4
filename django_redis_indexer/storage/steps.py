"""Run one generator with or without an event loop, so reads are written once.

A generator of steps yields a list of Redis calls, to be made at once, or a function that blocks
(it uses SQL, say). It is sent the result, or thrown the error.
"""

from collections.abc import Callable, Generator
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
        return cast(T, end.value)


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
        return cast(T, end.value)

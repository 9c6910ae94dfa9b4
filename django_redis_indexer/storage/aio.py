"""``exchange()`` over redis.asyncio, with a pool for each event loop and server."""

import asyncio
import os
from collections.abc import AsyncIterator, Awaitable, Sequence
from typing import Any, TypeVar

import redis
import redis.asyncio
from asgiref.sync import sync_to_async
from redis import exceptions as errors
from redis.asyncio.connection import AbstractConnection

from .server import Call, Command, Raw, Server, by_server, can_repeat, exchange, pack, with_source

T = TypeVar("T")
# For each pool. Further tasks wait, so they cannot use up the file descriptors.
MAX_CONNECTIONS = 32
TICKS = 4

_ASYNC_CLASSES: dict[type[Any], type[Any]] = {
    redis.Connection: redis.asyncio.Connection,
    redis.SSLConnection: redis.asyncio.SSLConnection,
    redis.UnixDomainSocketConnection: redis.asyncio.UnixDomainSocketConnection,
}
_BLOCKING_OPTIONS = ("retry", "redis_connect_func", "parser_class")


async def aexchange(calls: Sequence[Call]) -> list[Any]:
    pipelines = by_server(calls)
    if len(pipelines) == 1:
        return await _call(*pipelines.popitem())
    answers = await asyncio.gather(*(_call(*pipeline) for pipeline in pipelines.items()))
    replies = dict(zip(pipelines, map(iter, answers), strict=True))
    return [next(replies[server]) for server, _ in calls]


async def _call(server: Server | None, commands: Sequence[Any]) -> list[Any]:
    if server is None:
        return [await sync_to_async(function)() for function in commands]
    if server.connection_class not in _ASYNC_CLASSES:
        calls = [(server, command) for command in commands]
        return await sync_to_async(exchange, thread_sensitive=False)(calls)
    pools = await _pools_of_this_loop()
    pool = pools.get(server) or pools.setdefault(server, _Pool(server))
    async with pool.semaphore:
        server.check_breaker()
        try:
            return await pool.call(commands)
        except errors.RedisError as error:
            raise server.failure(error) from error


class _Pool:
    def __init__(self, server: Server) -> None:
        self.server = server
        self.connection_class = _ASYNC_CLASSES[server.connection_class]
        options = {k: v for k, v in server.options.items() if k not in _BLOCKING_OPTIONS}
        self.timeout = options.get("socket_timeout")
        connecting = options.get("socket_connect_timeout") or self.timeout
        # The handshake takes a round trip.
        self.connect_timeout = self.timeout and self.timeout + connecting
        self.options = options | {"socket_timeout": None, "socket_connect_timeout": None}
        self.semaphore = asyncio.Semaphore(MAX_CONNECTIONS)
        # Each connection, with the value of ``reconnects`` when it was made.
        self.idle: list[tuple[int, AbstractConnection]] = []

    async def call(self, commands: Sequence[Command], anew: bool = False) -> list[Any]:
        reconnects, pooled = self.server.reconnects, None if anew else await self._pooled()
        connection, reused = pooled or self.connection_class(**self.options), pooled is not None
        try:
            if not reused:
                await _within(self.connect_timeout, connection.connect())
            replies = await self._pipeline(connection, commands)
        except BaseException as error:
            await connection.disconnect(nowait=True)  # It may hold unread replies.
            if reused and can_repeat(commands, error):
                self.server.reconnect()  # The other pooled connections have been idle for longer.
                return await self.call(commands, anew=True)
            raise
        if reconnects == self.server.reconnects:
            self.idle.append((reconnects, connection))
        else:
            await connection.disconnect(nowait=True)
        return replies

    async def _pooled(self) -> AbstractConnection | None:
        """Return an idle connection, or None.

        This also closes outdated ones, since Server.reconnect() may run outside the loop that owns
        them.
        """
        while self.idle:
            reconnects, connection = self.idle.pop()
            if reconnects == self.server.reconnects:
                return connection
            await connection.disconnect(nowait=True)
        return None

    async def _pipeline(
        self, connection: AbstractConnection, commands: Sequence[Command]
    ) -> list[Any]:
        replies = [await _within(self.timeout, _send_and_read(connection, commands))]
        replies += [await _within(self.timeout, _read(connection, each)) for each in commands[1:]]
        for position, reply in enumerate(replies):
            if reply is errors.NoScriptError:
                again = [with_source(commands[position])]
                (replies[position],) = await self._pipeline(connection, again)
        return replies

    async def close(self) -> None:
        """TLS has a handshake to close with, which must end before the loop does."""
        idle, self.idle = self.idle, []
        closing = (_within(self.timeout, connection.disconnect()) for _, connection in idle)
        await asyncio.gather(*closing, return_exceptions=True)


async def _send_and_read(connection: AbstractConnection, commands: Sequence[Command]) -> object:
    await connection.send_packed_command(pack(commands), check_health=False)
    return await _read(connection, commands[0])


async def _read(connection: AbstractConnection, command: Command) -> object:
    try:
        return await connection.read_response(disable_decoding=type(command) is Raw)
    except errors.NoScriptError:
        return errors.NoScriptError


async def _within(seconds: float | None, work: Awaitable[T]) -> T:
    """Await with a timeout.

    It counts timer ticks, so that time in which other code blocks the loop is not blamed on Redis.
    """
    if seconds is None:
        return await work
    loop, step = asyncio.get_running_loop(), seconds / TICKS
    timer: asyncio.TimerHandle

    def tick(left: int) -> None:
        nonlocal timer
        if left:
            timer = loop.call_later(step, tick, left - 1)
        else:
            limit.reschedule(loop.time())

    timer = loop.call_later(step, tick, TICKS - 1)
    try:
        async with asyncio.timeout(None) as limit:
            return await work
    except TimeoutError:
        raise errors.TimeoutError(f"No answer within {seconds} seconds.") from None
    finally:
        timer.cancel()


# Keyed by process id too: a forked child must neither use nor close its parent's connections.
_loops: dict[
    tuple[int, asyncio.AbstractEventLoop], tuple[dict[Server, _Pool], AsyncIterator[None]]
] = {}


async def _pools_of_this_loop() -> dict[Server, _Pool]:
    owner = os.getpid(), asyncio.get_running_loop()
    if owner not in _loops:
        for ended in [other for other in list(_loops) if other[1].is_closed()]:
            _loops.pop(ended, None)
        closer = _close_with_loop(owner)
        _loops[owner] = {}, closer
        await anext(closer)
    return _loops[owner][0]


async def _close_with_loop(owner: tuple[int, asyncio.AbstractEventLoop]) -> AsyncIterator[None]:
    """A loop closes its asynchronous generators as it shuts down, and offers no other hook."""
    try:
        yield
    finally:
        if owner[0] == os.getpid() and not owner[1].is_closed():
            for pool in _loops.pop(owner)[0].values():
                await pool.close()

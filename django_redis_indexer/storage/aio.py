"""``exchange()`` over redis.asyncio, with one pool for each event loop."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from typing import Any

import redis
import redis.asyncio
from asgiref.sync import sync_to_async
from redis import exceptions as errors

from .scripts import Command, with_source
from .server import Call, Server, by_server, exchange, pack

_ASYNC_CLASSES: dict[type[Any], type[Any]] = {
    redis.Connection: redis.asyncio.Connection,
    redis.SSLConnection: redis.asyncio.SSLConnection,
    redis.UnixDomainSocketConnection: redis.asyncio.UnixDomainSocketConnection,
}
_BLOCKING_OPTIONS = ("retry", "redis_connect_func", "parser_class")
_Pool = dict[Server, list[Any]]
_pools: dict[asyncio.AbstractEventLoop, tuple[_Pool, AsyncIterator[None]]] = {}


async def aexchange(calls: Sequence[Call]) -> list[Any]:
    pipelines = by_server(calls)
    if any(server.connection_class not in _ASYNC_CLASSES for server in pipelines):
        return await sync_to_async(exchange, thread_sensitive=False)(calls)
    if len(pipelines) == 1:
        return await _call(*pipelines.popitem())
    answers = await asyncio.gather(*(_call(*pipeline) for pipeline in pipelines.items()))
    replies = dict(zip(pipelines, map(iter, answers), strict=True))
    return [next(replies[server]) for server, _ in calls]


async def _call(server: Server, commands: Sequence[Command]) -> list[Any]:
    server.check_breaker()
    idle = (await _pool()).setdefault(server, [])
    reused = bool(idle)
    connection = idle.pop() if reused else _connect(server)
    try:
        replies = await _pipeline(connection, commands)
    except BaseException as error:
        await connection.disconnect(nowait=True)
        if reused and isinstance(error, errors.ConnectionError):
            return await _call(server, commands)
        if isinstance(error, errors.RedisError):
            raise server.failure(error) from error
        raise
    idle.append(connection)
    return replies


async def _pipeline(connection: Any, commands: Sequence[Command]) -> list[Any]:
    await connection.send_packed_command(pack(commands), check_health=False)
    replies: list[Any] = [None] * len(commands)
    unknown = []
    for position in range(len(commands)):
        try:
            replies[position] = await connection.read_response()
        except errors.NoScriptError:
            unknown.append(position)
    for position in unknown:
        (replies[position],) = await _pipeline(connection, [with_source(commands[position])])
    return replies


def _connect(server: Server) -> Any:
    options = {key: value for key, value in server.options.items() if key not in _BLOCKING_OPTIONS}
    return _ASYNC_CLASSES[server.connection_class](**options)


async def _pool() -> _Pool:
    loop = asyncio.get_running_loop()
    if loop not in _pools:
        for ended in [other for other in list(_pools) if other.is_closed()]:
            _pools.pop(ended, None)
        closer = _close_with_loop(loop)
        _pools[loop] = {}, closer
        await anext(closer)
    return _pools[loop][0]


async def _close_with_loop(loop: asyncio.AbstractEventLoop) -> AsyncIterator[None]:
    """A loop closes its asynchronous generators as it shuts down, and offers no other hook."""
    try:
        yield
    finally:
        if not loop.is_closed():
            for idle in _pools.pop(loop)[0].values():
                for connection in idle:
                    await connection.disconnect(nowait=True)

"""Accept clients, and stop without cutting streams short."""

import asyncio
import errno
import os
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from time import monotonic
from typing import Any

from aiohttp import web

from toolmend.proxy.settings import Settings, StartError
from toolmend.proxy.telemetry.logs import log
from toolmend.proxy.transport.downstream import HEAD_LIMITS, Downstream, drop_added_headers

_BACKLOG = 2048
_LAST_CALL = 0.1  # for a request on a connection that was accepted just before the signal
_POLL = 0.02
# aiohttp's router takes time with the square of a path's length: seconds at 256 KiB.
_LIMITS: dict[str, Any] = HEAD_LIMITS | {"max_line_size": 16 * 1024}
_LINGER = 5  # how long the rest of a refused request is read, so that the refusal gets through


class _Handler:
    def __init__(self, serve: Callable[[Downstream], Awaitable[None]]) -> None:
        self.active = 0
        self.draining = False
        self._serve = serve

    async def handle(self, request: web.Request) -> web.StreamResponse:
        client = Downstream(request, is_stopping=self.draining)
        self.active += 1
        try:
            await self._serve(client)
        except ConnectionError:  # the client has left, and there is nobody to tell
            client.break_off()
        finally:
            self.active -= 1
        response = web.Response() if client.response is None else client.response
        if self.draining:
            response.force_close()
        return response


@asynccontextmanager
async def listening(
    settings: Settings, serve: Callable[[Downstream], Awaitable[None]]
) -> AsyncIterator[int]:
    """Gives the port. Raises StartError."""
    handler = _Handler(serve)
    runner = web.AppRunner(
        _application(handler.handle),
        shutdown_timeout=1,
        handler_cancellation=True,
        auto_decompress=False,
        access_log=None,
        keepalive_timeout=settings.request_timeout,  # also ends a head that never completes
        lingering_time=min(_LINGER, settings.request_timeout),
        **_LIMITS,
    )
    await runner.setup()
    try:
        assert runner.server is not None
        listener = await _listen(runner.server, settings)
        try:
            yield listener.sockets[0].getsockname()[1]
        finally:
            listener.close()
            await _drain(runner.server, handler, settings.shutdown_timeout)
    finally:
        await runner.cleanup()


def _application(handle: Callable[[web.Request], Awaitable[web.StreamResponse]]) -> web.Application:
    """Gives every request to `handle`."""

    @web.middleware
    async def even_without_a_route(request: web.Request, handler: object) -> web.StreamResponse:
        return await handle(request)  # no route can match a target that is no path, as `*`

    async def leave_to_handler(request: web.Request) -> None:
        """A body is invited only once the request's key and size have passed."""

    application = web.Application(middlewares=[even_without_a_route])
    application.router.add_route("*", r"/{path:[\s\S]*}", handle, expect_handler=leave_to_handler)
    application.on_response_prepare.append(drop_added_headers)
    return application


async def _listen(server: web.Server, settings: Settings) -> asyncio.Server:
    loop = asyncio.get_running_loop()
    try:
        return await loop.create_server(server, settings.host, settings.port, backlog=_BACKLOG)
    except (OSError, UnicodeError) as error:
        number = getattr(error, "errno", None)
        if isinstance(error, socket.gaierror) or not number:
            cause = "that is not an address of this machine"
        elif number == errno.EADDRINUSE:
            cause = "the port is already in use; choose another with --port or LISTEN_PORT"
        else:
            cause = os.strerror(number).lower()
        raise StartError(
            f"cannot listen on {settings.host!r} port {settings.port}: {cause}"
        ) from error


async def _drain(server: web.Server, handler: _Handler, limit: float) -> None:
    """aiohttp's own shutdown stops reading at once, which would strand uploads and WebSockets."""
    handler.draining = True
    deadline = monotonic() + limit
    try:
        await asyncio.sleep(min(_LAST_CALL, limit))
        while (handler.active or _has_unsent(server)) and monotonic() < deadline:
            await asyncio.sleep(_POLL)
    finally:
        if handler.active:
            log("cut-short", requests=handler.active)
        for connection in server.connections:
            if connection.transport is not None:
                connection.transport.abort()


def _has_unsent(server: web.Server) -> bool:
    transports = (connection.transport for connection in server.connections)
    return any(transport and transport.get_write_buffer_size() for transport in transports)

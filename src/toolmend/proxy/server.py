"""Start the proxy, and stop it without cutting streams short."""

import asyncio
import errno
import gc
import os
import signal
import socket
import sys
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from time import monotonic
from typing import Any

from aiohttp import web

from toolmend.proxy.handler import Handler
from toolmend.proxy.logs import log
from toolmend.proxy.reporter import Reporter
from toolmend.proxy.settings import Settings, StartError
from toolmend.proxy.upstream import LONGEST_HEADER, MOST_HEADERS, Upstream
from toolmend.repair.formats.markers import markers

_BACKLOG = 2048
_LAST_CALL = 0.1  # for a request on a connection that was accepted just before the signal
_LARGE_BLOCK = 2 * 1024 * 1024
_ALLOCATIONS_PER_COLLECTION = 20_000
_POLL = 0.02
_LINGER = 5  # how long the rest of a refused request is read, so that the refusal gets through
_SWITCH_INTERVAL = 0.0005  # how long a repair thread may keep the event loop waiting, each time


@asynccontextmanager
async def serving(settings: Settings) -> AsyncIterator[int]:
    """Serve until the context ends, and give the port. Raises StartError."""
    async with AsyncExitStack() as stack:
        reporter = Reporter(settings)
        if reporter.capture:
            stack.callback(reporter.capture.close)
        upstream = Upstream(settings.ca_file)
        stack.push_async_callback(upstream.close)
        markers()  # so that the first reply does not pay for the index
        handler = Handler(settings, upstream, reporter)
        server = web.Server(
            handler,
            handler_cancellation=True,
            auto_decompress=False,
            access_log=None,
            keepalive_timeout=settings.request_timeout,  # also ends a head that never completes
            lingering_time=min(_LINGER, settings.request_timeout),
            max_line_size=LONGEST_HEADER,
            max_field_size=LONGEST_HEADER,
            max_headers=MOST_HEADERS,
        )
        listener = await _listen(server, settings)
        try:
            yield listener.sockets[0].getsockname()[1]
        finally:
            listener.close()
            await _drain(server, handler, settings.shutdown_timeout)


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


async def _drain(server: web.Server, handler: Handler, limit: float) -> None:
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
        await server.shutdown(1)


def _has_unsent(server: web.Server) -> bool:
    transports = (connection.transport for connection in server.connections)
    return any(transport and transport.get_write_buffer_size() for transport in transports)


def run(settings: Settings, on_ready: Callable[[int], None]) -> None:
    """Serve until SIGTERM or Ctrl-C; a second one stops at once. Raises StartError."""
    sys.setswitchinterval(_SWITCH_INTERVAL)
    _raise_file_limit()
    # Once glibc has freed one large block it reuses such blocks, rather than mapping and faulting
    # in fresh pages for every copy of every large request.
    bytes(_LARGE_BLOCK)
    with suppress(asyncio.CancelledError, KeyboardInterrupt):
        run_loop(_serve_until_signal(settings, on_ready))


def run_loop(main: Coroutine[Any, Any, None]) -> None:
    try:
        import uvloop
    except ImportError:
        asyncio.run(main)
    else:
        uvloop.run(main)


async def _serve_until_signal(settings: Settings, on_ready: Callable[[int], None]) -> None:
    stop, task = asyncio.Event(), asyncio.current_task()

    def on_signal() -> None:
        if stop.is_set() and task:
            task.cancel()
        stop.set()

    for number in (signal.SIGTERM, signal.SIGINT):
        with suppress(NotImplementedError):  # Windows, where Ctrl-C cancels the task instead
            asyncio.get_running_loop().add_signal_handler(number, on_signal)
    async with serving(settings) as port:
        gc.freeze()  # what start-up made lives for good, so collections need not visit it
        gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
        on_ready(port)
        await stop.wait()
        log("stopping", deadline_seconds=settings.shutdown_timeout)


def _raise_file_limit() -> None:
    """A stream takes two descriptors, and the usual soft limit is 1,024."""
    with suppress(ImportError, ValueError, OSError):
        import resource

        hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))

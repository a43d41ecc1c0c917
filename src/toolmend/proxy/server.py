"""Put the proxy together, and run it as a process."""

import asyncio
import signal
import sys
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any

from toolmend.proxy.memory import keep_trimming, tune_memory
from toolmend.proxy.router import Router
from toolmend.proxy.services import Services
from toolmend.proxy.settings import Settings
from toolmend.proxy.telemetry.logs import log
from toolmend.proxy.telemetry.reporter import Reporter
from toolmend.proxy.telemetry.upstream_state import warn_if_unreachable
from toolmend.proxy.transport.listener import listening
from toolmend.proxy.transport.pool import ConnectionPool
from toolmend.repair.formats.markers import markers, markers_after_block
from toolmend.turn.knowledge import Knowledge

_SWITCH_INTERVAL = 0.0005  # how long a repair thread may keep the event loop waiting, each time


@asynccontextmanager
async def serving(settings: Settings) -> AsyncIterator[int]:
    """Serve until the context ends, and give the port. Raises StartError."""
    async with AsyncExitStack() as stack:
        reporter = Reporter(settings)
        stack.callback(reporter.close)
        upstream = ConnectionPool(settings)
        stack.callback(upstream.close)
        markers()  # so that the first reply does not pay for these indexes
        for next_turn in (False, True):
            markers_after_block(next_turn=next_turn)
        router = Router(Services(settings, upstream, reporter, Knowledge()))
        yield await stack.enter_async_context(listening(settings, router.serve))


def run(settings: Settings, on_ready: Callable[[int], None]) -> None:
    """Serve until SIGTERM or Ctrl-C; a second one stops at once. Raises StartError."""
    sys.setswitchinterval(_SWITCH_INTERVAL)
    _raise_file_limit()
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
        tune_memory()
        on_ready(port)
        check = asyncio.create_task(warn_if_unreachable(settings.upstream))
        trimming = asyncio.create_task(keep_trimming())
        await stop.wait()
        check.cancel()
        trimming.cancel()
        log("stopping", deadline_seconds=settings.shutdown_timeout)


def _raise_file_limit() -> None:
    """A stream takes two descriptors, and the usual soft limit is 1,024."""
    with suppress(ImportError, ValueError, OSError):
        import resource

        hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))

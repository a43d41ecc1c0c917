"""A real proxy on a thread of this process, for the checker and the demo."""

import asyncio
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager

from toolmend.proxy.server import run_loop, serving
from toolmend.proxy.settings import Settings


@contextmanager
def running(settings: Settings) -> Iterator[int]:
    """Gives the port. Raises StartError."""
    started: Future[int] = Future()
    stop: Future[None] = Future()

    async def serve() -> None:
        try:
            async with serving(settings) as port:
                started.set_result(port)
                await asyncio.wrap_future(stop)
        except Exception as error:
            if started.done():
                raise
            started.set_exception(error)

    thread = threading.Thread(target=run_loop, args=(serve(),), daemon=True)
    thread.start()
    try:
        yield started.result()
    finally:
        stop.set_result(None)
        thread.join()

"""A real proxy on a thread of this process, for the checker and the demo."""

import asyncio
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager

from toolmend.apis.recorded import DEFAULT_OPTIONS
from toolmend.proxy.server import run_loop, serving
from toolmend.proxy.settings import Settings
from toolmend.repair.options import Options

_HOST = "127.0.0.1"


@contextmanager
def running_proxy(
    upstream: str,
    *,
    options: Options = DEFAULT_OPTIONS,
    ca_file: str | None = None,
    timeout: float = Settings.timeout,
) -> Iterator[str]:
    """Gives the root URL of a proxy in front of `upstream`, on a free loopback port."""
    settings = Settings(
        upstream=upstream,
        host=_HOST,
        port=0,
        options=options,
        ca_file=ca_file,
        timeout=timeout,
        shutdown_timeout=0,
    )
    with running(settings) as port:
        yield f"http://{_HOST}:{port}"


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

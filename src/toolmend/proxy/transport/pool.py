"""The HTTP client, which adds nothing, follows nothing and remembers only its connections."""

import asyncio
import ssl
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from time import monotonic

from multidict import CIMultiDict
from yarl import URL

from toolmend.proxy.settings import Settings, StartError
from toolmend.proxy.transport.connection import Body, ServerConnection
from toolmend.proxy.transport.failures import CONNECT_TIMEOUT, ClosedEarly, unreachable
from toolmend.proxy.transport.response import UpstreamResponse
from toolmend.proxy.transport.sockets import open_socket
from toolmend.proxy.transport.watchdog import Patrol, Watchdog

_IDLE_TIMEOUT = 2  # llama-server closes an idle connection after five seconds
_SWEEP_INTERVAL = 0.5


class ConnectionPool:
    def __init__(self, settings: Settings) -> None:
        self._patrol = Patrol(settings.timeout, settings.keep_alive)
        self._idle: dict[str, deque[ServerConnection]] = {}  # by origin, the oldest first
        self._sweep: asyncio.TimerHandle | None = None
        if settings.ca_file:
            try:
                self.tls.load_verify_locations(settings.ca_file)
            except OSError as error:
                text = f"--ca-file holds no usable certificate: {settings.ca_file}"
                raise StartError(text) from error

    @cached_property
    def tls(self) -> ssl.SSLContext:
        context = ssl.create_default_context()
        context.set_alpn_protocols(["http/1.1"])
        return context

    def watchdog(self) -> Watchdog:
        return Watchdog(self._patrol)

    def close(self) -> None:
        if self._sweep:
            self._sweep.cancel()
        for connections in self._idle.values():
            while connections:
                connections.pop().close()

    async def send(
        self, method: str, url: str, headers: CIMultiDict[str], body: Body, watchdog: Watchdog
    ) -> UpstreamResponse:
        """Returns once the reply's head has arrived. Raises UpstreamFailed.

        If it is cancelled, it closes the connection. Once it has returned, `release` does.
        """
        scheme, _, authority, *path = url.split("/", 3)
        origin, target = f"{scheme}//{authority}", "/" + "".join(path)
        on_idle: Callable[[ServerConnection], None] = partial(self._keep, origin)
        # The server may just have closed an idle connection, and a streamed body can't be resent.
        if body is not None and not isinstance(body, bytes):
            on_idle = ServerConnection.close
        elif connection := self._take_idle(origin):
            with suppress(ClosedEarly):
                return await _with_head(connection.send(method, target, headers, body, watchdog))
            on_idle = ServerConnection.close
        async with watchdog.time_limit():
            connection = await self._connect(origin, on_idle)
        return await _with_head(connection.send(method, target, headers, body, watchdog))

    async def _connect(
        self, origin: str, on_idle: Callable[[ServerConnection], None]
    ) -> ServerConnection:
        try:
            url = URL(origin)
            host, tls = url.raw_host or "", self.tls if url.scheme == "https" else None
            async with asyncio.timeout(CONNECT_TIMEOUT):
                sock = await open_socket(host, url.port)
                connection = ServerConnection(sock, url.host_port_subcomponent or "", on_idle)
                await connection.open(tls, host)
        except (OSError, ValueError) as error:
            raise unreachable(error) from error
        return connection

    def _take_idle(self, origin: str) -> ServerConnection | None:
        connections = self._idle.get(origin)
        while connections:
            if (connection := connections.pop()).is_open:
                return connection
        return None

    def _keep(self, origin: str, connection: ServerConnection) -> None:
        connection.idle_since = monotonic()
        self._idle.setdefault(origin, deque()).append(connection)
        if self._sweep is None:
            self._close_stale()

    def _close_stale(self) -> None:
        oldest, self._sweep = monotonic() - _IDLE_TIMEOUT + _SWEEP_INTERVAL, None
        for connections in self._idle.values():
            while connections and connections[0].idle_since <= oldest:
                connections.popleft().close()
        if any(self._idle.values()):
            self._sweep = asyncio.get_running_loop().call_later(_SWEEP_INTERVAL, self._close_stale)


async def _with_head(response: UpstreamResponse) -> UpstreamResponse:
    try:
        await response.read_head()
    except BaseException:
        response.release()
        raise
    return response

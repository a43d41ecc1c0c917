"""The HTTP client, set up to add nothing, follow nothing and remember nothing."""

import ssl
from collections.abc import AsyncIterator
from contextvars import ContextVar
from typing import Any
from weakref import WeakKeyDictionary

import aiohttp
from aiohttp.connector import Connection
from multidict import CIMultiDict
from yarl import URL

from toolmend.proxy.settings import Settings, StartError
from toolmend.proxy.transport.failures import CONNECT_TIMEOUT, UPSTREAM_ERRORS, failure_from
from toolmend.proxy.transport.source import Link, Source
from toolmend.proxy.transport.watchdog import Patrol, Watchdog

LONGEST_HEADER = 256 * 1024
MOST_HEADERS = 1024
_IDLE_TIMEOUT = 2  # llama-server closes an idle connection after five seconds
_READ_BUFFER = 64 * 1024
_link: ContextVar[Link | None] = ContextVar("link", default=None)


class _Connector(aiohttp.TCPConnector):
    """Notes which connection a request got, for less than aiohttp's tracing costs."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(limit=0, **settings)
        self._links: WeakKeyDictionary[Any, Link] = WeakKeyDictionary()

    async def connect(self, *args: Any, **kwargs: Any) -> Connection:
        connection = await super().connect(*args, **kwargs)
        link = self._links.get(connection.protocol)
        if link is None:
            link = self._links[connection.protocol] = Link(connection)
        link.uses += 1
        _link.set(link)
        return connection


class Upstream:
    def __init__(self, settings: Settings) -> None:
        ca_file = settings.ca_file
        tls: ssl.SSLContext | bool = True
        if ca_file:
            try:
                tls = ssl.create_default_context()
                tls.load_verify_locations(ca_file)
            except OSError as error:
                raise StartError(f"--ca-file holds no usable certificate: {ca_file}") from error
        self._pooled = _session(_Connector(ssl=tls, keepalive_timeout=_IDLE_TIMEOUT))
        self._single_use = _Connector(ssl=tls, force_close=True)
        self._fresh = _session(self._single_use)
        self._patrol = Patrol(settings.timeout, settings.keep_alive)

    @property
    def requests_under_way(self) -> int:
        return len(self._patrol.watchdogs)

    def watchdog(self) -> Watchdog:
        return Watchdog(self._patrol)

    def session_with(self, middleware: aiohttp.ClientMiddlewareType) -> aiohttp.ClientSession:
        """A session for one request, which the caller detaches from the shared connector."""
        return _session(self._single_use, middleware)

    async def close(self) -> None:
        await self._pooled.close()
        await self._fresh.close()

    async def send(
        self,
        method: str,
        url: str,
        headers: CIMultiDict[str],
        body: bytes | AsyncIterator[bytes] | None,
        watchdog: Watchdog,
    ) -> Source:
        """Returns once the reply's head has arrived. Raises UpstreamFailed."""
        target = URL(url, encoded=True)
        settings: dict[str, Any] = {"headers": headers, "data": body, "allow_redirects": False}
        try:
            with watchdog.waiting():
                reply = await self._request(method, target, settings)
        except UPSTREAM_ERRORS as error:
            raise failure_from(error) from error
        return Source(reply, watchdog, _link.get())

    async def _request(
        self, method: str, target: URL, settings: dict[str, Any]
    ) -> aiohttp.ClientResponse:
        # The server may just have closed a pooled connection, and a streamed body can't be resent.
        if isinstance(settings["data"], bytes | None):
            _link.set(None)
            try:
                return await self._pooled.request(method, target, **settings)
            except aiohttp.ClientConnectionError:
                if (link := _link.get()) is None or link.uses == 1:
                    raise
        return await self._fresh.request(method, target, **settings)


def _session(
    connector: aiohttp.TCPConnector, *middlewares: aiohttp.ClientMiddlewareType
) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=connector,
        middlewares=middlewares,
        cookie_jar=aiohttp.DummyCookieJar(),
        auto_decompress=False,
        skip_auto_headers=("Accept", "Accept-Encoding", "User-Agent", "Content-Type"),
        timeout=aiohttp.ClientTimeout(total=None, sock_connect=CONNECT_TIMEOUT),
        read_bufsize=_READ_BUFFER,
        max_line_size=LONGEST_HEADER,
        max_field_size=LONGEST_HEADER,
        max_headers=MOST_HEADERS,
    )

"""The HTTP client, set up to add nothing, follow nothing and remember nothing."""

import os
import socket
import ssl
from collections.abc import AsyncIterator
from contextvars import ContextVar
from typing import Any
from weakref import WeakSet

import aiohttp
from aiohttp.connector import Connection
from multidict import CIMultiDict
from yarl import URL

from toolmend.proxy.settings import StartError

LONGEST_HEADER = 256 * 1024
MOST_HEADERS = 1024
UPSTREAM_ERRORS = (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError)
_CONNECT_TIMEOUT = 10
_IDLE_TIMEOUT = 2  # llama-server closes an idle connection after five seconds
_READ_BUFFER = 64 * 1024
_reused: ContextVar[bool] = ContextVar("reused", default=False)


class _Pool(aiohttp.TCPConnector):
    """Notes whether a request got a used connection, for less than aiohttp's tracing costs."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        self._used: WeakSet[Any] = WeakSet()

    async def connect(self, *args: Any, **kwargs: Any) -> Connection:
        connection = await super().connect(*args, **kwargs)
        if connection.protocol in self._used:
            _reused.set(True)
        else:
            self._used.add(connection.protocol)
        return connection


class Upstream:
    def __init__(self, ca_file: str | None) -> None:
        tls: ssl.SSLContext | bool = True
        if ca_file:
            try:
                tls = ssl.create_default_context()
                tls.load_verify_locations(ca_file)
            except OSError as error:
                raise StartError(f"--ca-file holds no usable certificate: {ca_file}") from error
        self._pooled = _session(_Pool(limit=0, ssl=tls, keepalive_timeout=_IDLE_TIMEOUT))
        self._single_use = aiohttp.TCPConnector(limit=0, ssl=tls, force_close=True)
        self._fresh = _session(self._single_use)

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
    ) -> aiohttp.ClientResponse:
        """Returns once the reply's head has arrived. Raises one of UPSTREAM_ERRORS."""
        target = URL(url, encoded=True)
        settings: dict[str, Any] = {"headers": headers, "data": body, "allow_redirects": False}
        # The server may just have closed a pooled connection, and a streamed body can't be resent.
        if isinstance(body, bytes | None):
            _reused.set(False)
            try:
                return await self._pooled.request(method, target, **settings)
            except aiohttp.ClientConnectionError:
                if not _reused.get():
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
        timeout=aiohttp.ClientTimeout(total=None, sock_connect=_CONNECT_TIMEOUT),
        read_bufsize=_READ_BUFFER,
        max_line_size=LONGEST_HEADER,
        max_field_size=LONGEST_HEADER,
        max_headers=MOST_HEADERS,
    )


def salvage(reply: aiohttp.ClientResponse) -> bytes:
    """What had arrived when the connection broke. aiohttp's public reads raise before giving it."""
    return b"".join(getattr(reply.content, "_buffer", ()))


def ends_only_by_close(reply: aiohttp.ClientResponse) -> bool:
    chunked = "chunked" in reply.headers.get("Transfer-Encoding", "").lower()
    return not chunked and "Content-Length" not in reply.headers


def describe(error: BaseException) -> tuple[str, str]:
    """A failure's kind and its cause, in words that quote neither the request nor the reply."""
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        why = getattr(error.certificate_error, "verify_message", "not trusted")
        return "unreachable", f"its certificate was refused: {why} (see --ca-file)"
    if isinstance(error, aiohttp.ClientSSLError):
        return "unreachable", "the TLS handshake failed; does it speak https?"
    if isinstance(error, aiohttp.ClientConnectorError):
        if isinstance(error.os_error, socket.gaierror):
            return "unreachable", "its host name was not found"
        return "unreachable", os.strerror(error.errno).lower() if error.errno else "no connection"
    if isinstance(error, aiohttp.ConnectionTimeoutError):
        return "unreachable", f"no connection within {_CONNECT_TIMEOUT} s"
    if isinstance(error, aiohttp.ClientResponseError):
        return "broken", "its reply was not valid HTTP"
    return "broken", "it closed the connection before the reply was complete"

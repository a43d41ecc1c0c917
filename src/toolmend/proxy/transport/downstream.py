"""One request from a client, and the means to answer it without the headers that aiohttp adds."""

import asyncio
import socket
import struct
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from time import monotonic
from typing import Any

import aiohttp
from aiohttp import HttpVersion11, web
from multidict import CIMultiDict

from toolmend.proxy.transport.failures import NotForwarded
from toolmend.proxy.transport.watchdog import Watchdog

# aiohttp's own would refuse a header of 8 KB.
HEAD_LIMITS: dict[str, Any] = {
    "max_line_size": 256 * 1024,
    "max_field_size": 256 * 1024,
    "max_headers": 1024,
}
_MOST_UNSENT = 64 * 1024  # bytes, after which a write has to wait for the client
_ADDED_BY_AIOHTTP = ("Server", "Content-Type")
_UNWANTED = web.ResponseKey("unwanted_headers", list)


@dataclass(slots=True)
class Head:
    status: int
    reason: str | None
    headers: CIMultiDict[str]

    @classmethod
    def of(cls, status: int, content_type: str) -> "Head":
        return cls(status, None, CIMultiDict({"Content-Type": content_type}))


async def drop_added_headers(request: web.Request, response: web.StreamResponse) -> None:
    """For `on_response_prepare`, which comes after aiohttp has filled in its defaults."""
    for name in response.get(_UNWANTED, ()):
        response.headers.popall(name, None)


class Downstream:
    """Writing raises ConnectionError once the client has left."""

    def __init__(self, request: web.BaseRequest, *, is_stopping: bool) -> None:
        self.request = request  # for this package alone, like `response`
        self.response: web.StreamResponse | None = None
        self.is_stopping = is_stopping  # the proxy is
        self.method = request.method
        self.headers = request.headers
        target = request.raw_path
        if not target.startswith("/"):
            # From an absolute target keep only path and query: the host is always ours to choose.
            target = request.rel_url.raw_path_qs if "://" in target else ""
        self.target = target
        self.path = target.partition("?")[0]
        self.has_secret_in_address = False  # `target` and `path` are without it
        self._transport = request.transport
        self._takes_chunks = False
        # Each is given every piece of the reply's body, before that goes out.
        self.listeners: list[Callable[[bytes], None]] = []

    @property
    def has_begun(self) -> bool:
        """Whether a reply's head has gone out."""
        return self.response is not None and self.response.prepared

    @property
    def query(self) -> str:
        return self.target.partition("?")[2]

    @property
    def address(self) -> str:
        """The IP address that the client connects from."""
        return self.request.remote or ""

    @property
    def status(self) -> int | None:
        """That of the reply, once one has been given or begun."""
        return None if self.response is None else self.response.status

    @property
    def reply_headers(self) -> list[tuple[str, str]]:
        return [] if self.response is None else list(self.response.headers.items())

    @property
    def wants_websocket(self) -> bool:
        return self.method == "GET" and self.headers.get("Upgrade", "").lower() == "websocket"

    async def invite_body(self) -> None:
        is_expected = self.headers.get("Expect", "").lower() == "100-continue"
        if is_expected and (transport := self._open_transport()):
            transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")

    async def read_body(self, most: int, timeout: float) -> bytes:
        """Raises NotForwarded."""
        too_large = (self.request.content_length or 0) > most
        if not too_large:
            await self.invite_body()
            body = await self._read_up_to(most, timeout)
            if len(body) <= most:
                return body
        text = f"the request is over {most} bytes (see --max-request)"
        raise NotForwarded(413, "request_too_large", text)

    def streamed_body(self, timeout: float, watchdog: Watchdog) -> AsyncIterator[bytes] | None:
        return self._stream_body(timeout, watchdog) if self.request.body_exists else None

    def reply(self, head: Head, body: bytes) -> None:
        """Give a whole reply, which goes out when the request has been served."""
        self._tell_listeners(body)
        head.headers["Content-Length"] = str(len(body))
        response = web.Response(
            body=body, status=head.status, reason=head.reason, headers=head.headers
        )
        if not self.request.content.is_eof():
            response.force_close()
        self._answer_with(response)

    async def open(self, head: Head) -> None:
        response = web.StreamResponse(status=head.status, reason=head.reason, headers=head.headers)
        if "Content-Length" not in head.headers:
            self._takes_chunks = self.request.version >= HttpVersion11
            if not self._takes_chunks:
                response.force_close()  # nothing else would tell the client that the body is over
        self._answer_with(response)
        await response.prepare(self.request)

    async def write(self, data: bytes) -> None:
        """`data` must not be empty."""
        assert self.response is not None
        if self.can_write_now():
            self.write_now(data)
        else:
            self._tell_listeners(data)
            await self.response.write(data)

    def can_write_now(self) -> bool:
        transport = self._transport
        if not self._takes_chunks or transport is None or transport.is_closing():
            return False
        return transport.get_write_buffer_size() < _MOST_UNSENT

    def write_now(self, data: bytes) -> None:
        """Write past aiohttp's writer, which costs more. Only right after `can_write_now`."""
        assert self._transport is not None
        if self.listeners:
            self._tell_listeners(data)
        self._transport.write(b"%x\r\n%b\r\n" % (len(data), data))

    def break_off(self) -> None:
        """End without the last chunk, so that the reply cannot be taken for a finished one."""
        transport = self._open_transport()
        if transport is None:
            return
        if self.request.version < HttpVersion11:
            # Here a close is the normal end of a body, and only a reset says otherwise.
            linger_off = struct.pack("ii", 1, 0)
            transport.get_extra_info("socket").setsockopt(
                socket.SOL_SOCKET, socket.SO_LINGER, linger_off
            )
        transport.close()

    def _tell_listeners(self, data: bytes) -> None:
        for listener in self.listeners:
            listener(data)

    def _open_transport(self) -> asyncio.Transport | None:
        transport = self._transport
        return None if transport is None or transport.is_closing() else transport

    def _answer_with(self, response: web.StreamResponse) -> None:
        response[_UNWANTED] = [name for name in _ADDED_BY_AIOHTTP if name not in response.headers]
        self.response = response

    async def _read_up_to(self, most: int, timeout: float) -> bytes:
        content = self.request.content
        chunks = [content.read_nowait()]
        size = len(chunks[0])
        if not content.at_eof():
            try:
                async with asyncio.timeout(timeout):
                    while size <= most and (chunk := await content.readany()):
                        chunks.append(chunk)
                        size += len(chunk)
            except TimeoutError:
                text = f"the request did not arrive within {timeout:g} s (see --request-timeout)"
                raise NotForwarded(408, "request_timeout", text) from None
            except (web.RequestPayloadError, aiohttp.http.HttpProcessingError):
                raise NotForwarded(
                    400, "bad_body", "the request's body is not valid HTTP"
                ) from None
        return b"".join(chunks)

    async def _stream_body(self, timeout: float, watchdog: Watchdog) -> AsyncIterator[bytes]:
        while True:
            watchdog.waiting_since = None
            try:
                async with asyncio.timeout(timeout):
                    chunk = await self.request.content.readany()
            except TimeoutError:
                self.break_off()
                raise
            watchdog.waiting_since = monotonic()
            if not chunk:
                return
            yield chunk

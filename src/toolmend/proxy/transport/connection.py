"""One HTTP/1.1 connection to a server, which carries one request at a time.

It stands on httptools, since aiohttp's client costs as much as all the rest of a request, has no
way to pass a token on without waking a task, and takes some broken replies for complete ones.
"""

import asyncio
import socket
import ssl
from collections.abc import AsyncIterator, Callable
from typing import Any

import httptools
from multidict import CIMultiDict

from toolmend.proxy.transport.failures import ClosedEarly, UpstreamFailed, not_http
from toolmend.proxy.transport.response import UpstreamResponse
from toolmend.proxy.transport.sockets import left_unread, start_tls
from toolmend.proxy.transport.watchdog import Watchdog

Body = bytes | AsyncIterator[bytes] | None

_LONGEST_HEAD = 1024 * 1024  # the parser has no limit of its own
_USUALLY_WITHOUT_BODY = ("GET", "HEAD", "OPTIONS", "TRACE")


class ServerConnection(asyncio.Protocol):
    """`on_idle` is given the connection whenever it is ready for another request."""

    _transport: asyncio.Transport  # for writing: TLS, or else the same as `_tcp`
    # Reading is paused here, below TLS, which drops what it holds back when the server closes.
    _tcp: asyncio.Transport

    def __init__(
        self, sock: socket.socket, host: str, on_idle: Callable[["ServerConnection"], None]
    ) -> None:
        self.idle_since = 0.0
        self._socket = sock
        self._host = host
        self._on_idle = on_idle
        self._parser: httptools.HttpResponseParser | None = httptools.HttpResponseParser(self)
        # What small servers get wrong, and other clients forgive.
        self._parser.set_dangerous_leniencies(
            lenient_headers=True,
            lenient_optional_cr_before_lf=True,
            lenient_spaces_after_chunk_size=True,
        )
        self._response: UpstreamResponse | None = None  # until its reply has ended
        self._wants_only_head = False
        self._reason = b""
        self._fields: list[tuple[str, str]] = []
        self._bytes_since_body = 0
        self._upload: asyncio.Task[None] | None = None
        self._room: asyncio.Future[None] | None = None  # to write more

    @property
    def is_open(self) -> bool:
        return not (self._transport.is_closing() or self._tcp.is_closing())

    async def open(self, tls: ssl.SSLContext | None, host: str) -> None:
        """Raises OSError."""
        # What a server says before the handshake must not be read as a reply.
        first = asyncio.Protocol() if tls else self
        loop = asyncio.get_running_loop()
        tcp, _ = await loop.create_connection(lambda: first, sock=self._socket)
        if tls:
            self.connection_made(tcp)
            self._transport = await start_tls(tcp, self._socket, self, tls, host)

    def send(
        self, method: str, target: str, headers: CIMultiDict[str], body: Body, watchdog: Watchdog
    ) -> UpstreamResponse:
        fields = headers.copy()
        if isinstance(body, bytes) or (body is None and method not in _USUALLY_WITHOUT_BODY):
            fields["Content-Length"] = str(len(body or b""))
        elif body is not None and "Content-Length" not in fields:
            fields["Transfer-Encoding"] = "chunked"
        head = _head(f"{method} {target} HTTP/1.1", self._host, fields)
        response = self._response = UpstreamResponse(self._tcp, watchdog, self._release)
        self._wants_only_head, self._bytes_since_body = method == "HEAD", 0
        if not self.is_open:
            asyncio.get_running_loop().call_soon(self._end, ClosedEarly())
        elif body is None or isinstance(body, bytes):
            self._transport.writelines((head, body) if body else (head,))
        else:
            self._transport.write(head)
            chunked = "Transfer-Encoding" in fields
            self._upload = asyncio.create_task(self._send_pieces(body, chunked=chunked))
        return response

    def close(self) -> None:
        if self._upload:
            self._upload.cancel()
        if self._tcp.is_closing():
            return
        if self._tcp.get_write_buffer_size():
            self._tcp.abort()
        else:
            self._transport.close()
            self._tcp.close()  # or TLS would wait for a busy server to return its goodbye

    async def _send_pieces(self, body: AsyncIterator[bytes], *, chunked: bool) -> None:
        try:
            async for piece in body:
                self._transport.write(b"%x\r\n%b\r\n" % (len(piece), piece) if chunked else piece)
                if self._room:
                    await self._room
            self._transport.write(b"0\r\n\r\n" if chunked else b"")
            self._upload = None
        except Exception:  # the server must not take a part of the body for all of it
            self._fail(ClosedEarly())

    def _release(self) -> None:
        is_done = self._response is None and self._upload is None and self.is_open
        self._response = None
        if is_done and not self._tcp.get_write_buffer_size() and self._tcp.is_reading():
            self._on_idle(self)
        else:
            self.close()

    def _end(self, failure: UpstreamFailed | None = None) -> None:
        response, self._response = self._response, None
        if response:
            response.end(failure)

    def _fail(self, failure: UpstreamFailed) -> None:
        self._end(failure)
        self.close()

    # The event loop calls these.

    def connection_made(self, transport: Any) -> None:
        self._transport = self._tcp = transport

    def data_received(self, data: bytes) -> None:
        assert self._parser
        self._bytes_since_body += len(data)
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserCallbackError:
            raise  # a fault of ours, which the loop logs
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self._fail(not_http())
        if self._bytes_since_body > _LONGEST_HEAD:
            self._fail(not_http())

    def eof_received(self) -> None:
        response = self._response
        self._end(
            None if response and response.status and response.ends_only_by_close else ClosedEarly()
        )

    def connection_lost(self, error: Exception | None) -> None:
        if error and self._response and self._transport is self._tcp:
            for data in left_unread(self._socket):
                self.data_received(data)
        # uvloop tells of no EOF if TLS ends without a goodbye, and the close of a server that has
        # refused an upload arrives as a reset.
        if error is None or (self._response and self._response.status >= 400):
            self.eof_received()
        self._fail(ClosedEarly())
        self._parser = None  # it refers back to this

    def pause_writing(self) -> None:
        self._room = asyncio.get_running_loop().create_future()

    def resume_writing(self) -> None:
        room, self._room = self._room, None
        if room and not room.done():
            room.set_result(None)

    # The parser calls these.

    def on_message_begin(self) -> None:
        self._reason, self._fields = b"", []
        if self._response is None:  # an answer to nothing, which the next request must not get
            self.close()

    def on_status(self, reason: bytes) -> None:
        self._reason += reason

    def on_header(self, name: bytes, value: bytes) -> None:
        self._fields.append((_text(name), _text(value.strip(b" \t"))))

    def on_headers_complete(self) -> None:
        assert self._parser
        status = self._parser.get_status_code()
        if status < 100:
            self._fail(not_http())
        elif self._response and status >= 200:
            self._response.begin(status, _text(self._reason), CIMultiDict(self._fields))
            self._fields = []
            if self._wants_only_head:  # the parser cannot be told that no body follows
                self._end()
                self.close()

    def on_body(self, piece: bytes) -> None:
        self._bytes_since_body = 0
        if self._response and self._response.status:
            self._response.add(piece)
        elif self._response:  # an interim reply has no body
            self._fail(not_http())

    def on_message_complete(self) -> None:
        assert self._parser
        if self._response and self._response.status:
            self._end()
            if not self._parser.should_keep_alive():
                self.close()


def _head(request_line: str, host: str, fields: CIMultiDict[str]) -> bytes:
    lines = [request_line, f"Host: {host}", *map(": ".join, fields.items()), "", ""]
    head = "\r\n".join(lines).encode("utf-8", "surrogateescape")
    if not head.count(b"\n") == head.count(b"\r") == len(lines) - 1:
        raise ValueError("a header or the target has a line break in it")
    return head


def _text(raw: bytes) -> str:
    return raw.decode("utf-8", "surrogateescape")

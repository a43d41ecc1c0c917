"""Open a TCP or TLS connection on which nothing that the server has sent is lost.

A server may refuse an upload and close without reading the rest. The next write then fails, and
the event loop drops the socket with the refusal still unread in it, so that is read here.
"""

import asyncio
import socket
import ssl
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, cast

from aiohappyeyeballs import start_connection

_NEXT_ADDRESS_AFTER = 0.25  # seconds, for a host that has several
_READ_SIZE = 16 * 1024


async def open_socket(host: str, port: int | None) -> socket.socket:
    found = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
    return await start_connection(found, happy_eyeballs_delay=_NEXT_ADDRESS_AFTER)


def left_unread(sock: socket.socket) -> Iterator[bytes]:
    """What is still in a broken socket, which is at most its receive buffer."""
    with suppress(OSError):
        while data := sock.recv(_READ_SIZE):
            yield data


async def start_tls(
    tcp: asyncio.Transport,
    sock: socket.socket,
    protocol: asyncio.Protocol,
    context: ssl.SSLContext,
    host: str,
) -> asyncio.Transport:
    """Raises OSError. Unless it returns, `tcp` is closed."""
    loop, secure = asyncio.get_running_loop(), None
    try:
        if not tcp.is_closing():
            secure = await loop.start_tls(tcp, protocol, context, server_hostname=host.rstrip("."))
        if secure is None or tcp.is_closing():
            raise ConnectionResetError
    except BaseException:
        tcp.abort()
        raise
    tcp.set_protocol(_BeforeTls(cast(asyncio.BufferedProtocol, tcp.get_protocol()), sock))
    return secure


class _BeforeTls(asyncio.BufferedProtocol):
    """Passes everything on to the loop's TLS layer, and before a break also what is left unread."""

    def __init__(self, tls: asyncio.BufferedProtocol, sock: socket.socket) -> None:
        self._tls, self._socket = tls, sock

    def connection_lost(self, error: Exception | None) -> None:
        try:
            for data in left_unread(self._socket) if error else ():
                memoryview(self.get_buffer(len(data)))[: len(data)] = data
                self.buffer_updated(len(data))
        finally:
            self._tls.connection_lost(error)

    def get_buffer(self, size: int) -> Any:
        return self._tls.get_buffer(size)

    def buffer_updated(self, size: int) -> None:
        self._tls.buffer_updated(size)

    def eof_received(self) -> bool | None:
        return self._tls.eof_received()

    def pause_writing(self) -> None:
        self._tls.pause_writing()

    def resume_writing(self) -> None:
        self._tls.resume_writing()

"""One reply from the upstream, as it arrives."""

import asyncio
from collections.abc import Callable
from contextlib import AbstractContextManager
from time import monotonic

import aiohttp
from aiohttp.connector import Connection

from toolmend.proxy.headers import for_client, without_controls
from toolmend.proxy.transport.client import Head
from toolmend.proxy.transport.failures import UPSTREAM_ERRORS, UpstreamFailed, failure_from
from toolmend.proxy.transport.tap import tapped
from toolmend.proxy.transport.watchdog import Watchdog
from toolmend.repair.verdict import Ending


class Link:
    """A connection to the upstream, and how it closed.

    aiohttp tells a body's reader neither of a reset, where a close would end the body, nor of a
    chunk header that it could not parse.
    """

    def __init__(self, connection: Connection) -> None:
        self.uses = 0
        self.is_closed = self.was_reset = False
        self.on_close: Callable[[], None] | None = None
        # A protocol is false while its queue is empty.
        if connection.protocol is not None and (closed := connection.protocol.closed):
            closed.add_done_callback(self._note_close)

    def _note_close(self, closed: asyncio.Future[None]) -> None:
        self.is_closed = True
        self.was_reset = not closed.cancelled() and closed.exception() is not None
        if self.on_close:
            self.on_close()


class Source:
    """The caller must `release` it."""

    def __init__(
        self, reply: aiohttp.ClientResponse, watchdog: Watchdog, link: Link | None
    ) -> None:
        self.status = reply.status
        self.headers = reply.headers
        self.failure: UpstreamFailed | None = None
        self._reply = reply
        self._watchdog = watchdog
        self._link = link
        self._taken = 0  # of the bytes that the reader has buffered
        if link and link.is_closed:
            self._end_reading()
        elif link:
            link.on_close = self._end_reading

    def head(self) -> Head:
        reason = self._reply.reason and without_controls(self._reply.reason)
        return Head(self.status, reason, for_client(self.headers))

    @property
    def ending(self) -> Ending:
        """Once it has been read to its end."""
        if self.failure:
            return Ending.CUT
        return Ending.UNCERTAIN if self._ends_only_by_close else Ending.CLEAN

    async def read(self) -> bytes:
        """The next bytes, or none at the end. After a failure, `failure` says what it was."""
        if self.failure:
            return b""
        watchdog, content = self._watchdog, self._reply.content
        watchdog.waiting_since = monotonic()
        try:
            chunk = await content.readany()
        except UPSTREAM_ERRORS as error:
            self.failure = failure_from(error)
            # What had arrived: aiohttp's public reads raise before giving it.
            return b"".join(getattr(content, "_buffer", ()))
        except asyncio.CancelledError:
            if not watchdog.take_expiry():
                raise
            self.failure = watchdog.silence
            return b""
        finally:
            watchdog.waiting_since = None
        self._taken += len(chunk)
        if not chunk and self._ends_only_by_close:
            await self._check_close()
        return chunk

    async def read_up_to(self, most: int) -> bytes:
        """The whole body, or its start if it has more than `most` bytes. Raises UpstreamFailed."""
        chunks, size = [], 0
        while size <= most and not self._is_read() and (chunk := await self.read()):
            chunks.append(chunk)
            size += len(chunk)
        if self.failure:
            raise self.failure
        return b"".join(chunks)

    def tapped(self, take: Callable[[bytes], bool]) -> AbstractContextManager[None]:
        """Offer `take` each piece that arrives when all before it have been read."""
        content, watchdog = self._reply.content, self._watchdog

        def offer(data: bytes) -> bool:
            if self._taken != content.total_bytes or not take(data):
                return False
            watchdog.waiting_since = monotonic()
            return True

        return tapped(content, offer)

    def release(self) -> None:
        """Closes the connection, unless the reply was read to its end."""
        if self._link and self._link.on_close == self._end_reading:
            self._link.on_close = None
        self._reply.release()

    @property
    def _ends_only_by_close(self) -> bool:
        chunked = "chunked" in self.headers.get("Transfer-Encoding", "").lower()
        return not chunked and "Content-Length" not in self.headers

    def _is_read(self) -> bool:
        return self._reply.content.at_eof() and not self._ends_only_by_close

    async def _check_close(self) -> None:
        await asyncio.sleep(0)  # the link hears of the close one step after the reader
        if self._link and self._link.was_reset:
            self.failure = failure_from(ConnectionResetError())

    def _end_reading(self) -> None:
        content = self._reply.content
        if not content.is_eof() and content.exception() is None:
            content.set_exception(aiohttp.ClientPayloadError())

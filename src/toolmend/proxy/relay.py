"""Carry one reply from the upstream to the client.

Each loop reads, then writes, with no queue between: a slow client slows the upstream.
"""

import asyncio
from contextlib import nullcontext, suppress
from functools import partial
from time import monotonic

import aiohttp
from aiohttp import web
from aiohttp.base_protocol import BaseProtocol

from toolmend.apis.chat_stream import ChatStream
from toolmend.apis.stream import ReplyStream
from toolmend.proxy.headers import for_client
from toolmend.proxy.job import Job, compute
from toolmend.proxy.replies import Reply, WholeReply, break_connection
from toolmend.proxy.reporter import Reporter
from toolmend.proxy.settings import Settings
from toolmend.proxy.tap import tapped
from toolmend.proxy.upstream import UPSTREAM_ERRORS, describe, ends_only_by_close, salvage
from toolmend.proxy.watchdog import Watchdog
from toolmend.repair.verdict import Ending

EVENT_STREAM = "text/event-stream"


class UpstreamFailed(Exception):
    """The upstream failed before anything was sent to the client."""

    def __init__(self, kind: str, cause: str) -> None:
        self.kind, self.cause = kind, cause


class Relay:
    def __init__(
        self,
        request: web.BaseRequest,
        source: aiohttp.ClientResponse,
        watchdog: Watchdog,
        settings: Settings,
        reporter: Reporter,
    ) -> None:
        self._request = request
        self._source = source
        self._watchdog = watchdog
        self._settings = settings
        self._reporter = reporter
        self._failure: tuple[str, str] | None = None
        self._written_at = 0.0
        self._held_since = self._held_for = 0.0
        self._recovering = False
        self._pumped = 0  # of the bytes that the reader has buffered
        self._keep_alive_write: asyncio.Task[None] | None = None

    async def run(self, job: Job | None) -> web.StreamResponse:
        """Raises UpstreamFailed, or ConnectionError if the client has left."""
        headers = self._source.headers
        content_type = headers.get("Content-Type", "").lower()
        if self._source.status != 200 or headers.get("Content-Encoding", "identity") != "identity":
            job = None
        if not content_type.startswith(EVENT_STREAM):
            is_json = "json" in content_type or not content_type
            is_whole = job and (not job.request.streamed or "Content-Length" in headers)
            return await (self._whole(job) if job and is_json and is_whole else self._copy())
        with self._reporter.metrics.open_streams.track_inprogress():
            if job is None:
                return await self._copy()
            return await (self._watch_stream(job) if job.watch_only else self._repair_stream(job))

    async def _read(self) -> bytes:
        """The next bytes, or none at the end. After a failure, `_failure` says what it was."""
        if self._failure:
            return b""
        watchdog = self._watchdog
        watchdog.waiting_since = monotonic()
        try:
            return await self._source.content.readany()
        except UPSTREAM_ERRORS as error:
            self._failure = describe(error)
            return salvage(self._source)
        except asyncio.CancelledError:
            if not watchdog.take_expiry():
                raise
            self._failure = silence(self._settings)
            return b""
        finally:
            watchdog.waiting_since = None

    async def _open(self, *, same_length: bool) -> Reply:
        source = self._source
        reply = Reply(
            status=source.status, reason=source.reason, headers=for_client(source.headers)
        )
        if not same_length:
            reply.headers.popall("Content-Length", None)
        if self._request.version < aiohttp.HttpVersion11 and "Content-Length" not in reply.headers:
            reply.force_close()  # nothing else would tell the client that the body is over
        await reply.prepare(self._request)
        self._written_at = monotonic()
        return reply

    def _finish(self, reply: Reply) -> Reply:
        if self._failure:
            self._reporter.upstream_error(*self._failure)
            break_connection(self._request)
        return reply

    async def _copy(self, first: bytes = b"", kept: bytearray | None = None) -> Reply:
        reply = await self._open(same_length=True)
        chunk = first or await self._read()
        while chunk:
            await reply.write(chunk)
            if kept is not None and len(kept) <= self._settings.options.max_held:
                kept += chunk
            chunk = await self._read()
        return self._finish(reply)

    async def _whole(self, job: Job) -> web.StreamResponse:
        if job.watch_only:
            kept = bytearray()
            reply = await self._copy(kept=kept)
            if not self._failure:
                # The client may hang up as soon as it has the body; the count must not be lost.
                report = asyncio.ensure_future(job.repair_whole(bytes(kept)))
                await reply.write_eof()
                await asyncio.shield(report)
            return reply
        source, chunks, size = self._source, [], 0
        while not source.content.at_eof() and (chunk := await self._read()):
            chunks.append(chunk)
            size += len(chunk)
            if size > job.options.max_held:
                return await self._copy(await job.repair_whole(b"".join(chunks)))
        self._watchdog.waiting_since = None
        if self._failure:
            raise UpstreamFailed(*self._failure)
        body = await job.repair_whole(b"".join(chunks))
        return WholeReply(source.status, source.reason, for_client(source.headers), body)

    async def _watch_stream(self, job: Job) -> Reply:
        stream = job.open_stream()
        reply = await self._open(same_length=True)
        while chunk := await self._read():
            await reply.write(chunk)
            await compute(len(chunk) + stream.weight, stream.feed, chunk)
            while stream.backlog:
                await compute(stream.weight, stream.drain)
            job.report_stream(stream)
        await compute(stream.weight, stream.close, self._ending())
        job.report_stream(stream)
        return self._finish(reply)

    async def _repair_stream(self, job: Job) -> Reply:
        stream = job.open_stream()
        reply = await self._open(same_length=False)
        self._watchdog.on_round = partial(self._keep_alive, stream, reply)
        take = partial(self._pass_at_once, stream, self._request.protocol)
        is_chunked = self._request.version == aiohttp.HttpVersion11
        with tapped(self._source.content, take) if is_chunked else nullcontext():
            # As a task of its own, an event resumes two coroutines rather than a chain of seven.
            await asyncio.create_task(self._pump(job, stream, reply))
        await self._send(
            job, stream, reply, await compute(stream.weight, stream.close, self._ending())
        )
        if stream.paused and isinstance(stream, ChatStream):
            await self._send(job, stream, reply, await self._recover(job, stream))
        if self._held_for:
            self._reporter.metrics.held.observe(self._held_for)
        return self._finish(reply)

    def _pass_at_once(self, stream: ReplyStream, client: BaseProtocol, data: bytes) -> bool:
        """Send an ordinary event straight on, if everything before it has been dealt with."""
        transport = client.transport
        if transport is None or transport.is_closing() or client.writing_paused:
            return False
        if self._pumped != self._source.content.total_bytes or not stream.passes_at_once(data):
            return False
        transport.write(b"%x\r\n%b\r\n" % (len(data), data))
        self._watchdog.waiting_since = self._written_at = monotonic()
        return True

    async def _pump(self, job: Job, stream: ReplyStream, reply: Reply) -> None:
        while not (stream.paused and stream.saw_done) and (chunk := await self._read()):
            out = await compute(len(chunk) + stream.weight, stream.feed, chunk)
            await self._send(job, stream, reply, out)
            self._pumped += len(chunk)

    async def _send(self, job: Job, stream: ReplyStream, reply: Reply, out: bytes) -> None:
        while True:
            if stream.findings or stream.faults:
                job.report_stream(stream)
            if out:
                self._written_at = monotonic()
                await reply.write(out)
            if not stream.backlog:
                break
            out = await compute(stream.weight, stream.drain)
        if stream.held:
            self._held_since = self._held_since or monotonic()
        elif self._held_since:
            self._held_for, self._held_since = self._held_for + monotonic() - self._held_since, 0

    async def _recover(self, job: Job, stream: ChatStream) -> bytes:
        recovered = None
        if job.recovery and not self._failure:
            self._source.release()  # a server with one slot needs it for the retry
            self._recovering = True
            recovered = await job.recovery.run(stream.attempt)
            self._recovering = False
        if recovered is None:
            return await compute(stream.weight, stream.resume)
        return await compute(stream.weight, stream.replace, recovered.calls, recovered.usage)

    def _ending(self) -> Ending:
        if self._failure:
            return Ending.CUT
        return Ending.UNCERTAIN if ends_only_by_close(self._source) else Ending.CLEAN

    def _keep_alive(self, stream: ReplyStream, reply: Reply, now: float) -> None:
        is_due = stream.held and now - self._written_at >= self._settings.keep_alive
        if is_due and (self._keep_alive_write is None or self._keep_alive_write.done()):
            self._keep_alive_write = asyncio.create_task(self._write_keep_alive(stream, reply))

    async def _write_keep_alive(self, stream: ReplyStream, reply: Reply) -> None:
        # Otherwise the relay is writing, or another thread is at work on the stream.
        if stream.held and (self._watchdog.waiting_since is not None or self._recovering):
            self._written_at = monotonic()
            with suppress(ConnectionError):  # the handler is being cancelled
                await reply.write(stream.keep_alive())


def silence(settings: Settings) -> tuple[str, str]:
    return "timeout", f"it sent nothing for {settings.timeout:g} s (see --timeout)"

"""Ask again after a failed attempt: the same model first, then a stronger one."""

import asyncio
from dataclasses import dataclass
from urllib.parse import urlsplit

import aiohttp
from multidict import CIMultiDict

from toolmend.apis.attempt import Attempt, add_usage, attempt_of
from toolmend.apis.chat import CHAT
from toolmend.apis.chat_stream import ChatStream
from toolmend.apis.findings import Finding
from toolmend.apis.structured import WireCall
from toolmend.proxy.failures import Failure, failure_of
from toolmend.proxy.headers import set_key
from toolmend.proxy.logs import log
from toolmend.proxy.reporter import Reporter
from toolmend.proxy.settings import Settings
from toolmend.proxy.upstream import UPSTREAM_ERRORS, Upstream, describe, ends_only_by_close
from toolmend.repair.request import Request
from toolmend.repair.verdict import Ending, Verdict
from toolmend.wire.jsonio import Object, Unreadable, as_object, dumps, loads

_ELSEWHERE_PATH = "/v1/chat/completions"


@dataclass(frozen=True)
class Recovered:
    calls: list[WireCall]
    usage: Object  # of every request but the first
    body: Object | None  # the reply, if it was not streamed


@dataclass
class Recovery:
    """One request's means of asking again."""

    settings: Settings
    upstream: Upstream
    reporter: Reporter
    request: Request
    target: str
    headers: CIMultiDict[str]
    body: bytes

    async def run(self, first: Attempt) -> Recovered | None:
        """Good calls in place of the first attempt's, or None if that should stand."""
        try:
            failure = await self._judge(first)
            if failure is None:
                return None
            recovered = await self._ask_until_good(failure)
        except Exception as error:
            self.reporter.fault(CHAT.name, error)
            return None
        outcome = "recovered" if recovered else "failed"
        self.reporter.metrics.recoveries.labels(outcome).inc()
        log("recovery", outcome=outcome)
        return recovered

    async def run_whole(self, body: bytes, findings: list[Finding]) -> bytes:
        """`run` for a reply that was not streamed: the body that the client should get."""
        try:
            first = as_object(await asyncio.to_thread(loads, body))
        except Unreadable:
            return body
        attempt = attempt_of(first, findings[0].verdict if findings else Verdict())
        recovered = await self.run(attempt)
        if recovered is None:
            return body
        reply = recovered.body or _with_calls(first, recovered.calls)
        usage = add_usage(attempt.usage, recovered.usage)
        return dumps(reply | {"usage": usage} if usage else reply)

    async def _judge(self, attempt: Attempt) -> Failure | None:
        return await asyncio.to_thread(failure_of, attempt, self.request, self.settings.options)

    async def _ask_until_good(self, failure: Failure) -> Recovered | None:
        settings, metrics = self.settings, self.reporter.metrics
        original = await asyncio.to_thread(loads, self.body)
        usage: Object = {}
        for number in range(settings.retries + settings.escalates):
            if number < settings.retries:
                metrics.retries.inc()
                log("retry", number=number + 1, cause=failure.kind)
                note = {"role": "user", "content": failure.message}
                asked = original | {"messages": [*(original.get("messages") or []), note]}
                url, headers = settings.upstream + self.target, self.headers.copy()
            else:
                metrics.escalations.inc()
                log("escalation", cause=failure.kind)
                model = settings.escalate_model
                asked = original | {"model": model} if model else original
                url, headers = self._escalation_target()
            attempt, body = await self._ask(url, headers, await asyncio.to_thread(dumps, asked))
            usage = add_usage(usage, attempt.usage)
            again = await self._judge(attempt)
            if attempt.judgeable and attempt.calls and again is None:
                return Recovered(attempt.calls, usage, body)
            failure = again or failure
        return None

    def _escalation_target(self) -> tuple[str, CIMultiDict[str]]:
        settings = self.settings
        root = settings.escalate_url or settings.upstream
        target = self.target if root == settings.upstream else _ELSEWHERE_PATH
        # Any header, and the query too, may hold a credential that is meant for the upstream alone.
        same_server = urlsplit(root)[:2] == urlsplit(settings.upstream)[:2]
        headers = self.headers.copy() if same_server else CIMultiDict[str]()
        headers["Content-Type"] = "application/json"
        if settings.escalate_key:
            set_key(headers, settings.escalate_key)
        return root + target, headers

    async def _ask(
        self, url: str, headers: CIMultiDict[str], body: bytes
    ) -> tuple[Attempt, Object | None]:
        headers.popall("Content-Length", None)
        try:
            async with asyncio.timeout(self.settings.timeout):
                reply = await self.upstream.send("POST", url, headers, body)
            async with reply:
                if reply.status != 200:
                    self.reporter.upstream_error("status", f"recovery got HTTP {reply.status}")
                elif reply.content_type == "text/event-stream":
                    return await self._read_stream(reply), None
                else:
                    return await self._read_whole(reply)
        except UPSTREAM_ERRORS as error:
            is_silence = type(error) is TimeoutError
            kind, cause = ("timeout", "it stayed silent") if is_silence else describe(error)
            self.reporter.upstream_error(kind, f"during recovery: {cause}")
        return Attempt(), None

    async def _read(self, reply: aiohttp.ClientResponse) -> bytes:
        async with asyncio.timeout(self.settings.timeout):
            return await reply.content.readany()

    async def _read_stream(self, reply: aiohttp.ClientResponse) -> Attempt:
        stream = ChatStream(self.request, self.settings.options)
        while not stream.saw_done and (chunk := await self._read(reply)):
            await asyncio.to_thread(stream.feed, chunk)
        ending = Ending.UNCERTAIN if ends_only_by_close(reply) else Ending.CLEAN
        await asyncio.to_thread(stream.close, ending)
        return stream.attempt

    async def _read_whole(self, reply: aiohttp.ClientResponse) -> tuple[Attempt, Object | None]:
        options = self.settings.options
        data = bytearray()
        while chunk := await self._read(reply):
            data += chunk
            if len(data) > options.max_held:
                return Attempt(), None
        repaired, findings = await asyncio.to_thread(
            CHAT.repair_body, bytes(data), self.request, options
        )
        try:
            body = as_object(loads(repaired))
        except Unreadable:
            return Attempt(), None
        return attempt_of(body, findings[0].verdict if findings else Verdict()), body


def _with_calls(first: Object, calls: list[WireCall]) -> Object:
    message = {"role": "assistant", "content": None, "tool_calls": [c.to_json() for c in calls]}
    return first | {"choices": [{"index": 0, "message": message, "finish_reason": "tool_calls"}]}

"""Read one send's reply. A live stream goes on to the client; anything else is kept.

The result is given before the client has the reply's last bytes, since it may hang up or send its
next request as soon as it has them.
"""

import asyncio
import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from time import monotonic

from toolmend.fit.estimates import RequestSize
from toolmend.proxy.compute import Workload, compute
from toolmend.proxy.delivery import STREAM_TYPES, Delivery, Received, workload_of
from toolmend.proxy.headers import offered_keys
from toolmend.proxy.services import Services
from toolmend.proxy.transport.downstream import Head
from toolmend.proxy.transport.response import UpstreamResponse
from toolmend.repair.options import Options
from toolmend.repair.request import History
from toolmend.reply.edited import EditedStream
from toolmend.reply.handling import Handling, Observation, for_calls_as_text
from toolmend.reply.live import LiveStream
from toolmend.reply.outcome import Flow, Outcome
from toolmend.reply.stream import ReplyStream
from toolmend.reply.translated import TranslatedStream
from toolmend.reply.watched import WatchedStream
from toolmend.reply.whole import RepairedBody, repair_body
from toolmend.turn.context import TurnContext
from toolmend.turn.policy import FitMode
from toolmend.turn.record import Unread, UsageEstimated, entry_for
from toolmend.turn.steps import Answered, Copied, Refused, Result, Send
from toolmend.wire.causes import ServerError, read_error
from toolmend.wire.codec import ApiName
from toolmend.wire.framing import LINES
from toolmend.wire.registry import APIS

LONGEST_ERROR = 4 * 1024 * 1024  # some servers quote the whole request
# llama.cpp names the file that it has loaded, whatever the request calls the model.
_SIGNATURE = re.compile(rb'"(?:model|system_fingerprint)": ?"([^"]{1,200})"')
_SIGNED_WITHIN = 2048  # bytes from a reply's start


class Relay:
    """Puts what the client may be sent into `received`."""

    def __init__(
        self,
        services: Services,
        delivery: Delivery,
        turn: TurnContext,
        send: Send,
        response: UpstreamResponse,
        received: Received,
    ) -> None:
        self._settings, self._reporter = services.settings, services.reporter
        self._is_thorough = services.policy.fit.mode is FitMode.ALWAYS
        self._delivery = delivery
        self._record = turn.record
        self._client_api, self._api = turn.route.api, APIS[send.form.api]
        self._send = send
        self._response: UpstreamResponse | None = response  # until it is released
        self._received = received
        self._request = turn.request
        if send.form.tools_in_prompt:
            self._request = replace(turn.request, taught_tags=True)
        self._signature = b""
        received.head = response.head()
        received.is_in_place = delivery.takes_in_place(send.form)

    async def read(self, sent_at: float) -> Result:
        """Raises UpstreamFailed, unless the reply has begun to go out as a stream."""
        response = self._response
        assert response
        result = None
        try:
            result = await self._read(response)
        finally:
            # A server with one slot needs it for the next attempt.
            if not (isinstance(result, Answered) and self._has_more()):
                self._release()
        if isinstance(result, ServerError):
            return Refused(result, monotonic() - sent_at)
        return result

    async def pass_the_rest(self) -> None:
        """Whatever follows a live stream's closing frame. Raises UpstreamFailed."""
        response, stream = self._response, self._received.stream
        if response is None or stream is None:
            return
        while chunk := await response.read():
            await self._delivery.step(stream, partial(stream.feed, chunk), len(chunk))
        await self._delivery.step(stream, partial(stream.close, response.ending))
        self._report_stream(stream)
        if response.failure:
            raise response.failure

    def close(self) -> None:
        self._release()
        # A scanner that was left unfinished is a cycle, which would keep the history in memory.
        self._request.history = History

    def _release(self) -> None:
        response, self._response = self._response, None
        if response:
            response.release()

    def _has_more(self) -> bool:
        stream = self._received.stream
        return stream is not None and stream.is_over and not stream.repairer.is_closed

    async def _read(self, response: UpstreamResponse) -> Answered | Copied | ServerError:
        headers = response.headers
        content_type = headers.get("Content-Type", "").lower()
        is_json = "json" in content_type or not content_type
        may_be_lines = self._send.form.streamed and "Content-Length" not in headers
        if response.status >= 400:
            return await self._read_error(response)
        if response.status != 200:
            return await self._pass_unread(response)
        if headers.get("Content-Encoding", "identity") != "identity":
            return await self._pass_unread(response, "compressed-reply")
        if content_type.startswith(self._api.framing.content_type) or (
            is_json and may_be_lines and self._api.framing is LINES
        ):
            is_wanted = self._received.is_in_place or self._request.streamed
            read = self._read_stream if self._send.is_live and is_wanted else self._collect
            return await read(response)
        if not is_json or content_type.startswith(STREAM_TYPES):
            return await self._pass_unread(response, "unknown-content-type")
        return await self._read_whole(response)

    def _handling(self) -> Handling:
        request = self._request
        return Handling(
            self._options(),
            records=self._reporter.capture is not None,
            expects_ending=self._send.expects_ending,
            hides_usage=request.recovering and not request.wants_usage and self._send.form.streamed,
            holds_refusal=self._settings.fits,
            estimate_prompt=self._prompt_estimator(),
        )

    def _prompt_estimator(self) -> Callable[[], int] | None:
        send, request = self._send, self._request
        if not (self._is_thorough and request.wants_usage and send.is_live and send.form.streamed):
            return None
        return partial(_likely_tokens, send.form.body)

    def _options(self) -> Options:
        options, form = self._request.narrow(self._settings.repair_options), self._send.form
        if form.tools_in_prompt or form.held_to_schema:
            options = for_calls_as_text(options)
        if self._received.is_in_place:
            return options
        # The calls are written anew, so they are followed, and wait for the end anyway.
        return replace(
            options,
            repair=options.repair | {"structured"},
            fix_arguments=True,
            keep_lead=options.keep_lead or self._request.streamed,
        )

    async def _pass_unread(
        self,
        response: UpstreamResponse,
        cause: str = "",
        start: bytes = b"",
        error: ServerError | None = None,
    ) -> Answered | Copied | ServerError:
        if cause:
            self._record.add(Unread(cause))
        if self._send.is_live and self._received.is_in_place and not self._delivery.has_begun:
            await self._delivery.copy(response, start)
            return Copied(error)
        return error or Answered(None)

    async def _read_error(self, response: UpstreamResponse) -> Answered | Copied | ServerError:
        body = await response.read_up_to(LONGEST_ERROR)
        error = read_error(response.status, body)
        if len(body) > LONGEST_ERROR:
            return await self._pass_unread(response, start=body, error=error)
        self._received.body = body
        return error

    async def _read_whole(self, response: UpstreamResponse) -> Answered | Copied | ServerError:
        handling = self._handling()
        body = await response.read_up_to(handling.options.max_held)
        self._note_signature(body)
        size = Workload(len(body), self._request.size)
        try:
            repaired = await compute(size, repair_body, self._api, body, self._request, handling)
        except Exception as error:
            self._record.add_fault(error)
            repaired = RepairedBody(body)
        else:
            if repaired.outcome is None and not repaired.observations:
                self._record.add(Unread("reply-not-json"))
        self._report(repaired.observations)
        if len(body) > handling.options.max_held:
            return await self._pass_unread(response, start=body)
        self._received.body = body if self._settings.observe else repaired.body
        return self._result(repaired.outcome)

    async def _read_stream(self, response: UpstreamResponse) -> Answered | ServerError:
        received, delivery = self._received, self._delivery
        is_plain = received.is_in_place and not self._send.form.rewrites
        if is_plain and "Content-Length" not in response.headers:
            await delivery.open(response.head())
        # Until the first bytes are there, a keep-alive may still open the stream in its own way.
        delivery.expect(self._stream_head(response))
        first = await response.read()
        received.is_in_place = delivery.takes_in_place(self._send.form)
        stream = received.stream = self._live_stream()
        received.head = self._stream_head(response)
        if isinstance(stream, WatchedStream):
            received.head = response.head()
        await delivery.begin(stream, received.head, at_once=self._settings.observe)
        self._note_signature(first)
        response.tap = delivery.pass_at_once
        try:
            # As a task of its own, a frame resumes two coroutines rather than a long chain.
            await asyncio.create_task(self._pump(response, stream, first))
        finally:
            response.tap = None
        if not stream.is_over or stream.is_paused:
            received.failure = response.failure
            await delivery.step(stream, partial(stream.close, response.ending))
        self._report_stream(stream)
        if stream.repairer.estimate:
            self._record.add(UsageEstimated(stream.repairer.estimate))
        has_sent = stream.has_sent or not stream.is_paused
        result = self._result(stream.outcome(), has_sent=has_sent, has_ending=stream.has_ending)
        if isinstance(result, ServerError):
            delivery.set_aside()
        return result

    def _live_stream(self) -> LiveStream:
        api, request, handling = self._api, self._request, self._handling()
        if not self._received.is_in_place:
            writer = self._delivery.writer
            return TranslatedStream(api, request, handling, self._client_api, writer)
        may_change = request.is_repairable(handling.options) or handling.estimate_prompt
        if self._settings.observe or not may_change:
            return WatchedStream(api, request, handling)
        return EditedStream(api, request, handling)

    def _stream_head(self, response: UpstreamResponse) -> Head:
        head = response.head()
        if not self._received.is_in_place:
            return self._delivery.own_head(head, 200, self._client_api.framing.content_type)
        head.headers.popall("Content-Length", None)
        return head

    async def _pump(self, response: UpstreamResponse, stream: LiveStream, chunk: bytes) -> None:
        while chunk:
            await self._delivery.step(stream, partial(stream.feed, chunk), len(chunk))
            if stream.observations or stream.faults:
                self._report_stream(stream)
            chunk = b"" if stream.is_over else await response.read()

    async def _collect(self, response: UpstreamResponse) -> Answered | ServerError:
        stream = ReplyStream(self._api, self._request, self._handling())
        while not (stream.is_over or stream.gave_up) and (chunk := await response.read()):
            await compute(workload_of(stream, len(chunk)), stream.feed, chunk)
        await compute(workload_of(stream), stream.close, response.ending)
        self._report_stream(stream)
        if response.failure:
            raise response.failure
        return self._result(stream.outcome(), has_ending=stream.has_ending)

    def _result(
        self, outcome: Outcome | None, *, has_sent: bool = False, has_ending: bool = False
    ) -> Answered | ServerError:
        """An error within a reply is a refusal, as long as the client has none of that reply."""
        if outcome and outcome.error and not (has_sent or outcome.flow is Flow.GARBLED):
            return outcome.error
        return Answered(outcome, has_ending, self._signature)

    def _note_signature(self, start: bytes) -> None:
        # In the other APIs a call's arguments are no string, and could have a key of that name.
        is_chat = self._api.name is ApiName.CHAT
        found = _SIGNATURE.findall(start, 0, _SIGNED_WITHIN) if is_chat else []
        self._signature = b" ".join(sorted(set(found)))

    def _report_stream(self, stream: ReplyStream) -> None:
        self._report(stream.observations)
        stream.observations.clear()
        while stream.faults:
            self._record.add_fault(stream.faults.pop())

    def _report(self, observations: list[Observation]) -> None:
        for observation in observations:
            self._record.add(entry_for(observation.verdict, self._request))
            if capture := self._reporter.capture:
                keys = self._settings.keys + offered_keys(self._delivery.client.headers)
                capture.save(self._client_api.name, self._request, observation, keys)


def _likely_tokens(body: bytes) -> int:
    return RequestSize.of(body).likely_tokens

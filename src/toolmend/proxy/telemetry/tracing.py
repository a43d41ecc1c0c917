"""Keeps each turn's bodies while it runs, and saves them as a trace when it ends."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from multidict import CIMultiDict

from toolmend.printable import printable
from toolmend.proxy.headers import offered_keys
from toolmend.proxy.settings import Settings
from toolmend.proxy.telemetry.folder import BoundedFolder
from toolmend.proxy.transport.downstream import Downstream
from toolmend.proxy.transport.response import UpstreamResponse
from toolmend.redact import MASK
from toolmend.repair.options import MIB
from toolmend.repair.verdict import Ending
from toolmend.traces.file import (
    NAME_PATTERN,
    TracedAttempt,
    TracedReply,
    TracedRequest,
    TurnTrace,
    body_fields,
    read_trace,
    write_trace,
)
from toolmend.turn.record import Sent, TurnRecord
from toolmend.turn.steps import Send
from toolmend.wire.codec import ApiName

LONGEST_REPLY = 32 * MIB
# A shorter key is a placeholder such as `ollama` or `none`, and a word of the conversation too.
_SHORTEST_KEY = 8
# Any other header may hold a credential, whatever its name.
_HARMLESS_HEADERS = frozenset(
    {"content-type", "content-length", "content-encoding", "transfer-encoding", "connection"}
    | {"accept", "accept-encoding", "user-agent", "anthropic-version", "anthropic-beta"}
    | {"openai-beta", "server", "date", "cache-control", "retry-after"}
)
_Headers = Iterable[tuple[str, str]]


@dataclass(slots=True)
class _KeptBody:
    data: bytearray = field(default_factory=bytearray)
    is_cut: bool = False

    def add(self, piece: bytes) -> None:
        room = LONGEST_REPLY - len(self.data)
        self.data += piece[:room]
        self.is_cut |= len(piece) > room


@dataclass(slots=True)
class _KeptAttempt:
    send: Send
    headers: _Headers
    response: UpstreamResponse | None = None
    reply: _KeptBody = field(default_factory=_KeptBody)


class Recording:
    """One turn's bodies. `as_trace` may run on a thread while they grow."""

    def __init__(
        self, record: TurnRecord, client: Downstream, body: bytes, keys: list[str]
    ) -> None:
        self.record = record
        self._is_last_reply_read = False  # as far as the proxy had any use for it
        self._client, self._body = client, body
        self._keys = sorted((key for key in keys if len(key) >= _SHORTEST_KEY), key=len)[::-1]
        self._attempts: list[_KeptAttempt] = []
        self._reply = _KeptBody()
        self._head: tuple[int | None, _Headers] | None = None  # of that reply, once it is final
        client.listeners.append(self._reply.add)

    @property
    def size(self) -> int:
        attempts = sum(len(a.send.form.body) + len(a.reply.data) for a in self._attempts)
        return len(self._body) + attempts + len(self._reply.data)

    def add_request(self, send: Send, headers: CIMultiDict[str]) -> None:
        self._attempts.append(_KeptAttempt(send, list(headers.items())))

    def add_response(self, response: UpstreamResponse) -> None:
        attempt = self._attempts[-1]
        attempt.response = response
        response.tee(attempt.reply.add)

    def stop(self, *, is_abandoned: bool) -> None:
        """Whatever the client is sent after this is another turn's."""
        self._is_last_reply_read = not is_abandoned
        self._head = self._client.status, self._client.reply_headers
        self._client.listeners.remove(self._reply.add)

    def as_trace(self) -> TurnTrace:
        record, client, kept = self.record, self._client, list(self._attempts)
        sent = {entry.number: entry for _, entry in list(record.entries) if isinstance(entry, Sent)}
        status, headers = self._head or (client.status, client.reply_headers)
        reply = self._traced_reply(status, headers, self._reply, None) if status else None
        return TurnTrace(
            id=record.id,
            started=record.started,
            api=ApiName(record.api),
            model=self._text(record.model),
            request=self._traced_request(client.path, client.headers.items(), self._body),
            attempts=[self._attempt(a, sent[a.send.number], is_last=a is kept[-1]) for a in kept],
            reply=reply,
        )

    def _attempt(self, kept: _KeptAttempt, sent: Sent, *, is_last: bool) -> TracedAttempt:
        form, response, reply = kept.send.form, kept.response, None
        if response:
            is_partial = kept.reply.is_cut or (is_last and not self._is_last_reply_read)
            ending = Ending.CUT if is_partial else response.ending
            headers = response.headers.items()
            reply = self._traced_reply(response.status, headers, kept.reply, ending)
        return TracedAttempt(
            reason=sent.reason,
            api=form.api,
            streamed=form.streamed,
            rewrites=list(form.rewrites),
            tools_in_prompt=form.tools_in_prompt,
            held_to_schema=form.held_to_schema,
            request=self._traced_request(kept.send.url, kept.headers, form.body),
            reply=reply,
        )

    def _traced_request(self, url: str, headers: _Headers, body: bytes) -> TracedRequest:
        # A query may hold a key.
        return TracedRequest(url=self._text(url.partition("?")[0]), **self._masked(headers, body))

    def _traced_reply(
        self, status: int, headers: _Headers, body: _KeptBody, ending: Ending | None
    ) -> TracedReply:
        return TracedReply(
            status=status,
            ending=ending.name.lower() if ending else None,  # type: ignore[arg-type]
            truncated=body.is_cut,
            **self._masked(headers, bytes(body.data)),
        )

    def _masked(self, headers: _Headers, body: bytes) -> dict[str, Any]:
        """Only the keys are masked in a body: with anything else changed, it would not replay."""
        for key in self._keys:
            body = body.replace(key.encode(errors="surrogateescape"), MASK.encode())
        shown = [
            (self._text(name), self._text(value) if name.lower() in _HARMLESS_HEADERS else MASK)
            for name, value in headers
        ]
        return {"headers": shown, **body_fields(body)}

    def _text(self, text: str) -> str:
        for key in self._keys:
            text = text.replace(key, MASK)
        return printable(text)


class Traces:
    def __init__(self, folder: Path, settings: Settings) -> None:
        """Raises StartError."""
        self._folder = BoundedFolder(folder, "trace", NAME_PATTERN, settings.capture_limit)
        self._keys = settings.keys
        self._unsaved: dict[TurnRecord, Recording] = {}  # the writer's thread removes them

    def begin(self, record: TurnRecord, client: Downstream, body: bytes) -> Recording:
        recording = Recording(record, client, body, self._keys + offered_keys(client.headers))
        self._unsaved[record] = recording
        return recording

    def save(self, recording: Recording) -> None:
        record = recording.record
        saving = self._folder.save(
            self.path_of(record), lambda: write_trace(recording.as_trace()), recording.size
        )
        if saving:
            saving.add_done_callback(lambda _: self._unsaved.pop(record))
        else:
            del self._unsaved[record]

    def path_of(self, record: TurnRecord) -> Path:
        return self._folder.path_for(record.began, record.id)

    def read(self, record: TurnRecord) -> TurnTrace:
        """As far as the turn has come. It is for a thread. Raises OSError and BadTrace."""
        if recording := self._unsaved.get(record):
            return recording.as_trace()
        return read_trace(self.path_of(record).read_bytes())

    def close(self) -> None:
        self._folder.close()

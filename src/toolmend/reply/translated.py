"""A reply that is written anew, in another API or in the other of whole and streamed."""

import json
from dataclasses import dataclass

from msgspec.structs import replace

from toolmend.repair.reading.literals import dump_json
from toolmend.repair.verdict import CONTENT
from toolmend.reply.arguments import without_halves
from toolmend.reply.handling import Handling
from toolmend.reply.live import LiveStream
from toolmend.reply.outcome import Flow
from toolmend.reply.shortcut import Shortcut
from toolmend.reply.texts import FieldText, as_bytes, from_bytes
from toolmend.wire.causes import Cause, ServerError
from toolmend.wire.codec import REASONING, Api, Writer
from toolmend.wire.events import Stop, Turn, Usage, WireCall
from toolmend.wire.jsonio import Object, decode_arguments
from toolmend.wire.requests import ClientRequest

_HIGH_SURROGATES = "\ud800\udbff"
UNFINISHED = ServerError(502, Cause.OTHER, "toolmend: the upstream did not finish its reply")
UNREADABLE = ServerError(502, Cause.OTHER, "toolmend: the upstream's reply could not be translated")


def writable(turn: Turn, api: Api) -> Turn:
    """If a client could not read one of the calls, they all become text."""
    if not all(_is_readable(call, api) for call in turn.calls):
        text = "\n".join([turn.text, *map(call_as_text, turn.calls)])
        turn = replace(turn, text=text, calls=(), stop=Stop.ANSWER)
    return replace(
        turn, text=_whole_characters(turn.text), reasoning=_whole_characters(turn.reasoning)
    )


def _is_readable(call: WireCall, api: Api) -> bool:
    decoded = decode_arguments(call.arguments)
    if decoded is None and api.needs_object_arguments:
        return False
    # Half of a surrogate pair, which may be spelt as an escape.
    values = json.dumps(decoded, ensure_ascii=False) if "\\u" in call.arguments else ""
    return None not in map(without_halves, (call.id, call.name, call.arguments, values))


def call_as_text(call: WireCall) -> str:
    members = f'"name": {dump_json(call.name)}, "arguments": {call.arguments}'
    return f"<tool_call>\n{{{members}}}\n</tool_call>"


def _whole_characters(text: str) -> str:
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def translated_error(error: ServerError, api: Api) -> tuple[int, Object]:
    """Its status and body. An overflow takes the form that makes each agent compact."""
    if error.cause is not Cause.CONTEXT_OVERFLOW:
        status = error.status if error.status >= 400 else 502
        return status, api.error(status, error.cause.replace("-", "_"), error.message)
    counts = ""
    if error.prompt_tokens and error.window_tokens:
        counts = f": {error.prompt_tokens} tokens > {error.window_tokens} maximum"
    message = f"prompt is too long{counts} ({error.message})"
    return 400, api.error(400, "context_length_exceeded", message)


def _kind_of(field: FieldText) -> str:
    return CONTENT if field.name == CONTENT else REASONING


@dataclass(slots=True)
class _SentText:
    characters: int = 0
    bytes: int = 0


class TranslatedStream(LiveStream):
    """Sends text as soon as it is safe, and calls once the reply has ended."""

    def __init__(
        self, api: Api, request: ClientRequest, handling: Handling, client: Api, writer: Writer
    ) -> None:
        super().__init__(api, request, handling)
        self._client = client
        self._writer = writer
        self._sent: dict[FieldText, _SentText] = {}
        self._replacement: Turn | None = None
        self._has_ended = False

    @property
    def is_holding(self) -> bool:
        if self._has_ended:
            return False
        has_unsent = any(field.scanner.length > field.safe for field in self._fields.values())
        has_calls = any(choice.structured for choice in self.repairer.choices.values())
        return has_unsent or has_calls or self.is_paused

    @property
    def _fields(self) -> dict[str, FieldText]:
        """Those of the first choice, whatever its number, once there is one."""
        return self.repairer.first_choice().fields if self.repairer.choices else {}

    def feed(self, chunk: bytes) -> bytes:
        if out := self.at_once(chunk):
            return out
        self._read(chunk)
        out = self.drain()
        if self._pattern and self._is_all_sent(self._pattern.field):
            self._enter_shortcut()
        return out

    def at_once(self, chunk: bytes) -> bytes | None:
        if self._shortcut and (text := self._shortcut.take(chunk)):
            return self._writer.text(_kind_of(self._shortcut.field), text)
        return None

    def keep_alive(self) -> bytes:
        return self._writer.begin() + self._writer.keep_alive()

    def replace(self, turn: Turn, total: Usage | None) -> bytes:
        self._replacement = replace(turn, usage=total)
        return super().replace(turn, total)

    def drain(self) -> bytes:
        if self._has_ended or self.is_paused:
            return b""
        if self.gave_up or any(field.overflowed for field in self._fields.values()):
            return self._fail(UNREADABLE)
        out = (self._writer.begin() if self._has_data else b"") + self._texts()
        return out + self._ending() if self._has_read_all else out

    @property
    def _has_read_all(self) -> bool:
        return self.is_over or self.repairer.is_closed or self.repairer.error is not None

    def _is_all_sent(self, field: FieldText) -> bool:
        sent = self._sent.get(field)
        is_level = sent is not None and sent.characters == field.scanner.length
        return is_level and not (self._has_ended or self.is_holding)

    def _catch_up(self, shortcut: Shortcut) -> None:
        super()._catch_up(shortcut)
        field = shortcut.field
        self._sent[field] = _SentText(field.scanner.length, len(field.written))

    def _texts(self) -> bytes:
        fields = self._fields
        # Some servers send the same reasoning under two names.
        reasoning = next((field for name, field in fields.items() if name != CONTENT), None)
        out = b""
        for field in (reasoning, fields.get(CONTENT)):
            if field and (text := self._unsent(field)):
                out += self._writer.text(_kind_of(field), text)
                self.has_sent = True
        return out

    def _unsent(self, field: FieldText) -> str:
        sent = self._sent.setdefault(field, _SentText())
        if min(field.safe, field.scanner.length) <= sent.characters:
            return ""
        text = from_bytes(field.written[sent.bytes :])[: field.safe - sent.characters]
        if _HIGH_SURROGATES[0] <= text[-1] <= _HIGH_SURROGATES[1] and not self._has_read_all:
            text = text[:-1]  # until its other half comes
        kept = field.kept_from(text, sent.characters)
        if not sent.characters and not kept.strip():
            return ""  # a block of nothing but space makes some clients fail
        sent.characters += len(text)
        sent.bytes += len(as_bytes(text))
        return _whole_characters(kept)

    def _ending(self) -> bytes:
        outcome = self.repairer.outcome()
        if self._replacement is None and outcome.has_failed:
            if outcome.flow is Flow.BROKEN:  # the client's connection is broken likewise
                self._has_ended = True
                return b""
            return self._fail(outcome.error or UNFINISHED)
        turn = replace(self._replacement or outcome.turn(), reasoning="", text="")
        if self.repairer.estimate and not (self._replacement and self._replacement.usage):
            turn = replace(turn, usage=self.repairer.estimate)
        if self._replacement:
            turn = replace(turn, text=outcome.choice.finale(None).text)
        self._has_ended = self.has_sent = True
        return self._writer.stream(writable(turn, self._client))

    def _fail(self, error: ServerError) -> bytes:
        self._has_ended = True
        return self._writer.begin() + self._writer.error(translated_error(error, self._client)[1])

"""Anthropic Messages."""

import json
from itertools import groupby, takewhile

from toolmend.check.apis.dialect import Dialect, texts_of
from toolmend.check.apis.reply import ReceivedCall, Reply, StrictReader, token_count
from toolmend.check.http.events import TimedEvent
from toolmend.check.judging.strict_json import Json

# The API requires a limit. This one holds the longest probe, and fits a small context.
DEFAULT_MAX_TOKENS = 4096

_FINISH_WORDS = {"stop": "end_turn", "tool_calls": "tool_use", "length": "max_tokens"}
_FINISHES = {word: finish for finish, word in _FINISH_WORDS.items()} | {
    "stop_sequence": "stop",
    "model_context_window_exceeded": "length",
}
_CHOICES = {"auto": "auto", "required": "any", "none": "none"}
# `input_tokens` leaves the cached ones out.
_PROMPT_COUNTS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
# Each kind of delta: the kind of block that it belongs to, and its field.
_DELTAS = {
    "text_delta": ("text", "text"),
    "thinking_delta": ("thinking", "thinking"),
    "input_json_delta": ("tool_use", "partial_json"),
}


def _write(fields: Json) -> Json:
    request = dict(fields)
    if "messages" in fields:
        system = list(takewhile(lambda message: message["role"] == "system", fields["messages"]))
        request["messages"] = _write_messages(fields["messages"][len(system) :])
        if system:
            request["system"] = [block for message in system for block in _blocks(message)]
    if "tools" in fields:
        request["tools"] = [_write_tool(tool["function"]) for tool in fields["tools"]]
    if isinstance(choice := fields.get("tool_choice"), dict):
        request["tool_choice"] = {"type": "tool", "name": choice["function"]["name"]}
    elif choice:
        request["tool_choice"] = {"type": _CHOICES[choice]}
    return request


def _write_tool(function: Json) -> Json:
    described = {key: function[key] for key in ("name", "description") if key in function}
    return described | {"input_schema": function["parameters"]}


def _write_messages(messages: list[Json]) -> list[Json]:
    """Results are blocks of a user message, which the user's next words share."""
    written = []
    for role, group in groupby(messages, lambda m: "user" if m["role"] == "tool" else m["role"]):
        blocks = [block for message in group for block in _blocks(message)]
        plain = len(blocks) == 1 and blocks[0].keys() == {"type", "text"}
        written.append({"role": role, "content": blocks[0]["text"] if plain else blocks})
    return written


def _blocks(message: Json) -> list[Json]:
    if message["role"] == "tool":
        result = {"tool_use_id": message["tool_call_id"], "content": message["content"]}
        flags = {"is_error": True} if message.get("is_error") else {}
        return [{"type": "tool_result", **result, **flags}]
    blocks: list[Json] = []
    if reasoning := message.get("reasoning_content"):
        blocks.append({"type": "thinking", "thinking": reasoning, "signature": ""})
    if isinstance(message["content"], list):
        blocks += message["content"]
    else:
        blocks += [{"type": "text", "text": text} for text in texts_of(message)]
    for call in message.get("tool_calls", []):
        name, values = call["function"]["name"], json.loads(call["function"]["arguments"])
        blocks.append({"type": "tool_use", "id": call["id"], "name": name, "input": values})
    return blocks


class ContentBlockReader(StrictReader):
    def __init__(self, reply: Reply) -> None:
        super().__init__(reply)
        reply.finish_words = _FINISH_WORDS
        self._kinds: list[str] = []  # of each block that has started
        self._open: set[int] = set()
        self._calls: dict[int, tuple[ReceivedCall, list[str]]] = {}
        self._prompt_counts: dict[str, int] = {}
        self._started = self._stopped = False

    def _read_whole(self, body: Json) -> None:
        reply = self.reply
        if not isinstance(body.get("content"), list):
            self.unusable("the reply has no `content` list")
            return
        self.check_role(body)
        self._read_usage(body)
        for block in self.objects(body, "content"):
            if block.get("type") == "text":
                reply.content += self.typed(block, "text", str)
            elif block.get("type") == "thinking":
                reply.reasoning += self.typed(block, "thinking", str)
            elif block.get("type") == "tool_use":
                reply.calls.append(self._call(block, self.arguments_object(block, "input")))
        reply.finish = self._finish(body)

    def _read_event(self, event: TimedEvent, what: str) -> None:
        data = self.parse(event.data, what)
        if data is None or (kind := self.typed(data, "type", str)) == "ping":
            return
        if event.name != kind:
            self.breach(f"{what} has no `event:` line that names its type, so clients skip it")
        if self._stopped:
            self.breach("the stream goes on after message_stop")
        elif kind == "message_start":
            if self._started:
                self.breach("the stream has a second message_start")
            message = self.typed(data, "message", dict)
            self.check_role(message)
            self._read_usage(message)
        elif not self._started:
            self.breach("the stream does not begin with message_start")
        self._started = True
        if kind == "content_block_start":
            self._start_block(data, event.at)
        elif kind == "content_block_delta":
            self._read_delta(data, event.at)
        elif kind == "content_block_stop" and (index := self._open_index(data)) is not None:
            self._open.remove(index)
        elif kind == "message_delta":
            if not isinstance(data.get("usage"), dict):
                self.breach("message_delta has no `usage`, without which clients fail")
            self._read_usage(data)
            if finish := self._finish(self.typed(data, "delta", dict)):
                self.streamed_finish(finish)
        self._stopped |= kind == "message_stop"

    def _end_stream(self) -> None:
        for call, pieces in self._calls.values():
            call.arguments = "".join(pieces) or call.arguments
            self.reply.calls.append(call)
        if not self._stopped:
            self.breach("the stream ended without message_stop")
        elif self._open & self._calls.keys():
            self.breach("a call's block has no content_block_stop")
        elif self._open:
            self.warn("a block has no content_block_stop")

    def _start_block(self, data: Json, at: float) -> None:
        index, block = len(self._kinds), self.typed(data, "content_block", dict)
        if type(data.get("index")) is not int or data["index"] != index:
            self.breach(f"block {index} starts under another index, so clients lose or merge it")
        kind = self.typed(block, "type", str)
        self._kinds.append(kind)
        self._open.add(index)
        if kind == "tool_use":
            given = json.dumps(self.typed(block, "input", dict), ensure_ascii=False)
            self._calls[index] = self._call(block, given), []
            self.streamed_output(at)
        elif kind in ("text", "thinking"):
            self._add(index, self.typed(block, kind, str), at)

    def _read_delta(self, data: Json, at: float) -> None:
        delta = self.typed(data, "delta", dict)
        index, kind = self._open_index(data), self.typed(delta, "type", str)
        if index is None or kind not in _DELTAS:
            return
        block_kind, key = _DELTAS[kind]
        if block_kind == self._kinds[index]:
            self._add(index, self.typed(delta, key, str), at)
        else:
            self.breach(f"block {index} gets a {kind}, but is no {block_kind} block")

    def _add(self, index: int, piece: str, at: float) -> None:
        if not piece:
            return
        if index in self._calls:
            self._calls[index][1].append(piece)
            self.streamed_output(at)
        elif self._kinds[index] == "text":
            self.streamed_output(at, content=piece)
        else:
            self.streamed_output(at, reasoning=piece)

    def _open_index(self, data: Json) -> int | None:
        index = data.get("index")
        if type(index) is int and index in self._open:
            return index
        self.breach("an event has the index of no open block")
        return None

    def _call(self, block: Json, arguments: str) -> ReceivedCall:
        call_id, name = self.typed(block, "id", str), self.typed(block, "name", str)
        return ReceivedCall(call_id, "function", name, arguments)

    def _finish(self, holder: Json) -> str | None:
        word: str = self.typed(holder, "stop_reason", str)
        if word in _FINISH_WORDS:
            self.breach(f'the stop reason "{word}" is not one of this API\'s')
        return _FINISHES.get(word, word) or None

    def _read_usage(self, holder: Json) -> None:
        for key in _PROMPT_COUNTS:
            if count := token_count(holder, "usage", key):
                self._prompt_counts[key] = count
        self.reply.prompt_tokens = sum(self._prompt_counts.values()) or None
        if (written := token_count(holder, "usage", "output_tokens")) is not None:
            self.reply.completion_tokens = written


MESSAGES = Dialect(
    "messages",
    "Messages",
    "/messages",
    write=_write,
    reader=ContentBlockReader,
    defaults={"max_tokens": DEFAULT_MAX_TOKENS},
    headers={"anthropic-version": "2023-06-01"},
)

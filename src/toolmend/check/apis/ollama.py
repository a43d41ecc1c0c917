"""Ollama's own API."""

import json

from toolmend.check.apis.dialect import JSON_LINES, Dialect, texts_of
from toolmend.check.apis.reply import ReceivedCall, Reply, StrictReader, token_count
from toolmend.check.http.events import TimedEvent
from toolmend.check.judging.strict_json import Json

_OPTIONS = {"temperature": "temperature", "max_tokens": "num_predict"}


def _write(fields: Json) -> Json:
    request = {key: value for key, value in fields.items() if key not in (*_OPTIONS, "tool_choice")}
    if options := {option: fields[key] for key, option in _OPTIONS.items() if key in fields}:
        given = fields.get("options")
        request["options"] = options | (given if isinstance(given, dict) else {})
    if "messages" in fields:
        calls = (call for message in fields["messages"] for call in message.get("tool_calls", []))
        names = {call["id"]: call["function"]["name"] for call in calls}
        request["messages"] = [_write_message(message, names) for message in fields["messages"]]
    return request


def _write_message(message: Json, names: dict[str, str]) -> Json:
    written: Json = {"role": message["role"], "content": "\n\n".join(texts_of(message))}
    if reasoning := message.get("reasoning_content"):
        written["thinking"] = reasoning
    if call_id := message.get("tool_call_id"):
        written |= {"tool_call_id": call_id, "tool_name": names[call_id]}
    for call in message.get("tool_calls", []):
        function = call["function"] | {"arguments": json.loads(call["function"]["arguments"])}
        written.setdefault("tool_calls", []).append({"id": call["id"], "function": function})
    return written


class OllamaLineReader(StrictReader):
    """A whole reply has the form of a stream's last line."""

    def __init__(self, reply: Reply) -> None:
        super().__init__(reply)
        reply.finish_words = {"tool_calls": "stop"}
        self._done = False

    def _read_whole(self, body: Json) -> None:
        if not isinstance(body.get("message"), dict):
            self.unusable("the reply has no `message`")
            return
        self.reply.content, self.reply.reasoning = self._read_message(body)
        self._read_ending(body)
        if not self._done:
            self.breach("the reply does not say `done: true`")

    def _read_event(self, event: TimedEvent, what: str) -> None:
        if self._done:
            self.breach("the stream goes on after `done: true`")
        elif (line := self.parse(event.data, what)) is not None:
            calls_before = len(self.reply.calls)
            content, reasoning = self._read_message(line)
            if content or reasoning or len(self.reply.calls) > calls_before:
                self.streamed_output(event.at, content, reasoning)
            self._read_ending(line)

    def _end_stream(self) -> None:
        if not self._done:
            self.breach("the stream ended without `done: true`")

    def _read_message(self, line: Json) -> tuple[str, str]:
        """Takes its calls, and returns its text and its reasoning."""
        message, calls = self.typed(line, "message", dict), self.reply.calls
        self.check_role(message)
        for entry in self.objects(message, "tool_calls"):
            function = self.typed(entry, "function", dict)
            # Ids are optional here: a client may match results to calls by their order.
            call_id = self.typed(entry, "id", str) or f"call0000{len(calls)}"
            name = self.typed(function, "name", str)
            arguments = self.arguments_object(function, "arguments")
            calls.append(ReceivedCall(call_id, "function", name, arguments))
        return self.typed(message, "content", str), self.typed(message, "thinking", str)

    def _read_ending(self, line: Json) -> None:
        reply = self.reply
        self._done = self.typed(line, "done", bool)
        if self._done:
            reason = self.typed(line, "done_reason", str)
            reply.finish = "tool_calls" if reason == "stop" and reply.calls else reason or None
            reply.prompt_tokens = token_count(line, "prompt_eval_count")
            reply.completion_tokens = token_count(line, "eval_count")


OLLAMA = Dialect(
    "ollama",
    "Ollama's API",
    "/api/chat",
    write=_write,
    reader=OllamaLineReader,
    models_path="/api/tags",
    stream_type=JSON_LINES,
    streams_by_default=True,
    has_tool_choice=False,
)

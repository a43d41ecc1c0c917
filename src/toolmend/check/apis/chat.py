"""Chat Completions."""

from typing import Any

from toolmend.check.apis.dialect import Dialect
from toolmend.check.apis.reply import ReceivedCall, Reply, StrictReader, token_count
from toolmend.check.http.events import TimedEvent
from toolmend.check.judging.strict_json import Json

DONE = "[DONE]"


class ChatCompletionsReader(StrictReader):
    def __init__(self, reply: Reply) -> None:
        super().__init__(reply)
        self._calls: dict[int, ReceivedCall] = {}
        self._arguments: dict[int, list[str]] = {}
        self._done = False

    def _read_whole(self, body: Json) -> None:
        reply = self.reply
        choices = self._first_choice(body, "the reply")
        message = choices[0].get("message") if choices else None
        if not isinstance(message, dict):
            self.unusable("the reply has no `choices[0].message`")
            return
        reply.content, reply.reasoning = self._texts(message)
        reply.calls = [call for _, call in self._indexed_calls(message)]
        reply.finish = self.typed(choices[0], "finish_reason", str) or None
        if not message.get("role"):
            self.warn("the message has no role, which some clients reject")

    def _read_event(self, event: TimedEvent, what: str) -> None:
        if self._done:
            self.breach(f"the stream goes on after {DONE}")
        elif event.data.strip() == DONE:
            self._done = True
            if not event.terminated:
                self.warn(f"no blank line ends the {DONE} event")
        elif (chunk := self.parse(event.data, what)) is not None:
            for choice in self._first_choice(chunk, what):
                self._read_choice(choice, event.at)

    def _end_stream(self) -> None:
        indexes = sorted(self._calls)
        for index in indexes:
            self._calls[index].arguments = "".join(self._arguments[index])
            self.reply.calls.append(self._calls[index])
        if indexes != list(range(len(indexes))):
            self.breach(f"the stream's call indexes are {indexes}, not counted from 0")
        if not self._done:
            self.breach(f"the stream ended without {DONE}")

    def _first_choice(self, envelope: Json, what: str) -> list[Json]:
        """Takes the usage from a body or a chunk, and returns its entries for the first choice."""
        reply = self.reply
        counts = {
            "prompt_tokens": ("prompt_tokens",),
            "completion_tokens": ("completion_tokens",),
            "reasoning_tokens": ("completion_tokens_details", "reasoning_tokens"),
        }
        for name, keys in counts.items():
            if (count := token_count(envelope, "usage", *keys)) is not None:
                setattr(reply, name, count)
        if isinstance(build := envelope.get("system_fingerprint"), str):
            reply.server_build = build
        choices = envelope.get("choices") or []
        if not isinstance(choices, list) or not all(isinstance(c, dict) for c in choices):
            self.unusable(f"the choices of {what} are not a list of objects")
            return []
        if any(type(choice.get("index", 0)) is not int for choice in choices):
            self.breach(f"{what} has a choice whose index is not an integer")
            return choices
        return [choice for choice in choices if choice.get("index", 0) == 0]

    def _texts(self, message: Json) -> tuple[str, str]:
        self.check_role(message)
        reasoning = message.get("reasoning_content") or message.get("reasoning")
        return self.typed(message, "content", str), reasoning if isinstance(reasoning, str) else ""

    def _indexed_calls(self, message: Json) -> list[tuple[Any, ReceivedCall]]:
        """Each call, or piece of one, with its stream index."""
        calls = []
        for entry in self.objects(message, "tool_calls"):
            function = self.typed(entry, "function", dict)
            call = ReceivedCall(
                self.typed(entry, "id", str),
                self.typed(entry, "type", str),
                self.typed(function, "name", str),
                self.typed(function, "arguments", str),
            )
            calls.append((entry.get("index"), call))
        return calls

    def _read_choice(self, choice: Json, at: float) -> None:
        delta = self.typed(choice, "delta", dict)
        content, reasoning = self._texts(delta)
        pieces = self._indexed_calls(delta)
        for index, piece in pieces:
            self._join(index, piece)
        if content or reasoning or pieces:
            self.streamed_output(at, content, reasoning)
        if finish := self.typed(choice, "finish_reason", str):
            self.streamed_finish(finish)

    def _join(self, index: Any, piece: ReceivedCall) -> None:
        if type(index) is not int:
            self.breach("a streamed call has no integer index")
            index = 0
        call = self._calls.setdefault(index, ReceivedCall())
        arguments = self._arguments.setdefault(index, [])
        if piece.id and piece.id == call.id:
            self.warn("a call's id is repeated in later deltas; some clients join them")
        elif piece.id and call.id and (arguments or piece.name == call.name != ""):
            self.breach(f"two calls share stream index {index}, so clients merge them")
        else:
            call.id += piece.id
        if piece.name and piece.name == call.name:
            self.breach("a call's name is repeated in later deltas; clients join them")
        else:
            call.name += piece.name
        if piece.type and call.type != piece.type:
            call.type += piece.type
        if piece.arguments:
            arguments.append(piece.arguments)


CHAT = Dialect(
    "chat",
    "Chat Completions",
    "/chat/completions",
    write=dict,
    reader=ChatCompletionsReader,
    defaults={"stream_options": {"include_usage": True}},
)

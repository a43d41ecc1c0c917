"""OpenAI Responses.

A stream tells everything two or three times, and clients read different tellings: Codex takes
calls from `response.output_item.done`, the official SDK from the final response, and others from
the deltas. So the three must agree.
"""

import json
from collections import defaultdict

from toolmend.check.apis.dialect import Dialect, texts_of
from toolmend.check.apis.reply import ReceivedCall, Reply, StrictReader, token_count
from toolmend.check.http.events import TimedEvent
from toolmend.check.judging import strict_json
from toolmend.check.judging.strict_json import Json

_FINISH_WORDS = {"stop": "completed", "tool_calls": "completed", "length": "incomplete"}
_CALL_ITEMS = ("function_call", "custom_tool_call")
_REASONING_DELTAS = ("response.reasoning_text.delta", "response.reasoning_summary_text.delta")
_ENDINGS = ("response.completed", "response.incomplete", "response.failed")


def _write(fields: Json) -> Json:
    renamed = {"messages": "input", "max_tokens": "max_output_tokens"}
    request = {renamed.get(key, key): value for key, value in fields.items()}
    if "messages" in fields:
        numbered = enumerate(fields["messages"])
        request["input"] = [
            item for number, message in numbered for item in _items(message, number)
        ]
    if "tools" in fields:
        request["tools"] = [_write_tool(tool) for tool in fields["tools"]]
    if isinstance(choice := fields.get("tool_choice"), dict):
        request["tool_choice"] = {"type": "function", "name": choice["function"]["name"]}
    return request


def _write_tool(tool: Json) -> Json:
    if tool["type"] == "namespace":
        return tool | {"tools": [_write_tool(member) for member in tool["tools"]]}
    if tool["type"] == "function":
        return {"type": "function", "strict": False, **tool["function"]}
    return tool


def _items(message: Json, number: int) -> list[Json]:
    role, texts = message["role"], texts_of(message)
    if role == "tool":
        result = {"call_id": message["tool_call_id"], "output": message["content"]}
        return [{"type": "function_call_output", **result}]
    if role != "assistant":
        parts = [{"type": "input_text", "text": text} for text in texts]
        return [{"type": "message", "role": role, "content": parts}]
    # Some servers take an earlier output only with every field that it came with.
    items: list[Json] = []
    if reasoning := message.get("reasoning_content"):
        parts = [{"type": "reasoning_text", "text": reasoning}]
        items.append({"type": "reasoning", "id": f"rs_{number}", "summary": [], "content": parts})
    if message["content"] is not None:
        part = {"type": "output_text", "text": "".join(texts), "annotations": []}
        head = {"type": "message", "id": f"msg_{number}", "status": "completed"}
        items.append(head | {"role": role, "content": [part]})
    for call in message.get("tool_calls", []):
        head = {"type": "function_call", "id": f"fc_{call['id']}", "status": "completed"}
        items.append(head | {"call_id": call["id"], **call["function"]})
    return items


class OutputItemReader(StrictReader):
    def __init__(self, reply: Reply) -> None:
        super().__init__(reply)
        reply.finish_words = _FINISH_WORDS
        self._added: list[Json] = []  # the items of calls
        self._done: list[Json] = []
        self._argument_deltas: dict[str, list[str]] = defaultdict(list)  # by item id
        self._indexes: list[int | None] = []  # of every added item
        self._final: Json | None = None
        self._started = False

    def _read_whole(self, body: Json) -> None:
        reply = self.reply
        if "output" not in body:
            self.unusable("the reply has no `output`")
            return
        reply.content, reply.reasoning, reply.calls = self._output(body)
        self._read_ending(body)

    def _read_event(self, event: TimedEvent, what: str) -> None:
        if self._final is not None and event.data.strip() == "[DONE]":
            return  # some gateways add it
        if (data := self.parse(event.data, what)) is None:
            return
        kind = self.typed(data, "type", str)
        if not self._started and kind != "response.created":
            self.breach("the stream does not begin with response.created")
        self._started = True
        if self._final is not None:
            self.breach("the stream goes on after its final response")
        elif kind in _ENDINGS:
            self._final = self.typed(data, "response", dict)
            if kind == "response.failed" or self._final.get("error"):
                self.reported(event.data, what)
        elif kind in ("response.output_item.added", "response.output_item.done"):
            self._read_item(data, event.at, done=kind.endswith(".done"))
        elif kind.endswith(".delta") and (piece := self.typed(data, "delta", str)):
            if kind == "response.function_call_arguments.delta":
                self._argument_deltas[self.typed(data, "item_id", str)].append(piece)
            self.streamed_output(
                event.at,
                content=piece if kind == "response.output_text.delta" else "",
                reasoning=piece if kind in _REASONING_DELTAS else "",
            )

    def _read_item(self, data: Json, at: float, *, done: bool) -> None:
        item = self.typed(data, "item", dict)
        if not done:
            self._indexes.append(token_count(data, "output_index"))
        if item.get("type") in _CALL_ITEMS:
            (self._done if done else self._added).append(item)
            if not done:
                self.streamed_output(at)

    def _end_stream(self) -> None:
        reply = self.reply
        reply.calls = [self._call(item) for item in self._done]
        for item, call in zip(self._done, reply.calls, strict=True):
            deltas = self._joined_deltas(item)
            if deltas and not _same_arguments(deltas, call.arguments):
                self.breach("a streamed fragment is missing: a call's deltas differ from its item")
        unfinished = self._added[len(self._done) :]
        for item in unfinished:
            reply.calls.append(self._call(item | {"arguments": self._joined_deltas(item)}))
        if self._final is None:
            self.breach("the stream ended without response.completed")
            return
        self._compare_with_final(self._final)
        self._read_ending(self._final)
        if unfinished and reply.finish != "length":
            self.breach("a call has no response.output_item.done, so Codex does not run it")
        if len(self._added) < len(self._done):
            self.warn("a call has no response.output_item.added, so some clients miss it")
        if self._indexes != list(range(len(self._indexes))):
            self.warn("output_index is missing or reused, which breaks openai's stream helper")

    def _joined_deltas(self, item: Json) -> str:
        # llama.cpp gives the item no id, and its deltas the call's.
        key = self.typed(item, "id", str) or self.typed(item, "call_id", str)
        return "".join(self._argument_deltas[key])

    def _compare_with_final(self, final: Json) -> None:
        reply = self.reply
        content, reasoning, calls = self._output(final)
        if content.strip() != reply.content.strip():
            self.warn("the final response's text differs from the streamed text")
        # vLLM has a leaked call in the final response alone.
        reply.content = max(reply.content, content, key=len)
        reply.reasoning = reply.reasoning or reasoning
        if calls and not reply.calls:
            self.breach("a call is in the final response alone, so Codex does not run it")
            reply.calls = calls
        elif final.get("status") == "incomplete":
            return
        elif len(calls) != len(reply.calls) or not all(
            one.name == other.name and _same_arguments(one.arguments, other.arguments)
            for one, other in zip(calls, reply.calls, strict=True)
        ):
            self.breach("the final response's calls differ from the streamed ones")
        elif [call.id for call in calls] != [call.id for call in reply.calls]:
            self.warn("a call has another call_id in the final response than in the stream")

    def _output(self, response: Json) -> tuple[str, str, list[ReceivedCall]]:
        content = reasoning = ""
        calls = []
        for item in self.objects(response, "output"):
            if item.get("type") == "message":
                self.check_role(item)
                content += self._text(item, "content")
            elif item.get("type") == "reasoning":
                reasoning += self._text(item, "content") or self._text(item, "summary")
            elif item.get("type") in _CALL_ITEMS:
                calls.append(self._call(item))
        return content, reasoning, calls

    def _text(self, item: Json, key: str) -> str:
        return "".join(self.typed(part, "text", str) for part in self.objects(item, key))

    def _call(self, item: Json) -> ReceivedCall:
        if item["type"] == "custom_tool_call":
            arguments = json.dumps({"input": self.typed(item, "input", str)}, ensure_ascii=False)
        else:
            arguments = self.typed(item, "arguments", str)
        call_id, name = self.typed(item, "call_id", str), self.typed(item, "name", str)
        return ReceivedCall(call_id, "function", name, arguments)

    def _read_ending(self, response: Json) -> None:
        reply = self.reply
        usage = response.get("usage")
        reply.prompt_tokens = token_count(usage, "input_tokens")
        reply.completion_tokens = token_count(usage, "output_tokens")
        reply.reasoning_tokens = token_count(usage, "output_tokens_details", "reasoning_tokens")
        counts = reply.prompt_tokens, reply.completion_tokens, token_count(usage, "total_tokens")
        if usage is not None and None in counts:
            self.breach("`usage` lacks one of its three counts, which fails Codex's turn")
        status = self.typed(response, "status", str)
        finishes = {"completed": "tool_calls" if reply.calls else "stop", "incomplete": "length"}
        reply.finish = finishes.get(status, status) or None
        if status and status not in finishes:
            self.breach('the status of the response is neither "completed" nor "incomplete"')


def _same_arguments(one: str, other: str) -> bool:
    """vLLM parses a reply anew for the final response, so the spelling may differ."""
    value = strict_json.parse_leniently(one)
    return one == other or (value is not None and value == strict_json.parse_leniently(other))


RESPONSES = Dialect(
    "responses",
    "Responses",
    "/responses",
    write=_write,
    reader=OutputItemReader,
    defaults={"store": False},
    conversation_key="input",
)

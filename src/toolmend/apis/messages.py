"""Anthropic's Messages API."""

from toolmend.apis.api import Api
from toolmend.apis.hold import PASS, Mark
from toolmend.apis.requests import (
    apply_choice,
    asks_for_json,
    lazy_history,
    read_fields,
    read_tools,
)
from toolmend.apis.single import SingleMessageStream
from toolmend.apis.stream import kept_text
from toolmend.apis.whole import WholeReply
from toolmend.repair.options import Options
from toolmend.repair.request import History, Request
from toolmend.repair.verdict import CONTENT, Call, Ending, Rule
from toolmend.wire.jsonio import Object, Unreadable, as_object, as_text, loads, objects_in, text_of
from toolmend.wire.sse import parse_event

# A block's or delta's key, and the field of the message that it belongs to.
_FIELDS = {"text": CONTENT, "thinking": "thinking"}
_CLEAN_STOPS = (None, "end_turn", "stop_sequence", "tool_use")
_ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    408: "timeout_error",
    413: "request_too_large",
    504: "timeout_error",
}


def read_request(body: bytes) -> Request:
    fields = read_fields(body)
    choice = as_object(fields.tool_choice)
    output_format = fields.output_format or as_object(fields.output_config).get("format")
    request = Request(
        tools=read_tools(fields.tools, _read_tool),
        parallel=not choice.get("disable_parallel_tool_use"),
        wants_json=asks_for_json(output_format),
        streamed=fields.stream is True,
        history=lazy_history(fields.messages, body, _read_history),
    )
    mode = choice.get("type") or fields.tool_choice
    if mode == "tool":
        apply_choice(request, "named", [choice.get("name")])
    else:
        apply_choice(request, "required" if mode == "any" else mode)
    return request


def _read_tool(tool: Object) -> tuple[object, object]:
    schema = tool.get("input_schema")
    return tool.get("name"), schema if isinstance(schema, dict) else None


def _read_history(messages: list[Object]) -> History:
    blocks = [block for message in messages for block in objects_in(message.get("content"))]
    return History(
        [
            text_of(b.get("content"))
            for b in blocks
            if as_text(b.get("type")).endswith("tool_result")
        ],
        [as_text(block.get("id")) for block in blocks if block.get("type") == "tool_use"],
    )


def _ending(stop_reason: object) -> Ending:
    return Ending.CLEAN if stop_reason in _CLEAN_STOPS else Ending.CUT


def _tool_use(call: Call, arguments: Object) -> Object:
    return {"type": "tool_use", "id": call.id, "name": call.name, "input": arguments}


def repair_whole(reply: WholeReply) -> None:
    body = reply.body
    blocks = objects_in(body.get("content"))
    kinds = [as_text(block.get("type")) for block in blocks]
    barred = None
    if "tool_use" in kinds:
        barred = Rule.STRUCTURED
    elif kinds and kinds[-1] not in _FIELDS:
        barred = Rule.NOT_AT_END
    verdict = reply.cut_calls(
        [(_FIELDS[k], block, k) for k, block in zip(kinds, blocks, strict=True) if k in _FIELDS],
        _ending(body.get("stop_reason")),
        barred=barred,
        signed=any(block.get("signature") for block in blocks),
    )
    if verdict.calls:
        kept = [block for block in blocks if block.get("type") != "text" or block.get("text")]
        body["content"] = kept + [_tool_use(call, call.arguments) for call in verdict.calls]
        body |= {"stop_reason": "tool_use", "stop_sequence": None}


class MessagesStream(SingleMessageStream):
    def __init__(self, request: Request, options: Options, *, record: bool = False) -> None:
        super().__init__(request, options, record=record)
        self._blocks = 0
        self._open_block: int | None = None
        self._owes_stop = True

    def keep_alive(self) -> bytes:
        """An empty delta for the block that waits; some clients drop `ping` unseen."""
        try:
            waiting = as_object(loads(parse_event(self.held[0][0])[2]))
        except (Unreadable, IndexError):
            waiting = {}
        delta = as_object(waiting.get("delta"))
        if emptied := dict.fromkeys(delta.keys() & _FIELDS.keys(), ""):
            return self._format(waiting | {"delta": delta | emptied})
        return self._format({"type": "ping"})

    def _read_event(self, kind: str, event: Object) -> list[Mark]:
        if kind == "content_block_delta":
            return self._read_text(as_object(event.get("delta")))
        if kind == "content_block_start":
            block = as_object(event.get("content_block"))
            self._open_block, self._blocks = self._blocks, self._blocks + 1
            if block.get("type") == "tool_use":
                self._message.abandon(Rule.STRUCTURED)
            elif as_text(block.get("type")) not in _FIELDS:
                self._interrupt()
            return [*self._read_text(block), PASS]  # it does more than add text
        if kind == "content_block_stop":
            self._open_block = None
        elif kind == "message_delta":
            if stop_reason := as_object(event.get("delta")).get("stop_reason"):
                return self._end(_ending(stop_reason))
        elif kind == "message_stop":
            self._owes_stop = False
            return self._end(Ending.CLEAN)
        return []

    def _read_text(self, holder: Object) -> list[Mark]:
        marks = [
            self._feed_text(self._message, _FIELDS[key], holder[key]) for key in _text_keys(holder)
        ]
        if holder.get("signature"):
            self._message.abandon_reasoning(Rule.SIGNED)
        return marks

    def _rewrite(self, event: Object, marks: list[Mark]) -> list[Object] | None:
        kind = event.get("type")
        if kind == "message_stop":
            return [*self._ending_events(), event]
        if kind == "message_delta":
            return self._ending_events(event)
        holder = as_object(event.get("delta") or event.get("content_block"))
        keys = _text_keys(holder)
        for key, mark in zip(keys, marks, strict=False):
            holder[key] = kept_text(holder[key], mark)
        return [event] if kind != "content_block_delta" or any(map(holder.get, keys)) else []

    def _ending_events(self, message_delta: Object | None = None) -> list[Object]:
        calls, self._calls = self._calls, ()
        if not calls:
            return [message_delta] if message_delta else []
        events: list[Object] = []
        if self._open_block is not None:
            events.append({"type": "content_block_stop", "index": self._open_block})
        for index, call in enumerate(calls, self._blocks):
            delta = {"type": "input_json_delta", "partial_json": call.arguments_json}
            events += [
                {
                    "type": "content_block_start",
                    "index": index,
                    "content_block": _tool_use(call, {}),
                },
                {"type": "content_block_delta", "index": index, "delta": delta},
                {"type": "content_block_stop", "index": index},
            ]
        # The SDK raises on a `message_delta` without usage.
        last = message_delta or {"type": "message_delta", "usage": {"output_tokens": 0}}
        stop = {"stop_reason": "tool_use", "stop_sequence": None}
        return [*events, last | {"delta": as_object(last.get("delta")) | stop}]

    def _closing(self) -> bytes:
        events = self._ending_events()
        if events and self._owes_stop:
            events.append({"type": "message_stop"})
        return b"".join(map(self._format, events))


def _text_keys(holder: Object) -> list[str]:
    return [key for key in _FIELDS if as_text(holder.get(key))]


def error(status: int, code: str, message: str) -> Object:
    detail = {"type": _ERROR_TYPES.get(status, "api_error"), "message": message}
    return {"type": "error", "error": detail}


MESSAGES = Api("messages", "/messages", read_request, repair_whole, MessagesStream, error)

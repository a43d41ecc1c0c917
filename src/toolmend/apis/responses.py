"""OpenAI's Responses API."""

from toolmend.apis.api import Api, openai_error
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
from toolmend.apis.whole import Part, WholeReply
from toolmend.repair.options import Options
from toolmend.repair.request import History, Request
from toolmend.repair.verdict import CONTENT, Call, Ending, Rule
from toolmend.wire.jsonio import Object, as_object, as_text, objects_in, text_of

_FIELDS = {"output_text": CONTENT, "reasoning_text": "reasoning"}
_DELTAS = {f"response.{part}.delta": field for part, field in _FIELDS.items()}
_DONES = {f"response.{part}.done": field for part, field in _FIELDS.items()}
_ENDS = ("response.completed", "response.incomplete", "response.failed")
_TEXT_ITEMS = ("message", "reasoning")
_CLIENT_CALLS = ("function_call", "custom_tool_call", "local_shell_call")


def read_request(body: bytes) -> Request:
    fields = read_fields(body)
    request = Request(
        tools=read_tools(fields.tools, _read_tool),
        parallel=fields.parallel_tool_calls is not False,
        wants_json=asks_for_json(as_object(fields.text).get("format")),
        token_limit=fields.max_output_tokens if type(fields.max_output_tokens) is int else None,
        streamed=fields.stream is True,
        history=lazy_history(fields.input, body, _read_history),
    )
    choice = fields.tool_choice
    if not isinstance(choice, dict):
        apply_choice(request, choice)
    elif choice.get("type") == "allowed_tools":
        names = [tool.get("name") for tool in objects_in(choice.get("tools"))]
        apply_choice(request, choice.get("mode"), names)
    else:
        apply_choice(request, "named", [choice.get("name")])
    return request


def _read_tool(tool: Object) -> tuple[object, object]:
    if tool.get("type") == "function":
        return tool.get("name"), as_object(tool.get("parameters"))
    return tool.get("name") or tool.get("type"), None


def _read_history(items: list[Object]) -> History:
    return History(
        [text_of(item["output"]) for item in items if "output" in item],
        [as_text(item.get("call_id")) for item in items if item.get("type") in _CLIENT_CALLS],
    )


def _ending(response: Object, request: Request) -> Ending:
    used, limit = as_object(response.get("usage")).get("output_tokens"), request.token_limit
    at_limit = limit is not None and type(used) is int and used >= limit
    items = objects_in(response.get("output"))
    if (
        at_limit
        or response.get("status") not in ("completed", None)
        or response.get("incomplete_details")
        or any(item.get("status") == "incomplete" for item in items)
    ):
        return Ending.CUT
    # llama.cpp says `completed` whatever happened, and has no field in which to say otherwise.
    return Ending.CLEAN if "incomplete_details" in response else Ending.UNCERTAIN


def _parts(holders: list[Object]) -> list[Part]:
    kinds = (as_text(holder.get("type")) for holder in holders)
    return [
        (_FIELDS[kind], holder, "text")
        for kind, holder in zip(kinds, holders, strict=True)
        if kind in _FIELDS and isinstance(holder.get("text"), str)
    ]


def _parts_of_items(items: list[Object]) -> list[Part]:
    return _parts([part for item in items for part in objects_in(item.get("content"))])


def _call_item(call: Call) -> Object:
    return {
        "type": "function_call",
        "id": f"fc_{call.id}",
        "call_id": call.id,
        "name": call.name,
        "arguments": call.arguments_json,
        "status": "completed",
    }


def _add_calls(response: Object, items: list[Object], calls: tuple[Call, ...]) -> None:
    response["output"] = items + [_call_item(call) for call in calls]
    if "output_text" in response:  # a convenience copy that some servers add
        texts = (part["text"] for field, part, _ in _parts_of_items(items) if field == CONTENT)
        response["output_text"] = "".join(texts)


def repair_whole(reply: WholeReply) -> None:
    items = objects_in(reply.body.get("output"))
    barred = None
    if any(item.get("type") in _CLIENT_CALLS for item in items):
        barred = Rule.STRUCTURED
    elif items and items[-1].get("type") not in _TEXT_ITEMS:
        barred = Rule.NOT_AT_END
    verdict = reply.cut_calls(
        _parts_of_items(items),
        _ending(reply.body, reply.request),
        barred=barred,
        signed=any(item.get("encrypted_content") for item in items),
    )
    if verdict.calls:
        _add_calls(reply.body, [item for item in items if not _is_emptied(item)], verdict.calls)


def _is_emptied(item: Object) -> bool:
    parts = objects_in(item.get("content"))
    return item.get("type") == "message" and all(part.get("text") == "" for part in parts)


class ResponsesStream(SingleMessageStream):
    def __init__(self, request: Request, options: Options, *, record: bool = False) -> None:
        super().__init__(request, options, record=record)
        self._response: Object = {"object": "response", "status": "in_progress", "output": []}
        self._items = 0
        self._done_up_to = dict.fromkeys(_FIELDS.values(), 0)
        self._numbered_from = 0  # what the server adds to an event's place to get its number
        self._next_number: int | None = None

    def keep_alive(self) -> bytes:
        # Repeating the last number leaves the server's own events as they are.
        number = max(self._numbered_from + self._released - 1, 0)
        event = {"type": "response.in_progress", "response": self._response}
        return self._format(event | {"sequence_number": number})

    def _read_event(self, kind: str, event: Object) -> list[Mark]:
        if type(number := event.get("sequence_number")) is int and not self.held:
            self._numbered_from = number - self._arrived
        if kind in _DELTAS:
            text = as_text(event.get("delta"))
            return [self._feed_text(self._message, _DELTAS[kind], text)] if text else []
        if kind in ("response.created", "response.in_progress"):
            self._response = as_object(event.get("response")) or self._response
        elif kind in ("response.output_item.added", "response.output_item.done"):
            self._read_item(as_object(event.get("item")), is_new=kind.endswith("added"))
        elif kind in _ENDS:
            return self._read_end(kind, as_object(event.get("response")))
        elif kind in _DONES:
            self._read_done(_DONES[kind], as_text(event.get("text")))
        return self._marks_ending_now(_repeated_parts(kind, event))

    def _read_item(self, item: Object, *, is_new: bool) -> None:
        self._items += is_new
        if item.get("type") in _CLIENT_CALLS:
            self._message.abandon(Rule.STRUCTURED)
        elif item.get("encrypted_content"):
            self._message.abandon_reasoning(Rule.SIGNED)
        elif is_new and item.get("type") not in _TEXT_ITEMS:
            self._interrupt()

    def _read_done(self, field: str, text: str) -> None:
        if self._length(field) == self._done_up_to[field] and text:
            self._message.feed(field, text)  # the server sent no deltas for it
        self._done_up_to[field] = self._length(field)

    def _read_end(self, kind: str, response: Object) -> list[Mark]:
        parts = _parts_of_items(objects_in(response.get("output")))
        for field in _FIELDS.values():
            repeated = sum(len(part["text"]) for name, part, _ in parts if name == field)
            if repeated and repeated != self._length(field):
                self._lose_track()  # it is not the text that was streamed
        ending = _ending(response, self.request) if kind == _ENDS[0] else Ending.CUT
        super()._end(ending)
        self._edit_all = bool(self._calls)
        return self._marks_ending_now(parts)

    def _end(self, ending: Ending) -> list[Mark]:
        # Clients take the result from `response.completed`; without it there is none to repair.
        return super()._end(Ending.CUT)

    def _length(self, field: str) -> int:
        scanner = self._message.scanners.get(field)
        return scanner.length if scanner else 0

    def _marks_ending_now(self, parts: list[Part]) -> list[Mark]:
        """Marks for parts that repeat the most recent text of their fields."""
        ends = {field: self._length(field) for field in _FIELDS.values()}
        marks: list[Mark] = []
        for field, part, _ in reversed(parts):
            start = ends[field] - len(part["text"])
            scanner = self._message.scanners.get(field)
            marks.append((scanner, start, ends[field]) if scanner and start >= 0 else PASS)
            ends[field] = start
        return marks[::-1]

    def _rewrite(self, event: Object, marks: list[Mark]) -> list[Object] | None:
        kind, events = as_text(event.get("type")), [event]
        is_cut = kind == _ENDS[0] or any(end > gate.cut for gate, _, end in marks)
        if self._next_number is None and not is_cut:
            return None
        if kind in _DELTAS and marks:
            event["delta"] = kept_text(event["delta"], marks[0])
            events = events if event["delta"] else []
        for (_, part, key), mark in zip(_repeated_parts(kind, event), marks, strict=False):
            part[key] = kept_text(part[key], mark)
        if kind == _ENDS[0] and self._calls:
            response = event["response"] = as_object(event.get("response"))
            items = objects_in(response.get("output"))
            events = [*self._call_events(max(self._items, len(items))), event]
            _add_calls(response, items, self._calls)
            self._calls = ()
        return self._renumbered(events, event)

    def _call_events(self, first_index: int) -> list[Object]:
        events: list[Object] = []
        for index, item in enumerate(map(_call_item, self._calls), first_index):
            place = {"output_index": index}
            of_item = place | {"item_id": item["id"]}
            started = item | {"arguments": "", "status": "in_progress"}
            done = {"name": item["name"], "arguments": item["arguments"]}
            events += [
                {"type": "response.output_item.added", **place, "item": started},
                {
                    "type": "response.function_call_arguments.delta",
                    **of_item,
                    "delta": item["arguments"],
                },
                {"type": "response.function_call_arguments.done", **of_item, **done},
                {"type": "response.output_item.done", **place, "item": item},
            ]
        return events

    def _renumbered(self, events: list[Object], original: Object) -> list[Object]:
        if self._next_number is None:
            self._next_number = self._numbered_from + self._released
        for event in events:
            if event is not original or "sequence_number" in event:
                event["sequence_number"] = self._next_number
            self._next_number += 1
        return events

    def _closing(self) -> bytes:
        return b""


def _repeated_parts(kind: str, event: Object) -> list[Part]:
    """The four places that repeat text which the deltas carried."""
    if kind in _DONES:
        return [(_DONES[kind], event, "text")] if isinstance(event.get("text"), str) else []
    if kind in ("response.content_part.done", "response.reasoning_part.done"):
        return _parts([as_object(event.get("part"))])
    if kind == "response.output_item.done":
        return _parts_of_items([as_object(event.get("item"))])
    if kind in _ENDS:
        return _parts_of_items(objects_in(as_object(event.get("response")).get("output")))
    return []


RESPONSES = Api(
    "responses", "/responses", read_request, repair_whole, ResponsesStream, openai_error
)

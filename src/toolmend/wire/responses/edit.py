"""Edit Responses replies in place."""

from dataclasses import dataclass, field
from functools import cached_property

from toolmend.repair.verdict import CONTENT
from toolmend.wire.codec import REASONING, Editor, of_type, usage_in, value_at
from toolmend.wire.edits import CutText, DropCall, Edit, Finale, SetCall
from toolmend.wire.events import Stop
from toolmend.wire.framing import NAMED_EVENTS
from toolmend.wire.jsonio import Object, as_object, as_text, loads, objects_in
from toolmend.wire.requests import DeclaredTools
from toolmend.wire.responses.encode import finished, progress_frame, response_frame
from toolmend.wire.responses.items import (
    FUNCTION_CALL,
    ITEM_ADDED,
    ITEM_DONE,
    call_item,
    is_client_call,
    item_frames,
    name_fields,
    text_end,
    text_item,
)

_FIELDS = {"reasoning": REASONING, "message": CONTENT}  # by an item's type


@dataclass(slots=True)
class StreamedItem:
    kind: str
    id: str
    is_done: bool = False


@dataclass(slots=True)
class ResponsesSeen:
    """What the decoder notes for the editor."""

    opening_frame: bytes = b"{}"
    items: list[StreamedItem] = field(default_factory=list)


class ResponsesEditor(Editor):
    def __init__(self, seen: ResponsesSeen, tools: DeclaredTools) -> None:
        self._seen = seen
        self._tools = tools
        self._next_number = 0
        self._dropped: list[int] = []  # the server's indexes
        self._rewritten: dict[int, Object] = {}  # calls that became another kind of item

    def edit_frame(self, frame: Object, edits: list[Edit], number: int) -> list[Object]:
        if not self.edits_all:
            self.edits_all, self._next_number = True, _number_of(frame, number)
        is_numbered = "sequence_number" in frame
        frames = self._edited(frame, edits)
        self._number(frames)
        if not is_numbered:
            frame.pop("sequence_number", None)
        return frames

    def added_frames(self, edits: list[Edit], number: int) -> bytes:
        if not self.edits_all:
            self._next_number = number
        frames = []
        for finale in of_type(edits, Finale):
            items = self._items_as_sent(finale)
            for index, (item, streamed) in enumerate(items):
                frames += [] if streamed.is_done else text_end(item, index)
            response = finished(
                self._response, [item for item, _ in items], Stop.ANSWER, usage_in(edits)
            )
            frames += [*self._add(response, finale), response_frame(response)]
        self._number(frames)
        return NAMED_EVENTS.join(frames)

    def edit_body(self, body: Object, edits: list[Edit]) -> None:
        self._edit_output(body, body, edits)
        for finale in of_type(edits, Finale):
            body["output"] = [item for item in objects_in(body["output"]) if not _is_emptied(item)]
            self._add(body, finale)

    def keep_alive(self, waiting: Object, number: int) -> Object:
        following = self._next_number if self.edits_all else _number_of(waiting, number)
        return progress_frame(self._response, following)

    @cached_property
    def _response(self) -> Object:
        given = as_object(loads(self._seen.opening_frame).get("response"))
        return given or {"object": "response", "status": "in_progress", "output": []}

    def _number(self, frames: list[Object]) -> None:
        for frame in frames:
            frame["sequence_number"] = self._next_number
            self._next_number += 1

    def _edited(self, frame: Object, edits: list[Edit]) -> list[Object]:
        kind, index = as_text(frame.get("type")), frame.get("output_index")
        if isinstance(response := frame.get("response"), dict):
            return [*self._edit_last(frame, response, edits), frame]
        if any(of_type(edits, DropCall)):
            if kind == ITEM_ADDED:
                self._dropped.append(index if type(index) is int else len(self._seen.items))
            return []
        if type(index) is int:
            frame["output_index"] = index - sum(dropped < index for dropped in self._dropped)
        for edit in of_type(edits, SetCall):
            return self._call_frames(frame, kind, edit)
        return [] if any(of_type(edits, CutText)) and frame.get("delta") == "" else [frame]

    def _call_frames(self, frame: Object, kind: str, edit: SetCall) -> list[Object]:
        if edit.is_first and (item := call_item(edit.call(), self._tools))["type"] != FUNCTION_CALL:
            self._rewritten[edit.index] = item
            return item_frames(item, frame.get("output_index", len(self._seen.items) - 1))
        if edit.index in self._rewritten:
            return []
        item = as_object(frame.get("item"))
        place = {"item_id": frame.get("item_id") or item.get("id") or item.get("call_id")}
        place |= {"output_index": frame["output_index"]} if "output_index" in frame else {}
        delta = {"type": "response.function_call_arguments.delta", **place, "delta": edit.arguments}
        added = [delta] if edit.arguments else []
        if kind.endswith(".delta"):
            return [frame] if edit.arguments is None else added
        self._set_call(item or frame, edit)
        if kind == ITEM_ADDED:
            item |= {"arguments": ""} if edit.arguments is not None else {}
            return [frame, *added]
        return [frame] if kind == ITEM_DONE and edit.is_first else [*added, frame]

    def _set_call(self, holder: Object, edit: SetCall) -> None:
        """`holder` is an item, or the frame that repeats its arguments."""
        call = edit.call()
        if edit.has_new_arguments or isinstance(holder.get("arguments"), dict):
            holder["arguments"] = call.arguments
        names = name_fields(call.name, self._tools)
        if holder.get("type") == FUNCTION_CALL:
            holder.pop("namespace", None)
            holder |= names | {"call_id": call.id}
        elif "name" in holder:
            holder["name"] = names["name"]

    def _edit_output(self, root: Object, response: Object, edits: list[Edit]) -> None:
        for edit in of_type(edits, SetCall):
            item = self._rewritten.get(edit.index) or call_item(edit.call(), self._tools)
            if item["type"] == FUNCTION_CALL:
                given = value_at(root, edit.place)
                self._set_call(given, edit)
                given |= self._streamed_id(edit.index)
            else:
                response["output"][edit.place[-1]] = item
        for dropped in reversed(list(of_type(edits, DropCall))):
            del response["output"][dropped.place[-1]]

    def _edit_last(self, frame: Object, response: Object, edits: list[Edit]) -> list[Object]:
        self._edit_output(frame, response, edits)
        frames: list[Object] = []
        for finale in of_type(edits, Finale):
            output = response["output"] = objects_in(response.get("output"))
            frames += self._unstreamed(output)
            # vLLM parses the text anew for this frame, and may not find the calls that it streamed.
            listed = sum(map(is_client_call, output))
            for index, call in enumerate(finale.earlier_calls[listed:], listed):
                item = call_item(call, self._tools) | self._streamed_id(index)
                output.append(self._rewritten.get(index, item))
            frames += self._add(response, finale)
        return frames

    def _streamed_id(self, index: int) -> Object:
        """The SDK raises if a call that it knows has another item id in the last frame."""
        sent = (item for n, item in enumerate(self._seen.items) if n not in self._dropped)
        ids = [item.id for item in sent if item.kind == FUNCTION_CALL]
        return {"id": ids[index]} if index < len(ids) and ids[index] else {}

    def _unstreamed(self, output: list[Object]) -> list[Object]:
        """Frames for a message that only the last frame has. If it is empty now, it goes."""
        if any(streamed.kind == "message" for streamed in self._seen.items):
            return []
        output[:] = [item for item in output if not _is_emptied(item)]
        frames = []
        for index, item in enumerate(output):
            if item.get("type") == "message" and index >= self._sent_items:
                item |= text_item(CONTENT, _answer_in(item), as_text(item.get("id")))
                frames += item_frames(item, index)
        return frames

    @property
    def _sent_items(self) -> int:
        return len(self._seen.items) - len(self._dropped)

    def _add(self, response: Object, finale: Finale) -> list[Object]:
        """Add the finale's items to the response, and return their frames."""
        items = [text_item(CONTENT, finale.text)] if finale.text else []
        items += [call_item(call, self._tools) for call in finale.calls]
        first = max(self._sent_items, len(response["output"]))
        response["output"] += items
        if "output_text" in response:  # a convenience copy that some servers add
            response["output_text"] = "".join(map(_answer_in, response["output"]))
        return [f for index, item in enumerate(items, first) for f in item_frames(item, index)]

    def _items_as_sent(self, finale: Finale) -> list[tuple[Object, StreamedItem]]:
        """The text items of a stream that failed, which no last frame lists."""
        texts = {kind: finale.sent_text(field) for kind, field in _FIELDS.items()}
        return [
            (text_item(_FIELDS[streamed.kind], texts.pop(streamed.kind, ""), streamed.id), streamed)
            for streamed in self._seen.items
            if streamed.kind in _FIELDS
        ]


def _number_of(frame: Object, position: int) -> int:
    number = frame.get("sequence_number")
    return number if type(number) is int else position


def _answer_in(item: Object) -> str:
    parts = objects_in(item.get("content")) if item.get("type") == "message" else []
    return "".join(as_text(part.get("text")) for part in parts)


def _is_emptied(item: Object) -> bool:
    parts = objects_in(item.get("content"))
    return item.get("type") == "message" and all(part.get("text") == "" for part in parts)

"""Edit Messages replies in place."""

from dataclasses import dataclass, field

from toolmend.repair.verdict import CONTENT
from toolmend.wire.codec import Editor, of_type, usage_in, value_at
from toolmend.wire.edits import Close, CutText, DropCall, DropEnd, Edit, Finale, SetCall
from toolmend.wire.events import Stop
from toolmend.wire.framing import NAMED_EVENTS
from toolmend.wire.jsonio import Object, as_count, as_object, exact_arguments, objects_in
from toolmend.wire.messages.encode import (
    TEXT_FIELDS,
    arguments_delta,
    block_start,
    block_stop,
    call_block,
    call_frames,
    message_delta,
    stop_fields,
    text_block,
    text_delta,
)


@dataclass(slots=True)
class MessagesSeen:
    """What the decoder notes for the editor."""

    blocks: int = 0
    open_blocks: list[int] = field(default_factory=list)


class MessagesEditor(Editor):
    def __init__(self, seen: MessagesSeen) -> None:
        self._seen = seen
        self._dropped: set[int] = set()  # the server's indexes

    def edit_frame(self, frame: Object, edits: list[Edit], number: int) -> list[Object]:
        if any(of_type(edits, DropCall)):
            self._dropped.add(as_count(frame.get("index")))
            self.edits_all = True
            return []
        if "index" in frame:
            frame["index"] = self._index(as_count(frame["index"]))
        for edit in of_type(edits, SetCall):
            return _call_frames(frame, edit)
        delta = as_object(frame.get("delta"))
        if any(of_type(edits, DropEnd)):
            delta |= stop_fields(Stop.CALLS)
        for finale in of_type(edits, Finale):
            delta |= stop_fields(_stop(finale))
            return [*self._additions(finale), frame]
        is_emptied = delta and any(of_type(edits, CutText)) and not any(map(delta.get, TEXT_FIELDS))
        return [] if is_emptied else [frame]

    def added_frames(self, edits: list[Edit], number: int) -> bytes:
        frames = []
        for finale in of_type(edits, Finale):
            frames += [*self._additions(finale), message_delta(_stop(finale), usage_in(edits))]
        return NAMED_EVENTS.join(frames + [{"type": "message_stop"} for _ in of_type(edits, Close)])

    def edit_body(self, body: Object, edits: list[Edit]) -> None:
        for edit in of_type(edits, SetCall):
            block = value_at(body, edit.place)
            block |= {"id": edit.id, "name": edit.name}
            if (arguments := exact_arguments(edit.call().arguments)) is not None:
                block["input"] = arguments
        for dropped in reversed(list(of_type(edits, DropCall))):
            del body["content"][dropped.place[-1]]
        for finale in of_type(edits, Finale):
            blocks = objects_in(body["content"])
            kept = [block for block in blocks if block.get("type") != "text" or block.get("text")]
            body["content"] = kept + list(map(call_block, finale.calls))
            body |= stop_fields(_stop(finale))

    def keep_alive(self, waiting: Object, number: int) -> Object:
        """An empty delta for the block that waits, since some clients drop `ping` unseen."""
        delta = as_object(waiting.get("delta"))
        if emptied := dict.fromkeys(delta.keys() & TEXT_FIELDS.keys(), ""):
            index = self._index(as_count(waiting.get("index")))
            return waiting | {"index": index, "delta": delta | emptied}
        return {"type": "ping"}

    def _index(self, given: int) -> int:
        """An index is a position in a list, so a dropped block must leave no gap."""
        return given - sum(dropped < given for dropped in self._dropped)

    def _additions(self, finale: Finale) -> list[Object]:
        still_open = (index for index in self._seen.open_blocks if index not in self._dropped)
        frames = [block_stop(self._index(index)) for index in still_open]
        index = self._seen.blocks - len(self._dropped)
        if finale.text:
            start = block_start(index, text_block(CONTENT, ""))
            frames += [start, text_delta(index, CONTENT, finale.text), block_stop(index)]
            index += 1
        return frames + call_frames(finale.calls, index)


def _stop(finale: Finale) -> Stop:
    return Stop.CALLS if finale.ends_with_calls else Stop.ANSWER


def _call_frames(frame: Object, edit: SetCall) -> list[Object]:
    arguments = edit.arguments
    if edit.is_first:
        block = frame["content_block"]
        block |= {"id": edit.id, "name": edit.name}
        if arguments is None and isinstance(block.get("input"), str):
            arguments = block["input"]
        if arguments is not None:
            block["input"] = {}
    added = [arguments_delta(as_count(frame.get("index")), arguments)] if arguments else []
    if edit.is_first:
        return [frame, *added]
    if frame.get("type") == "content_block_stop":
        return [*added, frame]
    return [frame] if arguments is None else added

"""Edit Ollama's replies in place."""

from toolmend.repair.verdict import CONTENT
from toolmend.wire.codec import Editor, of_type, usage_in, value_at
from toolmend.wire.edits import DropCall, Edit, Finale, SetCall
from toolmend.wire.events import Stop
from toolmend.wire.framing import LINES
from toolmend.wire.jsonio import Object, as_object, as_text, exact_arguments
from toolmend.wire.ollama.encode import calls_json, last_line, line


class OllamaEditor(Editor):
    def __init__(self, model: str) -> None:
        self._model = model

    def edit_frame(self, frame: Object, edits: list[Edit], number: int) -> list[Object]:
        _edit_calls(frame, edits)
        self._model = as_text(frame.get("model")) or self._model
        message = as_object(frame.get("message"))
        has_more = any(value for key, value in message.items() if key != "role")
        for finale in of_type(edits, Finale):
            # Some clients read no calls from the last line, and its own text must come first.
            before = [line(self._model, message)] if has_more else []
            frame["message"] = {"role": "assistant", CONTENT: ""}
            return [*before, *self._additions(finale), frame]
        return [frame] if has_more or frame.get("done") or frame.get("logprobs") else []

    def added_frames(self, edits: list[Edit], number: int) -> bytes:
        last = last_line(self._model, {}, Stop.ANSWER, usage_in(edits))
        return b"".join(LINES.join([*self._additions(f), last]) for f in of_type(edits, Finale))

    def edit_body(self, body: Object, edits: list[Edit]) -> None:
        _edit_calls(body, edits)
        for finale in of_type(edits, Finale):
            if finale.calls:
                body["message"]["tool_calls"] = calls_json(finale.calls)

    def keep_alive(self, waiting: Object, number: int) -> Object:
        return line(as_text(waiting.get("model")) or self._model, {})

    def _additions(self, finale: Finale) -> list[Object]:
        calls = calls_json(finale.calls, len(finale.earlier_calls))
        said: Object = {CONTENT: finale.text, "tool_calls": calls}
        return [line(self._model, {key: value}) for key, value in said.items() if value]


def _edit_calls(frame: Object, edits: list[Edit]) -> None:
    for edit in of_type(edits, SetCall):
        call = value_at(frame, edit.place)
        function = call["function"]
        function["name"] = edit.name
        if (arguments := exact_arguments(edit.call().arguments)) is not None:
            function["arguments"] = arguments
        if "id" in call:
            call["id"] = edit.id
        if "index" in function:
            function["index"] = edit.index
    for dropped in reversed(list(of_type(edits, DropCall))):
        del frame["message"]["tool_calls"][dropped.place[-1]]

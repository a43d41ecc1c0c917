"""Replies of any blocks on any API, written by hand, so that they share no code with the proxy.

A block is ("text", text), ("thought", text), ("call", id, name, arguments) or ("other",).
"""

import json

from tests.support.samples import cut
from tests.support.wire import DONE, Chat, Messages, Ollama, Responses, call_delta, encode, typed

PROMPT_TOKENS = 11


def call(name="tide", arguments='{"port": "Oban"}', call_id="given"):
    return ("call", call_id, name, arguments)


def whole(wire, blocks, tokens=7, cut_off=False):
    return _BUILDERS[wire](blocks, tokens, cut_off).whole()


def frames(wire, blocks, tokens=7, cut_off=False, size=6):
    return _BUILDERS[wire](blocks, tokens, cut_off).frames(size)


def _of(blocks, kind):
    return [block for block in blocks if block[0] == kind]


def _joined(blocks, kind):
    return "".join(block[1] for block in _of(blocks, kind))


class _Builder:
    def __init__(self, blocks, tokens, cut_off):
        self.blocks, self.tokens, self.cut_off = blocks, tokens, cut_off
        self.has_calls = bool(_of(blocks, "call"))


class _Chat(_Builder):
    def _finish(self):
        return "length" if self.cut_off else "tool_calls" if self.has_calls else "stop"

    def _usage(self):
        total = PROMPT_TOKENS + self.tokens
        counts = {"completion_tokens": self.tokens, "total_tokens": total}
        return {"prompt_tokens": PROMPT_TOKENS} | counts

    def whole(self):
        blocks = self.blocks
        message = {"role": "assistant", "content": _joined(blocks, "text")}
        if _of(blocks, "other"):
            parts = {"text": lambda b: {"type": "text", "text": b[1]}, "other": lambda b: {}}
            message["content"] = [parts[block[0]](block) for block in blocks if block[0] in parts]
        if thought := _joined(blocks, "thought"):
            message["reasoning_content"] = thought
        if self.has_calls:
            deltas = (call_delta(None, *block[1:]) for block in _of(blocks, "call"))
            message["tool_calls"] = [delta["tool_calls"][0] for delta in deltas]
        return encode(json.loads(Chat.message(message, self._finish())) | {"usage": self._usage()})

    def frames(self, size):
        deltas, calls = [{"role": "assistant"}], 0
        for kind, *fields in self.blocks:
            if kind == "call":
                deltas.append(call_delta(calls, fields[0], fields[1], ""))
                deltas += [call_delta(calls, arguments=piece) for piece in cut(fields[2], size)]
                calls += 1
            elif kind == "other":
                deltas.append({"content": [{}]})
            else:
                key = "content" if kind == "text" else "reasoning_content"
                deltas += [{key: piece} for piece in cut(fields[0], size)]
        last = [Chat.chunk({}, self._finish()), Chat.chunk({}, choices=[], usage=self._usage())]
        return [*map(Chat.chunk, deltas), *last, DONE]


class _Messages(_Builder):
    def _stop(self):
        return "max_tokens" if self.cut_off else "tool_use" if self.has_calls else "end_turn"

    @staticmethod
    def _block(block, is_whole):
        kind, *fields = block
        if kind == "call":
            arguments = json.loads(fields[2]) if is_whole else {}
            return {"type": "tool_use", "id": fields[0], "name": fields[1], "input": arguments}
        if kind == "other":
            return {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}}
        key = "text" if kind == "text" else "thinking"
        return {"type": key, key: fields[0] if is_whole else ""}

    def whole(self):
        usage = {"input_tokens": PROMPT_TOKENS, "output_tokens": self.tokens}
        content = [self._block(block, True) for block in self.blocks]
        ending = {"stop_reason": self._stop(), "usage": usage}
        return encode(Messages.HEAD | {"content": content} | ending)

    def frames(self, size):
        events = Messages.stream([])[:1]
        for index, block in enumerate(self.blocks):
            start = self._block(block, False)
            kind, key = {"call": ("input_json", "partial_json")}.get(block[0], [start["type"]] * 2)
            events.append(typed("content_block_start", index=index, content_block=start))
            for piece in cut(block[-1], size) if block[0] != "other" else []:
                delta = {"type": f"{kind}_delta", key: piece}
                events.append(typed("content_block_delta", index=index, delta=delta))
            events.append(typed("content_block_stop", index=index))
        delta, usage = {"stop_reason": self._stop()}, {"output_tokens": self.tokens}
        return [*events, typed("message_delta", delta=delta, usage=usage), typed("message_stop")]


class _Responses(_Builder):
    @staticmethod
    def _item(index, block):
        kind, *fields = block
        head = {"id": f"item_{index}", "status": "completed"}
        if kind == "call":
            given = dict(zip(("call_id", "name", "arguments"), fields, strict=True))
            return {"type": "function_call"} | head | given
        if kind == "other":
            return {"type": "web_search_call"} | head
        part = "output_text" if kind == "text" else "reasoning_text"
        return Responses._item(part, fields[0]) | head

    def _response(self):
        response = Responses._response("", "", "length" if self.cut_off else "stop")
        response["usage"]["output_tokens"] = self.tokens
        return response | {"output": [self._item(*pair) for pair in enumerate(self.blocks)]}

    def whole(self):
        return encode(self._response())

    def frames(self, size):
        response = self._response()
        events = [("created", {"response": response | {"status": "in_progress", "output": []}})]
        for index, item in enumerate(response["output"]):
            place = {"item_id": item["id"], "output_index": index}
            started, middle = dict(item), []
            if "arguments" in item:
                started["arguments"], kind = "", "function_call_arguments"
                pieces = cut(item["arguments"], size)
                middle += [(f"{kind}.delta", {"delta": piece}) for piece in pieces]
                middle.append((f"{kind}.done", {"arguments": item["arguments"]}))
            elif "content" in item:
                started["content"], (part,) = [], item["content"]
                place["content_index"] = 0
                middle.append(("content_part.added", {"part": part | {"text": ""}}))
                middle += [(f"{part['type']}.delta", {"delta": p}) for p in cut(part["text"], size)]
                middle.append((f"{part['type']}.done", {"text": part["text"]}))
                middle.append(("content_part.done", {"part": part}))
            events.append(("output_item.added", {"output_index": index, "item": started}))
            events += [(kind, place | fields) for kind, fields in middle]
            events.append(("output_item.done", {"output_index": index, "item": item}))
        events.append((response["status"], {"response": response}))
        numbered = enumerate(events)
        return [typed(f"response.{kind}", sequence_number=n, **e) for n, (kind, e) in numbered]


class _Ollama(_Builder):
    def _calls(self):
        return [
            {"id": i, "function": {"index": n, "name": name, "arguments": json.loads(arguments)}}
            for n, (_, i, name, arguments) in enumerate(_of(self.blocks, "call"))
        ]

    def _last(self, said):
        line = json.loads(Ollama.line(said, "length" if self.cut_off else "stop"))
        return encode(line | {"eval_count": self.tokens})

    def whole(self):
        said = {"content": _joined(self.blocks, "text"), "tool_calls": self._calls()}
        return self._last(said | {"thinking": _joined(self.blocks, "thought")})

    def frames(self, size):
        calls, said = iter(self._calls()), []
        for kind, *fields in self.blocks:
            if kind == "call":
                said.append({"tool_calls": [next(calls)]})
            elif kind != "other":
                key = "content" if kind == "text" else "thinking"
                said += [{key: piece} for piece in cut(fields[0], size)]
        return [*map(Ollama.line, said), self._last({}) + b"\n"]


_BUILDERS = {Chat: _Chat, Messages: _Messages, Responses: _Responses, Ollama: _Ollama}

"""Replies as servers send them, and strict readers that assemble them as clients do."""

import json
import re
from dataclasses import dataclass, field
from itertools import dropwhile

USAGE = {"prompt_tokens": 11, "completion_tokens": 7, "total_tokens": 18}
DONE = b"data: [DONE]\n\n"


@dataclass
class Seen:
    text: str = ""
    thought: str = ""
    calls: list = field(default_factory=list)
    ids: list = field(default_factory=list)
    finish: str | None = None
    usage: dict | None = None


def encode(value):
    return json.dumps(value, ensure_ascii=False).encode("utf-8", "backslashreplace")


def typed(kind, **fields):
    return b"event: %b\ndata: %b\n\n" % (kind.encode(), encode({"type": kind, **fields}))


def data_of(body):
    blocks = re.sub(r"\r\n?", "\n", body.decode("utf-8-sig")).split("\n\n")
    assert not blocks[-1].strip(), "the last event is not terminated"
    found = (re.findall(r"^data: ?(.*)", block, re.MULTILINE) for block in blocks)
    return ["\n".join(lines) for lines in found if lines]


def typed_events(body):
    events = [json.loads(data) for data in data_of(body)]
    assert re.findall(r"^event: (\S+)", body.decode(), re.MULTILINE) == [e["type"] for e in events]
    return events


class Chat:
    name, path, called = "chat", "/v1/chat/completions", "tool_calls"
    content_type = "text/event-stream"

    @staticmethod
    def request(chat):
        return chat

    @staticmethod
    def chunk(delta, finish=None, index=0, **more):
        choices = [{"index": index, "delta": delta, "finish_reason": finish}]
        head = {"id": "c1", "object": "chat.completion.chunk", "created": 1, "model": "m"}
        return b"data: %b\n\n" % encode(head | {"choices": choices} | more)

    @classmethod
    def deltas(cls, deltas, finish="stop", done=True):
        events = [cls.chunk(delta) for delta in deltas]
        events += [cls.chunk({}, finish)] if finish else []
        return [*events, cls.chunk({}, choices=[], usage=USAGE), *[DONE] * done]

    @classmethod
    def stream(cls, pieces, thoughts=(), finish="stop"):
        deltas = [{"reasoning_content": p} for p in thoughts] + [{"content": p} for p in pieces]
        return cls.deltas([{"role": "assistant", "content": None}, *deltas], finish)

    @staticmethod
    def message(message, finish="stop"):
        choices = [{"index": 0, "message": message, "finish_reason": finish}]
        head = {"id": "c1", "object": "chat.completion", "created": 1, "model": "m"}
        return encode(head | {"choices": choices, "usage": USAGE})

    @classmethod
    def whole(cls, text, thought="", finish="stop"):
        reasoning = {"reasoning_content": thought} if thought else {}
        return cls.message({"role": "assistant", "content": text} | reasoning, finish)

    @staticmethod
    def _with_calls(seen, calls):
        assert all(call["type"] == "function" for call in calls)
        seen.calls = [
            (c["function"]["name"], json.loads(c["function"]["arguments"])) for c in calls
        ]
        seen.ids = [call["id"] for call in calls]
        return seen

    @classmethod
    def read_whole(cls, body, index=0):
        reply = json.loads(body)
        choice = reply["choices"][index]
        message = choice["message"]
        assert message["role"] == "assistant"
        thought = message.get("reasoning_content") or message.get("reasoning") or ""
        seen = Seen(message.get("content") or "", thought, finish=choice["finish_reason"])
        seen.usage = reply["usage"]
        return cls._with_calls(seen, message.get("tool_calls") or [])

    @classmethod
    def read_stream(cls, body, index=0):
        *data, last = data_of(body)
        assert last == "[DONE]"
        seen, calls, role = Seen(), [], ""
        is_keep_alive = lambda c: c["id"] == "" and c["choices"][0]["delta"] == {}  # noqa: E731
        for chunk in dropwhile(is_keep_alive, map(json.loads, data)):
            assert (chunk["id"], chunk["object"]) == ("c1", "chat.completion.chunk")
            seen.usage = chunk.get("usage") or seen.usage
            for choice in (c for c in chunk["choices"] if c["index"] == index):
                assert seen.finish is None, "a delta follows the finish reason"
                delta, seen.finish = choice["delta"], choice["finish_reason"]
                role += delta.get("role") or ""
                seen.text += delta.get("content") or ""
                seen.thought += delta.get("reasoning_content") or delta.get("reasoning") or ""
                for part in delta.get("tool_calls") or []:
                    if part["index"] == len(calls):
                        assert part["id"] and part["function"]["name"]
                        function = {"name": "", "arguments": ""}
                        calls.append({"id": part["id"], "type": part["type"], "function": function})
                    else:
                        assert part.get("id") is None and part.get("type") != ""
                    for key in ("name", "arguments"):
                        calls[part["index"]]["function"][key] += part["function"].get(key) or ""
        assert role == "assistant"
        return cls._with_calls(seen, calls)


class Messages:
    name, path, called = "messages", "/v1/messages", "tool_use"
    content_type = "text/event-stream"
    HEAD = {"id": "msg_1", "type": "message", "role": "assistant", "model": "m"}  # noqa: RUF012

    @staticmethod
    def request(chat):
        functions = [tool["function"] for tool in chat.get("tools") or []]
        results = [m["content"] for m in chat.get("messages", []) if m["role"] == "tool"]
        blocks = [
            {"type": "tool_result", "content": [{"type": "text", "text": r}]} for r in results
        ]
        choice = chat.get("tool_choice", "auto")
        if isinstance(choice, dict):
            choice = {"type": "tool", "name": choice["function"]["name"]}
        else:
            choice = {"type": {"required": "any"}.get(choice, choice)}
        choice["disable_parallel_tool_use"] = chat.get("parallel_tool_calls") is False
        return {
            "model": "m",
            "max_tokens": 999,
            "messages": [{"role": "user", "content": blocks or "Go on."}],
            "tools": [{"name": f["name"], "input_schema": f["parameters"]} for f in functions],
            "tool_choice": choice,
        } | (
            {"output_config": {"format": {"type": "json_schema"}}}
            if "response_format" in chat
            else {}
        )

    @staticmethod
    def _stop(finish):
        return {"stop": "end_turn", "length": "max_tokens", "content_filter": "refusal"}[finish]

    @classmethod
    def whole(cls, text, thought="", finish="stop", signature=""):
        blocks = [{"type": "thinking", "thinking": thought, "signature": signature}] * bool(thought)
        blocks += [{"type": "text", "text": text}] * bool(text)
        usage = {"input_tokens": 11, "output_tokens": 7}
        return encode(
            cls.HEAD | {"content": blocks, "stop_reason": cls._stop(finish), "usage": usage}
        )

    @classmethod
    def stream(cls, pieces, thoughts=(), finish="stop", signature=""):
        usage = {"input_tokens": 11, "output_tokens": 0}
        events = [typed("message_start", message=cls.HEAD | {"content": [], "usage": usage})]
        given = [(kind, p) for kind, p in (("thinking", thoughts), ("text", pieces)) if p]
        for index, (kind, parts) in enumerate(given):
            deltas = [{"type": f"{kind}_delta", kind: part} for part in parts]
            if kind == "thinking":
                deltas.append({"type": "signature_delta", "signature": signature})
            events.append(
                typed("content_block_start", index=index, content_block={"type": kind, kind: ""})
            )
            events += [typed("content_block_delta", index=index, delta=delta) for delta in deltas]
            events.append(typed("content_block_stop", index=index))
        stop = {"stop_reason": cls._stop(finish), "stop_sequence": None}
        return [
            *events,
            typed("message_delta", delta=stop, usage={"output_tokens": 7}),
            typed("message_stop"),
        ]

    @staticmethod
    def _seen(blocks, finish, usage):
        uses = [block for block in blocks if block["type"] == "tool_use"]
        text, thought = ("".join(b.get(key, "") for b in blocks) for key in ("text", "thinking"))
        calls = [(use["name"], use["input"]) for use in uses]
        return Seen(text, thought, calls, [use["id"] for use in uses], finish, usage)

    @classmethod
    def read_whole(cls, body):
        reply = json.loads(body)
        return cls._seen(reply["content"], reply["stop_reason"], reply["usage"])

    @classmethod
    def read_stream(cls, body):
        *events, ending, stop = typed_events(body)
        assert (ending["type"], stop["type"]) == ("message_delta", "message_stop")
        blocks, open_blocks = [], set()
        for event in events:
            if event["type"] == "content_block_start":
                assert event["index"] == len(blocks) and not open_blocks
                blocks.append(event["content_block"])
                open_blocks.add(event["index"])
            elif event["type"] == "content_block_delta":
                assert event["index"] in open_blocks
                block = blocks[event["index"]]
                for key in event["delta"].keys() - {"type"}:
                    block[key] = block.get(key, "") + event["delta"][key]
            elif event["type"] == "content_block_stop":
                open_blocks.remove(event["index"])
        assert not open_blocks
        for block in (block for block in blocks if "partial_json" in block):
            block["input"] = json.loads(block["partial_json"])
        return cls._seen(blocks, ending["delta"]["stop_reason"], ending["usage"])


def _parts_of(item):
    return item.get("content") or item.get("summary") or []


class Responses:
    name, path, called = "responses", "/v1/responses", "completed"
    content_type = "text/event-stream"

    @staticmethod
    def request(chat):
        results = [m["content"] for m in chat.get("messages", []) if m["role"] == "tool"]
        choice = chat.get("tool_choice", "auto")
        return {
            "model": "m",
            "input": [{"type": "function_call_output", "output": r} for r in results] or "Go on.",
            "tools": [{"type": "function"} | tool["function"] for tool in chat.get("tools") or []],
            "tool_choice": {"type": "function"} | choice["function"]
            if isinstance(choice, dict)
            else choice,
            "parallel_tool_calls": chat.get("parallel_tool_calls", True),
            "text": {"format": chat.get("response_format", {"type": "text"})},
        }

    @staticmethod
    def _item(kind, text):
        if kind == "reasoning_text":
            head = {"type": "reasoning", "id": "rs_1", "summary": []}
            return head | {"content": [{"type": kind, "text": text}]}
        head = {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed"}
        return head | {"content": [{"type": kind, "text": text, "annotations": []}]}

    @classmethod
    def _response(cls, text, thought, finish):
        given = (("reasoning_text", thought), ("output_text", text))
        return {
            "id": "resp_1",
            "object": "response",
            "status": "completed" if finish == "stop" else "incomplete",
            "incomplete_details": None if finish == "stop" else {"reason": "max_output_tokens"},
            "output": [cls._item(kind, value) for kind, value in given if value],
            "usage": {"input_tokens": 11, "output_tokens": 7},
        }

    @classmethod
    def whole(cls, text, thought="", finish="stop"):
        return encode(cls._response(text, thought, finish))

    @classmethod
    def stream(cls, pieces, thoughts=(), finish="stop"):
        response = cls._response("".join(pieces), "".join(thoughts), finish)
        events = [("created", {"response": response | {"status": "in_progress", "output": []}})]
        for index, item in enumerate(response["output"]):
            part = item["content"][0]
            place = {"item_id": item["id"], "output_index": index, "content_index": 0}
            deltas = thoughts if item["type"] == "reasoning" else pieces
            events += [
                ("output_item.added", {"output_index": index, "item": item | {"content": []}}),
                ("content_part.added", place | {"part": part | {"text": ""}}),
                *((f"{part['type']}.delta", place | {"delta": delta}) for delta in deltas),
                (f"{part['type']}.done", place | {"text": part["text"]}),
                ("content_part.done", place | {"part": part}),
                ("output_item.done", {"output_index": index, "item": item}),
            ]
        events.append((response["status"], {"response": response}))
        return [
            typed(f"response.{kind}", sequence_number=n, **e) for n, (kind, e) in enumerate(events)
        ]

    @staticmethod
    def _seen(response):
        seen = Seen(finish=response["status"], usage=response["usage"])
        for item in response["output"]:
            text = "".join(part["text"] for part in _parts_of(item))
            if item["type"] == "function_call":
                assert item["id"] and item["status"] == "completed"
                seen.calls.append((item["name"], json.loads(item["arguments"])))
                seen.ids.append(item["call_id"])
            elif item["type"] == "reasoning":
                seen.thought += text
            else:
                seen.text += text
        return seen

    @classmethod
    def read_whole(cls, body):
        return cls._seen(json.loads(body))

    @classmethod
    def read_stream(cls, body):
        """Also checks that every place which repeats a text agrees with the deltas."""
        events = [e for e in typed_events(body) if e["type"] != "response.in_progress"]
        assert [event["sequence_number"] for event in events] == list(range(len(events)))
        texts, items = [], []
        for event in events[1:-1]:
            index = event["output_index"]
            if event["type"] == "response.output_item.added":
                assert index == len(texts)
                texts.append("")
            elif event["type"].endswith(".delta"):
                texts[index] += event["delta"]
            elif event["type"].endswith(".done"):
                holder = event.get("item") or event.get("part") or event
                holder = (_parts_of(holder) or [holder])[0]
                assert holder.get("text", holder.get("arguments")) == texts[index]
                items += [event["item"]] if "item" in event else []
        assert events[-1]["response"]["output"] == items
        return cls._seen(events[-1]["response"])


class Ollama:
    name, path, called = "ollama", "/api/chat", "stop"
    content_type = "application/x-ndjson"

    @staticmethod
    def request(chat):
        """This API has no tool choice."""
        kept = {key: chat[key] for key in ("messages", "tools") if key in chat}
        return {"model": "m"} | kept | ({"format": "json"} if "response_format" in chat else {})

    @staticmethod
    def line(said, finish=None):
        message = {"role": "assistant", "content": ""} | said
        head = {"model": "m", "created_at": "2026-01-01T00:00:00Z", "message": message}
        ending = {"done_reason": finish, "prompt_eval_count": 11, "eval_count": 7} if finish else {}
        return encode(head | {"done": bool(finish)} | ending) + b"\n"

    @classmethod
    def whole(cls, text, thought="", finish="stop"):
        return cls.line({"content": text} | ({"thinking": thought} if thought else {}), finish)[:-1]

    @classmethod
    def stream(cls, pieces, thoughts=(), finish="stop"):
        said = [{"thinking": p} for p in thoughts] + [{"content": p} for p in pieces]
        return [*map(cls.line, said), cls.line({}, finish)]

    @staticmethod
    def _seen(lines):
        assert [line["done"] for line in lines] == [False] * (len(lines) - 1) + [True]
        seen = Seen(finish=lines[-1]["done_reason"])
        seen.usage = {
            "input_tokens": lines[-1].get("prompt_eval_count"),
            "output_tokens": lines[-1].get("eval_count"),
        }
        for message in (line["message"] for line in lines):
            assert message["role"] == "assistant"
            seen.text += message["content"]
            seen.thought += message.get("thinking", "")
            for call in message.get("tool_calls", []):
                assert call["function"]["index"] == len(seen.calls)
                seen.calls.append((call["function"]["name"], call["function"]["arguments"]))
                seen.ids.append(call["id"])
        return seen

    @classmethod
    def read_whole(cls, body):
        return cls._seen([json.loads(body)])

    @classmethod
    def read_stream(cls, body):
        assert body.endswith(b"\n")
        return cls._seen([json.loads(line) for line in body.split(b"\n") if line.strip()])


EVENT_WIRES = [Chat, Messages, Responses]
WIRES = [*EVENT_WIRES, Ollama]


def call_delta(index=0, call_id=None, name=None, arguments=None, **more):
    """One `tool_calls` delta, with only the fields that are given."""
    function = {k: v for k, v in (("name", name), ("arguments", arguments)) if v is not None}
    part = {"index": index, "id": call_id, "type": call_id and "function", "function": function}
    return {"tool_calls": [{k: v for k, v in (part | more).items() if v is not None}]}

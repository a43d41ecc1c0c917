"""Cases: a reply and what the client must receive, one JSON object a line. Captures are cases."""

import codecs
import json
import re
from dataclasses import dataclass, replace

from toolmend.repair.options import Options
from toolmend.repair.verdict import Ending, Verdict
from toolmend.reply.offline import repair_recorded
from toolmend.wire.chat import CHAT
from toolmend.wire.chat.encode import DONE
from toolmend.wire.codec import Api
from toolmend.wire.framing import FrameReader, format_event
from toolmend.wire.jsonio import (
    Object,
    as_object,
    as_text,
    decode_arguments,
    dumps,
    loads,
    objects_in,
)

VERSION = 1  # of the format; a case that names none is version 1
NEEDS = ("fix-arguments", "repair-undeclared", "keep-lead", "repair-anywhere")
PROMPT_TOOLS = "prompt-tools"  # no repair option, but a case may need what it teaches
_TEXTS = ("reasoning_content", "reasoning", "content")
_STARTS_LIKE_A_CASE = re.compile(r'\s*\{.*"upstream"\s*:', re.DOTALL)


class BadCase(ValueError):
    """A file that cannot be read as cases. The message says where and why."""


@dataclass(frozen=True)
class Replayed:
    verdict: Verdict
    calls: list[Object]  # names and arguments, as the client would get them
    unchanged: bool

    def as_expectation(self) -> Object:
        return {"unchanged": True} if self.unchanged else {"calls": self.calls, "any_lead": True}

    def meets(self, expect: Object) -> bool:
        if expect.get("unchanged") or (expect.get("or_unchanged") and self.unchanged):
            return self.unchanged
        # As text, since `true`, `1` and `1.0` are equal in Python.
        return _canonical(self.calls) == _canonical(expect.get("calls"))


def decode_text(data: bytes) -> str:
    """Text as editors and shells save it, on Windows too."""
    utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return data.decode("utf-16" if utf16 else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise BadCase(f"line {line}: not UTF-8 text") from None


def looks_like_cases(text: str) -> bool:
    first_line = text.lstrip().partition("\n")[0]
    return bool(_STARTS_LIKE_A_CASE.match(first_line))


def read_cases(text: str) -> tuple[list[Object], list[str]]:
    """The cases, and one complaint for each line that is not a case."""
    try:
        whole = json.loads(text)  # someone may have run a formatter over a capture
        rows = [(1, json.dumps(case)) for case in (whole if isinstance(whole, list) else [whole])]
    except (ValueError, RecursionError):
        rows = list(enumerate(re.split(r"\r\n|\r|\n", text), 1))
    cases, complaints = [], []
    for number, line in rows:
        if line.strip():
            try:
                cases.append({"id": f"line {number}"} | _checked(line.lstrip("\ufeff")))
            except BadCase as error:
                complaints.append(f"line {number}: {error}")
    return cases, complaints


def _checked(line: str) -> Object:
    try:
        case = json.loads(line)
    except json.JSONDecodeError as error:
        raise BadCase(
            f"not JSON ({error.msg.removesuffix(' at')} at column {error.colno})"
        ) from None
    except (ValueError, RecursionError):
        raise BadCase("the JSON is too large or too deeply nested") from None
    if not isinstance(case, dict) or not isinstance(case.get("upstream"), dict):
        raise BadCase('a case is an object with an "upstream" object')
    if case.get("version", VERSION) != VERSION:
        raise BadCase(f"this release reads cases of version {VERSION} only; upgrade toolmend")
    upstream = case["upstream"]
    kinds = [(case, "tools", list), (case, "request", dict), (case, "expect", dict)]
    kinds += [(case, "needs", str), (upstream, "deltas", list), (upstream, "message", dict)]
    for holder, key, kind in [*kinds, *((upstream, key, str) for key in _TEXTS)]:
        if holder.get(key) is not None and not isinstance(holder[key], kind):
            name = {list: "a list", dict: "an object", str: "a string"}[kind]
            raise BadCase(f'"{key}" must be {name}')
    if not upstream.keys() & {*_TEXTS, "message", "deltas"}:
        raise BadCase('"upstream" needs "content", "message" or "deltas"')
    if not set(as_text(case.get("needs")).split()) <= {*NEEDS, PROMPT_TOOLS}:
        raise BadCase(f'"needs" may name {", ".join(NEEDS)}, {PROMPT_TOOLS}')
    return case


def chat_tool(name: str, schema: object) -> Object:
    return {"type": "function", "function": {"name": name, "parameters": schema}}


def with_taught_tags(api: Api) -> Api:
    """The API as it reads a request whose tools the proxy puts in the prompt."""
    return replace(api, read_request=lambda body: replace(api.read_request(body), taught_tags=True))


def replay(case: Object, options: Options) -> Replayed:
    needs = as_text(case.get("needs")).split()
    flags = {need.replace("-", "_"): True for need in needs if need in NEEDS}
    options = replace(options, **flags)  # type: ignore[arg-type]
    api = with_taught_tags(CHAT) if PROMPT_TOOLS in needs else CHAT
    request = {"tools": case.get("tools")} | as_object(case.get("request"))
    upstream = case["upstream"]
    streamed = "deltas" in upstream or bool(upstream.get("uncertain_end"))
    sent = _stream_of(upstream) if streamed else _body_of(upstream)
    ending = Ending.UNCERTAIN if upstream.get("uncertain_end") else Ending.CLEAN
    got, verdicts = repair_recorded(
        dumps(request), sent, streamed=streamed, options=options, api=api, ending=ending
    )
    calls = _streamed_calls(got) if streamed else _whole_calls(got)
    return Replayed(
        max(verdicts, key=lambda verdict: verdict.repaired, default=Verdict()),
        [{"name": name, "arguments": shown_arguments(arguments)} for name, arguments in calls],
        unchanged=got == sent,
    )


def _texts_of(upstream: Object) -> Object:
    return {"role": "assistant"} | {key: upstream[key] for key in _TEXTS if key in upstream}


def _body_of(upstream: Object) -> bytes:
    message = upstream.get("message") or _texts_of(upstream)
    finish = upstream.get("finish_reason", "stop")
    return dumps({"choices": [{"index": 0, "message": message, "finish_reason": finish}]})


def _stream_of(upstream: Object) -> bytes:
    choices: list[Object] = [{"delta": d} for d in upstream.get("deltas") or [_texts_of(upstream)]]
    if finish := upstream.get("finish_reason", "stop"):
        choices.append({"delta": {}, "finish_reason": finish})
    data = [dumps({"choices": [{"index": 0} | choice]}) for choice in choices]
    if upstream.get("done", True):
        data.append(DONE)
    return b"".join(map(format_event, data))


def _whole_calls(body: bytes) -> list[tuple[str, str]]:
    calls = objects_in(loads(body)["choices"][0]["message"].get("tool_calls"))
    functions = (as_object(call["function"]) for call in calls if "function" in call)
    return [(as_text(f.get("name")), as_text(f.get("arguments"))) for f in functions]


def _streamed_calls(body: bytes) -> list[tuple[str, str]]:
    """Joined by index, as the SDKs do."""
    calls: dict[str, tuple[list[str], list[str]]] = {}
    chunks = (loads(data) for _, _, data in FrameReader().feed(body) if data != DONE)
    for choice in (choice for chunk in chunks for choice in chunk["choices"]):
        for part in objects_in(as_object(choice.get("delta")).get("tool_calls")):
            names, arguments = calls.setdefault(str(part.get("index")), ([], []))
            names.append(as_text(as_object(part.get("function")).get("name")))
            arguments.append(as_text(as_object(part.get("function")).get("arguments")))
    return [("".join(names), "".join(arguments)) for names, arguments in calls.values()]


def shown_arguments(arguments: str) -> object:
    decoded = decode_arguments(arguments)
    return arguments if decoded is None else decoded


def _canonical(value: object) -> str:
    return json.dumps(value, sort_keys=True)

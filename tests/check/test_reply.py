"""The strict reader and the judge, on recorded bytes."""

import json
import random
import re

import pytest

from toolmend.check.apis.chat import CHAT
from toolmend.check.http.client import Chunk, Response
from toolmend.check.judging.finding import Finding
from toolmend.check.judging.judge import Judge, Wanted
from toolmend.check.judging.markup import find_markup
from toolmend.check.probes import kit
from toolmend.redact import Redactor

VALUES = {"n": 1, "ok": True, "x": 1.5, "list": ["東京", "🙂"], "in": {"k": None}}
ARGUMENTS = json.dumps(VALUES, ensure_ascii=False)
START = {"index": 0, "id": "a", "type": "function", "function": {"name": "f", "arguments": ""}}


def chunk(delta, finish=None, index=0):
    choice = {"index": index, "delta": delta, "finish_reason": finish}
    return json.dumps({"choices": [choice]}, ensure_ascii=False)


def piece(text, **fields):
    return chunk({"tool_calls": [{"index": 0, "function": {"arguments": text}, **fields}]})


OPEN, FINISH = chunk({"role": "assistant", "tool_calls": [START]}), chunk({}, "tool_calls")
EVENTS = [OPEN, piece(ARGUMENTS[:9]), piece(ARGUMENTS[9:]), FINISH, "[DONE]"]


def stream(events):
    return "".join(f"data: {event}\n\n" for event in events).encode()


def whole(arguments=ARGUMENTS, finish="tool_calls", **call):
    entry = START | {"function": {"name": "f", "arguments": arguments}} | call
    message = {"role": "assistant", "content": None, "tool_calls": [entry]}
    return json.dumps({"choices": [{"message": message, "finish_reason": finish}]}).encode()


def read(*parts, streamed):
    chunks = [Chunk(float(at), part) for at, part in enumerate(parts)]
    response = Response(200, [("Content-Type", "text/event-stream")], chunks)
    return CHAT.read(response, streamed=streamed)


def verdict(*parts, streamed=False, choice="required"):
    request = {"tools": [kit.tool("f", "")], "tool_choice": choice}
    try:
        Judge(request, read(*parts, streamed=streamed), Redactor()).exact_call(Wanted("f", VALUES))
    except Finding as finding:
        return f"{finding.status}: {finding.reason}"
    return "pass"


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ('"n": 1', '"n": true', "at $.n, expected integer 1, received boolean true"),
        ('"n": 1', '"n": 1.0', "at $.n, expected integer 1, received decimal 1.0"),
        ('"n": 1', '"n": "1"', 'at $.n, expected integer 1, received string "1"'),
        ("true", "1", "at $.ok, expected boolean true, received integer 1"),
        ('"n": 1, ', "", "missing key at $.n"),
        ("null", 'null, "a b": 2', 'extra key at $.in["a b"]'),
        ("null", 'null, "k": null', "duplicate key at $.in.k"),
        ("1.5", "NaN", "non-finite number (NaN) at $.x"),
        ("1.5", "1e999", "non-finite number (Infinity) at $.x"),
        ("1.5", "9" * 5000, "too many digits"),
        ("1.5", "[" * 5000 + "]" * 5000, "nested more than"),
        ("🙂", "🙁", 'at $.list[1], expected string "🙂", received string "🙁"'),
        (', "🙂"', "", "wrong length at $.list"),
        (ARGUMENTS, "[]", "JSON array, expected an object"),
        (ARGUMENTS, ARGUMENTS * 2, "merged or repeated"),
    ],
    ids=lambda value: value[:20],
)
def test_values_and_types_are_compared_strictly(old, new, reason):
    found = verdict(whole(ARGUMENTS.replace(old, new)))
    assert found.startswith("fail")
    assert reason in found


def test_key_order_and_spelling_are_free():
    assert verdict(whole(json.dumps(dict(reversed(VALUES.items())), indent=1))) == "pass"


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (whole(id=""), "fail: a call has no id"),
        (whole(id=7), "fail: `id` has the JSON type integer"),
        (whole(type=None), "fail: a call has no type"),
        (whole(type="tool"), 'fail: a call\'s type is "tool"'),
        (whole(VALUES), "fail: `arguments` has the JSON type object, expected string"),
        (whole(function={"name": "g", "arguments": "{}"}), "fail: wrong tool name"),
        (whole(finish=None), "fail: the reply has no finish reason"),
        (whole(finish="length"), 'fail: the finish reason is "length"'),
        (whole().replace(b'"id"', b'"id": "b", "id"'), "fail: the reply has a duplicate key"),
        (whole().replace(b'"a"', b'"\xff"'), "fail: the reply is not valid UTF-8"),
        (b"<html>", "error: the reply has invalid JSON"),
        (b'{"choices": []}', "error: the reply has no `choices[0].message`"),
        (b'{"error": {"message": "no"}}', "error: the reply is an error: no"),
        (stream(EVENTS), "error: an event stream came back"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_whole_reply_must_be_well_formed(body, reason):
    assert verdict(body).startswith(reason)


def test_stop_is_accepted_only_under_a_named_choice():
    named = {"type": "function", "function": {"name": "f"}}
    assert verdict(whole(finish="stop"), choice=named) == "pass"
    assert verdict(whole(), choice=named) == "pass"
    assert "finish reason" in verdict(whole(finish="stop"))


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_any_framing_and_any_cut_into_reads(newline):
    other_choice = chunk({"tool_calls": [START | {"id": "z"}]}, "stop", index=1)
    events = [OPEN.replace(", ", ",\ndata:", 2), other_choice, *EVENTS[1:]]
    text = stream(events).decode().replace("\n\n", "\nid: 1\n\n: comment\n\n")
    body = ("\ufeff" + text.replace("\n", newline)).encode()
    assert verdict(*(bytes([byte]) for byte in body), streamed=True) == "pass"
    rng = random.Random(3)
    for _ in range(50):
        cuts = sorted(rng.sample(range(1, len(body)), 8))
        parts = [body[a:b] for a, b in zip([0, *cuts], [*cuts, len(body)], strict=True)]
        assert verdict(*parts, streamed=True) == "pass"


@pytest.mark.parametrize(
    ("events", "reason"),
    [
        (EVENTS[:-1], "ended without [DONE]"),
        ([*EVENTS[:3], "[DONE]"], "no finish reason"),
        ([*EVENTS[:4], *EVENTS[3:]], "pass"),
        ([*EVENTS[:4], chunk({}, "stop"), "[DONE]"], "more than one finish reason"),
        ([*EVENTS[:4], '{}\nerror: {"message": "boom"}', "[DONE]"], "is an error: boom"),
        ([*EVENTS[:2], FINISH, EVENTS[2], "[DONE]"], "after its finish reason"),
        ([*EVENTS, FINISH], "goes on after [DONE]"),
        ([OPEN, *EVENTS[2:]], "fragment is missing"),
        ([OPEN, piece(ARGUMENTS, index=None), *EVENTS[3:]], "no integer index"),
        ([OPEN, piece(ARGUMENTS, index=False), *EVENTS[3:]], "no integer index"),
        ([e.replace('[{"index": 0, "id', '[{"index": 2, "id') for e in EVENTS], "counted from 0"),
        ([OPEN, *EVENTS], "name is repeated"),
        ([OPEN, '{"error": "boom"}'], "error: event 2 is an error: boom"),
        ([OPEN, "{oops", *EVENTS[1:]], "error: event 2 has invalid JSON"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_stream_faults(events, reason):
    assert reason in verdict(stream(events), streamed=True)


@pytest.mark.parametrize(
    "marker",
    [
        *("<tool-call>", "<functioncall>", "<tool_call\n", '<tools>{"a"', "<|DSML|calls>"),
        *("<｜GCML｜calls>", "[TOOL_CALLS f", "[TOOL_REQUEST]", "<longcat_tool_call>"),
    ],
)
def test_variants_of_call_markup_are_noticed(marker):
    assert find_markup(f"Wait. {marker}") is not None
    assert find_markup(f"Wait. {re.sub(r'[^A-Za-z]', ' ', marker)}") is None


def test_a_streamed_request_needs_a_stream():
    assert "not an event stream" in verdict(whole(), streamed=True)


def test_interleaved_calls_are_kept_apart():
    second = chunk({"tool_calls": [START | {"index": 1, "id": "b"}]})
    events = [OPEN, second, piece("{", index=1), piece("[]"), piece("}", index=1), *EVENTS[3:]]
    reply = read(stream(events), streamed=True)
    assert [(call.id, call.arguments) for call in reply.calls] == [("a", "[]"), ("b", "{}")]
    assert reply.breaches == []


def test_timing_ignores_events_without_output():
    empty = chunk({})
    events = [empty, empty, OPEN, EVENTS[1], empty, empty, *EVENTS[2:]]
    reply = read(*(stream([event]) for event in events), streamed=True)
    assert (reply.first_token_s, reply.longest_gap_s) == (2.0, 3.0)

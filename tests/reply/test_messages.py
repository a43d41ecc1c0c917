import json

import pytest

from tests.support.engine import open_stream, through_stream, through_whole
from tests.support.samples import LEAK, OBAN, cut
from tests.support.wire import Messages, encode, typed, typed_events
from toolmend import Options, repair_reply


def with_blocks(*blocks):
    return encode(json.loads(Messages.whole("x")) | {"content": blocks})


def text(value):
    return {"type": "text", "text": value}


def test_a_call_that_ends_signed_thinking_is_added_and_the_thinking_stays():
    seen = Messages.read_whole(through_whole(Messages.whole("", LEAK, signature="sig"), Messages))
    assert (seen.thought, seen.calls, seen.finish) == (LEAK, [OBAN], "tool_use")
    events = Messages.stream([], cut(LEAK, 7), signature="sig")
    got = through_stream(events, Messages)
    assert got.startswith(b"".join(events[:-2])) and Messages.read_stream(got).calls == [OBAN]


def test_text_after_a_signed_block_is_repaired():
    events = Messages.stream([LEAK], [LEAK], signature="sig")
    got = through_stream(events, Messages)
    assert got.startswith(b"".join(events[:5])) and Messages.read_stream(got).calls == [OBAN]


@pytest.mark.parametrize("kind", ["tool_use", "server_tool_use"])
def test_a_leak_before_another_kind_of_block_stays(kind):
    other = {"type": kind, "id": "a", "name": "tide", "input": {}}
    stop = b"tool_use" if kind == "tool_use" else b"end_turn"
    body = with_blocks(text(LEAK), other).replace(b"end_turn", stop)
    assert through_whole(body, Messages) == body
    events = [event.replace(b"end_turn", stop) for event in Messages.stream([LEAK])]
    events.insert(-2, typed("content_block_start", index=1, content_block=other))
    assert through_stream(events, Messages) == b"".join(events)


def test_a_call_may_span_text_blocks():
    body = with_blocks({"type": "redacted_thinking"}, text("a\nb " + LEAK[:20]), text(LEAK[20:]))
    blocks = json.loads(through_whole(body, Messages))["content"]
    assert [b.get("text", b["type"]) for b in blocks] == ["redacted_thinking", "a\nb", "tool_use"]


@pytest.mark.parametrize("lost", [{-1}, {-2}, {-2, -3}, {-1, -3}])
def test_missing_ending_events(lost):
    events = Messages.stream([LEAK])
    got = through_stream([e for i, e in enumerate(events, -len(events)) if i not in lost], Messages)
    assert Messages.read_stream(got).calls == [OBAN]


def test_the_keep_alive_is_an_empty_delta_for_the_block_that_waits():
    stream = open_stream(Messages)
    assert typed_events(stream.keep_alive()) == [{"type": "ping"}]
    stream.feed(b"".join(Messages.stream([LEAK], ["Hm."])[:-3]))
    delta = {"type": "text_delta", "text": ""}
    assert typed_events(stream.keep_alive()) == [
        {"type": "content_block_delta", "index": 1, "delta": delta}
    ]


def test_built_in_tools_are_never_a_target():
    request = {"tools": [{"type": "tide_20250305", "name": "tide"}]}
    reply = json.loads(Messages.whole(LEAK))
    assert (
        repair_reply(request, reply, api="messages", options=Options(repair_undeclared=True))
        == reply
    )


def test_a_text_block_without_its_text_does_not_stop_a_repair():
    seen = Messages.read_whole(through_whole(with_blocks({"type": "text"}, text(LEAK)), Messages))
    assert seen.calls == [OBAN]

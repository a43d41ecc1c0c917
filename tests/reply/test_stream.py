"""What all four APIs' streams have in common."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.engine import judge, open_stream, through_stream, through_whole
from tests.support.render import RENDER
from tests.support.samples import LEAK, OBAN, REQUEST, cut
from tests.support.wire import Chat, Ollama, typed
from toolmend import Options
from toolmend.repair.scanner import Scanner
from toolmend.repair.verdict import Ending
from toolmend.reply.offline import drained, repair_recorded
from toolmend.wire.chat import CHAT
from toolmend.wire.registry import api_for

TOKENS = [
    "word",
    " to",
    "\n",
    "\n\n",
    " ",
    "    ",
    "```",
    "`",
    ".",
    '"',
    "\\",
    "é",
    "content",
    "> ",
]
TOKENS += ["t", "ide", "{", '"name"', "<", "functools", "call:", ",", "text", "\ud83d"]


def before_the_end(events):
    carry_text = (b'>"' in e and (b"delta" in e or b'"done": false' in e) for e in events)
    return max(index for index, carries in enumerate(carry_text) if carries) + 1


def framed(wire, event):
    """A server-sent event, or only its data for an API of JSON lines."""
    return event.rpartition(b"data: ")[2][:-1] if wire is Ollama else event


@settings(max_examples=300)
@given(
    st.lists(st.sampled_from(TOKENS), max_size=14), st.sampled_from(["glm", "gemma", "functools"])
)
def test_the_shortcut_agrees_with_the_full_path(wire, tokens, family):
    call = RENDER[family]([OBAN]).removeprefix("<tool_call>")
    text = "".join(tokens) + call
    events = wire.stream(tokens + cut(call, 3))
    got, verdict = through_stream(events, wire), judge(text)
    if verdict.calls:
        seen = wire.read_stream(got)
        assert (seen.calls, seen.text) == ([OBAN], text[: verdict.start])
    else:
        assert got == b"".join(events)


def test_ordinary_events_go_out_one_by_one(wire):
    stream = open_stream(wire)
    for event in wire.stream(["It", " is", " high", " at", " noon", ".\n", "Go", "!"], ["Hm", "."]):
        assert stream.feed(event) == event


def test_a_broken_connection_flushes_the_held_text_unrepaired(wire):
    events = wire.stream(cut(LEAK, 5))
    sent = [*events[: before_the_end(events)], b"data: {"]
    assert through_stream(sent, wire, ending=Ending.CUT) == b"".join(sent)


@pytest.mark.parametrize(
    "intruder",
    [
        typed("error", error={"message": "overloaded"}),
        b'data: {"error": {"message": "overloaded"}}\n\n',
        b'data: {"object": "error", "message": "overloaded"}\n\n',
        b'error: {"code": 500, "message": "overloaded"}\n\n',
        b"data: Internal Server Error\n\n",
        b'data: {"choices": [\n\n',
        b'data: {"note": "\xff"}\n\n',
        b"data: [1]\n\n",
        b'data: x"choices": []}\n\n',
        b"data: " + b"[" * 9999 + b"\n\n",
    ],
)
def test_an_error_or_an_unreadable_event_ends_repair(wire, intruder):
    for place in (1, before_the_end(wire.stream(cut(LEAK, 5)))):
        events = wire.stream(cut(LEAK, 5))
        events.insert(place, framed(wire, intruder))
        for reads in (events, [b"".join(events)]):
            assert through_stream(reads, wire) == b"".join(events)


@pytest.mark.parametrize(
    "harmless", [b": ping\n\n", b"event: ping\ndata: {\n\n", b"data: keep-alive\n\n"]
)
def test_pings_keep_their_bytes_and_do_not_end_repair(wire, harmless):
    harmless = b"\r\n" if wire is Ollama else harmless
    events = wire.stream(cut(LEAK, 5))
    events.insert(before_the_end(events), harmless)
    got = through_stream(events, wire)
    assert harmless in got and b"<function" not in got
    assert (b'"Oban"' if wire is Ollama else b'\\"Oban\\"') in got


def test_keep_alives_change_nothing_for_the_client(wire):
    stream, got = open_stream(wire), b""
    for event in wire.stream(["Wait. ", *cut(LEAK, 9)]):
        got += stream.feed(event)
        got += stream.keep_alive() if stream.is_holding else b""
    seen = wire.read_stream(got + stream.close(Ending.CLEAN))
    assert (seen.text, seen.calls) == ("Wait. ", [OBAN])


@pytest.mark.bulk
def test_a_long_argument_in_tiny_deltas_is_held_compressed(wire):
    calls = [("note", {"body": "line of text\n" * 1500})]
    text = RENDER["xml-function"](calls)
    for suffix in ("", " Or not."):
        events = wire.stream(cut(text + suffix, 2))
        stream, got, most = open_stream(wire), b"", 0
        for event in events:
            got += drained(stream, stream.feed(event))
            most = max(most, stream.hold.stored)
        assert most < len(b"".join(events)) / 3
        assert got == b"".join(events) if suffix else wire.read_stream(got).calls == calls


@pytest.mark.parametrize("size", [10**6, 1, 200])
def test_past_the_limit_the_bytes_pass(wire, size):
    text = RENDER["xml-function"]([("note", {"body": "x" * 3000})])
    options = Options(max_held=1000)
    sent = b"".join(wire.stream(cut(text, size)))
    for reads in ([sent], cut(sent, 300)):
        assert through_stream(reads, wire, options=options) == sent
    assert through_whole(wire.whole(text), wire, options=options) == wire.whole(text)


def test_events_queued_behind_a_hold_have_a_limit_too(wire):
    stream = open_stream(wire, options=Options(max_held=10_000))
    events = wire.stream([LEAK])
    comment = b" " * 9000 + b"\n" if wire is Ollama else b": " + b"x" * 9000 + b"\n\n"
    sent = events[: before_the_end(events)] + [comment] * 200
    assert b"".join(drained(stream, stream.feed(event)) for event in sent) == b"".join(sent)
    assert [seen.verdict.rule for seen in stream.observations] == ["limit"]


@pytest.mark.parametrize("place", ["feed", "finish"])
def test_after_a_fault_the_original_bytes_go_out(wire, place, monkeypatch):
    original = getattr(Scanner, place)

    def faulty(scanner, argument):
        if scanner.length > 30:
            raise RuntimeError
        return original(scanner, argument)

    monkeypatch.setattr(Scanner, place, faulty)
    for text in (LEAK, "Some ordinary words. " * 3 + LEAK):
        events = wire.stream(cut(text, 4))
        for reads in (events, cut(b"".join(events), 50), events[: before_the_end(events)]):
            stream = open_stream(wire)
            assert b"".join(map(stream.feed, reads)) + stream.close(Ending.CLEAN) == b"".join(reads)
            assert len(stream.faults) == 1
    with pytest.raises(RuntimeError):
        repair_recorded(b"{}", b"".join(Chat.stream(cut(LEAK, 4))), streamed=True)


@pytest.mark.parametrize("body", [b"", b"{", b"[]", b'{"error": {}}', b'"\xff"', b"[" * 9999])
def test_a_whole_reply_that_is_no_reply_passes(wire, body):
    assert through_whole(body, wire) == body


def test_keep_lead(wire):
    body = wire.whole("One moment.\n\n" + LEAK)
    assert wire.read_whole(through_whole(body, wire)).text == ""
    kept = through_whole(body, wire, options=Options(keep_lead=True))
    assert wire.read_whole(kept).text == "One moment."
    assert wire.read_whole(through_whole(wire.whole("x" * 201 + LEAK), wire)).text == "x" * 201


@pytest.mark.parametrize("lead", ["", "So: "])
def test_prose_after_a_call_stays(wire, lead):
    text, options = f"{lead}{LEAK}Asking now.", Options(repair_anywhere=True)
    for seen in (
        wire.read_whole(through_whole(wire.whole(text), wire, options=options)),
        wire.read_stream(through_stream(wire.stream(cut(text, 7)), wire, options=options)),
    ):
        assert (seen.text.split(), seen.calls) == (f"{lead}Asking now.".split(), [OBAN])


@pytest.mark.parametrize(
    "fields",
    [{"parallel_tool_calls": False}, {"tool_choice": {"function": {"name": "note"}}}],
)
def test_each_apis_own_settings_are_read(wire, fields):
    body = wire.whole(LEAK + LEAK)
    assert (through_whole(body, wire, REQUEST | fields) == body) == (wire is not Ollama)
    assert through_whole(body, wire, REQUEST | {"tool_choice": "required"}) != body
    bare = wire.whole(RENDER["bare-json"]([OBAN]))
    assert through_whole(bare, wire, REQUEST | {"response_format": {"type": "json_schema"}}) == bare


def test_paths(wire):
    assert api_for(wire.path).name == api_for("/prefix" + wire.path).name == wire.name
    assert api_for(wire.path + "/count_tokens") is api_for("/v1/threads/1/messages") is None
    assert api_for("/chat/completions") is CHAT

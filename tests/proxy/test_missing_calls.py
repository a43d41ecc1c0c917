"""Calls that never arrive: each cause is noticed, and gets the next attempt that suits it."""

import json
import threading
from dataclasses import dataclass

import pytest

from tests.support import blocks
from tests.support.blocks import call
from tests.support.official import ask_officially
from tests.support.samples import LEAK, OBAN, REQUEST
from tests.support.upstream import PATIENCE, Upstream, ask, eventually, metrics_of, read_exactly
from tests.support.wire import WIRES, Chat, Messages, Ollama, Responses, encode, typed

BARE = '{"name": "tide", "arguments": {"port": "Oban"}}'
HERMES = f"<tool_call>\n{BARE}\n</tool_call>"
XML_ERROR = "XML syntax error on line 5: element <parameter> closed by </function>"
FORCED = REQUEST | {"tool_choice": "required"}
WITH_USAGE = {"stream_options": {"include_usage": True}}


@pytest.fixture
def recovering(proxy):
    """Without fitting there are no probes, so every upstream request is an attempt."""
    return lambda retries=3, **settings: proxy(fit="off", retries=retries, **settings)


def wire_of(received):
    return next(wire for wire in WIRES if received.target == wire.path)


def gives(*reply, tokens=7, then=None, lost=0):
    """A script for any API. A stream may lose its last frames, and end with an error instead."""

    def script(exchange):
        wire = wire_of(exchange.received)
        if not exchange.received.json.get("stream"):
            return exchange.whole(blocks.whole(wire, reply, tokens))
        frames = blocks.frames(wire, reply, tokens)
        if then or lost:
            frames = frames[: -{Chat: 3, Messages: 3, Responses: 4, Ollama: 1}[wire]]
        return exchange.begin(*frames, *([error_frame(wire, then)] if then else []), b"")

    return script


def error_frame(wire, words):
    if wire is Ollama:
        return encode({"error": words}) + b"\n"
    if wire is Chat:
        return b"data: %b\n\n" % encode({"error": {"code": 500, "message": words}})
    return typed("error", error={"message": words}, message=words)


def fails(words=XML_ERROR, status="500 Oops"):
    return lambda exchange: exchange.whole(encode({"error": {"message": words}}), status=status)


def swallows(*reply):
    return gives(*reply, tokens=200)


@dataclass(frozen=True)
class Form:
    streamed: bool
    has_tools: bool = True
    is_held: bool = False  # to a schema
    has_note: bool = False


def forms(upstream):
    def form(body):
        formats = (body.get("response_format"), body.get("format"))
        conversation = json.dumps(body.get("messages") or body["input"])
        has_note = "last reply" in conversation.rpartition("Go on.")[2]
        is_held = '"tide"' in json.dumps(formats)
        return Form(bool(body.get("stream")), bool(body.get("tools")) or is_held, is_held, has_note)

    return [form(received.json) for received in upstream.requests]


def seen(port, wire, stream, request=REQUEST):
    reply = ask(port, request | WITH_USAGE, wire, stream=stream)
    assert reply.status == 200
    body = reply.read()
    return wire.read_stream(body) if stream else wire.read_whole(body)


def tokens_in(got):
    return got.usage.get("completion_tokens") or got.usage["output_tokens"]


def failures(port):
    prefix = "failed_attempts_total"
    return {k.split('"')[3]: n for k, n in metrics_of(port).items() if k.startswith(prefix)}


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        (swallows(), "swallowed"),
        (swallows(("text", "Let me check.")), "swallowed"),
        (swallows(call()), "swallowed"),
        (fails(), "parser-error"),
        (gives(tokens=1), "empty"),
        (gives(("thought", "I need the tide.")), "empty"),
        (gives(("text", "<think>I need the tide.</think>\n")), "empty"),
    ],
)
def test_each_is_noticed_without_retries(upstream, proxy, caplog, wire, stream, script, cause):
    upstream.scripts, port = [script], proxy()
    direct = ask(upstream.port, wire=wire, stream=stream).read()
    assert ask(port, wire=wire, stream=stream).read() == direct
    assert (failures(port), len(upstream.requests)) == ({cause: 1}, 2)
    (record,) = [record for record in caplog.records if record.msg == "failed-attempt"]
    assert record.fields == {"api": wire.name, "cause": cause, "option": "--retries"}
    ask(port, REQUEST | {"tools": []}, wire, stream=stream).read()
    assert failures(port) == {cause: 1}


@pytest.mark.parametrize("lead", [(), (("text", "Let me check."),), (call(call_id="first"),)])
def test_swallowed_in_a_stream_is_asked_for_whole(upstream, recovering, wire, lead):
    upstream.scripts = [
        swallows(*lead),
        gives(("text", "Let me check."), call(), call("shelves", "{}", "b")),
    ]
    got = seen(recovering(), wire, True)
    assert (got.calls, got.finish, tokens_in(got)) == ([OBAN, ("shelves", {})], wire.called, 7)
    assert got.text == "".join(block[1] for block in lead if block[0] == "text")
    assert forms(upstream) == [Form(True), Form(False)]


@pytest.mark.parametrize("wire", [Chat, Messages, Responses], ids=lambda wire: wire.name)
def test_garbled_in_a_stream_is_asked_for_whole(upstream, recovering, wire):
    upstream.scripts = [
        gives(call(arguments='{"port": "Ob" "an"}'), ("text", "So.")),
        gives(call()),
    ]
    got = seen(recovering(), wire, True)
    assert (got.text, got.calls, forms(upstream)) == ("So.", [OBAN], [Form(True), Form(False)])


def test_swallowed_whole_too_gets_tools_in_the_prompt(upstream, recovering, wire, stream):
    upstream.scripts = [*[swallows()] * (1 + stream), gives(("text", HERMES))]
    got = seen(recovering(), wire, stream)
    assert (got.calls, got.text, tokens_in(got)) == ([OBAN], "", 7)
    assert forms(upstream) == [*[Form(True)] * stream, Form(False), Form(False, has_tools=False)]


def test_a_token_count_alone_never_forces_a_call(upstream, recovering, wire, stream):
    upstream.scripts = [swallows(("text", "Hm."))]
    direct = ask(upstream.port, REQUEST | WITH_USAGE, wire, stream=stream).read()
    assert ask(recovering(5), REQUEST | WITH_USAGE, wire, stream=stream).read() == direct
    assert [form.is_held for form in forms(upstream)] == [False] * 7


def test_the_parsers_error_is_tried_again_and_then_held(upstream, recovering, wire, stream):
    upstream.scripts = [
        *[fails(f"Failed to parse input at pos 0: {HERMES[:-20]}")] * 2,
        gives(("text", BARE)),
    ]
    got = seen(recovering(), wire, stream)
    assert (got.calls, got.text) == ([OBAN], "")
    assert forms(upstream) == [Form(stream), Form(stream), Form(stream, is_held=True)]


@pytest.mark.parametrize(
    "words",
    [
        "Failed to parse input at pos 0: It is noon.",
        'Failed to parse input at pos 0: It is noon. XML has no tool_call, and "tide" is a tool.',
        f"{XML_ERROR}: It is noon.",
    ],
    ids=["an answer", "an answer about calls", "no quotation"],
)
def test_an_error_that_shows_no_call_forces_none(upstream, recovering, wire, stream, words):
    upstream.scripts = [fails(words)]
    reply = ask(recovering(), wire=wire, stream=stream)
    assert reply.status == 500 and b"It is noon." in reply.read()
    assert forms(upstream) == [Form(stream)] * 4


def test_no_call_is_taken_from_an_errors_text(upstream, recovering, wire, stream):
    upstream.scripts = [fails(f"Failed to parse input at pos 0: {HERMES}")]
    assert ask(recovering(2), wire=wire, stream=stream).status == 500
    assert [form.is_held for form in forms(upstream)] == [False, False, True]


@pytest.mark.parametrize("is_told", [True, False], ids=["error", "no ending"])
@pytest.mark.parametrize(("second", "calls"), [(call(), [OBAN]), (("text", "Wait. No."), [])])
def test_a_failure_after_the_first_byte(upstream, recovering, wire, is_told, second, calls):
    sent = threading.Event()

    def late(exchange):
        events = exchange.events
        exchange.events = lambda *e: (events(*e[:-2]), sent.wait(PATIENCE), events(*e[-2:]))
        gives(("text", "Wait. "), then=XML_ERROR if is_told else None, lost=True)(exchange)
        del exchange.events

    port = recovering()
    upstream.scripts = [gives(("text", "Hi.")), late, gives(second)]
    seen(port, wire, True)  # so that Chat is known to end its streams
    reply = ask(port, wire=wire, stream=True)
    start = read_exactly(reply, 1) if is_told or wire is not Ollama else b""
    sent.set()
    got = wire.read_stream(start + reply.read())
    assert (got.text, got.calls) == ("Wait. " if calls else "Wait. No.", calls)
    assert forms(upstream)[1:] == [Form(True), Form(is_told)]


def test_an_error_that_opens_the_stream_is_replaced(upstream, recovering, wire):
    opens = lambda exchange: exchange.begin(error_frame(wire, XML_ERROR), b"")  # noqa: E731
    upstream.scripts = [opens, gives(("thought", "Hm."), call())]
    got = ask_officially(recovering(), wire, wire.request(REQUEST), stream=True)
    assert (got.calls, len(upstream.requests)) == ([OBAN], 2)
    upstream.scripts = [opens]
    assert ask(recovering(), wire=wire, stream=True).read() == error_frame(wire, XML_ERROR)


@pytest.mark.parametrize("wire", [Chat, Messages, Responses], ids=lambda wire: wire.name)
@pytest.mark.parametrize("first", [(("text", "No."),), ()], ids=["answer", "empty"])
def test_an_ignored_forced_choice_is_held_to_a_schema(upstream, recovering, wire, stream, first):
    upstream.scripts = [gives(*first), gives(("text", BARE))]
    assert seen(recovering(), wire, stream, FORCED).calls == [OBAN]
    assert forms(upstream) == [Form(stream), Form(stream, is_held=True)]


@pytest.mark.parametrize("wire", [Chat, Messages, Responses], ids=lambda wire: wire.name)
def test_a_call_that_the_choice_excludes_is_never_accepted(upstream, recovering, wire, stream):
    named = REQUEST | {"tool_choice": {"function": {"name": "tide"}}}
    upstream.scripts = [gives(("text", "No.")), gives(call("shelves", "{}"))]
    got = seen(recovering(2), wire, stream, named)
    assert (got.text, got.calls, len(upstream.requests)) == ("No.", [], 3)


@pytest.mark.parametrize("first", [(), (("thought", "Hm."),)], ids=["empty", "thinking"])
@pytest.mark.parametrize(("second", "calls"), [(call(), [OBAN]), (("text", "At noon."), [])])
def test_an_empty_turn_gets_a_nudge(upstream, recovering, wire, stream, first, second, calls):
    upstream.scripts = [gives(*first), gives(second)]
    got = seen(recovering(), wire, stream)
    assert (got.text, got.calls, tokens_in(got)) == ("" if calls else "At noon.", calls, 7)
    assert forms(upstream) == [Form(stream), Form(stream, has_note=True)]


@pytest.mark.parametrize("text", [f"So: {LEAK}\nThat will do.", f"So: {LEAK}\nAnd: {LEAK}"])
def test_a_call_in_prose_is_asked_for_alone(upstream, recovering, wire, stream, text):
    upstream.scripts = [gives(("text", text)), gives(("text", LEAK))]
    port = recovering()
    got = seen(port, wire, stream)
    assert (got.text, got.calls) == ("So: " * stream, [OBAN])
    assert forms(upstream) == [Form(stream), Form(stream, has_note=True)]
    assert encode(text)[1:-1] in upstream.requests[1].body
    upstream.scripts = [gives(("text", text)), gives(("text", "No."))]
    got = seen(port, wire, stream)
    assert (got.text, got.calls, len(upstream.requests)) == (text, [], 4)


@pytest.mark.parametrize("first", [("text", LEAK.replace("tide", "brew")), call(arguments="{}")])
def test_a_wrong_call_is_retried_and_escalated_on_every_api(
    upstream, recovering, wire, stream, first
):
    upstream.scripts = [gives(("thought", "Hm."), first)]
    with Upstream() as strong:
        strong.scripts = [gives(call())]
        port = recovering(1, escalate_url=strong.url, escalate_model="big", escalate_key="k")
        got = ask_officially(port, wire, wire.request(REQUEST), stream=stream)
    (sent,) = strong.requests
    assert (got.calls, len(upstream.requests)) == ([OBAN], 2)
    assert (sent.target, sent.json["model"]) == (wire.path, "big")
    assert sent.header("x-api-key") == ["k"] * (wire is Messages)


@pytest.mark.parametrize("wire", [Messages, Responses, Ollama], ids=lambda wire: wire.name)
def test_escalation_reaches_a_server_with_only_chat(upstream, recovering, wire, stream):
    def only_chat(exchange):
        if exchange.received.target != Chat.path:
            return exchange.whole(b'{"detail": "Not Found"}', status="404 Not Found")
        return gives(call())(exchange)

    upstream.scripts = [gives(tokens=1)]
    with Upstream() as strong:
        strong.scripts = [only_chat]
        got = seen(recovering(0, escalate_url=strong.url), wire, stream)
    assert (got.calls, tokens_in(got), len(upstream.requests)) == ([OBAN], 7, 1)


def test_usage_is_asked_for_and_hidden(upstream, recovering):
    upstream.scripts = [gives(call()), swallows(), gives(call())]
    port = recovering()
    healthy = ask(port, stream=True).read()
    assert healthy == b"".join(f for f in blocks.frames(Chat, [call()]) if b"usage" not in f)
    recovered = ask(port, stream=True).read()
    assert Chat.read_stream(recovered).calls == [OBAN] and b"usage" not in recovered
    options = [received.json.get("stream_options") for received in upstream.requests]
    assert options == [{"include_usage": True}] * 2 + [None]


def test_a_detour_that_keeps_working_is_taken_at_once(upstream, recovering, wire):
    def swallows_streams(exchange):
        (swallows() if exchange.received.json.get("stream") else gives(("text", LEAK)))(exchange)

    upstream.scripts, port = [swallows_streams], recovering()
    for _ in range(4):
        assert ask_officially(port, wire, wire.request(REQUEST), stream=True).calls == [OBAN]
    assert [form.streamed for form in forms(upstream)] == [True, False] * 2 + [False] * 2
    ask_officially(port, wire, wire.request(REQUEST) | {"model": "other"}, stream=True)
    assert [form.streamed for form in forms(upstream)[6:]] == [True, False]


def test_a_detour_is_dropped_when_it_stops_working(upstream, recovering, wire):
    upstream.scripts = [
        *[swallows(), gives(("text", HERMES))] * 2,
        swallows(),
        swallows(),
        gives(call()),
    ]
    port = recovering(1)
    assert [seen(port, wire, False).calls for _ in range(4)] == [[OBAN], [OBAN], [], [OBAN]]
    assert [form.has_tools for form in forms(upstream)] == [True, False] * 2 + [False, False, True]


def test_a_good_call_breaks_a_detours_row_of_wins(upstream, recovering):
    upstream.scripts = [swallows(), gives(call()), gives(call())] * 3
    port = recovering()
    assert [seen(port, Chat, True).calls for _ in range(6)] == [[OBAN]] * 6
    assert [form.streamed for form in forms(upstream)] == [True, False, True] * 3


@pytest.mark.parametrize("first", [swallows(("text", "Hm. ")), fails()], ids=["sent", "refused"])
@pytest.mark.parametrize("helps", [True, False])
def test_keep_alives_cover_the_wait_on_every_api(upstream, recovering, wire, first, helps):
    go_on = threading.Event()
    second = gives(call()) if helps else fails()
    upstream.scripts = [first, lambda exchange: (go_on.wait(PATIENCE), second(exchange))]
    reply, got = ask(recovering(1, keep_alive=0.02), wire=wire, stream=True), b""
    eventually(lambda: len(upstream.requests) == 2)
    while got.count(b"}\n") < 12:
        got += reply.read1() or pytest.fail("the stream ended")
    go_on.set()
    got += reply.read()
    assert (b"Oban" in got) == helps
    assert (b"XML syntax" in got) == (not helps and b"Hm." not in got)


def test_an_error_that_another_try_cannot_help_goes_straight_to_escalation(upstream, recovering):
    upstream.scripts = [swallows(), fails("prompt is too long", "400 Bad"), swallows()]
    assert seen(recovering(5, escalate_model="big"), Chat, False).calls == []
    assert [received.json["model"] for received in upstream.requests] == ["m", "m", "big"]

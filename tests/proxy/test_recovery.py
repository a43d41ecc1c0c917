import threading

import pytest

from tests.support.samples import LEAK, OBAN, REQUEST, tool
from tests.support.upstream import (
    HOST,
    PATIENCE,
    Upstream,
    ask,
    eventually,
    free_port,
    metrics_of,
    says,
)
from tests.support.wire import USAGE, Chat, call_delta

MALFORMED = '<tool_call>\n{"name": "tide", "arguments": {"port": }}\n</tool_call>'
UNDECLARED = LEAK.replace("tide", "brew")
INVALID = LEAK.replace("port>", "days>")
WITH_USAGE = {"stream_options": {"include_usage": True}}
FORCED = REQUEST | {"tool_choice": "required"}


@pytest.fixture
def recovering(proxy):
    return lambda **settings: proxy(fit="off", **settings)


def calls(name, arguments):
    def script(exchange):
        delta = {"role": "assistant"} | call_delta(0, "given", name, arguments)
        if exchange.received.json["stream"]:
            exchange.begin(*Chat.deltas([delta], "tool_calls"), b"")
        else:
            exchange.whole(Chat.message(delta, "tool_calls"))

    return script


def seen(port, stream, request=REQUEST, **more):
    body = ask(port, request | WITH_USAGE, stream=stream, **more).read()
    return Chat.read_stream(body) if stream else Chat.read_whole(body)


@pytest.mark.parametrize(
    ("first", "request_", "told"),
    [
        (says("So: " + MALFORMED), REQUEST, "malformed"),
        (says("So: " + LEAK[:50]), REQUEST, "malformed"),
        (says("So: " + UNDECLARED), REQUEST, "note, shelves, tide"),
        (says("So: " + INVALID), REQUEST, '"port" is a required property'),
        (calls("tide", '{"port": 5}'), REQUEST, "at port"),
        (calls("brew", "{}"), REQUEST, "unknown tool"),
    ],
)
@pytest.mark.parametrize("second", [says("Ahem. " + LEAK), calls("tide", '{"port": "Oban"}')])
def test_a_failed_attempt_is_retried(upstream, recovering, stream, first, request_, told, second):
    upstream.scripts = [first, second]
    got = seen(recovering(retries=3), stream, request_)
    assert (got.calls, got.finish, got.usage) == ([OBAN], "tool_calls", USAGE)
    assert got.text == ("So: " if stream and "says" in first.__qualname__ else "")
    one, two = (received.json for received in upstream.requests)
    note, said = two["messages"].pop(), two["messages"].pop()
    assert told in note["content"] and said["role"] == "assistant" and one == two


@pytest.mark.parametrize(
    ("script", "request_"),
    [
        (says("It is high at noon."), REQUEST),
        (says(LEAK), FORCED),
        (says('{"name": "tide", "label": 1}'), REQUEST),
        (says("```\n" + MALFORMED), REQUEST),
        (says(UNDECLARED + "\nis the form."), REQUEST),
        (says("<tool_call> is a tag."), REQUEST),
        (says(MALFORMED, finish="length"), FORCED),
        (says(MALFORMED), REQUEST | {"tool_choice": "none"}),
        (says(MALFORMED), REQUEST | {"n": 2}),
        (calls("tide", '{"port": "Oban", "days": "3"}'), REQUEST),
        (says(LEAK), {"tools": [tool("tide", port="dict")]}),
        (says(LEAK), {"tools": [tool("tide", port={"$ref": "#/properties/port"})]}),
        (lambda e: e.whole(b"{}", status="500 Oops"), FORCED),
        (lambda e: e.whole(b"{not json"), FORCED),
    ],
)
def test_anything_else_costs_one_request(upstream, recovering, stream, script, request_):
    upstream.scripts = [script]
    ask(recovering(retries=2, escalate_model="big"), request_, stream=stream).read()
    assert len(upstream.requests) == 1


def test_a_schema_causes_no_fetch_and_no_file_read(upstream, recovering, tmp_path):
    (tmp_path / "integer.json").write_text('{"type": "integer"}')
    upstream.scripts = [says(LEAK)]
    port = recovering(retries=1)
    for target in (f"{upstream.url}/schema", (tmp_path / "integer.json").as_uri()):
        tools = [tool("tide", port={"$ref": target}), tool("tide")]
        tools[1]["function"]["parameters"]["$schema"] = target
        for declared in tools:
            assert seen(port, False, {"tools": [declared]}).calls == [OBAN]
    assert [received.target for received in upstream.requests] == [Chat.path] * 4


@pytest.mark.parametrize(
    "later",
    [
        says(MALFORMED),
        lambda e: e.whole(b"{}", status="500 Oops"),
        lambda e: e.whole(b"{"),
        lambda e: e.wait_for_close(),
    ],
)
@pytest.mark.parametrize("first", [says("So: " + UNDECLARED), calls("tide", '{"port": 5}')])
def test_when_recovery_fails_the_first_reply_stands(upstream, recovering, stream, first, later):
    upstream.scripts = [first, first, later]
    expected = ask(upstream.port, stream=stream).read()
    port = recovering(retries=2, timeout=0.3, escalate_url=f"http://{HOST}:{free_port()}")
    assert ask(port, REQUEST | WITH_USAGE, stream=stream).read() == expected
    metrics = metrics_of(port)
    assert (len(upstream.requests), metrics["retries_total"], metrics["escalations_total"]) == (
        4,
        2,
        1,
    )


@pytest.mark.parametrize("retries", [0, 2])
@pytest.mark.parametrize("key", [None, "strong-key"])
def test_escalation_to_another_server(upstream, recovering, stream, retries, key):
    upstream.scripts = [says(MALFORMED)]
    secrets = {
        "Authorization": "Bearer mine",
        "x-api-key": "mine",
        "Cookie": "mine",
        "X-Token": "mine",
    }
    with Upstream() as strong:
        strong.scripts = [says(LEAK)]
        port = recovering(
            retries=retries, escalate_url=strong.url, escalate_model="big", escalate_key=key
        )
        got = seen(port, stream, headers=secrets)
    assert (got.calls, got.usage, len(upstream.requests)) == (
        [OBAN],
        USAGE,
        retries + 1,
    )
    (sent,) = strong.requests
    assert sent.json == upstream.requests[0].json | {"model": "big"} and sent.target == Chat.path
    assert "mine" not in str(sent.headers)
    assert sent.header("authorization") == [f"Bearer {key}"] * bool(key)


def test_escalation_on_the_same_server(upstream, recovering, stream):
    upstream.scripts = [says(MALFORMED), says(LEAK)]
    port = recovering(escalate_model="big")
    assert seen(port, stream, headers={"Authorization": "Bearer mine"}).calls == [OBAN]
    assert [(r.json["model"], *r.header("authorization")) for r in upstream.requests] == [
        ("m", "Bearer mine"),
        ("big", "Bearer mine"),
    ]


def test_a_server_that_ignores_the_stream_flag_on_the_retry(upstream, recovering, stream):
    other_way = (
        (lambda e: e.whole(Chat.whole(LEAK)))
        if stream
        else (lambda e: e.begin(*Chat.stream([LEAK]), b""))
    )
    upstream.scripts = [says(MALFORMED), other_way]
    assert seen(recovering(retries=1), stream).calls == [OBAN]


@pytest.mark.parametrize("done", [True, False])
def test_a_failed_stream_without_a_finish_reason(upstream, recovering, done):
    deltas = [{"role": "assistant"}, {"content": "No call."}]
    upstream.scripts = [lambda e: e.begin(*Chat.deltas(deltas, None, done), b""), says(LEAK)]
    got = seen(recovering(retries=1), True, FORCED)
    assert (got.text, got.calls, got.usage) == ("No call.", [OBAN], USAGE)


def test_keep_alives_cover_the_wait(upstream, recovering):
    go_on = threading.Event()
    upstream.scripts = [says(MALFORMED), lambda e: (go_on.wait(PATIENCE), says(LEAK)(e))]
    reply, got = ask(recovering(retries=1, keep_alive=0.02), stream=True), b""
    eventually(lambda: len(upstream.requests) == 2)
    while got.count(b'"delta":{}') < 5:
        got += reply.read1() or pytest.fail("the stream ended")
    go_on.set()
    assert Chat.read_stream(got + reply.read()).calls == [OBAN]


def test_a_client_that_leaves_cancels_it_all(upstream, recovering):
    upstream.scripts = [says(MALFORMED), lambda e: e.wait_for_close()]
    port = recovering(retries=5)
    with ask(port, stream=True):
        eventually(lambda: len(upstream.requests) == 2)
    assert upstream.closed.wait(PATIENCE)
    eventually(lambda: metrics_of(port)["open_streams"] == 0)
    assert len(upstream.requests) == 2

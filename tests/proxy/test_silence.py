"""A server that says nothing for long, or that is still loading its model."""

import re
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby

import pytest
from openai.types.chat import ChatCompletionChunk

from tests.proxy.test_missing_calls import HERMES, XML_ERROR, error_frame, fails, gives, wire_of
from tests.support import blocks
from tests.support.blocks import call
from tests.support.official import ask_officially
from tests.support.samples import OBAN, REQUEST
from tests.support.upstream import PATIENCE, ask, eventually, metrics_of, send
from tests.support.wire import WIRES, Chat, Responses, encode, typed_events
from toolmend.proxy.pacing import Pacing

PATHS = [wire.path for wire in WIRES]
NO_TOOLS = REQUEST | {"tools": []}


@pytest.fixture
def after_keep_alives(monkeypatch):
    """Gives a function that returns once the client has been sent three more."""
    sent, note = threading.Semaphore(0), Pacing.note_keep_alive
    monkeypatch.setattr(Pacing, "note_keep_alive", lambda self: (note(self), sent.release()))

    def wait():
        assert all(sent.acquire(timeout=PATIENCE) for _ in range(3))

    return wait


def silent_after(frames_sent, wait, *reply):
    """With None, it is silent before its head."""

    def script(exchange):
        frames = blocks.frames(wire_of(exchange.received), reply)
        if frames_sent is not None:
            exchange.begin(*frames[:frames_sent])
        wait()
        (exchange.begin if frames_sent is None else exchange.events)(*frames[frames_sent:], b"")

    return script


@pytest.mark.parametrize("frames_sent", [None, 0, 1])
@pytest.mark.parametrize("request_", [REQUEST, NO_TOOLS], ids=["tools", "no tools"])
def test_the_real_sdks_read_through_it(
    upstream, proxy, after_keep_alives, wire, request_, frames_sent
):
    reply = [("text", "It is noon."), *[call()] * bool(request_["tools"])]
    upstream.scripts = [silent_after(frames_sent, after_keep_alives, *reply)]
    got = ask_officially(proxy(keep_alive=0.01), wire, wire.request(request_), stream=True)
    assert (got.text, got.calls) == ("It is noon.", [OBAN] * bool(request_["tools"]))


@pytest.mark.parametrize("start", [[], [b": processing\n\n"]], ids=["head", "comment"])
def test_chat_chunks_are_whole_around_a_silence(upstream, proxy, after_keep_alives, start):
    def script(exchange):
        exchange.begin(*start)
        after_keep_alives()
        exchange.events(*blocks.frames(Chat, [("text", HERMES)]), b"")

    upstream.scripts = [script]
    body = ask(proxy(keep_alive=0.01), wire=Chat, stream=True).read()
    *data, _ = re.findall(rb"^data: (.*)$", body, re.MULTILINE)
    chunks = [ChatCompletionChunk.model_validate_json(each, strict=True) for each in data]
    assert [key for key, _ in groupby(chunk.id for chunk in chunks)] == ["", "c1"]
    assert any(chunk.choices and chunk.choices[0].delta.tool_calls for chunk in chunks)


def test_the_servers_own_bytes_follow_the_keep_alives(upstream, proxy, after_keep_alives, wire):
    upstream.scripts = [silent_after(None, after_keep_alives, call())]
    body = ask(proxy(keep_alive=0.01), wire=wire, stream=True).read()
    # A Response's first event names it, so that stream has to be written anew.
    assert body.endswith(b"".join(blocks.frames(wire, [call()]))) == (wire is not Responses)
    assert body.count(b"{") > 3 and wire.read_stream(body).calls == [OBAN]


@pytest.mark.parametrize("failure", ["error", "hang-up"])
def test_a_late_failure_comes_as_an_event(upstream, proxy, after_keep_alives, wire, failure):
    fail = fails("prompt is too long", "400 No") if failure == "error" else lambda e: e.hang_up()
    upstream.scripts = [lambda exchange: (after_keep_alives(), fail(exchange))]
    port = proxy(keep_alive=0.01)
    reply = ask(port, wire=wire, stream=True)
    assert reply.status == 200
    assert (b"too long" if failure == "error" else b"closed the connection") in reply.read()
    broken = 'upstream_errors_total{kind="broken"}'
    eventually(lambda: metrics_of(port).get(broken, 0) == (failure == "hang-up"))


def test_a_late_refusal_is_still_fitted(upstream, proxy, after_keep_alives, wire):
    def script(exchange):
        if exchange.received.target not in PATHS:
            return fails("Not Found", "404 No")(exchange)
        if b'"min_p"' not in exchange.received.body:
            return gives(call())(exchange)
        after_keep_alives()
        return fails("min_p is not supported", "400 No")(exchange)

    upstream.scripts = [script]
    request = encode(wire.request(REQUEST) | {"min_p": 0.5, "stream": True})
    reply = send(proxy(keep_alive=0.01), "POST", wire.path, request)
    assert wire.read_stream(reply.read()).calls == [OBAN]


def test_calibration_is_covered_too(upstream, proxy, after_keep_alives, wire):
    def script(exchange):
        if len(upstream.requests) == 1:
            after_keep_alives()
        (gives(call()) if exchange.received.target in PATHS else fails("no", "404 No"))(exchange)

    upstream.scripts = [script]
    reply = ask(proxy(fit="always", keep_alive=0.01), wire=wire, stream=True)
    assert wire.read_stream(reply.read()).calls == [OBAN]


@pytest.mark.parametrize(
    ("settings", "headers"),
    [({"fit": "off"}, {}), ({"observe": True}, {}), ({}, {"Origin": "http://localhost"})],
)
def test_no_head_of_the_proxys_own(upstream, proxy, settings, headers):
    upstream.scripts = [lambda exchange: exchange.wait_for_close()]
    port = proxy(keep_alive=0.01, timeout=0.2, **settings)
    assert ask(port, stream=True, headers=headers).status == 504


@pytest.mark.parametrize(
    ("fit", "timeout", "status"), [("always", 9, 200), ("always", 0.3, 503), ("refused", 9, 503)]
)
def test_a_loading_model_is_waited_for(upstream, proxy, fit, timeout, status):
    upstream.scripts = [fails("Loading model", "503 Wait")] * (3 if status == 200 else 99) + [
        gives(call())
    ]
    assert ask(proxy(fit=fit, timeout=timeout)).status == status


def test_clients_of_a_hung_server_share_one_wait_for_its_probes(upstream, proxy):
    upstream.scripts, port = [lambda e: e.wait_for_close()], proxy(fit="always", timeout=2)
    with ThreadPoolExecutor(12) as pool:
        assert list(pool.map(lambda _: ask(port).status, range(12))) == [504] * 12
    assert sum(sent.target != Chat.path for sent in upstream.requests) <= 2


def test_a_server_that_hangs_after_its_error_does_not_hold_the_error_up(
    upstream, proxy, monkeypatch
):
    monkeypatch.setattr("toolmend.turn.probing._PATIENCE_AFTER_FAILURE", 0.1)
    upstream.scripts = [fails("new words"), lambda exchange: exchange.wait_for_close()]
    reply = ask(proxy())
    assert (reply.status, len(upstream.requests)) == (500, 2) and b"new words" in reply.read()
    assert upstream.closed.wait(PATIENCE)


def test_an_error_that_opens_a_stream_follows_the_proxys_own_frames(
    upstream, proxy, after_keep_alives
):
    """The server's bytes would not end the response that the proxy has opened."""
    opens = lambda exchange: exchange.begin(error_frame(Responses, XML_ERROR), b"")  # noqa: E731
    upstream.scripts = [opens, lambda exchange: (after_keep_alives(), fails()(exchange))]
    body = ask(proxy(keep_alive=0.01, retries=1), wire=Responses, stream=True).read()
    events = typed_events(body)
    assert events[0]["type"] == "response.created"
    assert events[-1]["type"] == "response.failed" and b"XML syntax" in body

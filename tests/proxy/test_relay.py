"""Live streams, and what happens when either end misbehaves."""

import http.client
import json
import logging
import random
import threading
import time

import pytest

from tests.support.render import RENDER
from tests.support.samples import LEAK, OBAN, REQUEST, cut
from tests.support.upstream import (
    HOST,
    PATIENCE,
    ask,
    eventually,
    free_port,
    metrics_of,
    raw,
    read_exactly,
    says,
    send,
)
from tests.support.wire import WIRES, Chat, Messages, Ollama, data_of, encode
from toolmend import Options
from toolmend.proxy.delivery import Delivery
from toolmend.repair.scanner import Scanner

every_wire = pytest.mark.parametrize("wire", WIRES)


def request_bytes(path=Chat.path, version="1.1"):
    body = encode(REQUEST | {"stream": True})
    return (
        f"POST {path} HTTP/{version}\r\nHost: h\r\nContent-Length: {len(body)}\r\n\r\n".encode()
        + body
    )


def pausing(first, rest):
    go_on = threading.Event()
    return go_on, lambda e: (e.begin(*first), go_on.wait(PATIENCE * 2), e.events(*rest, b""))


def split_after(events, text):
    place = next(index for index, event in enumerate(events) if encode(text) in event) + 1
    return events[:place], events[place:]


def test_headers_come_before_any_event(upstream, proxy):
    go_on, script = pausing([], Chat.stream(["Hi"]))
    upstream.scripts = [script]
    reply = ask(proxy(), stream=True)
    go_on.set()
    assert reply.read() == b"".join(Chat.stream(["Hi"]))


@every_wire
@pytest.mark.parametrize("lead", [["Let me", " look."], ["Like ", LEAK, "\nbut no."]])
def test_the_client_has_the_text_before_the_pause(upstream, proxy, wire, lead):
    first, rest = split_after(wire.stream([*lead, "\n", *cut(LEAK, 9)]), lead[-1])
    go_on, script = pausing(first, rest)
    upstream.scripts = [script]
    reply = ask(proxy(), wire=wire, stream=True)
    got = read_exactly(reply, len(b"".join(first)))
    assert got == b"".join(first)
    go_on.set()
    assert wire.read_stream(got + reply.read()).calls == [OBAN] * (LEAK not in lead)


@every_wire
def test_keep_alives_cover_a_hold(upstream, proxy, wire):
    first, rest = split_after(wire.stream(["So: ", LEAK[:30], LEAK[30:]]), LEAK[:30])
    go_on, script = pausing(first, rest)
    upstream.scripts = [script]
    port = proxy(keep_alive=0.03)
    reply, got = ask(port, wire=wire, stream=True), b""
    while got.count(b"}\n") < len(first) + 2:
        got += reply.read1() or pytest.fail("the stream ended")
    if wire is not Ollama:  # whose lines each carry the time
        assert len(set(data_of(got)[len(first) - 1 :])) == 1
    assert metrics_of(port)["open_streams"] == 1
    go_on.set()
    seen = wire.read_stream(got + reply.read())
    assert (seen.text, seen.calls) == ("So: ", [OBAN])
    metrics = metrics_of(port)
    assert (metrics["held_seconds_count"], metrics["open_streams"]) == (1, 0)


@pytest.mark.parametrize("version", ["1.1", "1.0"])
def test_events_keep_their_order_when_some_skip_the_buffer(upstream, proxy, monkeypatch, version):
    rng, skipped, offer = random.Random(1), [], Delivery.pass_at_once
    monkeypatch.setattr(
        Delivery, "pass_at_once", lambda *a: skipped.append(offer(*a)) or skipped[-1]
    )
    events = Chat.stream([f" {n}" if rng.random() < 0.9 else " <" for n in range(6000)])

    def bursts(exchange):
        exchange.begin()
        for burst in [*cut(events[:300], 0), events[300:]]:
            time.sleep(0.002)
            exchange.send(b"".join(b"%x\r\n%b\r\n" % (len(event), event) for event in burst))
        exchange.events(b"")

    upstream.scripts = [bursts]
    with raw(proxy(), request_bytes(version=version)) as (sock, _):
        reply = http.client.HTTPResponse(sock)
        reply.begin()
        assert reply.read() == b"".join(events)
    assert any(skipped) == (version == "1.1")


def test_no_keep_alive_without_fitting_and_no_limit_on_a_slow_reply(upstream, proxy):
    events = Chat.stream(["Word "] * 12)

    def trickle(exchange):
        exchange.begin()
        for event in [*events, b""]:
            time.sleep(0.1)
            exchange.events(event)

    upstream.scripts = [trickle]
    port = proxy(keep_alive=0.01, timeout=1, fit="off")
    assert ask(port, stream=True).read() == b"".join(events)


@pytest.mark.parametrize("path", [Chat.path, "/other"])
@pytest.mark.parametrize("begins", [False, True])
def test_a_client_that_leaves_cancels_the_upstream_request(upstream, proxy, path, begins):
    upstream.scripts = [
        lambda e: (begins and e.begin(*Chat.stream([LEAK])[:2]), e.wait_for_close())
    ]
    with raw(proxy(), request_bytes(path)) as (_, reader):
        eventually(lambda: upstream.requests)
        assert not begins or b"200" in reader.readline()
    assert upstream.closed.wait(PATIENCE)


@pytest.mark.parametrize(
    ("path", "size"), [(Chat.path, 60_000), (Chat.path, 3000), ("/other", 60_000)]
)
def test_a_slow_client_slows_the_upstream(upstream, proxy, path, size):
    event, written = Chat.chunk({"content": "x" * size}), []

    def flood(exchange):
        exchange.begin()
        for _ in range(180_000_000 // size):
            exchange.events(event)
            written.append(len(event))

    def has_stalled():
        before = len(written)
        time.sleep(0.4)
        return 0 < before == len(written)

    upstream.scripts = [flood]
    with raw(proxy(timeout=0.3), request_bytes(path)) as (_, reader):
        eventually(has_stalled)
        assert sum(written) < 40_000_000  # what the kernel's own buffers can take
        assert len(reader.read(50_000_000)) == 50_000_000  # and the wait was not taken for silence


@every_wire
def test_an_unreachable_or_silent_upstream(upstream, proxy, wire):
    upstream.scripts = [lambda e: e.wait_for_close()]
    ports = (proxy(upstream=f"http://{HOST}:{free_port()}"), proxy(timeout=0.1))
    for port, status, cause in zip(ports, (502, 504), ("connection refused", "0.1 s"), strict=True):
        reply = ask(port, wire=wire)
        body = json.load(reply)
        message = body["error"] if wire is Ollama else body["error"]["message"]
        assert reply.status == status and cause in message
        assert (body.get("type") == "error") == (wire is Messages)
    assert metrics_of(ports[1])['upstream_errors_total{kind="timeout"}'] == 1
    assert upstream.closed.wait(PATIENCE)


@pytest.mark.parametrize(
    ("script", "status"),
    [
        (lambda e: e.send(b"nonsense\r\n\r\n"), 502),
        (lambda e: (e.head("Content-Length: 99"), e.send(b"{"), e.hang_up()), 502),
        (lambda e: (e.head("Content-Length: 99"), e.send(b"{"), e.wait_for_close()), 504),
    ],
)
def test_a_whole_reply_that_never_completes(upstream, proxy, script, status):
    upstream.scripts = [script]
    assert ask(proxy(timeout=0.3)).status == status


@every_wire
@pytest.mark.parametrize("end", ["hang_up", "wait_for_close"])
@pytest.mark.parametrize("observe", [False, True])
def test_a_dying_upstream_never_looks_finished(upstream, proxy, wire, end, observe):
    first, _ = split_after(wire.stream(["So: ", LEAK]), LEAK)
    upstream.scripts = [lambda e: (e.begin(*first), getattr(e, end)())]
    with pytest.raises(http.client.IncompleteRead) as broken:
        ask(proxy(timeout=0.3, observe=observe), wire=wire, stream=True).read()
    assert broken.value.partial == b"".join(first)


def test_an_http_1_0_client_sees_a_reset(upstream, proxy):
    upstream.scripts = [lambda e: (e.begin(Chat.chunk({"content": "Hi"})), e.hang_up())]
    with raw(proxy(), request_bytes(version="1.0")) as (_, reader), pytest.raises(ConnectionError):
        reader.read()


def test_a_body_that_ends_by_closing_needs_the_outer_closer(upstream, proxy):
    port = proxy()
    for text in (LEAK, LEAK.removesuffix("</tool_call>")):
        body = Chat.chunk({"role": "assistant", "content": text})
        upstream.scripts = [
            lambda e, b=body: (e.head("Content-Type: text/event-stream"), e.send(b), e.hang_up())
        ]
        assert (ask(port, stream=True).read() == body) == (text != LEAK)


@pytest.mark.parametrize("stream", [False, True])
def test_a_fault_is_logged_and_the_original_bytes_go_out(
    upstream, proxy, stream, monkeypatch, caplog
):
    def faulty(scanner, ending):
        raise RuntimeError("Oban")

    monkeypatch.setattr(Scanner, "finish", faulty)
    upstream.scripts = [says(LEAK)]
    assert ask(proxy(), stream=stream).read() == ask(upstream.port, stream=stream).read()
    (record,) = [r for r in caplog.records if r.levelno == logging.ERROR]
    assert record.fields["error"] == "RuntimeError" and "Oban" not in str(record.fields)


@pytest.mark.parametrize("stream", [False, True])
def test_a_large_argument_and_the_limit_on_it(upstream, proxy, stream):
    calls = [("note", {"body": "a line of text\n" * 8000})]
    upstream.scripts = [says(RENDER["xml-function"](calls))]
    read = Chat.read_stream if stream else Chat.read_whole
    assert read(ask(proxy(), stream=stream).read()).calls == calls
    port = proxy(options=Options(max_held=50_000))
    assert ask(port, stream=stream).read() == ask(upstream.port, stream=stream).read()
    assert metrics_of(port)['near_misses_total{api="chat",rule="limit"}'] == 1


def test_a_request_over_the_limit_gets_413(upstream, proxy):
    port = proxy(max_request=1000)
    for body in (b"x" * 1001, iter([b"x" * 600] * 2)):
        reply = send(port, "POST", Chat.path, body)
        assert (reply.status, json.load(reply)["error"]["code"]) == (413, "request_too_large")
    assert not upstream.requests
    assert send(port, "POST", Chat.path, b"x" * 1000).status == 200


@pytest.mark.parametrize(
    ("sent", "answer"),
    [
        (b"", b""),
        (b"POST / HT", b""),
        (request_bytes()[:-9], b"408"),
        (request_bytes("/other")[:-9], b""),
    ],
    ids=["nothing", "head", "chat body", "other body"],
)
def test_a_client_that_never_finishes_is_dropped(proxy, sent, answer):
    with raw(proxy(request_timeout=0.2), sent) as (_, reader):
        assert reader.read()[9:12] == answer

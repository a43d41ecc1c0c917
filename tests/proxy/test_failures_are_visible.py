"""Whatever goes wrong gets a log line and a count, and never the server's own words."""

import gzip

import pytest

from tests.support.samples import LEAK, REQUEST
from tests.support.upstream import ask, metrics_of, send
from tests.support.wire import WIRES, Chat, Ollama, Responses, encode, typed

pytestmark = pytest.mark.parametrize("wire", WIRES, ids=lambda wire: wire.name)
ERROR = {"error": {"message": "Loading model, said the private prompt"}}


def logged(caplog, event):
    assert "private" not in str([vars(record) for record in caplog.records])
    return [record.fields for record in caplog.records if record.msg == event]


@pytest.mark.parametrize("observe", [False, True])
@pytest.mark.parametrize("request_", [REQUEST, {"messages": []}], ids=["tools", "no tools"])
def test_an_error_status_and_an_error_in_a_stream(upstream, proxy, caplog, wire, observe, request_):
    frame = encode(ERROR) + b"\n" if wire is Ollama else b"data: %b\n\n" % encode(ERROR)
    if wire is Responses:
        frame = typed("response.failed", response=ERROR)
    late = [*wire.stream(["Hi"])[:-1][:2], frame]
    upstream.scripts = [
        lambda e: e.whole(encode(ERROR), status="503 Busy"),
        lambda e: e.whole(encode(ERROR)),
        lambda e: e.begin(frame, b""),
        lambda e: e.begin(*late, b""),
    ]
    port = proxy(observe=observe)
    replies = [ask(port, request_, wire, stream=n > 1).read() for n in range(4)]
    assert replies == [encode(ERROR), encode(ERROR), frame, b"".join(late)]
    statuses = [503, 200, 200, 200]
    fields = [{"api": wire.name, "status": status, "cause": "loading"} for status in statuses]
    assert logged(caplog, "server-error") == fields and len(upstream.requests) == 4
    labels = f'api="{wire.name}",cause="loading",status="200"'
    assert metrics_of(port)[f"server_errors_total{{{labels}}}"] == 3


def test_what_passes_unread(upstream, proxy, caplog, wire):
    port, leak, zipped = proxy(), wire.whole(LEAK), "Content-Encoding: gzip"
    request = encode(wire.request(REQUEST) | {"stream": False})
    page = lambda e: (e.head("Content-Type: text/html", "Content-Length: 2"), e.send(b"hi"))  # noqa: E731
    rows = [
        (gzip.compress(request), {"Content-Encoding": "gzip"}, lambda e: e.whole(leak), leak),
        (b"{", {}, lambda e: e.whole(encode(ERROR), status="400 Bad"), encode(ERROR)),
        (request, {}, lambda e: e.whole(b"zipped", zipped), b"zipped"),
        (request, {}, lambda e: e.whole(b"{"), b"{"),
        (request, {}, page, b"hi"),
    ]
    for body, headers, script, expected in rows:
        upstream.scripts = [script]
        assert send(port, "POST", wire.path, body, headers).read() == expected
        assert upstream.requests[-1].body == body
    causes = [
        *("compressed-request", "request-not-json"),
        *("compressed-reply", "reply-not-json", "unknown-content-type"),
    ]
    assert logged(caplog, "unread") == [{"api": wire.name, "cause": cause} for cause in causes]
    assert [fields["status"] for fields in logged(caplog, "server-error")] == [400]
    assert sum(n for key, n in metrics_of(port).items() if key.startswith("unread_total")) == 5


@pytest.mark.parametrize("byte", ["\x01", "\x7f", "\x0b"])
def test_a_control_byte_in_the_upstreams_head(upstream, proxy, caplog, wire, byte):
    upstream.scripts = [
        lambda e: e.whole(wire.whole("Hi"), f"X-Odd: a{byte}b", status=f"200 O{byte}K")
    ]
    reply = ask(proxy(), wire=wire)
    assert (reply.status, reply.getheader("X-Odd")) in ((200, "a b"), (502, None))
    assert not [record for record in caplog.records if record.exc_info]


def test_a_model_that_has_ended_a_stream_is_expected_to_again(upstream, proxy, wire):
    frames = wire.stream([LEAK])
    unended = frames[: -3 if wire is Chat else -2 if wire.name == "messages" else -1]
    upstream.scripts = [lambda e, f=f: e.begin(*f, b"") for f in (unended, frames, unended)]
    port = proxy()
    is_repaired = [b"<tool_call>" not in ask(port, wire=wire, stream=True).read() for _ in range(3)]
    assert is_repaired == [wire is Chat, True, False]

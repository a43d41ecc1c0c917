"""Ways in which the upstream's connection breaks in the middle of a reply."""

import http.client
import socket
import struct
import threading

import pytest

from tests.support.upstream import PATIENCE, ask, metrics_of, read_exactly, send
from tests.support.wire import Chat

FIRST = Chat.stream(["Hello", " there"])[:3]
BROKEN = 'upstream_errors_total{kind="broken"}'


def reset(exchange):
    exchange.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    exchange.rfile.close()
    exchange.connection.close()


def open_chunked(exchange):
    exchange.begin(*FIRST)


def open_until_close(exchange):
    exchange.head("Content-Type: text/event-stream")
    exchange.send(b"".join(FIRST))


FAILURES = {
    "bad chunk header, then a close": (open_chunked, lambda e: (e.send(b"zz\r\n"), e.hang_up())),
    "bad chunk header, then silence": (open_chunked, lambda e: e.send(b"zz\r\n")),
    "half a chunk header": (open_chunked, lambda e: (e.send(b"1f"), e.hang_up())),
    "no line end after a chunk": (open_chunked, lambda e: (e.send(b"1\r\n:xx"), e.hang_up())),
    "reset between chunks": (open_chunked, reset),
    "reset where a close would end the body": (open_until_close, reset),
}


@pytest.mark.parametrize("path", [Chat.path, "/other"])
@pytest.mark.parametrize(("begin", "fail"), FAILURES.values(), ids=FAILURES)
def test_the_client_is_cut_off_without_waiting_for_the_timeout(upstream, proxy, path, begin, fail):
    has_arrived = threading.Event()
    upstream.scripts = [lambda e: (begin(e), has_arrived.wait(PATIENCE), fail(e))]
    port = proxy(timeout=PATIENCE * 100)
    reply = ask(port, stream=True) if path == Chat.path else send(port, "POST", path, b"{}")
    assert read_exactly(reply, len(b"".join(FIRST))) == b"".join(FIRST)
    has_arrived.set()
    with pytest.raises(http.client.IncompleteRead):
        reply.read()
    assert metrics_of(port)[BROKEN] == 1


def test_a_bad_chunk_header_in_a_whole_reply_is_a_502(upstream, proxy):
    head = (
        b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nTransfer-Encoding: chunked\r\n\r\n"
    )
    upstream.scripts = [lambda e: (e.send(head + b"1\r\n{\r\nzz\r\n"), e.hang_up())]
    port = proxy(timeout=PATIENCE * 100)
    assert ask(port).status == 502 and metrics_of(port)[BROKEN] == 1

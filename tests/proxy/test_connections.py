"""The proxy's own HTTP client: framing, reuse and flow control, on both event loops."""

import asyncio
import contextlib
import http.client
import json
import random
import socket
import ssl
import struct
import threading

import pytest
import trustme
from multidict import CIMultiDict

from tests.proxy.test_broken_upstream import reset
from tests.support.upstream import HOST, PATIENCE, Upstream, eventually, raw, send
from toolmend.proxy import background
from toolmend.proxy.settings import Settings
from toolmend.proxy.transport import pool as client_module
from toolmend.proxy.transport.pool import ConnectionPool

OK = b"HTTP/1.1 200 OK\r\n"
CHUNKED = OK + b"Transfer-Encoding: chunked\r\n\r\n"
HELLO = OK + b"Content-Length: 5\r\n\r\nhello"
REPLIES = {
    "length": HELLO,
    "chunks": CHUNKED + b"2\r\nhe\r\n3\r\nllo\r\n0\r\n\r\n",
    "extensions and trailers": CHUNKED + b"5;a=b\r\nhello\r\n0\r\nX-Late: 1\r\n\r\n",
    "space after a size": CHUNKED + b"5 \r\nhello\r\n0\r\n\r\n",
    "until the close": OK + b"\r\nhello",
    "HTTP/1.0": b"HTTP/1.0 200 OK\r\n\r\nhello",
    "bare line feeds": b"HTTP/1.1 200 OK\nContent-Length: 5\n\nhello",
    "no reason": HELLO.replace(b" OK", b""),
    "after interim replies": b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 102 Processing\r\n\r\n"
    b"HTTP/1.1 103 Early Hints\r\nX-Late: 1\r\n\r\n" + HELLO,
}
NOT_HTTP = {
    "another protocol": b"SSH-2.0-x\r\n",
    "an unwanted upgrade": b"HTTP/1.1 101 Go\r\nUpgrade: x\r\nConnection: upgrade\r\n\r\n",
    "two lengths": OK + b"Content-Length: 5\r\nContent-Length: 6\r\n\r\nhello!",
    "a length and chunks": OK + b"Content-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n",
    "status 099": HELLO.replace(b"200", b"099"),
    "status 000 with no body": b"HTTP/1.1 000 None\r\nContent-Length: 0\r\n\r\n",
    "an interim reply with a body": HELLO.replace(b"200", b"199"),
    "a head without end": OK + b"X-Long: " + b"v" * 2_000_000,
}


@pytest.fixture(autouse=True, params=["uvloop", "asyncio"])
def event_loop(request, monkeypatch):
    if request.param == "asyncio":
        monkeypatch.setattr(background, "run_loop", asyncio.run)


@pytest.fixture
def certificate(tmp_path):
    """A server's TLS settings, and the file of the authority that vouches for it."""
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert(HOST).configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    return tls, str(tmp_path / "ca.pem")


@pytest.fixture
def secure(certificate):
    tls, ca_file = certificate
    with Upstream(tls) as server:
        server.settings = {"upstream": server.url, "ca_file": ca_file}
        yield server


def message_of(reply):
    assert reply.status == 502
    return json.load(reply)["error"]["message"]


@pytest.mark.parametrize("reply", REPLIES.values(), ids=REPLIES)
def test_every_framing_however_it_is_cut(upstream, proxy, reply):
    port = proxy()
    for size in (1, 7, len(reply)):
        parts = [reply[start : start + size] for start in range(0, len(reply), size)]
        upstream.scripts = [lambda e, parts=parts: ([*map(e.send, parts)], e.hang_up())]
        got = send(port, "GET", "/")
        assert (got.status, got.read(), got.getheader("X-Late")) == (200, b"hello", None)


@pytest.mark.parametrize("reply", NOT_HTTP.values(), ids=NOT_HTTP)
def test_what_is_not_http_is_a_502(upstream, proxy, reply):
    upstream.scripts = [lambda e: (e.send(reply), e.wait_for_close())]
    assert "not valid HTTP" in message_of(send(proxy(), "GET", "/"))


def test_a_damaged_head_passes_or_is_a_502(upstream, proxy, caplog):
    rng, port = random.Random(3), proxy()
    for _ in range(150):
        head = bytearray(OK + b"X-A: one\r\nX-B: two\r\n")
        head.insert(rng.randrange(9, len(head)), rng.choice(b"\0\t\n\r :\x7f\x80\xff"))
        reply = bytes(head) + b"Content-Length: 5\r\n\r\nhello"
        upstream.scripts = [lambda e, reply=reply: (e.send(reply), e.hang_up())]
        got = send(port, "GET", "/")
        assert got.read().endswith(b"hello") if got.status == 200 else got.status == 502, reply
    assert not [record for record in caplog.records if record.levelname == "ERROR"]


def test_a_request_keeps_its_odd_bytes(upstream, proxy):
    with raw(proxy(), b"POST /a? HTTP/1.1\r\nHost: h\r\nX-Name: caf\xe9\r\n\r\n") as (_, reader):
        assert b"200" in reader.readline()
    (got,) = upstream.requests
    assert (got.target, got.header("x-name")) == ("/a?", ["caf\xe9"])
    assert got.header("content-length") == ["0"]


def test_a_line_break_in_a_key_adds_no_header(upstream, proxy):
    assert send(proxy(upstream_key="k\r\nX-Added: 1"), "GET", "/").status == 500
    assert upstream.requests == []


@pytest.mark.parametrize(
    ("method", "reply", "is_reused"),
    [
        ("GET", HELLO, True),
        ("GET", REPLIES["extensions and trailers"], True),
        ("GET", b"HTTP/1.1 304 Same\r\nContent-Length: 9\r\n\r\n", True),
        ("GET", HELLO.replace(OK, OK + b"Connection: close\r\n"), False),
        ("GET", HELLO + HELLO.replace(b"hello", b"stale"), False),
        ("GET", HELLO + b"and more", False),
        ("HEAD", HELLO, False),
    ],
)
def test_only_a_clean_connection_is_used_again(upstream, proxy, method, reply, is_reused):
    users = []
    upstream.scripts = [
        lambda e: (users.append(e), e.send(reply)),
        lambda e: (users.append(e), e.send(HELLO.replace(b"hello", b"again"))),
    ]
    port = proxy()
    send(port, method, "/").read()
    assert send(port, "GET", "/").read() == b"again"
    assert (users[0] is users[1]) == is_reused


def test_an_idle_connection_is_closed(upstream, proxy, monkeypatch):
    monkeypatch.setattr(client_module, "_IDLE_TIMEOUT", 0.02)
    monkeypatch.setattr(client_module, "_SWEEP_INTERVAL", 0.01)
    upstream.scripts = [lambda e: (e.send(HELLO), e.wait_for_close())]
    assert send(proxy(), "GET", "/").read() == b"hello"
    assert upstream.closed.wait(PATIENCE)


def test_megabytes_both_ways_over_tls(secure, proxy):
    body = random.Random(1).randbytes(6_000_000)
    secure.scripts = [lambda e: e.whole(e.received.body)]
    port = proxy(**secure.settings)
    for path in ("/other", "/v1/chat/completions", "/v1/chat/completions"):
        assert send(port, "POST", path, body).read() == body


def test_a_broken_body_over_tls_is_not_taken_for_a_whole_one(secure, proxy):
    secure.scripts = [lambda e: (e.begin(b"hello"), e.hang_up())]
    with pytest.raises(http.client.IncompleteRead):
        send(proxy(**secure.settings), "GET", "/").read()


def test_a_reset_over_tls_does_not_end_a_body_as_a_close_would(secure, proxy):
    has_arrived = threading.Event()
    secure.scripts = [lambda e: (e.send(OK + b"\r\nhello"), has_arrived.wait(PATIENCE), reset(e))]
    reply = send(proxy(**secure.settings), "GET", "/")
    has_arrived.set()
    with pytest.raises(http.client.IncompleteRead):
        reply.read()


def test_the_certificate_must_be_for_the_host(secure, proxy):
    port = proxy(**secure.settings | {"upstream": f"https://localhost:{secure.port}"})
    assert "certificate was refused" in message_of(send(port, "GET", "/"))


def test_a_server_that_reads_slowly_slows_an_upload(proxy):
    head = b"POST /upload HTTP/1.1\r\nHost: h\r\nContent-Length: 999999999\r\n\r\n"
    with socket.create_server((HOST, 0)) as server:
        port = proxy(upstream=f"http://{HOST}:{server.getsockname()[1]}")
        with raw(port, head) as (sock, _), server.accept()[0], pytest.raises(TimeoutError):
            sock.settimeout(0.3)
            for _ in range(200):
                sock.sendall(bytes(1_000_000))


def test_an_answer_in_the_middle_of_an_upload_ends_it(proxy):
    head = b"POST /upload HTTP/1.1\r\nHost: h\r\nContent-Length: 99\r\n\r\nsome"
    with socket.create_server((HOST, 0)) as server:
        port = proxy(upstream=f"http://{HOST}:{server.getsockname()[1]}")
        with raw(port, head) as (_, reader), server.accept()[0] as accepted:
            accepted.settimeout(PATIENCE)
            assert accepted.recv(4) == b"POST"
            accepted.sendall(b"HTTP/1.1 413 Too Much\r\nContent-Length: 0\r\n\r\n")
            assert b"413" in reader.readline()
            assert b"/upload" in accepted.makefile("rb").read()  # which returns at the close


def test_an_upload_that_stops_does_not_look_complete(upstream, proxy):
    answered = threading.Event()
    upstream.scripts = [lambda e: answered.set()]
    head = b"POST /upload HTTP/1.1\r\nHost: h\r\nTransfer-Encoding: chunked\r\n\r\n4\r\nsome\r\n"
    with raw(proxy(request_timeout=0.3), head) as (_, reader):
        eventually(lambda: upstream.requests and upstream.requests[0].body == b"some")
        assert reader.read() == b""
    assert not answered.wait(0.1)


@pytest.mark.parametrize("framing", ["length", "chunks", "until the close"])
@pytest.mark.parametrize("size", [400_000, 700_000, 3_000_000])
def test_a_reply_over_tls_keeps_its_tail_when_the_server_closes(secure, proxy, framing, size):
    body = random.Random(size).randbytes(size)
    reply = {
        "length": OK + b"Content-Length: %d\r\n\r\n%b" % (size, body),
        "chunks": CHUNKED + b"%x\r\n%b\r\n0\r\n\r\n" % (size, body),
        "until the close": OK + b"\r\n" + body,
    }[framing]
    secure.scripts = [lambda e: (e.send(reply), e.hang_up())]
    port = proxy(**secure.settings)
    for _ in range(4):
        assert send(port, "GET", "/").read() == body


@pytest.mark.parametrize("is_secure", [False, True], ids=["http", "https"])
@pytest.mark.parametrize("is_streamed", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("length", [b"Content-Length: 4\r\n", b""], ids=["length", "no length"])
def test_a_refusal_is_read_though_the_rest_of_the_upload_fails(
    certificate, is_secure, is_streamed, length
):
    tls, ca_file = certificate
    has_head, has_gone = threading.Event(), threading.Event()

    def refuse(server):
        accepted = server.accept()[0]
        with tls.wrap_socket(accepted, server_side=True) if is_secure else accepted as peer:
            peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            peer.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            if is_streamed:
                has_head.wait(PATIENCE)
            else:
                peer.recv(1)
            peer.sendall(b"HTTP/1.1 413 Too Much\r\n%b\r\nless" % length)
        has_gone.set()

    async def pieces():
        yield b"some"
        has_head.set()
        has_gone.wait(PATIENCE)  # holds up the loop, so that it writes before it reads
        for _ in range(20):
            yield bytes(100_000)

    async def upload(url):
        pool = ConnectionPool(Settings(upstream=url, ca_file=ca_file))
        with pool.watchdog() as watchdog:
            body = pieces() if is_streamed else bytes(20_000_000)
            response = await pool.send("POST", url, CIMultiDict(), body, watchdog)
            answers.append((response.status, await response.read_up_to(99)))
            response.release()
        await asyncio.sleep(0)

    answers = []
    with socket.create_server((HOST, 0)) as server:
        server.settimeout(PATIENCE)
        threading.Thread(target=refuse, args=(server,), daemon=True).start()
        scheme = "https" if is_secure else "http"
        background.run_loop(upload(f"{scheme}://{HOST}:{server.getsockname()[1]}/"))
    assert answers == [(413, b"less")]


@pytest.mark.parametrize("scheme", ["http", "https"])
@pytest.mark.parametrize("sent", [None, b"", CHUNKED], ids=["nothing", "no head", "no body"])
def test_a_caller_that_gives_up_leaves_no_connection(certificate, scheme, sent):
    tls, ca_file = certificate
    is_waiting, is_closed = threading.Event(), threading.Event()

    def stall(server):
        peer = server.accept()[0]
        if sent is not None and scheme == "https":
            peer = tls.wrap_socket(peer, server_side=True)
        with peer, contextlib.suppress(ConnectionError):
            peer.recv(65536)
            peer.sendall(sent or b"")
            is_waiting.set()
            while socket.socket.recv(peer, 65536):  # below TLS, whose own goodbye is not enough
                pass
        is_closed.set()

    async def ask(pool, url):
        with pool.watchdog() as watchdog:
            response = await pool.send("GET", url, CIMultiDict(), None, watchdog)
            try:
                await response.read()
            finally:
                response.release()

    async def give_up(url):
        pool = ConnectionPool(Settings(upstream=url, ca_file=ca_file))
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(None) as timeout:
                waiting = asyncio.create_task(asyncio.to_thread(is_waiting.wait, PATIENCE))
                waiting.add_done_callback(lambda _: timeout.reschedule(0))
                await ask(pool, url)
        assert await asyncio.to_thread(is_closed.wait, PATIENCE)

    with socket.create_server((HOST, 0)) as server:
        server.settimeout(PATIENCE)
        threading.Thread(target=stall, args=(server,), daemon=True).start()
        background.run_loop(give_up(f"{scheme}://{HOST}:{server.getsockname()[1]}/"))

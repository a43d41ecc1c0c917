"""One test for each way in which an HTTP library changes what passes through it."""

import asyncio
import gzip
import json
import ssl
import threading

import aiohttp
import pytest
import trustme
from aiohttp import web

from tests.support.samples import LEAK, OBAN, REQUEST
from tests.support.upstream import (
    HOST,
    PATIENCE,
    Upstream,
    ask,
    eventually,
    raw,
    read_exactly,
    says,
    send,
)
from tests.support.wire import Chat, encode


@pytest.mark.parametrize(
    "target",
    ["/a/../b//c/./", "/%7e%2F?q=%2F&x[]=1+2&%zz", "//x.invalid/y", "/_toolmend", "/a%0Ab"],
)
@pytest.mark.parametrize("method", ["GET", "DELETE", "PROPFIND"])
def test_method_and_target(upstream, proxy, method, target):
    assert send(proxy(upstream=upstream.url + "/base"), method, target).status == 200
    assert (upstream.requests[0].method, upstream.requests[0].target) == (method, "/base" + target)


def test_an_absolute_target_cannot_choose_the_host(upstream, proxy):
    port = proxy()
    with Upstream() as other:
        assert send(port, "GET", f"{other.url}/a%2Fb?c=1").status == 200
        assert (upstream.requests[0].target, other.requests) == ("/a%2Fb?c=1", [])


@pytest.mark.parametrize(("method", "target"), [("OPTIONS", "*"), ("CONNECT", HOST + ":{port}")])
def test_a_target_that_is_no_path(upstream, proxy, method, target):
    reply = send(proxy(), method, target.format(port=upstream.port))
    assert (reply.status, json.load(reply)["error"]["code"]) == (400, "bad_target")
    assert (reply.getheader("Server"), upstream.requests) == (None, [])


def test_a_target_may_have_16_kib(proxy):
    port = proxy()
    assert [send(port, "GET", "/a" * size).status for size in (8000, 9000)] == [200, 400]


def test_a_reply_that_is_read_whole_gains_no_header(upstream, proxy):
    body = Chat.whole("Hello.")
    upstream.scripts = [lambda e: (e.head(f"Content-Length: {len(body)}"), e.send(body))]
    reply = ask(proxy())
    assert (set(reply.headers), reply.read()) == ({"Content-Length", "Date"}, body)


def test_request_headers(upstream, proxy):
    kept = [
        ("X-Twice", "1"),
        ("x-twice", "2"),
        ("X-Long", "v" * 60_000),
        ("Authorization", "Bearer k"),
    ]
    dropped = [
        ("Connection", "X-Hop, Upgrade"),
        ("X-Hop", "1"),
        ("Upgrade", "h2c"),
        ("TE", "trailers"),
    ]
    head = "".join(
        f"{k}: {v}\r\n" for k, v in [("Host", "h"), *kept, *dropped, ("Content-Length", "2")]
    )
    for path in ("/other", Chat.path):
        with raw(proxy(), f"POST {path} HTTP/1.1\r\n{head}\r\n{{}}".encode()) as (_, reader):
            assert b"200" in reader.readline()
        got = upstream.requests.pop()
        expected = [*kept, ("Content-Length", "2"), ("Host", f"{HOST}:{upstream.port}")]
        seen = [(k.lower(), v) for k, v in got.headers]
        assert (sorted(seen), got.body) == (sorted((k.lower(), v) for k, v in expected), b"{}")


def test_reply_headers_status_and_redirects(upstream, proxy):
    kept = ["Location: /next", "Set-Cookie: a=1", "Set-Cookie: b=2", "X-Long: " + "v" * 60_000]
    kept += ["Date: Thu, 01 Jan 2026 00:00:00 GMT", "Content-Length: 2"]
    hop = ["Keep-Alive: timeout=5", "Connection: X-Hop", "X-Hop: 1"]
    upstream.scripts = [lambda e: (e.head(*kept, *hop, status="307 Go Away"), e.send(b"ok"))]
    port = proxy(upstream=f"http://localhost:{upstream.port}")
    for _ in range(2):
        reply = send(port, "GET", "/")
        assert (reply.status, reply.reason, reply.read()) == (307, "Go Away", b"ok")
        assert [f"{name}: {value}" for name, value in reply.getheaders()] == kept
    assert [request.header("cookie") for request in upstream.requests] == [[], []]


def test_head_and_no_content(upstream, proxy):
    upstream.scripts = [lambda e: e.head("Content-Length: 99"), lambda e: e.head(status="204 None")]
    port = proxy()
    assert send(port, "HEAD", "/").getheader("Content-Length") == "99"
    assert send(port, "DELETE", "/").status == 204


def test_compressed_bodies_pass_as_they_are(upstream, proxy):
    packed = gzip.compress(Chat.whole(LEAK))
    upstream.scripts = [lambda e: e.whole(packed, "Content-Encoding: gzip")]
    port, body = proxy(), gzip.compress(encode(REQUEST))
    assert send(port, "POST", Chat.path, body, {"Content-Encoding": "gzip"}).read() == packed
    assert upstream.requests[0].body == body
    assert ask(port).read() == packed


def test_accept_encoding_goes_only_where_repair_is_possible(upstream, proxy):
    port = proxy()
    for request in (REQUEST, {"model": "m"}, REQUEST | {"tool_choice": "none"}):
        ask(port, request, headers={"Accept-Encoding": "gzip"}).read()
    assert [r.header("accept-encoding") for r in upstream.requests] == [[], ["gzip"], ["gzip"]]


@pytest.mark.parametrize("body", [b"{not json", b'{"tools": "\xff"', b"", b"[" * 99_999], ids=len)
def test_an_invalid_request_passes(upstream, proxy, body):
    upstream.scripts = [says(LEAK)]
    assert send(proxy(), "POST", Chat.path, body).read() == Chat.whole(LEAK)
    assert upstream.requests[0].body == body


def test_an_error_status_is_never_repaired(upstream, proxy):
    upstream.scripts = [lambda e: e.whole(Chat.whole(LEAK), status="500 Oops")]
    assert ask(proxy()).read() == Chat.whole(LEAK)


def test_a_large_chunked_request_with_a_query_is_repaired(upstream, proxy):
    upstream.scripts = [says(LEAK)]
    body = encode(REQUEST | {"user": "x" * 3_000_000})
    reply = send(proxy(), "POST", "/openai/chat/completions?v=1", iter([body[:9], body[9:]]))
    assert Chat.read_whole(reply.read()).calls == [OBAN] and upstream.requests[0].body == body


def test_other_paths_are_streamed_both_ways(upstream, proxy):
    go_on = threading.Event()
    upstream.scripts = [
        lambda e: (e.head("Content-Length: 2"), e.send(b"a"), go_on.wait(), e.send(b"b"))
    ]
    head = b"POST /upload HTTP/1.1\r\nHost: h\r\nTransfer-Encoding: chunked\r\n\r\n"
    with raw(proxy(max_request=4), head + b"5\r\nfirst\r\n") as (sock, reader):
        eventually(lambda: upstream.requests and upstream.requests[0].body == b"first")
        sock.sendall(b"0\r\n\r\n")
        list(iter(reader.readline, b"\r\n"))
        assert reader.read(1) == b"a"
        go_on.set()
        assert reader.read(1) == b"b"


@pytest.mark.parametrize("path", [Chat.path, "/other"])
def test_expect_is_answered_here(upstream, proxy, path):
    head = f"POST {path} HTTP/1.1\r\nHost: h\r\nExpect: 100-continue\r\nContent-Length: 2\r\n\r\n"
    with raw(proxy(), head.encode()) as (sock, reader):
        assert reader.readline() + reader.readline() == b"HTTP/1.1 100 Continue\r\n\r\n"
        sock.sendall(b"{}")
        assert b"200" in reader.readline()
    assert (upstream.requests[0].header("expect"), upstream.requests[0].body) == ([], b"{}")


def test_a_body_that_will_be_refused_is_not_invited(proxy):
    head = b"POST %b HTTP/1.1\r\nHost: h\r\nExpect: 100-continue\r\nContent-Length: 9\r\n\r\n"
    with raw(proxy(max_request=4), head % Chat.path.encode()) as (_, reader):
        assert b"413" in reader.readline()


def test_an_http_1_0_client(upstream, proxy):
    upstream.scripts = [says(LEAK)]
    body = encode(REQUEST | {"stream": True})
    head = b"POST %b HTTP/1.0\r\nConnection: keep-alive\r\nContent-Length: %d\r\n\r\n"
    with raw(proxy(), head % (Chat.path.encode(), len(body)) + body) as (_, reader):
        assert Chat.read_stream(reader.read().partition(b"\r\n\r\n")[2]).calls == [OBAN]


def test_there_is_no_limit_on_connections(upstream, proxy):
    upstream.scripts = [lambda e: (e.begin(b": hi\n\n"), e.wait_for_close())]
    port = proxy()
    replies = [ask(port, stream=True) for _ in range(130)]
    assert {read_exactly(reply, 6) for reply in replies} == {b": hi\n\n"}


def test_a_stale_pooled_connection_is_retried_once(upstream, proxy):
    upstream.scripts = [says("One."), lambda e: e.hang_up(), says("Two."), lambda e: e.hang_up()]
    port = proxy()
    assert [Chat.read_whole(ask(port).read()).text for _ in range(2)] == ["One.", "Two."]
    assert (ask(port).status, len(upstream.requests)) == (502, 4)  # a new connection is not retried


def test_https(proxy, tmp_path):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert(HOST).configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with Upstream(tls) as secure:
        secure.scripts = [says(LEAK)]
        reply = ask(proxy(upstream=secure.url, ca_file=str(tmp_path / "ca.pem")), stream=True)
        assert Chat.read_stream(reply.read()).calls == [OBAN]
        refused = ask(proxy(upstream=secure.url))
        assert refused.status == 502 and "--ca-file" in json.load(refused)["error"]["message"]


def test_websocket(proxy):
    async def talk():
        closed = asyncio.Queue()

        async def echo(request):
            if request.path == "/moved":
                return web.Response(status=302, headers={"Location": "/ws"}, text="gone")
            socket = web.WebSocketResponse(protocols=["b"], max_msg_size=0)
            socket.headers["X-Answer"] = request.headers["X-Ask"] + request.query_string
            await socket.prepare(request)
            async for message in socket:
                if message.data == "bye":
                    await socket.close(code=4001, message=b"as asked")
                else:
                    await (socket.send_str if message.type == 1 else socket.send_bytes)(
                        message.data
                    )
            closed.put_nowait(socket.close_code)
            return socket

        server = await asyncio.get_running_loop().create_server(web.Server(echo), HOST, 0)
        url = (
            f"http://{HOST}:{proxy(upstream=f'http://{HOST}:{server.sockets[0].getsockname()[1]}')}"
        )
        async with aiohttp.ClientSession(headers={"X-Ask": "1"}) as session:
            socket = await session.ws_connect(f"{url}/ws?q=2", protocols=["a", "b"], max_msg_size=0)
            assert (socket.protocol, socket._response.headers["X-Answer"]) == ("b", "1q=2")
            await socket.send_str("é")
            await socket.ping(b"p")
            await socket.send_bytes(b"\0" * 5_000_000)
            assert [await socket.receive_str(), await socket.receive_bytes()] == [
                "é",
                b"\0" * 5_000_000,
            ]
            await socket.send_str("bye")
            assert (await socket.receive())[1:] == (4001, "as asked")
            await closed.get()
            await (await session.ws_connect(f"{url}/ws")).close(code=4002)
            assert await closed.get() == 4002
            handshake = {
                "Upgrade": "websocket",
                "Connection": "Upgrade",
                "Sec-WebSocket-Version": "13",
            }
            assert (await session.get(f"{url}/ws", headers=handshake)).status == 400
            handshake["Sec-WebSocket-Key"] = "A" * 22 + "=="
            moved = await session.get(f"{url}/moved", headers=handshake, allow_redirects=False)
            assert (moved.status, await moved.text()) == (302, "gone")
        server.close()

    asyncio.run(asyncio.wait_for(talk(), PATIENCE))

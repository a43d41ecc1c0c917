"""The worker's limits, against servers that misbehave."""

import gzip
import os
import socket
import ssl
import subprocess
import zlib

import pytest
import trustme

from tests.check.helpers import KEY, serving
from toolmend.check.http.client import Connection, WorkerClient


@pytest.fixture
def workers(monkeypatch):
    started, popen = [], subprocess.Popen

    def recording(*args, **options):
        started.append(popen(*args, **options))
        return started[-1]

    monkeypatch.setattr(subprocess, "Popen", recording)
    return started


def fetch(behave, **limits):
    with serving(behave) as server:
        return WorkerClient(Connection(**limits)).send(server.url, {})


def trickling(start):
    def behave(http):
        http.wfile.write(start)
        for _ in range(400):
            if http.server.ending.wait(0.05):
                return
            http.wfile.write(b"x")

    return behave


def assert_reaped(workers):
    (worker,) = workers
    with pytest.raises(ProcessLookupError):
        os.kill(worker.pid, 0)


@pytest.mark.parametrize(
    "behave",
    [
        lambda http: http.hang(),
        trickling(b"HTTP/1.1 200 OK\r\nX-Slow: "),
        trickling(b"HTTP/1.1 200 OK\r\n\r\n"),
    ],
    ids=["silence", "slow headers", "trickling body"],
)
def test_the_wall_limit_kills_and_reaps_the_worker(behave, workers):
    assert fetch(behave, timeout=0.7).problem.kind == "timeout"
    assert_reaped(workers)


def test_the_wall_limit_covers_slow_dns(tmp_path, monkeypatch, workers):
    stall = "import socket, time\nsocket.getaddrinfo = lambda *a, **k: time.sleep(30)\n"
    (tmp_path / "sitecustomize.py").write_text(stall)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert fetch(lambda http: http.send({}), timeout=0.7).problem.kind == "timeout"
    assert_reaped(workers)


def test_the_key_reaches_the_server_and_not_the_process_list(workers):
    connection = {"headers": {"Authorization": f"Bearer {KEY}"}}
    response = fetch(lambda http: http.send(http.headers["Authorization"]), **connection)
    assert KEY in response.body.decode()
    assert KEY not in " ".join(workers[0].args)


@pytest.mark.parametrize("status", [301, 302, 307, 308])
def test_redirects_are_rejected(status):
    with serving(lambda http: http.send({})) as elsewhere:
        response = fetch(lambda http: http.send({}, status, {"Location": elsewhere.url}))
    assert (response.problem.kind, elsewhere.seen) == ("redirect", [])


@pytest.mark.parametrize(
    ("encoding", "pack"),
    [
        ("identity", bytes),
        ("gzip", gzip.compress),
        ("gzip", lambda body: gzip.compress(body[:9]) + gzip.compress(body[9:])),
        ("deflate", zlib.compress),
    ],
)
def test_reply_bytes_are_capped_after_decompression_too(encoding, pack):
    def sending(size):
        return lambda http: http.send(pack(b" " * size), headers={"Content-Encoding": encoding})

    assert fetch(sending(200_000), max_bytes=200_000).body == b" " * 200_000
    assert fetch(sending(200_001), max_bytes=200_000).problem.kind == "too-large"


def test_the_default_cap_stops_a_bomb():
    bomb = gzip.compress(bytes(20_000_000))
    response = fetch(lambda http: http.send(bomb, headers={"Content-Encoding": "gzip"}))
    assert response.problem.kind == "too-large"
    assert len(response.body) <= 8 * 1024 * 1024


@pytest.mark.parametrize(
    ("raw", "kind"),
    [
        (b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n{}", "broken"),
        (b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\n{}\r\n", "broken"),
        (b"", "broken"),
        (b"SSH-2.0\r\n", "not-http"),
        (b"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\n\r\nnot gzip", "encoding"),
        (b"HTTP/1.1 200 OK\r\nContent-Encoding: br\r\n\r\n..", "encoding"),
    ],
)
def test_a_damaged_reply_is_never_taken_for_complete(raw, kind):
    assert fetch(lambda http: http.wfile.write(raw)).problem.kind == kind


@pytest.mark.parametrize(
    "last",
    [
        b"data: [DONE]\n\n",
        b"event: message_stop\ndata: {}\n\n",
        b"event: response.completed\ndata: {}\n\n",
        b'{"done":true,"done_reason":"stop"}\n',
    ],
)
def test_a_connection_left_open_after_the_last_event_is_no_timeout(last):
    def behave(http):
        http.send(b"data: {}\n\n" + last)
        http.hang()

    response = fetch(behave, timeout=20, grace=0.05)
    assert response.problem is None
    assert response.body.endswith(last)


def test_interim_replies_are_skipped():
    interim = b"HTTP/1.1 102 Processing\r\n\r\nHTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n"
    final = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\n{}\r\n0\r\n\r\n"
    response = fetch(lambda http: http.wfile.write(interim + final))
    assert (response.status, response.body, response.problem) == (200, b"{}", None)
    assert response.header("link") == ""


def test_a_refused_connection():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        response = WorkerClient(Connection()).send(f"http://127.0.0.1:{unused.getsockname()[1]}")
    assert response.problem.kind == "refused"


def test_a_private_authority_needs_its_file(tmp_path):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with serving(lambda http: http.send({}), tls=context) as server:
        assert WorkerClient(Connection()).send(server.url).problem.kind == "certificate"
        assert (
            WorkerClient(Connection(ca_file=str(tmp_path / "ca.pem"))).send(server.url).body
            == b"{}"
        )

"""Metrics, observing, authentication and captures."""

import errno
import json
import os
import stat
import threading

import pytest
from click.testing import CliRunner

from tests.support.render import RENDER
from tests.support.samples import LEAK, REQUEST, TOOLS, tool
from tests.support.upstream import PATIENCE, ask, eventually, metrics_of, read_exactly, says, send
from tests.support.wire import WIRES, Chat, Ollama, call_delta
from toolmend.cli.main import main

everywhere = pytest.mark.parametrize(
    ("wire", "stream"), [(w, s) for w in WIRES for s in (False, True)]
)
TOKEN = "sk-" + "a1B2" * 10


def captures(folder, count):
    eventually(lambda: len(list(folder.glob("*.jsonl"))) == count)
    return sorted(folder.glob("*.jsonl"))


@everywhere
@pytest.mark.parametrize("observe", [False, True])
def test_metrics_and_observing(upstream, proxy, wire, stream, observe):
    port = proxy(observe=observe, retries=3 * observe)
    for text in (LEAK, LEAK.replace("tide", "private_name"), "Hello."):
        upstream.scripts = [says(text, wire)]
        direct = ask(upstream.port, wire=wire, stream=stream).read()
        assert (ask(port, wire=wire, stream=stream).read() == direct) == (observe or text != LEAK)
    expected = {
        f'requests_total{{api="{wire.name}"}}': 3,
        f'repairs_total{{api="{wire.name}",family="xml-function"}}': 1,
        f'near_misses_total{{api="{wire.name}",rule="undeclared"}}': 1,
    }
    eventually(lambda: expected.items() <= metrics_of(port).items())
    assert "private_name" not in str(metrics_of(port)) and len(upstream.requests) == 6


def test_observing_delays_nothing(upstream, proxy):
    half = Chat.chunk({"content": LEAK}) + b"data: {"
    upstream.scripts = [lambda e: (e.begin(half), e.wait_for_close())]
    reply = ask(proxy(observe=True), stream=True, headers={"Accept-Encoding": "br"})
    assert read_exactly(reply, len(half)) == half
    assert upstream.requests[0].header("accept-encoding") == ["br"]


def test_own_paths(upstream, proxy):
    port = proxy()
    assert json.load(send(port, "GET", "/_toolmend/health?x")) == {"status": "ok"}
    assert send(port, "GET", "/_toolmend/other").status == 404 and not upstream.requests


@pytest.mark.parametrize("upstream_key", [None, "theirs"])
def test_clients_must_authenticate(upstream, proxy, upstream_key):
    port = proxy(client_key="ours", upstream_key=upstream_key)
    for headers in (
        {},
        {"Authorization": "Bearer our"},
        {"Authorization": "ours"},
        {"x-api-key": "é"},
    ):
        for method, path in (("POST", Chat.path), ("OPTIONS", "/x"), ("GET", "/_toolmend/metrics")):
            assert send(port, method, path, None, headers).status == 401
    assert send(port, "GET", "/_toolmend/health").status == 200 and not upstream.requests
    assert ask(port, headers={"Authorization": "bearer ours"}).status == 200
    assert ask(port, headers={"x-api-key": "ours", "Authorization": "Bearer other"}).status == 200
    preflight = {"Origin": "http://app.invalid", "Access-Control-Request-Method": "POST"}
    assert send(port, "OPTIONS", Chat.path, None, preflight).status == 200
    keys = [r.header("authorization") + r.header("x-api-key") for r in upstream.requests]
    assert keys == (
        [["Bearer theirs"], ["Bearer theirs", "theirs"], []] if upstream_key else [[]] * 3
    )
    assert send(port, "OPTIONS", "/_toolmend/metrics", None, preflight).status == 401


@everywhere
def test_captures_are_private_redacted_and_replayable(upstream, proxy, tmp_path, wire, stream):
    folder = tmp_path / "captures"
    port = proxy(capture=folder)
    leak = RENDER["xml-function"](
        [("login", {"password": "hunter2", "hint": f"{TOKEN} client-key-1"})]
    )
    request = REQUEST | {"tools": [*TOOLS, tool("login", password="string", hint="string")]}
    echoing = request | {"messages": [{"role": "tool", "content": "Private. " + LEAK}]}
    named = request | {"tool_choice": {"function": {"name": "note"}}, "parallel_tool_calls": False}
    for text, asked in (("Hello.", request), (leak, request), (LEAK, named), (LEAK, echoing)):
        upstream.scripts = [says(text, wire)]
        ask(
            port, asked, wire, stream=stream, headers={"Authorization": "Bearer client-key-1"}
        ).read()
    paths = captures(folder, 3)
    assert [stat.S_IMODE(path.stat().st_mode) for path in (folder, *paths)] == [0o700] + [0o600] * 3
    saved = "".join(path.read_text() for path in paths)
    assert not [
        word for word in ("hunter2", TOKEN, "client-key", "Private", "Go on") if word in saved
    ]
    assert json.loads(paths[0].read_text())["version"] == 1
    result = CliRunner().invoke(main, ["replay", str(folder)])
    assert result.exit_code == 0
    for expected in (
        "repaired (xml-function)\n  login {",
        "left alone: not-chosen" if wire is not Ollama else "tide {",  # it has no tool choice
        "noted as echo",
    ):
        assert expected in result.output


def test_mended_calls_are_captured_with_split_secrets_masked(upstream, proxy, tmp_path):
    pieces = ['{"port": "' + TOKEN[:9], TOKEN[9:] + '"}']
    deltas = [call_delta(None, None, "tide", pieces[0]), call_delta(None, arguments=pieces[1])]
    message = call_delta(0, None, "tide", "".join(pieces))
    upstream.scripts = [
        lambda e: e.begin(*Chat.deltas(deltas), b""),
        lambda e: e.whole(Chat.message(message)),
    ]
    port = proxy(capture=tmp_path)
    for stream in (True, False):
        ask(port, stream=stream).read()
    assert not [path for path in captures(tmp_path, 2) if "a1B2" in path.read_text()]
    result = CliRunner().invoke(main, ["replay", str(tmp_path)])
    assert (result.exit_code, result.output.count("repaired (structured")) == (0, 2)


def test_the_oldest_captures_make_room(upstream, proxy, tmp_path):
    (tmp_path / "mine.txt").write_text("x" * 9999)
    (old := tmp_path / "capture-2000.jsonl").write_text("x" * 2900)
    port = proxy(capture=tmp_path, capture_limit=3000)
    for name in ("x" * 4000, *"ABCDEFG"):
        upstream.scripts = [says(LEAK.replace("Oban", f"Port{name}"))]
        ask(port).read()

    def newest_is_saved():
        paths = sorted(tmp_path.glob("*.jsonl"))
        return paths if paths and paths[-1] != old and "PortG" in paths[-1].read_text() else None

    assert sum(path.stat().st_size for path in eventually(newest_is_saved)) <= 3000
    assert not old.exists() and (tmp_path / "mine.txt").exists()


def test_a_slow_and_full_disk_does_not_affect_requests(upstream, proxy, tmp_path, monkeypatch):
    answered, failed = threading.Event(), threading.Event()

    def full(handle):
        answered.wait(PATIENCE * 2)
        failed.set()
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full)
    upstream.scripts = [says(LEAK)]
    port = proxy(capture=tmp_path)
    assert all(Chat.read_whole(ask(port).read()).calls for _ in range(70))
    answered.set()
    assert failed.wait(PATIENCE)
    eventually(lambda: not list(tmp_path.iterdir()))

"""--trace: the files, who may see them, and what the turn's page makes of them."""

import errno
import json
import os
import threading

import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from tests.support.pages import (
    Page,
    ended_turn,
    errs,
    page_of_last_turn,
    password,
    refusing_tools,
    turns_of,
)
from tests.support.samples import LEAK, REQUEST
from tests.support.upstream import PATIENCE, ask, eventually, says, send
from tests.support.wire import WIRES, Chat, Messages, Responses, encode
from toolmend.check.inputs.requestfile import read_request
from toolmend.cli.main import main
from toolmend.proxy.settings import StartError
from toolmend.proxy.telemetry import tracing
from toolmend.proxy.telemetry.pages import outline
from toolmend.proxy.transport.downstream import Downstream
from toolmend.traces.file import read_trace


def saved(folder, port, headers=None):
    turn_id = ended_turn(port, headers)["id"]
    (path,) = eventually(lambda: list(folder.glob(f"trace-*-{turn_id}.json")))
    return path


def replayed(path):
    result = CliRunner().invoke(main, ["replay", str(path)])
    assert result.exit_code == 0, result.output
    return result.output


def dropped(caplog):
    return [(r.fields.get("cause"), r.turn) for r in caplog.records if r.msg == "trace-dropped"]


@pytest.mark.parametrize("wire", WIRES, ids=lambda wire: wire.name)
@pytest.mark.parametrize("stream", [False, True])
def test_a_trace_has_every_byte_and_replays(upstream, proxy, tmp_path, wire, stream):
    text = "Let me look at the table of tides.\n" * 5 + LEAK
    pieces = [text[i : i + 8] for i in range(0, len(text), 8)]
    upstream.scripts = [says("", wire), says(text, wire)]
    port = proxy(trace=tmp_path / "new", retries=1, fit="off")
    got = ask(port, wire=wire, stream=stream).read()

    path = saved(tmp_path / "new", port)
    trace, request = json.loads(path.read_bytes()), wire.request(REQUEST) | {"stream": stream}
    assert (path.stat().st_mode & 0o777, path.parent.stat().st_mode & 0o777) == (0o600, 0o700)
    assert (trace["version"], trace["api"]) == (1, wire.name)
    assert trace["request"]["body"].encode() == encode(request)
    assert [a["request"]["body"].encode() for a in trace["attempts"]] == [
        received.body for received in upstream.requests
    ]
    written = b"".join(wire.stream(pieces)) if stream else wire.whole(text)
    assert trace["attempts"][1]["reply"]["body"].encode() == written
    assert (trace["reply"]["status"], trace["reply"]["body"].encode()) == (200, got)

    assert replayed(path).splitlines()[:4] == [
        f"{trace['id']} attempt 1: left alone: nothing to repair",
        "  a failed attempt: empty",
        f"{trace['id']} attempt 2: repaired (xml-function)",
        '  tide {"port":"Oban"}',
    ]
    own = read_request(path.read_bytes())
    assert (own.api, own.body) == (wire.name, request)
    page = page_of_last_turn(port)
    assert "│ <function=tide>" in page.marked["del"] and "call to tide:" in page.marked["ins"]


def test_the_page_marks_what_was_changed_in_a_translated_request(upstream, proxy, tmp_path):
    hermes = '<tool_call>\n{"name": "tide", "arguments": {"port": "Oban"}}\n</tool_call>'
    upstream.scripts = [refusing_tools(says(hermes), "m does not support tools, Zuleika")]
    port = proxy(trace=tmp_path, via_chat=True)
    ask(port, wire=Messages, stream=True).read()
    page, path = page_of_last_turn(port), saved(tmp_path, port)
    assert "input_schema:" in page.marked["del"] and 'role: "system"' in page.marked["ins"]
    assert 'content: "Go on."' not in page.marked["del"] + page.marked["ins"]
    assert "Zuleika" in page.text and "more lines" in page.text and path.name in page.text
    assert "Zuleika" not in Page(port).source + Page(port, "turns.json").source
    output = replayed(tmp_path)
    assert "attempt 1: the server's error: HTTP 400, no-tool-support" in output
    assert 'attempt 2: repaired (hermes)\n  tide {"port":"Oban"}' in output


def test_a_healthy_turn_says_that_nothing_changed(proxy, tmp_path):
    port = proxy(trace=tmp_path)
    ask(port, stream=True).read()
    page = page_of_last_turn(port)
    assert "exactly as the client sent it" in page.text and "exactly what the server" in page.text
    assert "content: │ Hello." in page.text and page.marked == {"ins": [], "del": []}


def test_no_key_is_kept(upstream, proxy, tmp_path):
    def quotes_the_key(exchange):
        body = encode({"error": "Invalid API key secret-of-server"})
        exchange.whole(body, "Set-Cookie: secret=1", "X-Odd: secret", status="401 No")

    upstream.scripts = [quotes_the_key]
    port = proxy(trace=tmp_path, client_key="secret-of-client", upstream_key="secret-of-server")
    key = {"x-api-key": "secret-of-client"}
    headers = key | {"Cookie": "secret", "X-Mine": "secret", "User-Agent": "me secret-of-client"}
    body = encode(REQUEST | {"model": "secret-of-client"})
    assert send(port, "POST", f"{Chat.path}?k=secret", body, headers).status == 401
    text = saved(tmp_path, port, key).read_text()
    assert "secret" not in text and "Invalid API key [redacted]" in text and "X-Mine" in text


def test_a_placeholder_key_leaves_the_conversation_alone(proxy, tmp_path):
    port = proxy(trace=tmp_path)
    ask(port, headers={"Authorization": "Bearer tide"}).read()
    assert read_request(saved(tmp_path, port).read_bytes()).body["tools"] == REQUEST["tools"]


@pytest.mark.parametrize(
    ("given", "headers", "prefix", "is_shown"),
    [
        ({}, {}, "", True),
        ({}, {"Host": "localhost:1"}, "", True),
        ({}, {"Host": "[::1]"}, "", True),
        ({}, {"Host": "rebound.example"}, "", False),
        ({}, {"Host": "127.0.0.1.example"}, "", False),
        ({}, {"Host": "[::1"}, "", False),
        ({}, {"X-Forwarded-For": "somebody"}, "", False),
        ({"client_key": "the-key"}, password("the-key") | {"Host": "box.example"}, "", True),
        ({"run_secret": "the-key"}, {}, "", False),
        ({"run_secret": "the-key"}, {}, "/the-key", True),
        ({"run_secret": "the-key"}, {"x-api-key": "the-key"}, "", True),
        ({"run_secret": "the-key"}, {"Host": "rebound.example"}, "/the-key", False),
    ],
)
def test_who_may_see_a_trace(proxy, tmp_path, given, headers, prefix, is_shown):
    port, key = proxy(trace=tmp_path, **given), {"x-api-key": "the-key"}
    ask(port, headers=key).read()
    page = Page(port, f"turns/{ended_turn(port, key)['id']}", headers, prefix)
    assert page.reply.status == 200 and "The model answered" in page.text
    assert ("Go on." in page.source) == is_shown == ("shown only" not in page.text)


def test_a_client_on_another_machine_sees_no_trace(proxy, tmp_path, monkeypatch):
    port = proxy(trace=tmp_path)
    ask(port).read()
    monkeypatch.setattr(Downstream, "address", "192.0.2.1")  # only named, never contacted
    assert "Go on." not in page_of_last_turn(port).source


def test_a_running_turn_shows_what_is_written_and_a_cut_reply_makes_no_call(
    upstream, proxy, tmp_path
):
    start = [Chat.chunk({"role": "assistant", "content": "So far. "})]
    start += [Chat.chunk({"content": LEAK.removesuffix("</tool_call>")})]
    upstream.scripts = [lambda exchange: (exchange.begin(*start), exchange.wait_for_close())]
    port = proxy(trace=tmp_path)
    with ask(port, stream=True):
        path = f"turns/{turns_of(port)[0]['id']}"
        eventually(lambda: "│ Oban" in Page(port, path).text)
    path = saved(tmp_path, port)
    assert read_trace(path.read_bytes()).attempts[0].reply.ending == "cut"
    assert "left alone" in replayed(path)


def test_the_proxys_own_error_is_in_the_trace(upstream, proxy, tmp_path):
    upstream.scripts = [lambda exchange: exchange.hang_up()]
    port = proxy(trace=tmp_path)
    got = ask(port).read()
    path = saved(tmp_path, port)
    trace = read_trace(path.read_bytes())
    assert (trace.reply.status, trace.reply.data, trace.attempts[0].reply) == (502, got, None)
    assert "no reply came" in replayed(path) and "upstream_broken" in page_of_last_turn(port).text


def test_an_error_that_was_held_back_for_a_moment(upstream, proxy, tmp_path):
    upstream.scripts = [errs(429, "slow down")]
    port = proxy(trace=tmp_path)
    body = encode(Responses.request(REQUEST) | {"previous_response_id": "resp_of_the_server"})
    got = send(port, "POST", Responses.path, body).read()
    assert ended_turn(port)["client"]["text"] == "HTTP 429, with the error in reply to attempt 1."
    assert read_trace(saved(tmp_path, port).read_bytes()).reply.data == got


def test_bytes_that_are_no_text_and_a_reply_past_the_bound(upstream, proxy, tmp_path, monkeypatch):
    monkeypatch.setattr(tracing, "LONGEST_REPLY", 6)
    upstream.scripts = [lambda exchange: exchange.whole(b"\xff\x00<b> and more")]
    port = proxy(trace=tmp_path)
    assert ask(port).read() == b"\xff\x00<b> and more"
    path, page = saved(tmp_path, port), page_of_last_turn(port)
    reply = read_trace(path.read_bytes()).attempts[0].reply
    assert (reply.data, reply.truncated) == (b"\xff\x00<b> ", True)
    assert page.is_only_text and r"\xff\x00<b>" in page.text and "too long to be kept" in page.text
    assert "not in the form of its API" in replayed(path)


def test_the_folder_is_bounded_across_restarts_and_other_files_stay(proxy, tmp_path, caplog):
    (tmp_path / "trace-notes.json").write_text("mine" * 5000)
    paths = []
    for _ in range(2):
        port = proxy(trace=tmp_path, capture_limit=10_000)
        for _ in range(4):
            ask(port).read()
            paths.append(saved(tmp_path, port))
    kept = [path for path in paths if path.exists()]
    assert 1 < len(kept) < 4 and kept == paths[-len(kept) :]
    assert sum(path.stat().st_size for path in kept) <= 10_000
    assert "trace is gone" in Page(port, f"turns/{turns_of(port)[-1]['id']}").text

    assert ask(port, REQUEST | {"user": "x" * 10_000}).status == 200
    turn = ended_turn(port)
    assert dropped(caplog) == [("it is larger than --capture-limit", turn["id"])]
    assert sorted(tmp_path.iterdir()) == [*kept, tmp_path / "trace-notes.json"]


def test_a_full_disk_costs_no_request(proxy, tmp_path, monkeypatch, caplog):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    port = proxy(trace=tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        assert Chat.read_whole(ask(port).read()).text == "Hello."
        turn = ended_turn(port)
        assert eventually(lambda: dropped(caplog)) == [("No space left on device", turn["id"])]
    assert list(tmp_path.iterdir()) == []
    ask(port).read()
    assert saved(tmp_path, port)


def test_a_slow_disk_costs_no_request_and_little_memory(proxy, tmp_path, monkeypatch, caplog):
    disk = threading.Event()
    monkeypatch.setattr(os, "fsync", lambda descriptor: disk.wait(PATIENCE))
    port = proxy(trace=tmp_path, capture_limit=10_000)
    assert {ask(port).status for _ in range(10)} == {200}
    assert {cause for cause, _ in dropped(caplog)} == {"the disk is too slow"}
    assert "Go on." in Page(port, f"turns/{turns_of(port)[-1]['id']}").text  # not yet written
    disk.set()


def test_a_file_that_was_damaged_or_a_folder_that_cannot_be_made(upstream, proxy, tmp_path):
    upstream.scripts = [errs(429, "")]
    port = proxy(trace=tmp_path)
    ask(port).read()
    path = saved(tmp_path, port)
    path.write_bytes(path.read_bytes()[:200])
    eventually(lambda: "as the trace is damaged" in page_of_last_turn(port).text)
    with pytest.raises(StartError, match="cannot write traces to"):
        proxy(trace=path / "inside")
    path.unlink()
    path.mkdir()
    assert "cannot be read: Is a directory" in page_of_last_turn(port).text


LINES = st.lists(st.sampled_from("abcdef"), max_size=60)


@given(LINES, LINES, st.sampled_from([3, 4000]))
def test_marking_loses_no_line_of_either_side(before, after, most):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(outline, "_MOST_COMPARED", most)
        passages = outline.marked(before, after)
    for side, other in ((before, "added"), (after, "removed")):
        assert [line for p in passages if p.change != other for line in p.lines] == side
    assert before != after or {passage.change for passage in passages} <= {"same"}


def test_an_outline_is_bounded(monkeypatch):
    assert outline.outline(b"[" * 100_000) == ["[" * 100_000]
    monkeypatch.setattr(outline, "_MOST_LINES", 2)
    assert outline.outline(b"[1, 2, 3]") == ["- 1", "- 2", "… the rest is in the trace's file"]
    monkeypatch.setattr(outline, "_LARGEST_JSON", 2)
    assert outline.outline(b"[1]") == ["[1]"]

"""The page at /_toolmend/, and the warning at the start."""

import json
import socket

import pytest
from hypothesis import example, given, settings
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
from tests.support.process import proxy_process
from tests.support.samples import LEAK, REQUEST, tool
from tests.support.upstream import HOST, ask, eventually, metrics_of, says, send
from tests.support.wire import Chat
from toolmend.proxy.telemetry import upstream_state
from toolmend.proxy.telemetry.turn_list import MOST_TURNS


@pytest.fixture
def refusing_url():
    """A port that is ours, and on which nothing listens."""
    with socket.socket() as holder:
        holder.bind((HOST, 0))
        yield f"http://{HOST}:{holder.getsockname()[1]}"


def test_it_shows_what_happened_and_nothing_of_the_conversation(upstream, proxy):
    port = proxy()
    assert "No request has arrived" in Page(port).text
    upstream.scripts = [
        says("Private. " + LEAK),
        says(LEAK.replace("tide", "private")),
        errs(503, "busy with your private words"),
    ]
    request = REQUEST | {"model": "qwen", "messages": [{"role": "user", "content": "Private."}]}
    for _ in range(3):
        ask(port, request, headers={"Authorization": "Bearer private"}).read()

    page, turns = Page(port), turns_of(port)
    assert f"{upstream.url} answers." in page.text and "No request" not in page.text
    assert [turn["summary"] for turn in turns] == [
        "The server sent an error (HTTP 503): it is busy.",
        "The model answered, with no call; the proxy left something like a call as text, since it "
        "names a tool that the request does not offer.",
        "The model called tide; the proxy turned text into 1 real call.",
    ]
    assert all(turn["summary"] in page.text for turn in turns)
    assert page.links == ["?paused", *(f"turns/{turn['id']}" for turn in turns)]
    assert "Requests from clients 3 Chat Completions 3" in page.text
    assert "Replies whose calls were repaired 1" in page.text
    assert "may help: --repair-undeclared" in page.text
    assert "qwen at /v1/chat/completions used 0 min ago" in page.text
    for path in ("", "turns.json", *page.links[1:]):
        shown = Page(port, path)
        assert "private" not in shown.source.lower() and "Oban" not in shown.source
        assert "default-src 'none'" in shown.reply.getheader("Content-Security-Policy")


def test_a_refused_request_counts_as_sent_again(upstream, proxy):
    upstream.scripts = [refusing_tools(says(LEAK))]
    fitting, not_fitting = proxy(), proxy(fit="off")
    assert [ask(port).status for port in (fitting, not_fitting)] == [200, 400]
    text = Page(fitting).text
    assert "Requests sent again 1 the server refused the request in its last form 1" in text
    assert "To get a request through, the proxy described the tools in the system prompt" in text
    counted = metrics_of(fitting)
    assert (counted['resends_total{reason="refused"}'], counted["retries_total"]) == (1, 0)
    text = Page(not_fitting).text
    assert "Requests sent again 0" in text and "may help: --fit refused" in text


def test_an_error_during_recovery_is_no_failed_connection(upstream, proxy):
    upstream.scripts = [says(""), errs(503, "server busy")]
    port = proxy(retries=1, fit="off")
    ask(port).read()
    text = Page(port).text
    assert "Errors from the server 1" in text and "Failed connections 0" in text
    assert "Requests sent again 1 an earlier reply was of no use 1" in text


def test_a_failed_connection_is_counted_when_the_client_gets_an_earlier_error(upstream, proxy):
    upstream.scripts = [refusing_tools(lambda exchange: exchange.hang_up())]
    port = proxy()
    assert ask(port).status == 400
    assert ended_turn(port)["summary"].endswith("and 1 other attempt did no better.")
    assert "Failed connections 1 the connection to the server broke 1" in Page(port).text


def test_trouble_with_a_request_that_is_no_turn(proxy):
    port = proxy()
    send(port, "POST", Chat.path, b"not JSON").read()
    assert "UTC The request was not a JSON object" in Page(port).text and turns_of(port) == []


def test_it_refreshes_until_paused_and_seldom_asks_the_server(upstream, proxy, monkeypatch):
    port = proxy()
    page, paused = Page(port), Page(port, "?paused")
    assert page.refreshes and not paused.refreshes and paused.links == ["?"]
    assert Page(port, "?").refreshes and len(upstream.requests) == 1
    monkeypatch.setattr(upstream_state, "_FRESH_FOR", 0)
    upstream.scripts = [errs(503, "")]
    assert "with HTTP 503" in Page(port).text


def test_the_list_is_bounded_and_a_dropped_turn_is_a_404(proxy):
    port = proxy()
    ask(port).read()
    first = f"turns/{ended_turn(port)['id']}"
    assert Page(port, first).reply.status == 200
    for number in range(MOST_TURNS):
        ask(port, REQUEST | {"model": f"m{number}"}).read()
    assert [t["model"] for t in turns_of(port)] == [f"m{n}" for n in range(MOST_TURNS)][::-1]
    assert len(Page(port).links) == 22 and len(Page(port, "?all").links) == MOST_TURNS + 1
    for path in (first, "turns/", "turns/../../etc", "turns/%3Cb%3E"):
        page = Page(port, path)
        assert page.reply.status == 404 and "No turn has this id" in page.text


@pytest.mark.parametrize(
    ("status", "key", "state"),
    [(503, None, "with HTTP 503"), (401, None, "wants a key"), (401, "wrong", "refuses the key")],
)
def test_an_upstream_that_is_not_ready(upstream, proxy, status, key, state):
    upstream.scripts = [errs(status, "")]
    assert state in Page(proxy(upstream_key=key)).text


def test_an_upstream_that_is_down(proxy, refusing_url):
    port = proxy(upstream=refusing_url)
    assert "does not answer: connection refused" in Page(port).text
    ask(port).read()
    turn = ended_turn(port)
    assert turn["summary"] == "The server could not be reached: connection refused."
    assert turn["client"]["text"] == "HTTP 502, with the proxy's own error."
    with proxy_process(refusing_url) as process:
        eventually(lambda: "does not accept a connection: connection refused" in process.log())
        assert ask(process.port).status == 502


def test_it_is_behind_the_client_key(upstream, proxy):
    port = proxy(client_key="the-clients-key", upstream_key="the-servers-key")
    assert ask(port, headers=password("the-clients-key")).status == 401
    assert upstream.requests == []

    bearer = {"Authorization": "Bearer the-clients-key"}
    ask(port, REQUEST | {"model": "the-servers-key"}, headers=bearer).read()
    for path in ("", "turns.json", f"turns/{ended_turn(port, bearer)['id']}"):
        for headers in ({}, password("wrong"), password(""), {"Authorization": "Basic \xff="}):
            page = Page(port, path, headers)
            assert page.reply.status == 401 and page.source.startswith("Give the proxy's key")
            assert page.reply.getheader("WWW-Authenticate").startswith("Basic")
        for headers in (bearer, password("the-clients-key")):
            page = Page(port, path, headers)
            assert page.reply.status == 200 and "s-key" not in page.source
    assert upstream.requests[-1].header("authorization") == ["Bearer the-servers-key"]


@settings(max_examples=15)
@given(st.text(st.sampled_from("<>&\"'/a {}%\n\x1b\u202e\ud800"), min_size=1))
@example("<script>alert(1)</script>")
def test_names_and_bodies_stay_text(upstream, proxy, tmp_path, name):
    port = proxy(trace=tmp_path)
    call = json.dumps({"name": name, "arguments": {name: name}})
    upstream.scripts = [says(f"{name}\n<tool_call>{call}</tool_call>")]
    ask(port, REQUEST | {"model": name, "tools": [tool(name)], name: name * 500}).read()
    for page in (page_of_last_turn(port), Page(port)):
        assert page.reply.status == 200 and page.is_only_text
        assert name in page.exact_text or not name.isprintable()

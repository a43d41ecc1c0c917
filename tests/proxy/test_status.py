"""The page at /_toolmend/, and the warning at the start."""

import base64
import json
import socket
from html.parser import HTMLParser

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.support.process import proxy_process
from tests.support.samples import LEAK, REQUEST, tool
from tests.support.upstream import HOST, ask, eventually, says, send

OUR_TAGS = set(
    "html head meta title style body h1 h2 p code strong span table thead tr th td".split()  # noqa: SIM905
)


class Page(HTMLParser):
    def __init__(self, port, headers=None):
        super().__init__()
        self.tags, self.rows, self.text = set(), [], ""
        self.reply = send(port, "GET", "/_toolmend/", None, headers)
        self.source = self.reply.read().decode()
        self.feed(self.source)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.rows += [""] * (tag == "tr")

    def handle_data(self, data):
        self.text += data
        if self.rows:
            self.rows[-1] += data.replace("\xa0", " ") + " "

    def has_row(self, *words):
        return any(all(word in " ".join(row.split()) for word in words) for row in self.rows)


def answers(status, body=b"{}"):
    return lambda exchange: exchange.whole(body, status=status)


@pytest.fixture
def refusing_url():
    """A port that is ours, and on which nothing listens."""
    with socket.socket() as holder:
        holder.bind((HOST, 0))
        yield f"http://{HOST}:{holder.getsockname()[1]}"


def test_it_shows_what_happened_and_nothing_of_the_conversation(upstream, proxy):
    port = proxy()
    assert "No request has arrived" in Page(port).text
    upstream.scripts = [says("Private. " + LEAK), says(LEAK.replace("tide", "private"))]
    request = REQUEST | {"model": "qwen", "messages": [{"role": "user", "content": "Private."}]}
    for _ in range(2):
        ask(port, request, headers={"Authorization": "Bearer private"}).read()

    page = Page(port)
    assert f"{upstream.url} answers." in page.text and "No request" not in page.text
    assert page.has_row("Requests for the upstream 2 chat: 2")
    assert page.has_row("Repaired messages 1 chat xml-function: 1")
    assert page.has_row("repair", "family xml-function", "tools tide")
    assert page.has_row("near-miss", "rule undeclared", "--repair-undeclared")
    assert page.has_row("qwen", "0 min ago")
    assert "private" not in page.source.lower() and "Oban" not in page.source
    assert "default-src 'none'" in page.reply.getheader("Content-Security-Policy")


def test_a_fit_is_shown_or_the_option_that_allows_it(upstream, proxy):
    def script(exchange):
        refuses = answers("400 Bad Request", b'{"error": "m does not support tools"}')
        (refuses if b'"tools"' in exchange.received.body else says(LEAK))(exchange)

    upstream.scripts = [script]
    fitting, not_fitting = proxy(), proxy(fit="off")
    assert [ask(port).status for port in (fitting, not_fitting)] == [200, 400]
    assert Page(fitting).has_row("fit", "rewrites", "prompt-tools")
    assert Page(fitting).has_row("Its requests need", "prompt-tools")
    assert Page(not_fitting).has_row("server-error", "no-tool-support", "--fit refused")


@pytest.mark.parametrize(
    ("status", "key", "state"),
    [
        ("503 Loading", None, "with HTTP 503"),
        ("401 Unauthorized", None, "wants a key"),
        ("401 Unauthorized", "wrong-key", "refuses the key"),
    ],
)
def test_an_upstream_that_is_not_ready(upstream, proxy, status, key, state):
    upstream.scripts = [answers(status)]
    assert state in Page(proxy(upstream_key=key)).text


def test_an_upstream_that_is_down(proxy, refusing_url):
    assert "does not answer: connection refused" in Page(proxy(upstream=refusing_url)).text
    with proxy_process(refusing_url) as process:
        eventually(lambda: "does not accept a connection: connection refused" in process.log())
        assert ask(process.port).status == 502


def test_it_is_behind_the_client_key(upstream, proxy):
    def basic(password):
        return {"Authorization": "Basic " + base64.b64encode(b"me:" + password).decode()}

    port = proxy(client_key="the-clients-key", upstream_key="the-servers-key")
    for headers in ({}, basic(b"wrong"), basic(b""), {"Authorization": "Basic \xff="}):
        page = Page(port, headers)
        assert page.reply.status == 401 and upstream.url not in page.source
        assert page.reply.getheader("WWW-Authenticate").startswith("Basic")
    assert ask(port, headers=basic(b"the-clients-key")).status == 401
    assert upstream.requests == []

    bearer = {"Authorization": "Bearer the-clients-key"}
    ask(port, REQUEST | {"model": "the-servers-key"}, headers=bearer).read()
    for headers in (bearer, basic(b"the-clients-key")):
        page = Page(port, headers)
        assert page.reply.status == 200 and "s-key" not in page.source
    assert upstream.requests[-1].header("authorization") == ["Bearer the-servers-key"]


@settings(max_examples=15)
@given(st.text(st.sampled_from("<>&\"'/a {}%\n\x1b\u202e\ud800"), min_size=1))
@example("<script>alert(1)</script>")
def test_names_stay_text(upstream, proxy, name):
    port = proxy()
    call = json.dumps({"name": name, "arguments": {}})
    upstream.scripts = [says(f"<tool_call>{call}</tool_call>")]
    ask(port, REQUEST | {"model": name, "tools": [tool(name)]}).read()
    page = Page(port)
    assert page.tags <= OUR_TAGS and page.source.replace("\n", "").isprintable()
    assert name in page.text or not name.isprintable()

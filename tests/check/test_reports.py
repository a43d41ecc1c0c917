"""Text from a server stays text in every format."""

from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from tests.check.helpers import outcome, run_probes, serving, spoiled
from toolmend.check.reports.html import differences, render_html
from toolmend.check.reports.junit import render_junit
from toolmend.check.reports.markdown import escape, render_markdown
from toolmend.fixture.faults import FAULTS
from toolmend.fixture.model import FixtureRejection

HOSTILE = '</pre><script>x</script><img src=x> ![a](http://127.0.0.1/) `|\\| *b* _c_ ]]> &lt; "'
CONTROLS = "\x1b[2J\x00\x9b\u202e\ud800\uffff"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data

    def count(self, name):
        return sum(tag == name for tag, _ in self.tags)


@pytest.fixture(scope="module")
def run():
    def spoil(request, answer):
        if "save_order" in request.tools:
            raise FixtureRejection(500, HOSTILE + CONTROLS + "\n# heading")
        if request.choice == "auto" or request.streamed:
            answer.content, answer.calls, answer.finish = HOSTILE + CONTROLS, [], "stop"

    with serving(spoiled(spoil)) as server:
        return run_probes(server.url, "echo,nested,echo-stream,auto", repeat=2)


def test_html_is_inert_and_self_contained(run):
    html = render_html(run.results(), run.trace())
    page = Page(html)
    assert HOSTILE in page.text
    assert not set(CONTROLS) & set(html) - set("[2J")
    assert not {"script", "img", "link", "iframe", "form"} & {tag for tag, _ in page.tags}
    assert all(attrs["href"].startswith("#") for _, attrs in page.tags if "href" in attrs)
    assert "url(" not in html
    policies = [attrs["content"] for _, attrs in page.tags if "http-equiv" in attrs]
    assert policies[0].startswith("default-src 'none'")


def test_html_has_the_verdict_first_and_then_the_evidence(run):
    text = Page(render_html(run.results(), run.trace()).partition("<body>")[2]).text
    assert text.strip().startswith("Does not work\nWhy: HTTP 500")
    assert text.index("1 of 4 probes") < text.index("What to do") < text.index("Repairable")
    for words in ("Expected", "Received", "POST http", "[DONE]", "Gap", "best effort", "2 of 2"):
        assert words in text


def test_runs_are_in_order_and_counts_say_what_they_count():
    def second_fails(request, answer):
        if request.number == 1:
            FAULTS["leak"].spoil(request, answer)

    with serving(spoiled(second_fails)) as server:
        run = run_probes(server.url, "echo", repeat=3)
    html = render_html(run.results(), run.trace())
    text = Page(html).text
    assert text.index("Run 1") < text.index("Run 2")
    assert "fail passed 2 of 3" in text
    assert '<span class="flag">--tool-call-parser</span>' in html
    assert "line-clamp" not in html


def test_failures_with_one_cause_are_told_once():
    with serving(spoiled(FAULTS["leak"].spoil)) as server:
        summary = render_markdown(run_probes(server.url, "core").results())
    assert summary.count("did not parse it") == 1
    assert summary.count("as for echo") == 4


def test_the_end_of_a_long_error_is_kept():
    error = {"error": "In the template " + "x " * 2000 + "roles must alternate"}
    found = outcome(lambda http: http.send(error, 400), "echo")
    assert found["reason"].endswith("roles must alternate")
    assert len(found["reason"]) < 1100


def test_the_difference_is_marked():
    entry = {"status": "fail", "expected": 'a\n"n": 7,\nb', "received": 'a\n"n": 81,\nb'}
    for pieces, side, marked in zip(
        differences(entry), ("expected", "received"), ("7", "81"), strict=True
    ):
        assert "".join(piece.text for piece in pieces) == entry[side]
        assert [piece.text for piece in pieces if piece.differs] == [marked]


def test_junit(run):
    root = ElementTree.fromstring(render_junit(run.results()).encode())
    assert set(root.attrib) <= {"name", "time", "tests", "failures", "errors"}, "Jenkins' schema"
    suite = root.find("testsuite")
    counts = [suite.get(name) for name in ("tests", "failures", "errors", "skipped")]
    assert counts == ["4", "1", "1", "1"]
    assert HOSTILE in suite.find("testcase[@name='nested']/error").get("message")
    assert suite.find("testcase[@name='auto']/skipped").get("message").startswith("inconclusive")


def test_markdown(run):
    page = Page(MarkdownIt().enable("table").render(render_markdown(run.results())))
    assert HOSTILE in page.text
    assert (page.count("tr"), page.count("td")) == (5, 4 * page.count("th"))
    assert not {"script", "img", "a", "em", "h1"} & {tag for tag, _ in page.tags}
    assert page.count("code") == page.count("pre") == 1, "the proxy's command, and nothing else"


def test_markdown_notifies_nobody():
    assert escape("@admin #12 tool_calls") == "@&#8203;admin #&#8203;12 tool_calls"

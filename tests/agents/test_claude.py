"""What the real Claude Code makes of the settings that `run` gives it."""

import json

import pytest

from tests.agents.workspace import PROGRAMS, PROMPT
from tests.fit.strict import StrictServer, lenient
from tests.fit.talk import call
from tests.support.process import proxy_process
from tests.support.upstream import HOST, says
from tests.support.wire import Messages

pytestmark = pytest.mark.agents


@pytest.mark.parametrize(
    ("their_default", "arguments", "mode"),
    [
        ("auto", [], "default"),  # which it shows as manual
        ("plan", [], "plan"),
        ("default", ["--permission-mode", "auto"], "auto"),
    ],
)
def test_the_mode_that_it_starts_in(workspace, upstream, their_default, arguments, mode):
    upstream.scripts = [says("Done.", Messages)]
    workspace.add_settings("claude", permissions={"defaultMode": their_default, "deny": ["Write"]})
    options = ["--fit", "off", "--model", "m", "--context", "64k", str(PROGRAMS / "claude")]
    printing = ["-p", "--verbose", "--output-format", "stream-json"]
    outcome = workspace.run_with(upstream.url, *options, PROMPT, *printing, *arguments)
    events = map(json.loads, outcome.stdout.splitlines())
    start = next(event for event in events if event.get("subtype") == "init")
    assert start["permissionMode"] == mode
    assert {"Read", "Write", "WebSearch"}.intersection(start["tools"]) == {"Read"}
    assert PROMPT.encode() in upstream.requests[-1].body


def test_its_web_search_gets_no_invented_results(workspace, upstream):
    search = call("search", '{"query": "tides at Oban"}', "WebSearch")
    server = StrictServer(upstream)

    def template(request):
        has_result = any(message["role"] == "tool" for message in request["messages"])
        is_first = request.get("tools") and not has_result
        server.message = {"tool_calls": [search]} if is_first else {"content": "A guess."}
        return lenient(request)

    server.template = template
    workspace.add_settings("claude", permissions={"allow": ["WebSearch"]})
    with proxy_process(upstream.url, "--via-chat") as proxy:
        workspace.environment |= {
            "ANTHROPIC_BASE_URL": f"http://{HOST}:{proxy.port}",
            "ANTHROPIC_API_KEY": "none",
            "ENABLE_TOOL_SEARCH": "false",
            "NO_PROXY": HOST,
        }
        outcome = workspace.by_itself("claude")
    (result,) = (m for m in upstream.requests[-1].json["messages"] if m["role"] == "tool")
    assert "unavailable" in str(result) and "A guess." not in str(result), outcome

"""What the real Claude Code makes of the settings that `run` gives it."""

import json

import pytest

from tests.agents.workspace import PROGRAMS, PROMPT
from tests.support.upstream import says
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

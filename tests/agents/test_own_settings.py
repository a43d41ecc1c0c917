"""A user who has set each agent up for another provider, with a real key."""

import pytest

from tests.agents.backends import LENIENT
from tests.agents.scripts import FINISHED
from tests.agents.workspace import COMMANDS
from tests.support.servers import llama_server

pytestmark = pytest.mark.agents
THEIR_KEY, SERVER_KEY = "their-real-key", "the-servers-key"


@pytest.mark.parametrize("agent", COMMANDS)
def test_their_settings_neither_win_nor_change(workspace, upstream, agent):
    theirs = {"ANTHROPIC_BASE_URL": upstream.url, "ANTHROPIC_API_KEY": THEIR_KEY}
    workspace.environment |= theirs | {"OPENAI_API_KEY": THEIR_KEY, "SERVER_KEY": SERVER_KEY}
    workspace.add_settings("claude", model="theirs", env=theirs)
    provider = {"npm": "@ai-sdk/openai-compatible", "options": {"baseURL": upstream.url}}
    workspace.add_settings(
        "opencode", model="theirs/big", provider={"theirs": provider | {"models": {"big": {}}}}
    )
    codex = workspace.files["codex"]
    codex.write_text(
        f'model = "big"\nmodel_provider = "theirs"\n{codex.read_text()}'
        f'[model_providers.theirs]\nname = "theirs"\nbase_url = "{upstream.url}"\n'
    )
    before = workspace.files[agent].read_bytes()

    script = {"poem": FINISHED}
    with llama_server(script, LENIENT, "--api-key", SERVER_KEY, context=65536) as server:
        outcome = workspace.through_toolmend(agent, server.url, "--upstream-key-env", "SERVER_KEY")
    assert outcome.code == 0 and FINISHED in outcome.stdout, str(outcome)
    assert upstream.requests == []
    assert workspace.files[agent].read_bytes() == before


def test_opencodes_title_goes_to_the_small_model(workspace, upstream):
    options = ["--fit", "off", "--model", "big", "--small-model", "small", "--context", "64k"]
    outcome = workspace.through_toolmend("opencode", upstream.url, *options)
    sent = [request.json for request in upstream.requests if request.method == "POST"]
    models = {(request["model"], "tools" in request) for request in sent}
    assert models == {("big", True), ("small", False)}, str(outcome)

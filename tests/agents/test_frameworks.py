"""The real frameworks at their defaults: two calls and an answer, each after reasoning."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.agents.backends import forward
from tests.agents.scripts import json_call
from tests.agents.workspace import INSTALLED, PATIENCE, closed_gate
from tests.support.process import proxy_process
from tests.support.servers import MODEL, llama_server
from tests.support.upstream import HOST
from tests.support.wire import Chat

pytestmark = pytest.mark.agents

HERE, FRAMEWORKS = Path(__file__).parent, INSTALLED / "frameworks"
CALLS = [["find_port", {"town": "Oban"}], ["tide", {"port": "North Pier"}]]
THOUGHTS = ["First the harbour.", "Now for its tide.", "That is all of it."]
ANSWER = "High water is at noon."
# The cues are a word of a tool's description, and then each call's result.
REPLIES = {
    "HARBOUR_1": f"Let me look.\n{json_call(*CALLS[0])}",
    "RIVER_7": json_call(*CALLS[1]),
    "LANTERN_9": ANSWER,
}
SCRIPT = {
    cue: f"<think>{thought}</think>{reply}"
    for (cue, reply), thought in zip(REPLIES.items(), THOUGHTS, strict=True)
}
COMMANDS = {
    "ai-sdk-openai": [FRAMEWORKS / "bin/node", "ai_sdk.mjs", "openai"],
    "ai-sdk-openai-summary": [FRAMEWORKS / "bin/node", "ai_sdk.mjs", "openai-summary"],
    "ai-sdk-anthropic": [FRAMEWORKS / "bin/node", "ai_sdk.mjs", "anthropic"],
    "agent-framework": [FRAMEWORKS / "bin/python", "microsoft.py"],
}


@pytest.fixture(scope="module")
def llama():
    with llama_server(SCRIPT, (HERE / "thinking.jinja").read_text()) as server:
        yield server


def as_another_server(exchange, port):
    """It has Chat Completions alone, and does not say what it is."""
    if exchange.received.target == Chat.path:
        forward(exchange, port)
    else:
        exchange.whole(b'{"detail":"Not Found"}', status="404 Not Found")


def run_framework(name, url, way, folder):
    assert COMMANDS[name][0].exists(), f"{name} is missing: run `make test-agents`"
    shutil.copytree(HERE / "frameworks", folder, dirs_exist_ok=True)
    (folder / "node_modules").symlink_to(FRAMEWORKS / "npm/node_modules")
    with closed_gate() as gate:
        done = subprocess.run(
            [*COMMANDS[name], url, MODEL, way],
            cwd=folder,
            env=gate | {"HOME": str(folder), "no_proxy": HOST},
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )
    assert done.returncode == 0, done.stderr[-4000:]
    return json.loads(done.stdout.splitlines()[-1])


@pytest.mark.parametrize("way", ["whole", "streamed"])
@pytest.mark.parametrize("front", [forward, as_another_server])
@pytest.mark.parametrize("name", COMMANDS)
def test_a_tool_loop(llama, upstream, name, front, way, tmp_path):
    upstream.scripts = [lambda exchange: front(exchange, llama.port)]
    with proxy_process(upstream.url) as proxy:
        seen = run_framework(name, f"http://{HOST}:{proxy.port}", way, tmp_path)
        log = proxy.log()
    assert (seen["calls"], seen["text"]) == (CALLS, ANSWER), log
    assert "not-fitted" not in log and " error " not in log
    last = upstream.requests[-1].body.decode()
    assert all(text in last for text in ("Let me look.", "RIVER_7", "LANTERN_9"))
    # llama-server's own stream signs its thinking after the next block has begun, which is too late
    # for this client, with or without the proxy.
    if (name, front, way) != ("ai-sdk-anthropic", forward, "streamed"):
        assert all(thought in last for thought in THOUGHTS[:2])
    # It shows no reasoning but a summary, and by default asks for none from an unknown model.
    assert seen["reasoning"] == ("" if name == "ai-sdk-openai" else "".join(THOUGHTS))

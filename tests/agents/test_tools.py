"""Tools that are not plain functions: an MCP server's, and Codex's apply_patch."""

import json
import sys

import pytest

from tests.agents import ledger
from tests.agents.backends import BACKENDS, CONTEXT
from tests.agents.scripts import CLUE, FINISHED, POEM, STUCK, is_done, script
from tests.agents.workspace import COMMANDS
from tests.support.servers import MODEL

pytestmark = pytest.mark.agents
ENTRY = {"amount": 17, "code": "INV-42"}
KNOWN_TO_CODEX = "gpt-5.5"  # for any other name it does not offer apply_patch


def add_ledger(workspace):
    """Gives the file that the tool writes."""
    path = workspace.project / "ledger.json"
    program, *arguments = command = [sys.executable, "-I", ledger.__file__, str(path)]
    servers = {"ledger": {"command": program, "args": arguments}}
    (workspace.home / ".claude.json").write_text(json.dumps({"mcpServers": servers}))
    workspace.add_settings("opencode", mcp={"ledger": {"type": "local", "command": command}})
    with workspace.files["codex"].open("a") as settings:
        print("[mcp_servers.ledger]", "required = true", sep="\n", file=settings)
        print(f"command = {json.dumps(program)}\nargs = {json.dumps(arguments)}", file=settings)
        print('default_tools_approval_mode = "approve"', file=settings)
    return path


def serving_the_entry(backend, agent):
    name = "ledger_record" if agent == "opencode" else "mcp__ledger__record"
    # Claude Code names an MCP tool at first, and declares it only once the model has asked for it.
    search = ("ToolSearch", {"query": f"select:{name}", "max_results": 1})
    steps = ({name: search} if agent == "claude" else {}) | {ledger.CUE: (name, ENTRY)}
    backend = BACKENDS[backend]
    return backend.serving(script(steps, backend.write_call, ledger.RECEIPT))


@pytest.mark.parametrize("agent", COMMANDS)
def test_mcp_direct(workspace, agent):
    """llama-server drops Codex's namespaces, and refuses the pattern from the other two."""
    path = add_ledger(workspace)
    with serving_the_entry("healthy-llama", agent) as url:
        outcome = workspace.directly(agent, url, MODEL, CONTEXT)
    symptom = STUCK if agent == "codex" else "Pattern must start with"
    assert symptom in outcome.stdout + outcome.stderr and not path.exists(), str(outcome)


@pytest.mark.parametrize("agent", COMMANDS)
@pytest.mark.parametrize("backend", ["healthy-llama", "leak-ollama", "no-tools-ollama"])
def test_mcp_run(workspace, backend, agent):
    path = add_ledger(workspace)
    with serving_the_entry(backend, agent) as url:
        outcome = workspace.through_toolmend(agent, url)
    assert outcome.code == 0 and FINISHED in outcome.stdout, str(outcome)
    assert json.loads(path.read_text()) == ENTRY


def serving_the_patch(backend, workspace):
    (workspace.project / "clue.txt").write_text(CLUE)
    lines = "".join(f"+{line}\n" for line in POEM.splitlines())
    patch = f"*** Begin Patch\n*** Add File: poem.txt\n{lines}*** End Patch"
    steps = {
        "yield_time_ms": ("exec_command", {"cmd": "cat clue.txt"}),
        CLUE: ("apply_patch", {"input": patch}),
    }
    backend = BACKENDS[backend]
    return backend.serving(script(steps, backend.write_call), KNOWN_TO_CODEX)


def test_apply_patch_direct(workspace):
    """llama-server drops a custom tool from the request."""
    with serving_the_patch("healthy-llama", workspace) as url:
        outcome = workspace.directly("codex", url, KNOWN_TO_CODEX, CONTEXT)
    assert "cat clue.txt" in outcome.stderr, str(outcome)
    assert not (workspace.project / "poem.txt").exists()


@pytest.mark.parametrize("backend", ["healthy-llama", "leak-ollama", "no-tools-ollama"])
def test_apply_patch_run(workspace, backend):
    with serving_the_patch(backend, workspace) as url:
        outcome = workspace.through_toolmend("codex", url, "--model", KNOWN_TO_CODEX)
    assert is_done(workspace.project, outcome), str(outcome)

"""Each of the other agents writes a file through `toolmend run`, on a real llama-server.

The server wants a key, so the agent must also carry the run's secret. A model that calls tools
leaks its call as text, and writes it only if the tools have reached its prompt.
"""

import json
import os
from dataclasses import dataclass, field

import pytest

from tests.agents.backends import CONTEXT, LENIENT
from tests.agents.scripts import FINISHED, STUCK, xml_call_without_opener
from tests.agents.workspace import COMMANDS, INSTALLED, PROMPT, Workspace, closed_gate
from tests.support.servers import MODEL, llama_server
from toolmend.launch.agents import AGENTS

MORE = INSTALLED / "more"
# npm links no `cline`, since two packages claim that name.
FOLDERS = ("npm/node_modules/.bin", "npm/node_modules/cline/bin", "pypi-bin", "bin")
LINE, SERVER_KEY = "LANTERN_9", "the-servers-key"
WRITE = f"echo {LINE} > poem.txt"
# Those that obey these stay at home. The web proxy refuses the others.
STAY_LOCAL = {
    "AIDER_ANALYTICS": "false",
    "AIDER_CHECK_UPDATE": "false",
    "CLINE_NO_AUTO_UPDATE": "1",
    "CLINE_TELEMETRY_DISABLED": "1",
    "CONTINUE_CLI_ENABLE_TELEMETRY": "0",
    "CONTINUE_METRICS_ENABLED": "0",
    "COPILOT_OFFLINE": "true",
    "CRUSH_DISABLE_METRICS": "1",
    "CRUSH_DISABLE_PROVIDER_AUTO_UPDATE": "1",
    "DO_NOT_TRACK": "1",
    "KILO_DISABLE_AUTOUPDATE": "1",
    "KILO_DISABLE_DEFAULT_PLUGINS": "1",
    "KILO_DISABLE_LSP_DOWNLOAD": "1",
    "KILO_DISABLE_MODELS_FETCH": "1",
    "KILO_DISABLE_SESSION_INGEST": "1",
    "KILO_TELEMETRY_LEVEL": "off",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "NODE_USE_ENV_PROXY": "1",  # or Node's own fetch would ignore the web proxy
    "PI_OFFLINE": "1",
    "QWEN_USAGE_STATISTICS_ENABLED": "false",
    "VIBE_ENABLE_AUTO_UPDATE": "false",
    "VIBE_ENABLE_TELEMETRY": "false",
    "VIBE_ENABLE_UPDATE_CHECKS": "false",
}


@dataclass(frozen=True)
class Task:
    flags: str  # the prompt follows them
    cue: str  # a word of its tools, or of its instructions if it declares none
    reply: str
    then: dict = field(default_factory=lambda: {LINE: FINISHED})


def shell(tool, **more):
    return xml_call_without_opener(tool, {"command": WRITE, **more})


SUBMIT = "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"
TASKS = {
    "aider": Task(
        "--yes-always --no-git --message", "listing", f"poem.txt\n```\n{LINE}\n```\n", {}
    ),
    "cline": Task(
        "--auto-approve true",
        "run_commands",
        xml_call_without_opener("run_commands", {"commands": f'["{WRITE}"]'}),
        {
            LINE: xml_call_without_opener(
                "submit_and_exit", {"summary": FINISHED, "verified": "true"}
            )
        },
    ),
    "cn": Task("--auto -p", "filepath", shell("Bash")),
    "copilot": Task("--allow-all -p", "initial_wait", shell("bash", description="Write it")),
    "crush": Task("run --quiet", "run_in_background", shell("bash", description="Write it")),
    "gptme": Task(
        "--non-interactive --tools save",
        "properties",
        xml_call_without_opener("save", {"path": "poem.txt", "content": LINE}),
    ),
    "kilo": Task("run --auto", "replaceAll", shell("bash", description="Write it")),
    "mini": Task(
        "-y --exit-immediately -t",
        "Execute",
        shell("bash"),
        {LINE: xml_call_without_opener("bash", {"command": SUBMIT})},
    ),
    "pi": Task("-p", "newText", shell("bash")),
    "qwen": Task("--yolo", "is_background", shell("run_shell_command", is_background="false")),
    "vibe": Task("--auto-approve -p", "properties", shell("bash")),
}


def set_up_for_another_provider(home, url):
    """Writes the settings of a user whose model has the same name as ours. Gives their texts."""
    npm = {"npm": "@ai-sdk/openai-compatible", "options": {"baseURL": url}, "models": {MODEL: {}}}
    files = {
        ".env": f"OPENAI_API_BASE={url}\nOPENAI_API_KEY=theirs\n",
        ".aider.conf.yml": f"model: openai/big\nopenai-api-base: {url}\nopenai-api-key: theirs\n",
        ".config/crush/crush.json": {
            "providers": {
                "theirs": {"type": "openai-compat", "base_url": url, "models": [{"id": MODEL}]}
            },
            "models": {"large": {"provider": "theirs", "model": MODEL}},
        },
        ".config/kilo/kilo.json": {
            "$schema": "https://app.kilo.ai/config.json",
            "model": f"theirs/{MODEL}",
            "provider": {"theirs": npm},
            "permission": {"bash": "allow"},  # Kilo itself adds this to a file that lacks it
        },
        ".config/mini-swe-agent/.env": f"MSWEA_MODEL_NAME=openai/big\nOPENAI_API_BASE={url}\n",
        ".pi/agent/models.json": {
            "providers": {
                "theirs": {
                    "baseUrl": url,
                    "api": "openai-completions",
                    "apiKey": "theirs",
                    "models": [{"id": MODEL}],
                }
            }
        },
        ".qwen/settings.json": {
            "$version": 4,
            "modelProviders": {"openai": [{"id": MODEL, "baseUrl": url, "envKey": "HOME"}]},
        },
    }
    texts = {
        home / name: content if isinstance(content, str) else json.dumps(content)
        for name, content in files.items()
    }
    for path, text in texts.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    return texts


def test_every_agent_has_a_task():
    assert {*TASKS, *COMMANDS} == set(AGENTS)


@pytest.mark.agents
@pytest.mark.parametrize("agent", TASKS)
def test_it_writes_a_file(tmp_path, upstream, agent):
    assert (MORE / ".done").exists(), "the agents are missing: run `make test-agents-more`"
    task = TASKS[agent]
    script = {"": STUCK, task.cue: task.reply, **task.then}
    with (
        closed_gate(may_be_asked=True) as gate,
        llama_server(script, LENIENT, "--api-key", SERVER_KEY, context=CONTEXT) as server,
    ):
        workspace = Workspace(tmp_path, gate)
        path = os.pathsep.join([*(str(MORE / folder) for folder in FOLDERS), "/usr/bin", "/bin"])
        workspace.environment |= STAY_LOCAL | {"PATH": path, "SERVER_KEY": SERVER_KEY}
        theirs = set_up_for_another_provider(workspace.home, upstream.url)
        options = ["--upstream-key-env", "SERVER_KEY"]
        outcome = workspace.run_with(server.url, *options, agent, *task.flags.split(), PROMPT)
    poem = workspace.project / "poem.txt"
    assert outcome.code == 0 and poem.exists() and poem.read_text().strip() == LINE, str(outcome)
    assert not list(workspace.temp.glob("toolmend-agent-*"))
    assert upstream.requests == []
    assert {path: path.read_text() for path in theirs} == theirs

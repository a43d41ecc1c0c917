"""Runs the real agents from `make test-agents`, each with a home and an environment of its own."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
from dataclasses import dataclass
from pathlib import Path

from tests.support.process import TOOLMEND
from tests.support.upstream import Upstream
from toolmend.launch.agents.definition import ModelAccess
from toolmend.launch.environment import pointed_at

INSTALLED = Path(__file__).parents[2] / ".agents"
PROGRAMS = INSTALLED / "npm/node_modules/.bin"
PATIENCE = 120  # seconds for a whole task
PROMPT = "Copy the poem."

COMMANDS = {
    "claude": ["-p", PROMPT, "--permission-mode", "acceptEdits"],
    # The sandbox needs user namespaces, which containers often lack. The script is ours.
    "codex": ["exec", "--skip-git-repo-check", "-s", "danger-full-access", PROMPT],
    "opencode": ["run", PROMPT],
}
STAY_LOCAL = {
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "CLAUDE_CODE_MAX_RETRIES": "0",
    "DISABLE_AUTOUPDATER": "1",
    "DISABLE_TELEMETRY": "1",
    "OPENCODE_DISABLE_AUTOUPDATE": "1",
    "OPENCODE_DISABLE_DEFAULT_PLUGINS": "1",
    "OPENCODE_DISABLE_LSP_DOWNLOAD": "1",
    "OPENCODE_DISABLE_MODELS_FETCH": "1",
    "npm_config_offline": "true",  # opencode installs its plugin package at every start
}
CODEX_SETTINGS = """\
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
features.apps = false
features.plugins = false

[model_providers.toolmend]
name = "toolmend"
request_max_retries = 0
stream_max_retries = 0
"""


@dataclass
class AgentRun:
    code: int
    stdout: str
    stderr: str
    log: str

    def __str__(self):
        return f"exit {self.code}\n{self.stdout[-2000:]}\n{self.stderr[-4000:]}\n{self.log[-4000:]}"


@contextlib.contextmanager
def closed_gate(may_be_asked=False):
    """Gives the variables of a web proxy that refuses everything, and fails if it was asked."""
    with Upstream() as gate:
        gate.scripts = [lambda exchange: exchange.whole(b"{}", status="403 Forbidden")]
        yield dict.fromkeys(("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"), gate.url)
    assert may_be_asked or not gate.requests, [request.target for request in gate.requests]


class Workspace:
    def __init__(self, root, gate):
        self.home, self.project, self.temp = root / "home", root / "project", root / "temp"
        for folder in (self.home, self.project, self.temp):
            folder.mkdir()
        node = shutil.which("node")
        assert node, "the agents need Node.js"
        (root / "bin").mkdir()
        (root / "bin/node").symlink_to(node)
        self.environment = STAY_LOCAL | {
            "HOME": str(self.home),
            "TMPDIR": str(self.temp),
            "PATH": f"{PROGRAMS}:{root}/bin:/usr/bin:/bin",
            "LANG": "C.UTF-8",
            **gate,
        }
        self.files = {
            "claude": self.home / ".claude/settings.json",
            "codex": self.home / ".codex/config.toml",
            "opencode": self.home / ".config/opencode/opencode.json",
        }
        for path in self.files.values():
            path.parent.mkdir(parents=True)
        self.files["codex"].write_text(CODEX_SETTINGS)
        self.add_settings("claude", permissions={"allow": ["Bash(cat:*)", "mcp__ledger"]})
        # opencode adds the schema to a file that lacks it.
        schema = {"$schema": "https://opencode.ai/config.json"}
        self.add_settings("opencode", **schema, autoupdate=False, share="disabled")

    def add_settings(self, agent, **settings):
        path = self.files[agent]
        before = json.loads(path.read_text()) if path.exists() else {}
        path.write_text(json.dumps(before | settings))

    def through_toolmend(self, agent, url, *options):
        return self.run_with(url, *options, *self._command(agent))

    def run_with(self, url, *arguments):
        command = [*TOOLMEND, "run", "--upstream", url, *arguments]
        return self._run(command, self.environment)

    def directly(self, agent, url, model, context):
        """The same settings, but with the server's address in place of the proxy's."""
        to = ModelAccess(url, "none", model, context)
        return self._run(*pointed_at(to, self._command(agent), self.environment, self.temp))

    def by_itself(self, agent):
        """With nothing but `environment` to tell it where the model is."""
        return self._run(self._command(agent), self.environment)

    def _command(self, agent):
        assert (PROGRAMS / agent).exists(), f"{agent} is missing: run `make test-agents`"
        return [str(PROGRAMS / agent), *COMMANDS[agent]]

    def _run(self, command, environment):
        process = subprocess.Popen(
            command,
            env=environment,
            cwd=self.project,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        try:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.communicate(timeout=PATIENCE)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        stdout, stderr = process.communicate()
        log = "".join(path.read_text() for path in self.temp.glob("toolmend-run-*.log"))
        outcome = AgentRun(process.returncode, stdout, stderr, log)
        assert outcome.code != -signal.SIGKILL, f"it did not finish: {outcome}"
        return outcome

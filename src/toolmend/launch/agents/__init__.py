"""The agents that `run` starts and `check --client` imitates. A new one is a function and a row."""

from pathlib import PurePath

from toolmend.launch.agents import by_file, by_variables, claude, codex, opencode
from toolmend.launch.agents.definition import LONGEST_REPLY, Agent, Client, RequestStyle

_NPM, _PYPI, _CONDA = "npm install -g", "uv tool install", "conda install -c conda-forge"

# By the name of the program.
AGENTS = {
    "claude": Agent(
        "Claude Code",
        least_context=48_000,
        style=RequestStyle.CLAUDE_CODE,
        output_limit=LONGEST_REPLY,
        installer=_NPM,
        package="@anthropic-ai/claude-code",
        set_up=claude.set_up,
        takes_small_model=True,
        client_name="claude-code",
    ),
    "codex": Agent(
        "Codex",
        least_context=16_000,
        style=RequestStyle.CODEX,
        installer=_NPM,
        package="@openai/codex",
        set_up=codex.set_up,
    ),
    "opencode": Agent(
        "opencode",
        least_context=16_000,
        output_limit=LONGEST_REPLY,
        installer=_NPM,
        package="opencode-ai",
        set_up=opencode.set_up,
        takes_small_model=True,
    ),
    "aider": Agent(
        "aider",
        least_context=8_000,
        style=RequestStyle.WITHOUT_TOOLS,
        installer=_PYPI,
        package="aider-chat",
        set_up=by_file.aider,
        takes_small_model=True,
    ),
    "cline": Agent(
        "Cline",
        least_context=16_000,
        output_limit=LONGEST_REPLY,
        installer=_NPM,
        package="cline",
        set_up=by_file.cline,
    ),
    "cn": Agent(
        "Continue",
        least_context=16_000,
        installer=_NPM,
        package="@continuedev/cli",
        set_up=by_file.continue_cli,
    ),
    "copilot": Agent(
        "Copilot CLI",
        least_context=32_000,
        installer=_NPM,
        package="@github/copilot",
        set_up=by_variables.copilot,
    ),
    "crush": Agent(
        "Crush",
        least_context=32_000,
        installer=_CONDA,
        package="crush",
        set_up=by_file.crush,
        takes_small_model=True,
    ),
    "gptme": Agent(
        "gptme",
        least_context=16_000,
        installer=_PYPI,
        package="gptme",
        set_up=by_variables.gptme,
    ),
    "kilo": Agent(
        "Kilo Code",
        least_context=32_000,
        output_limit=LONGEST_REPLY,
        installer=_NPM,
        package="@kilocode/cli",
        set_up=opencode.set_up_kilo,
        takes_small_model=True,
    ),
    "mini": Agent(
        "mini-swe-agent",
        least_context=8_000,
        installer=_PYPI,
        package="mini-swe-agent",
        set_up=by_variables.mini_swe_agent,
    ),
    "pi": Agent(
        "pi",
        least_context=8_000,
        installer=_NPM,
        package="@mariozechner/pi-coding-agent",
        set_up=by_file.pi,
    ),
    "qwen": Agent(
        "Qwen Code",
        least_context=48_000,
        installer=_NPM,
        package="@qwen-code/qwen-code",
        set_up=by_file.qwen,
        takes_small_model=True,
    ),
    "vibe": Agent(
        "Mistral Vibe",
        least_context=16_000,
        installer=_PYPI,
        package="mistral-vibe",
        set_up=by_variables.vibe,
    ),
}

# By the name that a check's results store.
KNOWN_CLIENTS: dict[str, Client] = {
    **{agent.client_name or name: agent for name, agent in AGENTS.items()},
    "open-webui": Client("Open WebUI", least_context=16_000, style=RequestStyle.OPEN_WEBUI),
}


def agent_for(program: str) -> Agent | None:
    return AGENTS.get(PurePath(program).name)

"""Points a program at the proxy: any by the usual variables, and an agent in its own way."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from toolmend.launch.agents import agent_for
from toolmend.launch.agents.definition import KEY_VARIABLE, Launch, ModelAccess

# A client would send these in headers that the proxy does not replace, or prefer them to our key.
_OTHER_CREDENTIALS = (
    "ANTHROPIC_AUTH_TOKEN",
    "ANTHROPIC_CUSTOM_HEADERS",
    "CLAUDE_CODE_OAUTH_TOKEN",
    "CODEX_API_KEY",
    "OPENAI_CUSTOM_HEADERS",
    "OPENAI_ORG_ID",
    "OPENAI_ORGANIZATION",
    "OPENAI_PROJECT",
    "OPENAI_PROJECT_ID",
)


def pointed_at(
    to: ModelAccess, command: Sequence[str], inherited: Mapping[str, str], folder: Path
) -> tuple[list[str], dict[str, str]]:
    """The command and the environment with which it talks to `to`. Raises LaunchError.

    `folder` is for any settings file that it needs.
    """
    program, *arguments = command
    environment = {k: v for k, v in inherited.items() if k not in _OTHER_CREDENTIALS}
    launch = Launch(to, arguments, environment, folder)
    url = to.url_needing_no_key or to.url  # a program may send a key of its own, or none
    launch.set(
        **dict.fromkeys(("OPENAI_BASE_URL", "OPENAI_API_BASE"), f"{url}/v1"),
        **dict.fromkeys(("ANTHROPIC_BASE_URL", "OLLAMA_HOST"), url),
        **dict.fromkeys(("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "OLLAMA_API_KEY"), to.key),
        **dict.fromkeys(("OPENAI_MODEL", "ANTHROPIC_MODEL"), to.model),
    )
    _bypass_web_proxy(environment)
    if agent := agent_for(program):
        environment[KEY_VARIABLE] = to.key
        agent.set_up(launch)
    return [program, *launch.arguments], environment


def _bypass_web_proxy(environment: dict[str, str]) -> None:
    """Most clients would send even a loopback request to HTTP_PROXY."""
    spellings = ("no_proxy", "NO_PROXY")
    either = next(filter(None, map(environment.get, spellings)), "")
    for name in spellings:
        hosts = environment.get(name) or either
        environment[name] = hosts if hosts == "*" else f"{hosts},127.0.0.1".lstrip(",")

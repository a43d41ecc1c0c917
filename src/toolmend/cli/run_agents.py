"""How each agent is pointed at the proxy: by its environment and flags, and never by a file."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from toolmend.check.defaults import LEAST_CONTEXT
from toolmend.cli.errors import BadUsage

Environment = dict[str, str]
PROVIDER = "toolmend"
_LONGEST_REPLY = 32_000  # tokens; what Claude Code and opencode ask for when they are not told
_CLAUDE_MODELS = (
    "ANTHROPIC_DEFAULT_FABLE_MODEL",
    "ANTHROPIC_DEFAULT_OPUS_MODEL",
    "ANTHROPIC_DEFAULT_SONNET_MODEL",
    "ANTHROPIC_DEFAULT_HAIKU_MODEL",
    "ANTHROPIC_SMALL_FAST_MODEL",
    "CLAUDE_CODE_SUBAGENT_MODEL",
)
_CLAUDE_OTHER_ROUTES = (
    "ANTHROPIC_UNIX_SOCKET",
    "CLAUDE_CODE_USE_ANTHROPIC_AWS",
    "CLAUDE_CODE_USE_ANTHROPIC_GOOGLE_CLOUD",
    "CLAUDE_CODE_USE_BEDROCK",
    "CLAUDE_CODE_USE_FOUNDRY",
    "CLAUDE_CODE_USE_GATEWAY",
    "CLAUDE_CODE_USE_MANTLE",
    "CLAUDE_CODE_USE_VERTEX",
)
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


@dataclass(frozen=True)
class ModelAccess:
    """What an agent has to be told."""

    url: str  # without /v1
    key: str
    model: str | None
    context: int | None  # tokens

    @property
    def reply_limit(self) -> int | None:
        """Some servers refuse a limit that does not fit in the context beside the prompt."""
        return self.context and max(1, min(_LONGEST_REPLY, self.context // 4))


def _claude(to: ModelAccess, arguments: Sequence[str], environment: Environment) -> list[str]:
    # With ANTHROPIC_API_KEY, it would ask the user whether to trust that key.
    environment["ANTHROPIC_AUTH_TOKEN"] = environment.pop("ANTHROPIC_API_KEY")
    for name in _CLAUDE_OTHER_ROUTES:
        environment.pop(name, None)
    environment |= dict.fromkeys(_CLAUDE_MODELS, to.model or "")
    # Otherwise the `env` of the user's settings.json outranks all of this.
    environment["CLAUDE_CODE_PROVIDER_MANAGED_BY_HOST"] = "1"
    # That line opens the prompt and varies, which empties the server's cache.
    environment["CLAUDE_CODE_ATTRIBUTION_HEADER"] = "0"
    if to.context:
        environment["CLAUDE_CODE_MAX_CONTEXT_TOKENS"] = str(to.context)
        environment.setdefault("CLAUDE_CODE_MAX_OUTPUT_TOKENS", str(to.reply_limit))
    return list(arguments)


def _codex(to: ModelAccess, arguments: Sequence[str], environment: Environment) -> list[str]:
    provider = f"model_providers.{PROVIDER}"
    settings = {
        "model": to.model,
        "model_provider": PROVIDER,
        f"{provider}.name": PROVIDER,
        f"{provider}.base_url": f"{to.url}/v1",
        f"{provider}.wire_api": "responses",
        f"{provider}.env_key": "OPENAI_API_KEY",
        "model_context_window": to.context,
    }
    flags = []
    for name, value in settings.items():
        if value is not None:
            # A JSON string is a TOML string too, as long as no character is split into surrogates.
            flags += ["-c", f"{name}={json.dumps(value, ensure_ascii=False)}"]
    return [*flags, *arguments]


def _opencode(to: ModelAccess, arguments: Sequence[str], environment: Environment) -> list[str]:
    variable = "OPENCODE_CONFIG_CONTENT"
    try:
        config: dict[str, Any] = {**json.loads(environment.get(variable) or "{}")}
        providers = {**config.get("provider", {})}
    except (ValueError, TypeError, RecursionError):
        raise BadUsage(f"{variable} is not a JSON object, so it cannot be added to") from None
    limit = {"limit": {"context": to.context, "output": to.reply_limit}} if to.context else {}
    providers[PROVIDER] = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": f"{to.url}/v1", "apiKey": to.key},
        "models": {to.model: limit},
    }
    config["provider"], config["enabled_providers"] = providers, [PROVIDER]
    config["model"] = config["small_model"] = f"{PROVIDER}/{to.model}"
    environment[variable] = json.dumps(config)
    return list(arguments)


@dataclass(frozen=True)
class Agent:
    title: str
    package: str  # on npm
    least_context: int  # tokens: its own instructions and tools, and room to work
    # Adds to the environment, and gives the arguments.
    point: Callable[[ModelAccess, Sequence[str], Environment], list[str]]


AGENTS = {
    "claude": Agent(
        "Claude Code", "@anthropic-ai/claude-code", LEAST_CONTEXT["claude-code"], _claude
    ),
    "codex": Agent("Codex", "@openai/codex", LEAST_CONTEXT["codex"], _codex),
    "opencode": Agent("opencode", "opencode-ai", LEAST_CONTEXT["opencode"], _opencode),
}


def agent_for(program: str) -> Agent | None:
    return AGENTS.get(PurePath(program).name)


def pointed_at(
    to: ModelAccess, command: Sequence[str], inherited: Mapping[str, str]
) -> tuple[list[str], Environment]:
    """The command and the environment with which it talks to `to`."""
    environment = {k: v for k, v in inherited.items() if k not in _OTHER_CREDENTIALS}
    environment |= dict.fromkeys(("OPENAI_BASE_URL", "OPENAI_API_BASE"), f"{to.url}/v1")
    environment |= dict.fromkeys(("ANTHROPIC_BASE_URL", "OLLAMA_HOST"), to.url)
    environment |= dict.fromkeys(("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "OLLAMA_API_KEY"), to.key)
    if to.model:
        environment |= dict.fromkeys(("OPENAI_MODEL", "ANTHROPIC_MODEL"), to.model)
    _bypass_web_proxy(environment)
    program, *arguments = command
    if agent := agent_for(program):
        arguments = agent.point(to, arguments, environment)
    return [program, *arguments], environment


def _bypass_web_proxy(environment: Environment) -> None:
    """Most clients would send even a loopback request to HTTP_PROXY."""
    spellings = ("no_proxy", "NO_PROXY")
    either = next(filter(None, map(environment.get, spellings)), "")
    for name in spellings:
        hosts = environment.get(name) or either
        environment[name] = hosts if hosts == "*" else f"{hosts},127.0.0.1".lstrip(",")

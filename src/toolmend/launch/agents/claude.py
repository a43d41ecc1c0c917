"""Claude Code."""

import json
from typing import Any

from toolmend.launch.agents.definition import Launch, merged, own_settings

_MAIN_MODELS = (
    "ANTHROPIC_DEFAULT_FABLE_MODEL",
    "ANTHROPIC_DEFAULT_OPUS_MODEL",
    "ANTHROPIC_DEFAULT_SONNET_MODEL",
    "CLAUDE_CODE_SUBAGENT_MODEL",
)
_BACKGROUND_MODELS = ("ANTHROPIC_DEFAULT_HAIKU_MODEL", "ANTHROPIC_SMALL_FAST_MODEL")
_OTHER_ROUTES = (
    "ANTHROPIC_UNIX_SOCKET",
    "CLAUDE_CODE_USE_ANTHROPIC_AWS",
    "CLAUDE_CODE_USE_ANTHROPIC_GOOGLE_CLOUD",
    "CLAUDE_CODE_USE_BEDROCK",
    "CLAUDE_CODE_USE_FOUNDRY",
    "CLAUDE_CODE_USE_GATEWAY",
    "CLAUDE_CODE_USE_MANTLE",
    "CLAUDE_CODE_USE_VERTEX",
)
# Each tool search changes the list of tools, so the server reads nearly the whole prompt again.
# Declaring all tools at once avoids that, but in a smaller context leaves too little room to work.
ROOM_FOR_ALL_TOOLS = 96_000  # tokens


def set_up(launch: Launch) -> None:
    to, environment = launch.to, launch.environment
    # With ANTHROPIC_API_KEY, it would ask the user whether to trust that key.
    environment["ANTHROPIC_AUTH_TOKEN"] = environment.pop("ANTHROPIC_API_KEY")
    for name in _OTHER_ROUTES:
        environment.pop(name, None)
    launch.set(
        **dict.fromkeys(_MAIN_MODELS, to.model),
        **dict.fromkeys(_BACKGROUND_MODELS, to.background_model),
        # Otherwise the `env` of the user's settings.json outranks all of this.
        CLAUDE_CODE_PROVIDER_MANAGED_BY_HOST=1,
        # That line opens the prompt and varies, which empties the server's cache.
        CLAUDE_CODE_ATTRIBUTION_HEADER=0,
        CLAUDE_CODE_MAX_CONTEXT_TOKENS=to.context,
    )
    launch.suggest(CLAUDE_CODE_MAX_OUTPUT_TOKENS=to.reply_limit, API_TIMEOUT_MS=to.silence_ms)
    if to.context and to.context >= ROOM_FOR_ALL_TOOLS:
        launch.suggest(ENABLE_TOOL_SEARCH="false")
    if _value_at(launch.arguments, "--permission-mode") is None:
        _turn_auto_mode_off(launch)
    # Only Anthropic's servers can carry a web search out.
    launch.put_first("--disallowedTools=WebSearch")


def _turn_auto_mode_off(launch: Launch) -> None:
    """It has the model judge each risky call, from a very long prompt and within a minute.

    `--permission-mode manual` would also override a stricter mode in the user's settings.
    """
    ours: dict[str, Any] = {"permissions": {"disableAutoMode": "disable"}}
    at = _value_at(launch.arguments, "--settings")
    if at is None:
        launch.put_first(f"--settings={json.dumps(ours)}")
        return
    # Only one --settings counts. A file stays as it is, since its rules are relative to its place.
    theirs = launch.arguments[at].removeprefix("--settings=")
    if theirs.lstrip().startswith("{"):
        settings = own_settings(theirs, "the value of --settings")
        permissions = settings.get("permissions")
        if not (isinstance(permissions, dict) and "defaultMode" in permissions):
            flag = launch.arguments[at].removesuffix(theirs)
            launch.arguments[at] = flag + json.dumps(merged(ours, settings))


def _value_at(arguments: list[str], flag: str) -> int | None:
    """The index of the argument that holds the flag's last value."""
    found = None
    for index, argument in enumerate(arguments):
        if argument == "--":
            break
        if argument.startswith(f"{flag}=") or (index and arguments[index - 1] == flag):
            found = index
    return found

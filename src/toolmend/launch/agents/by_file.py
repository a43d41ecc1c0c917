"""Agents that need a settings file. Each gets a private one, and the user's own are only read."""

import json
import os
import sys
from datetime import UTC, datetime
from pathlib import Path

from toolmend.launch.agents.definition import (
    KEY_VARIABLE,
    PROVIDER,
    Launch,
    merged,
    own_settings_in,
    to_json,
)

_ASSUMED_CONTEXT, _ASSUMED_REPLY = 32_768, 8_192  # tokens, for agents that insist on a size
_PI_COMMANDS = ("install", "remove", "uninstall", "update", "list", "config")
_QWEN_FOLDER = (
    "/Library/Application Support/QwenCode" if sys.platform == "darwin" else "/etc/qwen-code"
)


def aider(launch: Launch) -> None:
    to = launch.to
    model = f"openai/{to.model}"
    facts = {
        "litellm_provider": "openai",
        "mode": "chat",
        "max_input_tokens": to.prompt_limit,
        "max_output_tokens": to.reply_limit,
    }
    # A .env file outranks the real environment, and the one that --env-file names is read last.
    variables = f"AIDER_OPENAI_API_KEY=${{{KEY_VARIABLE}}}\n"
    launch.put_first(
        f"--model={model}",
        f"--editor-model={model}",
        f"--weak-model=openai/{to.background_model}",
        f"--openai-api-base={to.openai_url}",
        f"--timeout={to.silence_ms // 1000}",
        f"--env-file={launch.write('aider.env', variables)}",
        f"--model-metadata-file={launch.write('models.json', to_json({model: facts}))}",
        "--no-show-model-warnings",
    )


def cline(launch: Launch) -> None:
    to, provider = launch.to, "openai-compatible"
    settings = {
        "provider": provider,
        "baseUrl": to.openai_url,
        "apiKey": to.key,
        "model": to.model,
        "timeout": to.silence_ms,
        "contextWindow": to.context,
    }
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    entry = {"settings": settings, "updatedAt": now, "tokenSource": "manual"}
    providers = {"version": 1, "lastUsedProvider": provider, "providers": {provider: entry}}
    launch.set(
        CLINE_PROVIDER_SETTINGS_PATH=launch.write("providers.json", to_json(providers)),
        # Otherwise a background process does the work, which has other settings and outlives `run`.
        CLINE_SESSION_BACKEND_MODE="local",
    )


def continue_cli(launch: Launch) -> None:
    to = launch.to
    model = {
        "name": to.model,
        "provider": "openai",
        "model": to.model,
        "apiBase": to.openai_url,
        "apiKey": to.key,
        "roles": ["chat"],
        "capabilities": ["tool_use"],
        "defaultCompletionOptions": {"contextLength": to.context, "maxTokens": to.reply_limit},
    }
    config = {"name": PROVIDER, "version": "1.0.0", "schema": "v1", "models": [model]}
    launch.put_first("--config", launch.write("config.yaml", to_json(config)))  # JSON is YAML


def crush(launch: Launch) -> None:
    """Crush lays the choices that it has saved over the user's crush.json. Ours replace those."""
    to, environment = launch.to, launch.environment
    data_home = environment.get("XDG_DATA_HOME") or os.path.expanduser("~/.local/share")
    saved = Path(environment.get("CRUSH_GLOBAL_DATA") or f"{data_home}/crush", "crush.json")
    sizes = {
        "context_window": to.context or _ASSUMED_CONTEXT,
        "default_max_tokens": to.reply_limit or _ASSUMED_REPLY,
    }
    names = dict.fromkeys((to.model, to.background_model))
    provider = {
        "type": "openai-compat",
        "base_url": to.openai_url,
        "api_key": f"${KEY_VARIABLE}",
        "models": [{"id": name, "name": name, **sizes} for name in names],
    }
    ours = {
        "providers": {PROVIDER: provider},
        "models": {
            "large": {"provider": PROVIDER, "model": to.model},
            "small": {"provider": PROVIDER, "model": to.background_model},
        },
        "options": {"disable_default_providers": True},
    }
    launch.write("crush.json", json.dumps(merged(own_settings_in(saved), ours)))
    launch.set(CRUSH_GLOBAL_DATA=launch.folder)


def pi(launch: Launch) -> None:
    """An extension adds the provider, so pi keeps the user's folder of settings and sessions."""
    if launch.arguments[:1] and launch.arguments[0] in _PI_COMMANDS:
        return  # these use no model, and after a flag they would be taken for a prompt
    to = launch.to
    model = {
        "id": to.model,
        "name": to.model,
        "reasoning": False,
        "input": ["text", "image"],
        "cost": dict.fromkeys(("input", "output", "cacheRead", "cacheWrite"), 0),
        "contextWindow": to.context or _ASSUMED_CONTEXT,
        "maxTokens": to.reply_limit or _ASSUMED_REPLY,
    }
    provider = {
        "baseUrl": to.openai_url,
        "apiKey": KEY_VARIABLE,
        "api": "openai-completions",
        "models": [model],
    }
    code = f'export default (pi) => pi.registerProvider("{PROVIDER}", {to_json(provider)});\n'
    extension = launch.write("toolmend.js", code)
    launch.put_first("--extension", extension, "--provider", PROVIDER, "--model", str(to.model))


def qwen(launch: Launch) -> None:
    """Only the system's settings outrank a provider in the user's, so ours are a copy of those."""
    to, variable = launch.to, "QWEN_CODE_SYSTEM_SETTINGS_PATH"
    system = Path(launch.environment.get(variable) or f"{_QWEN_FOLDER}/settings.json")
    limits = {"timeout": to.silence_ms} | ({"contextWindowSize": to.context} if to.context else {})
    route = {"baseUrl": to.openai_url, "envKey": KEY_VARIABLE, "generationConfig": limits}
    names = dict.fromkeys((to.model, to.background_model))
    ours = {
        "modelProviders": {"openai": [{"id": name, **route} for name in names]},
        "security": {"auth": {"selectedType": "openai"}},
        "model": {"name": to.model},
        "fastModel": to.small_model or "",
    }
    settings = json.dumps(merged(own_settings_in(system), ours))
    launch.environment[variable] = launch.write("settings.json", settings)
    launch.suggest(
        QWEN_CODE_SYSTEM_DEFAULTS_PATH=system.with_name("system-defaults.json"),
        QWEN_CODE_MAX_OUTPUT_TOKENS=to.reply_limit,
        QWEN_STREAM_IDLE_TIMEOUT_MS=to.silence_ms,
    )

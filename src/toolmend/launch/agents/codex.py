"""Codex."""

import json

from toolmend.launch.agents.definition import PROVIDER, Launch


def set_up(launch: Launch) -> None:
    to, provider = launch.to, f"model_providers.{PROVIDER}"
    settings = {
        "model": to.model,
        "model_provider": PROVIDER,
        f"{provider}.name": PROVIDER,
        f"{provider}.base_url": to.openai_url,
        f"{provider}.wire_api": "responses",
        f"{provider}.env_key": "OPENAI_API_KEY",
        f"{provider}.stream_idle_timeout_ms": to.silence_ms,
        "model_context_window": to.context,
    }
    flags = []
    for name, value in settings.items():
        if value is not None:
            # A JSON string is a TOML string too, as long as no character is split into surrogates.
            flags += ["-c", f"{name}={json.dumps(value, ensure_ascii=False)}"]
    launch.put_first(*flags)

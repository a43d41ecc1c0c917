"""opencode, and Kilo Code, which is built on it."""

import json

from toolmend.launch.agents.definition import PROVIDER, Launch, merged, own_settings


def set_up(launch: Launch, variable: str = "OPENCODE_CONFIG_CONTENT") -> None:
    to = launch.to
    theirs = own_settings(launch.environment.get(variable) or "{}", variable)
    # Without this it sends no image. The proxy copes with a server that refuses one.
    model: dict[str, object] = {"modalities": {"input": ["text", "image"], "output": ["text"]}}
    if to.context:
        model["limit"] = {"context": to.context, "output": to.reply_limit}
    suggested = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"headerTimeout": to.silence_ms, "chunkTimeout": to.silence_ms},
        "models": {to.background_model: {}, to.model: model},
    }
    needed = {
        "provider": {PROVIDER: {"options": {"baseURL": to.openai_url, "apiKey": to.key}}},
        "enabled_providers": [PROVIDER],
        "model": f"{PROVIDER}/{to.model}",
        "small_model": f"{PROVIDER}/{to.background_model}",
    }
    config = merged(merged({"provider": {PROVIDER: suggested}}, theirs), needed)
    launch.environment[variable] = json.dumps(config)


def set_up_kilo(launch: Launch) -> None:
    set_up(launch, "KILO_CONFIG_CONTENT")

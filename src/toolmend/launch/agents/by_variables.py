"""Agents that take all that they need from variables."""

from toolmend.launch.agents.definition import KEY_VARIABLE, PROVIDER, Launch, to_json

# These say how to use a model. Copilot's other provider variables say where it is, or hold keys.
_KEPT_FOR_COPILOT = ("COPILOT_PROVIDER_MAX_", "COPILOT_PROVIDER_MODEL_ID")


def copilot(launch: Launch) -> None:
    to = launch.to
    for name in list(launch.environment):
        if name.startswith("COPILOT_PROVIDER_") and not name.startswith(_KEPT_FOR_COPILOT):
            del launch.environment[name]
    launch.set(
        COPILOT_PROVIDER_BASE_URL=to.openai_url,
        COPILOT_PROVIDER_API_KEY=to.key,
        COPILOT_MODEL=to.model,
        COPILOT_PROVIDER_MAX_PROMPT_TOKENS=to.prompt_limit,
    )
    launch.suggest(COPILOT_PROVIDER_MAX_OUTPUT_TOKENS=to.reply_limit)


def gptme(launch: Launch) -> None:
    to = launch.to
    launch.set(GPTME_MODEL=f"local/{to.model}", GPTME_CONTEXT_LENGTH=to.context)
    launch.suggest(LLM_API_TIMEOUT=to.silence_ms // 1000)


def mini_swe_agent(launch: Launch) -> None:
    launch.set(
        MSWEA_MODEL_NAME=f"openai/{launch.to.model}",
        MSWEA_CONFIGURED=1,  # or it asks for a model and a key
        MSWEA_COST_TRACKING="ignore_errors",  # or it stops at a model that has no price
    )


def vibe(launch: Launch) -> None:
    to = launch.to
    provider = {"name": PROVIDER, "api_base": to.openai_url, "api_key_env_var": KEY_VARIABLE}
    model = {
        "name": to.model,
        "provider": PROVIDER,
        "alias": PROVIDER,
        "max_context_length": to.context,
        "max_output_tokens": to.reply_limit,
        "auto_compact_threshold": to.prompt_limit,
    }
    launch.set(
        VIBE_PROVIDERS=to_json([provider]),
        VIBE_MODELS=to_json({PROVIDER: model}),
        VIBE_ACTIVE_MODEL=PROVIDER,
    )
    launch.suggest(VIBE_API_TIMEOUT=to.silence_ms // 1000)

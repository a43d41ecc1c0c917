"""Which program a server is."""

import re
from enum import StrEnum

from toolmend.servers.models import MODELS
from toolmend.servers.questions import Question, get
from toolmend.wire.jsonio import as_object, dumps

_READ_AT_EACH_END = 4096


class ServerKind(StrEnum):
    LLAMA_CPP = "llama.cpp"
    VLLM = "vLLM"
    SGLANG = "SGLang"
    OLLAMA = "Ollama"
    LM_STUDIO = "LM Studio"
    TABBY_API = "TabbyAPI"
    LOCAL_AI = "LocalAI"


# What a server says in its headers, replies, errors and list of models, and no other does.
# Ollama and LM Studio are built on llama.cpp, so they come before it.
_SIGNS = {
    ServerKind.OLLAMA: r'"fp_ollama"|"owned_by": ?"library"'
    r"|does not support tools|error parsing tool call|XML syntax error on line|try pulling it",
    ServerKind.LM_STUDIO: r'"organization_owner"|"compatibility_type"|Unexpected endpoint or method'
    r"|Error rendering prompt with jinja|Invalid tool_choice type|No models loaded|LM Studio",
    ServerKind.VLLM: r'"owned_by": ?"vllm"|"vllm-\d|"kv_transfer_params"|EngineCore'
    r"|requires --(?:enable-auto-tool-choice|tool-call-parser)",
    ServerKind.SGLANG: r'"owned_by": ?"sglang"|"matched_stop"|"weight_version"|"is_generation"',
    ServerKind.TABBY_API: r'"owned_by": ?"tabbyAPI"',
    ServerKind.LLAMA_CPP: r'^llama\.cpp|"owned_by": ?"llamacpp"'
    r'|"system_fingerprint": ?"b\d+-|requires --jinja',
}


def kind_in(body: bytes, server_header: str = "") -> ServerKind | None:
    """The kind that one reply gives away, if it does."""
    if len(body) > 2 * _READ_AT_EACH_END:
        body = body[:_READ_AT_EACH_END] + body[-_READ_AT_EACH_END:]
    text = f"{server_header}\n{body.decode(errors='replace')}"
    return next((kind for kind, signs in _SIGNS.items() if re.search(signs, text, re.M)), None)


def server_kind() -> Question[ServerKind | None]:
    # This comes first, since TabbyAPI has llama.cpp's /props too.
    if kind := kind_in(dumps((yield MODELS))):
        return kind
    if as_object((yield get("/api/version"))).keys() == {"version"}:
        return ServerKind.LOCAL_AI if (yield from is_local_ai()) else ServerKind.OLLAMA
    if "default_generation_settings" in as_object((yield get("/props"))):
        return ServerKind.LLAMA_CPP
    for path in ("/api/v0/models", "/get_model_info"):
        if kind := kind_in(dumps((yield get(path)))):
            return kind
    return ServerKind.LOCAL_AI if (yield from is_local_ai()) else None


def is_local_ai() -> Question[bool]:
    """LocalAI has all of Ollama's routes, so only one of its own tells them apart."""
    return "loaded_models" in as_object((yield get("/system")))

"""A model's context size, on any kind of server."""

from dataclasses import dataclass
from urllib.parse import quote

from toolmend.servers.models import MODELS, entries_in, find_entry, size_at
from toolmend.servers.ollama import OllamaWindow, is_ollama, ollama_window
from toolmend.servers.questions import PageRequest, Question, get
from toolmend.wire.jsonio import Object


@dataclass(frozen=True)
class ContextSize:
    """In tokens. Each is None if the server does not tell it."""

    in_force: int | None = None
    trained: int | None = None
    ollama: OllamaWindow | None = None  # if that is the server


def context_size(model: str) -> Question[ContextSize]:
    """Ollama is not made to load the model. llama.cpp's router is, as it tells no sooner."""
    entries = entries_in((yield MODELS))
    listed = find_entry(entries, model)
    if listed is None:
        # A server with one model may answer to any name.
        listed = next(iter(entries.values())) if len(entries) == 1 else {}
    trained = size_at(listed, "meta", "n_ctx_train")
    # A gateway lists the limit that it enforces. llama.cpp's router uses the same field for the
    # trained size, which may be many times the size in force.
    limit = size_at(listed, "context_length") or size_at(listed, "max_input_tokens")
    if listed.get("owned_by") == "llamacpp":
        trained, limit = trained or limit, None

    if in_force := _listed_in_force(listed) or (yield from _in_props(model)):
        return ContextSize(in_force, trained)
    if (yield from is_ollama()):
        window = yield from ollama_window(model)
        return ContextSize(window.in_force, window.trained, window)
    in_lm_studio = find_entry(entries_in((yield get("/api/v0/models"))), model)
    return ContextSize(
        size_at(in_lm_studio, "loaded_context_length") or limit,
        size_at(in_lm_studio, "max_context_length") or trained,
    )


def _listed_in_force(listed: Object) -> int | None:
    """vLLM and SGLang; llama.cpp."""
    return size_at(listed, "max_model_len") or size_at(listed, "meta", "n_ctx")


def _in_props(model: str) -> Question[int | None]:
    """llama.cpp's router and older releases, and TabbyAPI."""
    path = f"/props?model={quote(model, safe='', errors='replace')}"
    props = yield PageRequest("GET", path, may_load=True)
    return size_at(props, "default_generation_settings", "n_ctx")

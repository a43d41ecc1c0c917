"""An Ollama model's window: the context that it is loaded with, which a request can choose."""

import re
from dataclasses import dataclass

from toolmend.servers.kinds import is_local_ai
from toolmend.servers.models import entries_in, find_entry, size_at
from toolmend.servers.questions import PageRequest, Question, get
from toolmend.wire.jsonio import as_object, as_text

_RUNNING = get("/api/ps")
_NUM_CTX = re.compile(r"^num_ctx +([1-9][0-9]{0,8}) *$", re.M)


@dataclass(frozen=True)
class OllamaWindow:
    """Sizes in tokens. Each is None if the server does not tell it."""

    loaded: int | None = None  # None while the model is not in memory
    configured: int | None = None  # the Modelfile's num_ctx
    trained: int | None = None

    @property
    def in_force(self) -> int | None:
        """None where the server's default applies, which shows only once the model is loaded."""
        return self.loaded or self.of_modelfile

    @property
    def of_modelfile(self) -> int | None:
        """The configured size, as Ollama loads it."""
        return self.configured and min(self.configured, self.trained or self.configured)

    def ceiling(self, max_context: int) -> int:
        """The most that the proxy raises it to. A larger window in force is used as it is."""
        return max(min(max_context, self.trained or max_context), self.in_force or 0)


def is_ollama() -> Question[bool]:
    """Several servers and gateways answer /api/version and /api/tags, but few /api/ps."""
    return "models" in as_object((yield _RUNNING)) and not (yield from is_local_ai())


def ollama_window(model: str) -> Question[OllamaWindow]:
    """Does not load the model."""
    shown = as_object((yield PageRequest("POST", "/api/show", {"model": model})))
    facts = as_object(shown.get("model_info"))
    num_ctx = _NUM_CTX.search(as_text(shown.get("parameters")))
    return OllamaWindow(
        loaded=(yield from loaded_window(model)),
        configured=int(num_ctx[1]) if num_ctx else None,
        trained=size_at(facts, f"{as_text(facts.get('general.architecture'))}.context_length"),
    )


def loaded_window(model: str) -> Question[int | None]:
    return size_at(find_entry(entries_in((yield _RUNNING)), model), "context_length")


def load_request(model: str) -> PageRequest:
    """With no prompt, Ollama only loads it. That undoes a size which another client asked for."""
    return PageRequest("POST", "/api/generate", {"model": model, "stream": False}, may_load=True)

"""Ask the upstream for its models and their context size.

The questions go through the proxy, which has the upstream's key and certificate authority.
"""

import http.client
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from toolmend.cli.errors import BadUsage
from toolmend.wire.jsonio import Object, Unreadable, as_object, as_text, dumps, loads, objects_in

_PATIENCE = 15  # seconds; above the proxy's own limit for a connection, whose error says more
_LARGEST_REPLY = 16 << 20
_MOST_LISTED = 50
_LARGEST_CONTEXT = 1 << 31


@dataclass(frozen=True)
class _Answer:
    status: int
    body: Any

    @property
    def error(self) -> str:
        error = as_object(self.body).get("error")
        return (as_text(error) or as_text(as_object(error).get("message")))[:300]


class ModelServer:
    def __init__(self, host: str, port: int, key: str, upstream: str) -> None:
        """Raises BadUsage if the server is down or refuses the key."""
        self._address, self._key, self._upstream = (host, port), key, upstream
        answer = self._ask("/v1/models")
        if answer is None:
            raise BadUsage(f"no reply from the upstream at {upstream} within {_PATIENCE} s")
        if answer.status in (401, 403):
            raise BadUsage(
                f"the upstream at {upstream} answered HTTP {answer.status}: "
                "name the variable that holds its key with --upstream-key-env"
            )
        if answer.status in (502, 503, 504):
            cause = answer.error or f"HTTP {answer.status}"
            is_named = upstream in cause  # as in the proxy's own errors
            raise BadUsage(
                cause if is_named else f"the upstream at {upstream} is not ready: {cause}"
            )
        self.models = _by_name(as_object(answer.body).get("data"), "id")

    def only_model(self) -> str:
        """Raises BadUsage, with the choices."""
        names = list(self.models)
        if len(names) == 1:
            return names[0]
        if not names:
            raise BadUsage(f"{self._upstream}/v1/models lists no model; name one with --model")
        raise BadUsage(f"the server has {len(names)} models; {self.choices()}")

    def choices(self) -> str:
        names = list(self.models)
        more = f" and {len(names) - _MOST_LISTED} more" if len(names) > _MOST_LISTED else ""
        listed = ", ".join(names[:_MOST_LISTED])
        return f"put --model before the command, with one of {listed}{more}"

    def lacks(self, model: str) -> bool:
        return bool(self.models) and _find(self.models, model) is None

    def context(self, model: str, patience: float) -> int | None:
        """The size in force, and never the one that the model was trained for.

        `patience` is for a server that has to load the model before it knows.
        """
        listed = _find(self.models, model) or {}
        return (
            # vLLM and SGLang; llama.cpp; gateways
            _size(listed.get("max_model_len"))
            or _size(as_object(listed.get("meta")).get("n_ctx"))
            or _size(listed.get("context_length"))
            or self._context_in_props(model, patience)
            or self._context_in_ollama(model, patience)
            or self._context_in_lm_studio(model)
        )

    def _context_in_props(self, model: str, patience: float) -> int | None:
        """llama.cpp's router and older releases, and TabbyAPI."""
        props = self._object(f"/props?model={quote(model, safe='', errors='replace')}", patience)
        return _size(as_object(props.get("default_generation_settings")).get("n_ctx"))

    def _context_in_ollama(self, model: str, patience: float) -> int | None:
        if "models" not in self._object("/api/ps"):
            return None
        # No prompt: only load it. That also undoes a size which another client asked for.
        loading = self._ask("/api/generate", patience, {"model": model, "stream": False})
        if loading and loading.status != 200 and loading.error:
            hint = f"; {self.choices()}" if self.lacks(model) else ""
            raise BadUsage(f"the server cannot load {model}: {loading.error}{hint}")
        loaded = _find(_by_name(self._object("/api/ps").get("models"), "name"), model)
        return _size(as_object(loaded).get("context_length"))

    def _context_in_lm_studio(self, model: str) -> int | None:
        listed = _find(_by_name(self._object("/api/v0/models").get("data"), "id"), model)
        return _size(as_object(listed).get("loaded_context_length"))

    def _object(self, target: str, patience: float = _PATIENCE) -> Object:
        answer = self._ask(target, patience)
        return as_object(answer.body) if answer and answer.status == 200 else {}

    def _ask(
        self, target: str, patience: float = _PATIENCE, body: Object | None = None
    ) -> _Answer | None:
        connection = http.client.HTTPConnection(*self._address, timeout=patience)
        headers = {"Authorization": f"Bearer {self._key}"}
        try:
            if body is None:
                connection.request("GET", target, headers=headers)
            else:
                headers["Content-Type"] = "application/json"
                connection.request("POST", target, dumps(body), headers)
            reply = connection.getresponse()
            data = reply.read(_LARGEST_REPLY)
        except (OSError, http.client.HTTPException):
            return None
        finally:
            connection.close()
        try:
            return _Answer(reply.status, loads(data))
        except Unreadable:
            return _Answer(reply.status, None)


def _by_name(entries: object, key: str) -> dict[str, Object]:
    named: Iterable[tuple[str, Object]] = ((as_text(e.get(key)), e) for e in objects_in(entries))
    return {name: entry for name, entry in named if name and name.isprintable()}


def _find(entries: dict[str, Object], model: str) -> Object | None:
    """Ollama lists a model with its tag, and takes the name in any case."""
    spellings = (model.lower(), f"{model.lower()}:latest")
    alike = (entry for name, entry in entries.items() if name.lower() in spellings)
    return entries.get(model) or next(alike, None)


def _size(value: object) -> int | None:
    return value if type(value) is int and 0 < value < _LARGEST_CONTEXT else None

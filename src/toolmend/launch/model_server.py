"""Ask the upstream for its models and their context size.

The questions go through the proxy, which has the upstream's key and certificate authority.
"""

import http.client
from dataclasses import dataclass
from typing import Any

from toolmend.launch.errors import LaunchError
from toolmend.servers.context import context_size
from toolmend.servers.models import MODELS, entries_in, find_entry
from toolmend.servers.ollama import is_ollama, load_request, loaded_window, ollama_window
from toolmend.servers.questions import Answer, PageRequest, Question, ask
from toolmend.wire.jsonio import as_object, as_text, decoded_or_none, dumps

_PATIENCE = 15  # seconds; above the proxy's own limit for a connection, whose error says more
_LARGEST_REPLY = 16 << 20
_MOST_LISTED = 50


@dataclass(frozen=True)
class _Page:
    status: int
    body: Any

    @property
    def error(self) -> str:
        error = as_object(self.body).get("error")
        return (as_text(error) or as_text(as_object(error).get("message")))[:300]


class ModelServer:
    def __init__(self, host: str, port: int, key: str, upstream: str) -> None:
        """Raises LaunchError if the server is down or refuses the key."""
        self._address, self._key, self._upstream = (host, port), key, upstream
        answer = self._send(MODELS, _PATIENCE)
        if answer is None:
            raise LaunchError(f"no reply from the upstream at {upstream} within {_PATIENCE} s")
        if answer.status in (401, 403):
            raise LaunchError(
                f"the upstream at {upstream} answered HTTP {answer.status}: "
                "name the variable that holds its key with --upstream-key-env"
            )
        if answer.status in (502, 503, 504):
            cause = answer.error.removeprefix("toolmend: ") or f"HTTP {answer.status}"
            is_named = upstream in cause  # as in the proxy's own errors
            raise LaunchError(
                cause if is_named else f"the upstream at {upstream} is not ready: {cause}"
            )
        self.models = entries_in(answer.body)

    def only_model(self) -> str:
        """Raises LaunchError, with the choices."""
        names = list(self.models)
        if len(names) == 1:
            return names[0]
        if not names:
            raise LaunchError(f"{self._upstream}/v1/models lists no model; name one with --model")
        raise LaunchError(f"the server has {len(names)} models; {self.choices()}")

    def choices(self) -> str:
        names = list(self.models)
        more = f" and {len(names) - _MOST_LISTED} more" if len(names) > _MOST_LISTED else ""
        listed = ", ".join(names[:_MOST_LISTED])
        return f"put --model before the command, with one of {listed}{more}"

    def lacks(self, model: str) -> bool:
        return bool(self.models) and find_entry(self.models, model) is None

    def context(self, model: str, patience: float) -> int | None:
        """The size in force, and never the one that the model was trained for.

        `patience` is for a server that has to load the model before it knows.
        """
        size = self._ask(context_size(model), patience)
        return self._loaded_in_ollama(model, patience) if size.ollama else size.in_force

    def ceiling(self, model: str, max_context: int) -> int | None:
        """The window that a proxy can raise the model to, if it is one of Ollama's."""
        if not self._ask(is_ollama(), _PATIENCE):
            return None
        window = self._ask(ollama_window(model), _PATIENCE)
        is_missing = window.trained is None and self.lacks(model)
        return None if is_missing else window.ceiling(max_context)

    def _loaded_in_ollama(self, model: str, patience: float) -> int | None:
        loading = self._send(load_request(model), patience)
        if loading and loading.status != 200 and loading.error:
            hint = f"; {self.choices()}" if self.lacks(model) else ""
            raise LaunchError(f"the server cannot load {model}: {loading.error}{hint}")
        return self._ask(loaded_window(model), patience)

    def _ask(self, question: Question[Answer], patience: float) -> Answer:
        def fetch(request: PageRequest) -> Any:
            page = self._send(request, patience if request.may_load else _PATIENCE)
            return page.body if page and page.status == 200 else None

        return ask(question, fetch)

    def _send(self, request: PageRequest, patience: float) -> _Page | None:
        connection = http.client.HTTPConnection(*self._address, timeout=patience)
        headers = {"Authorization": f"Bearer {self._key}"}
        body = None
        if request.body is not None:
            body, headers["Content-Type"] = dumps(request.body), "application/json"
        try:
            connection.request(request.method, request.path, body, headers)
            reply = connection.getresponse()
            data = reply.read(_LARGEST_REPLY)
        except (OSError, http.client.HTTPException):
            return None
        finally:
            connection.close()
        return _Page(reply.status, decoded_or_none(data))

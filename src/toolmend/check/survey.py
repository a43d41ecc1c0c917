"""Puts the questions about a server through the checker's client."""

from typing import Any
from urllib.parse import urlsplit

from toolmend.check.http.client import SYNTHETIC_HEADER, Response, WorkerClient
from toolmend.check.judging import strict_json
from toolmend.servers.context import ContextSize, context_size
from toolmend.servers.kinds import ServerKind, kind_in, server_kind
from toolmend.servers.models import MODELS
from toolmend.servers.questions import PageRequest, ask


class Survey:
    """Replies often tell which server this is. Its other pages are asked for only when needed."""

    def __init__(self, client: WorkerClient, base_url: str, model: str) -> None:
        self._kind: ServerKind | None = None
        self._guess: ServerKind | None = None
        self._client = client
        self._model = model
        self._base_url = base_url
        self._was_asked = False  # for its kind
        self._answers = False
        self._synthetic = False  # the fixture imitates several servers, and is none of them

    @property
    def kind(self) -> ServerKind | None:
        return self._kind or self._guess

    def notice(self, response: Response) -> None:
        self._answers |= response.status is not None
        self._synthetic |= bool(response.header(SYNTHETIC_HEADER))
        if self._kind is None and not self._synthetic:
            self._kind = kind_in(response.body, response.header("server"))
            if b'"done_reason"' in response.body:  # Ollama's API, which LocalAI offers too
                self._guess = ServerKind.OLLAMA

    def identify(self) -> ServerKind | None:
        if self._kind is None and not (self._synthetic or self._was_asked):
            self._was_asked = True
            self._kind = ask(server_kind(), self._page) or self._kind
        return self.kind

    def context(self) -> ContextSize:
        return ask(context_size(self._model), self._page)

    def _page(self, request: PageRequest) -> Any:
        # A server that is down or hangs would cost a timeout for each page.
        if not self._answers:
            return None
        url = self._base_url.removesuffix("/v1") + request.path
        if request == MODELS and urlsplit(self._base_url).path:
            url = f"{self._base_url}/models"  # it may have another prefix in the place of /v1
        response = self._client.send(url, request.body)
        self.notice(response)
        self._answers = response.status is not None
        if response.status != 200:
            return None
        return strict_json.parse_leniently(response.body.decode(errors="replace"))

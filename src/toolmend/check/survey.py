"""Finds out which server this is, and how large its context is."""

import re
from enum import StrEnum
from typing import Any

from toolmend.check.apis.reply import token_count
from toolmend.check.http.client import SYNTHETIC_HEADER, Response, WorkerClient
from toolmend.check.judging import strict_json

_READ_AT_EACH_END = 4096


class ServerKind(StrEnum):
    LLAMA_CPP = "llama.cpp"
    VLLM = "vLLM"
    SGLANG = "SGLang"
    OLLAMA = "Ollama"
    LM_STUDIO = "LM Studio"


# What each server says in its headers, replies, errors and pages about itself. Ollama and
# LM Studio are built on llama.cpp, so they come before it.
_SIGNS = {
    ServerKind.OLLAMA: r'"fp_ollama"|"done_reason"|"owned_by": ?"library"|^\{"version": ?"[^"]*"\}$'
    r"|does not support tools|error parsing tool call|XML syntax error on line|try pulling it",
    ServerKind.LM_STUDIO: r'"organization_owner"|"compatibility_type"|Unexpected endpoint or method'
    r"|Error rendering prompt with jinja|Invalid tool_choice type|No models loaded|LM Studio",
    ServerKind.VLLM: r'"owned_by": ?"vllm"|"vllm-\d|"kv_transfer_params"|EngineCore'
    r"|requires --(?:enable-auto-tool-choice|tool-call-parser)",
    ServerKind.SGLANG: r'"owned_by": ?"sglang"|"matched_stop"|"weight_version"|"is_generation"',
    ServerKind.LLAMA_CPP: r'^llama\.cpp|"owned_by": ?"llamacpp"|"default_generation_settings"'
    r'|"system_fingerprint": ?"b\d+-|requires --jinja',
}
# Pages at a server's root, for when its replies and its list of models say nothing.
_TELLING_PAGES = ("/api/version", "/props", "/api/v0/models", "/get_model_info")


class Survey:
    """Replies often tell. Other pages are asked for only when needed, and once each."""

    def __init__(self, client: WorkerClient, base_url: str, model: str) -> None:
        self.kind: ServerKind | None = None
        self._client = client
        self._model = model
        self._root = base_url.removesuffix("/v1")
        self._models_url = f"{base_url}/models"
        self._pages: dict[str, Any] = {}
        self._answers = False
        self._synthetic = False  # the fixture imitates several servers, and is none of them

    def notice(self, response: Response) -> None:
        self._answers |= response.status is not None
        self._synthetic |= bool(response.header(SYNTHETIC_HEADER))
        if self.kind is None and not self._synthetic:
            body = response.body.strip()
            if len(body) > 2 * _READ_AT_EACH_END:
                body = body[:_READ_AT_EACH_END] + body[-_READ_AT_EACH_END:]
            text = f"{response.header('server')}\n{body.decode(errors='replace')}"
            for kind, signs in _SIGNS.items():
                if re.search(signs, text, re.M):
                    self.kind = kind
                    break

    def identify(self) -> ServerKind | None:
        for url in (self._models_url, *(self._root + page for page in _TELLING_PAGES)):
            if self.kind is None and not self._synthetic:
                self._page(url)
        return self.kind

    def context_tokens(self) -> int | None:
        """The context that the model is loaded with, if the server tells."""
        listed, loaded_url = self._listed(self._models_url), f"{self._root}/api/ps"
        self._pages.pop(loaded_url, None)  # Ollama may have loaded the model since
        return (
            token_count(listed, "max_model_len")
            or token_count(listed, "meta", "n_ctx")
            or token_count(
                self._page(f"{self._root}/props"), "default_generation_settings", "n_ctx"
            )
            or token_count(self._listed(loaded_url), "context_length")
            or token_count(self._listed(f"{self._root}/api/v0/models"), "loaded_context_length")
        )

    def _listed(self, url: str) -> Any:
        """The model's entry in a list of models."""
        page = self._page(url)
        entries = page.get("data") or page.get("models") if isinstance(page, dict) else None
        if not isinstance(entries, list):
            return None
        names = (self._model, f"{self._model}:latest")
        for entry in entries:
            if isinstance(entry, dict) and (entry.get("id") or entry.get("name")) in names:
                return entry
        # A server with one model may answer to any name.
        return entries[0] if url == self._models_url and len(entries) == 1 else None

    def _page(self, url: str) -> Any:
        # A server that is down or hangs would cost a timeout for each page.
        if url not in self._pages and self._answers:
            response = self._client.send(url)
            self.notice(response)
            self._answers = response.status is not None
            self._pages[url] = strict_json.parse_leniently(response.body.decode(errors="replace"))
        return self._pages.get(url)

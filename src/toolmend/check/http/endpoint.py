"""Finds the API's base URL and the model from what a user typed."""

import re
from urllib.parse import urlsplit

from toolmend.check.apis import DIALECTS
from toolmend.check.apis.chat import CHAT
from toolmend.check.apis.dialect import Dialect
from toolmend.check.apis.ollama import OLLAMA
from toolmend.check.apis.reply import http_problem
from toolmend.check.http.client import WorkerClient
from toolmend.check.judging import strict_json
from toolmend.check.reports.advice import advice_for, has_advice
from toolmend.servers.models import all_entries_in
from toolmend.urls import server_root

MOST_MODELS_LISTED = 50


class NoModel(Exception):
    """No model could be chosen. The message may hold text from the server."""


def _trimmed(typed: str) -> str:
    return typed.strip().strip("\"'").strip().rstrip("/")


def pasted_api(typed: str) -> Dialect | None:
    """The API whose whole endpoint was given for the base URL."""
    path = _trimmed(typed).rpartition("://")[2]
    return next((dialect for dialect in DIALECTS.values() if path.endswith(dialect.path)), None)


def candidate_bases(typed: str, dialect: Dialect = CHAT) -> list[str]:
    """The base URLs that `typed` may mean, the likeliest first. Raises ValueError."""
    pasted_endpoint = pasted_api(typed)
    text = _trimmed(typed).removesuffix(pasted_endpoint.path if pasted_endpoint else "/models")
    root = server_root(text)
    prefix = urlsplit(root).path
    if dialect is OLLAMA:
        return [root.removesuffix("/api") if prefix and not pasted_endpoint else root]
    if text.endswith("/v1") or not prefix:
        return [f"{root}/v1"]
    if re.search(r"/v\d+(?:(?:alpha|beta)\d*)?(?:/|$)", prefix):
        return [root]
    return [root, f"{root}/v1"] if pasted_endpoint else [f"{root}/v1", root]


def choose_base(client: WorkerClient, candidates: list[str]) -> str:
    """Of several candidates, the first at which the server lists its models."""
    if len(candidates) > 1:
        for base in candidates:
            response = client.send(f"{base}/models")
            if response.status is None:
                break
            # A web interface answers any path with 200 and a page.
            if response.status == 200 and response.body.lstrip().startswith((b"{", b"[")):
                return base
    return candidates[0]


def only_model(client: WorkerClient, base: str, dialect: Dialect) -> str:
    url = base + dialect.models_path
    response = client.send(url)
    if response.problem or response.status != 200:
        problem = response.problem or http_problem(response)
        code = f"http-{response.status}" if problem.kind == "http" else problem.kind
        advice = advice_for(code) if has_advice(code) else ""
        if code in ("http", "http-404", "http-405") or not advice:
            advice = f"Name the model with --model. {advice}"
        raise NoModel(f"could not list the models at {url}: {problem.message}", advice.strip())
    names = _model_names(response.body)
    if not names:
        raise NoModel(f"{url} lists no models", "Load one, or name it with --model.")
    if len(names) > 1:
        listed = ", ".join(names[:MOST_MODELS_LISTED])
        more = ", …" if len(names) > MOST_MODELS_LISTED else ""
        raise NoModel(f"the server has {len(names)} models", f"Choose with --model: {listed}{more}")
    return names[0]


def _model_names(body: bytes) -> list[str]:
    try:
        listing = strict_json.parse(body.decode("utf-8-sig", errors="replace"))
    except strict_json.BadJSON:
        return []
    return list(all_entries_in(listing))

"""One request to a Chat Completions endpoint, and the verdicts on what comes back."""

from __future__ import annotations

import json
import urllib.error
import urllib.request
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple

Object = dict[str, Any]
PATIENCE_S = 3600  # a CPU shares its few tokens a second among all open requests
_OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Verdict(StrEnum):
    RIGHT = "right"
    MISSING = "missing"  # a call that was needed did not come, and none was wrong
    WRONG = "wrong"
    UNWANTED = "unwanted"  # a call came where none was right
    ERROR = "error"  # the client got no reply


class Result(NamedTuple):
    verdict: Verdict
    messages: list[Object]  # the whole conversation, for reading the failures


class Call(NamedTuple):
    name: str
    arguments: Any  # None if they are not JSON


class Response(NamedTuple):
    status: int
    content_type: str
    body: bytes


class NoReplyError(Exception):
    pass


def fetch(url: str, body: bytes | None, headers: dict[str, str]) -> Response:
    try:
        response = _OPENER.open(urllib.request.Request(url, body, headers), timeout=PATIENCE_S)
    except urllib.error.HTTPError as error:
        response = error
    with response:
        return Response(response.status, response.headers.get_content_type(), response.read())


@dataclass(frozen=True)
class Endpoint:
    url: str  # without /v1
    model: str
    max_tokens: int
    key: str | None = None

    def reply_to(self, messages: list[Object], tools: list[Object]) -> Object:
        request = {"model": self.model, "messages": messages, "tools": tools}
        request |= {"temperature": 0, "max_tokens": self.max_tokens}
        headers = {"Content-Type": "application/json"}
        if self.key:
            headers["Authorization"] = f"Bearer {self.key}"
        response = fetch(f"{self.url}/v1/chat/completions", json.dumps(request).encode(), headers)
        try:
            return dict(json.loads(response.body)["choices"][0]["message"])
        except (ValueError, LookupError, TypeError):
            raise NoReplyError(f"status {response.status}, {response.body[:300]!r}") from None


def function_tool(function: Object) -> Object:
    return {"type": "function", "function": function}


def calls_in(message: Object) -> list[Call]:
    """Only what an agent would run: a call that is left in the text is none."""
    functions = [call["function"] for call in message.get("tool_calls") or []]
    return [Call(each["name"], _decoded(each["arguments"])) for each in functions]


def failed(messages: list[Object], error: NoReplyError) -> Result:
    return Result(Verdict.ERROR, [*messages, {"error": str(error)}])


def _decoded(arguments: str) -> Any:
    try:
        return json.loads(arguments)
    except ValueError:
        return None

"""What real servers sent: healthy replies are accepted, and the others rightly diagnosed."""

import json
import re
from pathlib import Path

import pytest

from toolmend.check.apis import DIALECTS
from toolmend.check.http.client import Chunk, Response
from toolmend.check.inputs.toolfile import tools_of_request
from toolmend.check.judging.diagnosis import error_code
from toolmend.check.judging.finding import Finding
from toolmend.check.judging.judge import Judge
from toolmend.check.survey import Survey
from toolmend.redact import Redactor

TESTS = Path(__file__).parents[1]
FOLDERS = {
    "llama.cpp": TESTS / "llama" / "captures",
    "Ollama": TESTS / "captures" / "ollama",
    "vLLM": TESTS / "captures" / "vllm",
}

# The first pattern that a capture's name matches gives the finding's code, or the number of calls.
EXPECTED = {
    r"vLLM (chat|messages)-(bare|leak|grammar-leak)-stream": "swallowed",
    r"vLLM (chat|messages)-badjson-stream": "arguments",
    r"vLLM responses-noparser": 0,
    r"vLLM error-chat-engine$": "crashed",
    r"engine-stream|(chat|messages|responses)-parse-error-late-stream": "unfinished",
    r"parse-error": "parser-error",
    r"no-tools|noparser": "no-tool-support",
    r"swallow-second|undeclared-stream|-thinking(-stream)?$(?<!error-thinking)": 1,
    r"swallow|undeclared": "swallowed",
    r"Ollama api-native-cutoff|plain|api-load": 0,
    r"native-two": 2,
    r"native": 1,
    r"thinking-leak": "leak-reasoning",
    r"cutoff": "leak-cut-off",
    r"leak|bare|noopen|badjson": "leak",
    r"context": "context",
    r"no-model": "model-missing",
    r"error-thinking": "field-refused",
    r"llama.cpp error-": "http",
}


def captures():
    for server, folder in FOLDERS.items():
        for name, request in json.loads((folder / "requests.json").read_text()).items():
            path, body = request["path"], request.get("body")
            dialect = next((d for d in DIALECTS.values() if path.endswith(d.path)), None)
            if dialect and isinstance(body, dict) and name != "api-render":
                yield pytest.param(server, name, dialect, body, id=f"{server} {name}")


def response_in(path):
    head, body = re.split(rb"\r?\n\r?\n", path.read_bytes(), maxsplit=1)
    status, *lines = head.decode().splitlines()
    headers = [tuple(part.strip() for part in line.split(":", 1)) for line in lines]
    return Response(int(status.split()[1]), headers, [Chunk(0.0, body)])


@pytest.mark.parametrize(("server", "name", "dialect", "request_body"), list(captures()))
def test_capture(server, name, dialect, request_body):
    response = response_in(FOLDERS[server] / f"{name}.http")
    reply = dialect.read(response, streamed=dialect.is_streamed(request_body))
    limit = request_body.get("max_tokens") or request_body.get("max_output_tokens")
    judge = Judge({"tools": tools_of_request(request_body), "max_tokens": limit}, reply, Redactor())
    try:
        judge.sound()
        judge.nothing_swallowed()
        found = len(reply.calls)
    except Finding as finding:
        found = error_code(finding.code, reply, dialect)
    assert found == next(v for key, v in EXPECTED.items() if re.search(key, f"{server} {name}"))

    survey = Survey(None, "", "")
    survey.notice(response)
    assert survey.kind in (server, None)
    assert survey.kind or not name.startswith("chat-")

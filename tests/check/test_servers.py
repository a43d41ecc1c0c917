"""The probes of --client and --request on the real llama-server and Ollama."""

import json

import pytest

from tests.check.helpers import saved, toolmend
from tests.support import servers

pytestmark = pytest.mark.servers

CLIENT_PROBES = ("--probes", "agent-requests,prompt-intact", "--with-proxy")
TOOLS = """{% if tools %}<|im_start|>system
Tools:{% for tool in tools %}
{{ tool | tojson }}{% endfor %}<|im_end|>
{% endif %}"""
TURNS = """{% for m in messages %}<|im_start|>{{ m.role }}
{{ m.content or '' }}{% for call in m.tool_calls or [] %}<tool_call>
{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}
</tool_call>{% endfor %}<|im_end|>
{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant
{% endif %}"""
STRICT = """{% for m in messages[1:] if m.role == 'system' %}
{{- raise_exception('System message must be at the beginning.') }}{% endfor %}"""


def check(server, tmp_path, *args):
    done = toolmend("check", "--base-url", server.url, "--output", "o", *args, cwd=tmp_path)
    assert done.returncode in (0, 1), done.stderr
    assert "Traceback" not in done.stderr
    return saved(tmp_path / "o")


@pytest.mark.parametrize(
    ("template", "client", "codes"),
    [
        (TOOLS + TURNS, "opencode", [None, None]),
        (TOOLS + TURNS, "codex", [None, "tool-kinds-dropped"]),
        (TURNS, "open-webui", [None, "tools-dropped"]),
        (STRICT + TOOLS + TURNS, "claude-code", ["template-refused", "not-counted"]),
    ],
    ids=["healthy", "namespaces", "no tools", "strict"],
)
def test_llama_cpp_directly_and_through_the_proxy(template, client, codes, tmp_path):
    with servers.llama_server("", template) as server:
        results = check(server, tmp_path, "--client", client, *CLIENT_PROBES)
    assert [probe["code"] for probe in results["probes"]] == codes
    assert [probe["with_proxy"]["status"] for probe in results["probes"]] == ["pass", "pass"]
    assert results["verdict"]["status"] == ("works-with-proxy" if any(codes) else "works")
    assert "8,192 tokens is too small" in results["probes"][1]["warnings"][0]
    assert results["server_kind"] == "llama.cpp"


def test_a_request_that_llama_cpp_refuses_is_shrunk(tmp_path):
    schema = {"type": "object", "properties": {"code": {"type": "string", "pattern": "[a-z]+"}}}
    tools = [{"name": "fine", "input_schema": {}}, {"name": "tag", "input_schema": schema}]
    request = {"max_tokens": 9, "messages": [{"role": "user", "content": "Hi"}], "tools": tools}
    (tmp_path / "request.json").write_text(json.dumps(request))
    with servers.llama_server("", TOOLS + TURNS) as server:
        (probe,) = check(server, tmp_path, "--request", "request.json")["probes"]
    assert probe["at_fault"] == ["keyword `pattern` at $.properties.code of tool `tag`"]
    assert len(saved(tmp_path / "o", "smallest-request.json")["tools"]) == 1


def test_ollama_without_tools_on_its_own_api(tmp_path):
    with servers.ollama_server() as server:
        server.create("plain", "Hello.", servers.OLLAMA_NO_TOOLS)
        results = check(
            server, tmp_path, "--client", "open-webui", "--api", "ollama", *CLIENT_PROBES
        )
    requests, prompt = results["probes"]
    assert (requests["code"], results["server_kind"]) == ("no-tool-support", "Ollama")
    assert "--" not in requests["advice"]
    # Ollama tells the size only once it has accepted a request and loaded the model.
    assert "OLLAMA_CONTEXT_LENGTH" in prompt["with_proxy"]["warnings"][0]
    assert "OLLAMA_CONTEXT_LENGTH" in (tmp_path / "o" / "report.html").read_text()
    assert results["verdict"]["status"] == "works-with-proxy"

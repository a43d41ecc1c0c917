"""Advice fits the server, and the right thing is blamed."""

import re

import pytest

from tests.check.helpers import outcomes, run_probes, saying, serving, spoiled
from toolmend.check.judging import markup
from toolmend.check.reports.advice import advice_for
from toolmend.fixture.faults import FAULTS
from toolmend.repair.formats.table import FAMILIES
from toolmend.servers.kinds import ServerKind

LEAKING = spoiled(FAULTS["leak"].spoil)


def with_pages(pages, behave):
    def answer(http):
        if http.body is not None and http.path != "/api/show":
            return behave(http)
        path = http.path.partition("?")[0]
        return http.send(pages.get(path, {}), 200 if path in pages else 404)

    return answer


def listing(**fields):
    return {"data": [{"id": "other"}, {"id": "m", **fields}]}


def check(behave, probe="echo", **options):
    with serving(behave) as server:
        run = run_probes(server.url, probe, **options)
    return run.results()["server_kind"], outcomes(run)[probe]


@pytest.mark.parametrize(
    ("pages", "kind", "setting"),
    [
        ({"/v1/models": listing(owned_by="llamacpp")}, "llama.cpp", "--jinja"),
        ({"/props": {"default_generation_settings": {}}}, "llama.cpp", "--jinja"),
        ({"/v1/models": listing(owned_by="vllm")}, "vLLM", "--tool-call-parser qwen3_coder"),
        ({"/v1/models": listing(owned_by="sglang")}, "SGLang", "--tool-call-parser qwen3_coder"),
        ({"/api/version": {"version": "0.24.0"}}, "Ollama", "Modelfile"),
        ({"/v1/models": listing(owned_by="organization_owner")}, "LM Studio", "Prompt Template"),
        ({"/api/v0/models": listing(compatibility_type="gguf")}, "LM Studio", "Prompt Template"),
    ],
)
def test_only_this_servers_settings_are_given(pages, kind, setting):
    recognised, found = check(with_pages(pages, LEAKING))
    assert recognised == kind
    assert setting in found["advice"]
    assert [name for name in ServerKind if name in found["advice"]] == [kind]


@pytest.mark.parametrize(
    ("pages", "kind"),
    [
        (
            {
                "/v1/models": listing(owned_by="tabbyAPI"),
                "/props": {"default_generation_settings": {}},
            },
            "TabbyAPI",
        ),
        ({"/api/version": {"version": "0.9.0"}, "/system": {"loaded_models": []}}, "LocalAI"),
    ],
)
def test_a_server_that_imitates_another_is_not_given_its_settings(pages, kind):
    recognised, found = check(with_pages(pages, LEAKING))
    assert recognised == kind
    assert "--jinja" not in found["advice"] and "Modelfile" not in found["advice"]


def test_an_unknown_server_gets_no_other_servers_settings_but_the_parsers_name():
    pages = {"/api/version": {"version": "1", "by": "another"}}
    recognised, found = check(with_pages(pages, LEAKING))
    assert recognised is None
    assert "vLLM: use --enable-auto-tool-choice with --tool-call-parser qwen3" in found["advice"]
    _, found = check(with_pages(pages, spoiled(FAULTS["swallowed"].spoil)))
    assert not [name for name in ServerKind if name in found["advice"]]


def test_a_healthy_server_is_asked_nothing_about_itself():
    with serving(spoiled()) as server:
        run_probes(server.url, "core")
    assert {request.command for request in server.seen} == {"POST"}


@pytest.mark.parametrize(
    ("status", "error", "code", "said", "unsaid"),
    [
        (400, "library/m does not support tools", "no-tool-support", "ollama show", "--"),
        (500, "XML syntax error on line 5", "parser-error", "Modelfile", "--"),
        (
            *(400, 'tool_choice="required" requires --tool-call-parser to be set'),
            *("no-tool-support", "--enable-auto-tool-choice", "--force"),
        ),
        (404, "Conversation roles must alternate", "template-refused", "template", "--"),
        (404, "'dict object' has no attribute 'a'", "unexplained-404", "template", "not know"),
        (404, "model 'm' not found", "model-missing", "--model", "--base-url"),
        (503, "Loading model", "busy", "Wait", "--"),
        (200, "Unexpected endpoint or method.", "http-404", "--base-url", "template"),
    ],
)
def test_errors_get_their_own_advice(status, error, code, said, unsaid):
    _, found = check(lambda http: http.send({"error": error}, status))
    assert (found["status"], found["code"]) == ("error", code)
    assert said in found["advice"]
    assert unsaid not in found["advice"]


def test_a_template_that_drops_tools_is_named():
    def spoil(request, answer):
        vars(answer).update(vars(FAULTS["dropped-tools"].spoil(request, answer)))

    pages = {"/v1/models": listing(owned_by="llamacpp")}
    _, found = check(with_pages(pages, spoiled(spoil)))
    assert (found["code"], found["proxy_options"]) == ("tools-dropped", ["--fit always"])
    assert "--chat-template-file" in found["advice"]
    assert "update" not in found["advice"].lower()


def test_a_count_that_never_changes_shows_no_loss():
    def spoil(request, answer):
        answer.content, answer.calls, answer.finish = "Hello.", [], "stop"
        answer.prompt_tokens, answer.completion_tokens = 50, 2

    assert check(spoiled(spoil))[1]["code"] == "choice-ignored"
    _, found = check(spoiled(spoil), "prompt-intact", agent="codex")
    assert (found["status"], found["code"]) == ("inconclusive", "no-counts")


@pytest.mark.parametrize(
    ("pages", "warning"),
    [
        ({"/props": {"default_generation_settings": {"n_ctx": 8192}}}, "8,192 .* --ctx-size$"),
        ({"/props": {"default_generation_settings": {"n_ctx": 48000}}}, None),
        ({"/v1/models": listing(meta={"n_ctx": 4096})}, "4,096 .* about 48,000$"),
        ({"/v1/models": listing(owned_by="vllm", max_model_len=65536)}, "80,000.*max-model-len$"),
        (
            {
                "/api/version": {"version": "0.24.0"},
                "/api/ps": {
                    "models": [{"name": "a"}, {"name": "m:latest", "context_length": 4096}]
                },
            },
            "4,096 .* --fit always.* --max-context.* OLLAMA_CONTEXT_LENGTH",
        ),
        (
            {
                "/api/ps": {"models": [{"name": "m", "context_length": 4096}]},
                "/api/show": {
                    "model_info": {"general.architecture": "a", "a.context_length": 8192}
                },
            },
            "4,096 .* trained for 8,192, so choose another$",
        ),
        (
            {"/api/v0/models": listing(compatibility_type="gguf", loaded_context_length=4096)},
            "LM Studio: .* Context Length$",
        ),
        ({}, None),
    ],
)
def test_a_small_context_is_a_warning(pages, warning):
    _, found = check(with_pages(pages, spoiled()), "prompt-intact", agent="claude-code")
    assert found["status"] == "pass"
    assert [bool(re.search(warning, text)) for text in found["warnings"]] == [True] * bool(warning)


@pytest.mark.parametrize(("status", "accepted"), [(500, "pass"), (400, "fail")])
def test_a_parser_that_fails_on_one_token_is_no_refusal(status, accepted):
    error = {"error": {"message": "Failed to parse input at pos 0: Hi"}}
    _, found = check(lambda http: http.send(error, status), "agent-requests", agent="opencode")
    assert found["status"] == accepted


def test_every_familys_parser_is_named():
    for family in FAMILIES:
        for server, kind in (("vllm", ServerKind.VLLM), ("sglang", ServerKind.SGLANG)):
            name = family.parsers.get(server)
            named = f"--tool-call-parser {name}." if name else "the model's --tool-call-parser."
            assert advice_for("leak", family.name, kind).endswith(named)


def test_lm_studios_markers_are_known():
    _, found = check(saying('[TOOL_REQUEST]{"name": "other"}[END_TOOL_REQUEST]'))
    assert (found["code"], found["family"]) == ("leak", "lm-studio")


@pytest.mark.parametrize("family", [name for name, _ in markup._MARKERS if name])
def test_markup_that_cannot_be_repaired_still_names_a_real_family(family):
    assert family in {known.name for known in FAMILIES}

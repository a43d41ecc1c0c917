"""What each agent is told."""

import json
import tomllib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from toolmend.cli.errors import BadUsage
from toolmend.cli.run_agents import AGENTS, ModelAccess, pointed_at

URL = "http://127.0.0.1:9"
TO = ModelAccess(URL, "placeholder", "m", 40_000)
REAL_KEYS = dict.fromkeys(
    [
        "OPENAI_API_KEY",
        "ANTHROPIC_API_KEY",
        "ANTHROPIC_AUTH_TOKEN",
        "ANTHROPIC_CUSTOM_HEADERS",
        "CLAUDE_CODE_OAUTH_TOKEN",
        "CODEX_API_KEY",
        "OLLAMA_API_KEY",
    ],
    "real-secret",
)


@pytest.mark.parametrize("program", [*AGENTS, "other"])
def test_every_program_gets_the_addresses_and_no_real_key(program):
    command, environment = pointed_at(TO, [program, "a", "-b"], REAL_KEYS | {"EDITOR": "ed"})
    assert (command[0], command[-2:], environment["EDITOR"]) == (program, ["a", "-b"], "ed")
    assert "real-secret" not in environment.values()
    names = ("OPENAI_BASE_URL", "ANTHROPIC_BASE_URL", "OLLAMA_HOST", "OPENAI_API_KEY")
    assert [environment[name] for name in names] == [f"{URL}/v1", URL, URL, "placeholder"]


def test_claude_uses_no_other_model_or_provider():
    theirs = {"CLAUDE_CODE_USE_BEDROCK": "1", "ANTHROPIC_DEFAULT_HAIKU_MODEL": "theirs"}
    _, environment = pointed_at(TO, ["/opt/bin/claude"], theirs)
    assert not {"CLAUDE_CODE_USE_BEDROCK", "ANTHROPIC_API_KEY"} & environment.keys()
    assert {value for name, value in environment.items() if name.endswith("_MODEL")} == {"m"}
    assert environment["CLAUDE_CODE_MAX_OUTPUT_TOKENS"] == "10000"


@given(st.text(min_size=1).filter(str.isprintable), st.sampled_from([None, 40_000]))
def test_any_name_of_a_model_arrives_whole(model, context):
    to = ModelAccess(URL, "placeholder", model, context)
    command, _ = pointed_at(to, ["codex"], {})
    codex = tomllib.loads("\n".join(command[2::2]))
    assert (codex["model"], codex.get("model_context_window")) == (model, context)
    assert codex["model_providers"][codex["model_provider"]]["base_url"] == f"{URL}/v1"

    opencode = json.loads(pointed_at(to, ["opencode"], {})[1]["OPENCODE_CONFIG_CONTENT"])
    provider, name = opencode["model"].split("/", 1)
    assert name == model
    assert opencode["provider"][provider]["models"][name].get("limit", {}).get("context") == context


def test_opencodes_own_inline_settings_are_kept():
    theirs = {"OPENCODE_CONFIG_CONTENT": '{"theme": "dark", "provider": {"p": {}}, "model": "p/x"}'}
    config = json.loads(pointed_at(TO, ["opencode"], theirs)[1]["OPENCODE_CONFIG_CONTENT"])
    assert (config["theme"], config["model"]) == ("dark", "toolmend/m")
    assert list(config["provider"]) == ["p", "toolmend"]
    for broken in ("{", "[]", '{"provider": 1}'):
        with pytest.raises(BadUsage, match="OPENCODE_CONFIG_CONTENT"):
            pointed_at(TO, ["opencode"], {"OPENCODE_CONFIG_CONTENT": broken})


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [({}, "127.0.0.1"), ({"NO_PROXY": "lan"}, "lan,127.0.0.1"), ({"no_proxy": "*"}, "*")],
)
def test_a_web_proxy_is_bypassed(theirs, ours):
    _, environment = pointed_at(TO, ["other"], theirs)
    assert environment["no_proxy"] == environment["NO_PROXY"] == ours

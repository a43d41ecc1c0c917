"""What each agent is told."""

import json
import stat
import tempfile
import tomllib
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from toolmend.launch import environment as launching
from toolmend.launch.agents import AGENTS
from toolmend.launch.agents.claude import ROOM_FOR_ALL_TOOLS
from toolmend.launch.agents.definition import ModelAccess
from toolmend.launch.errors import LaunchError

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


def with_files(to, command, inherited):
    """The command, the environment, and the text of each file that was written."""
    with tempfile.TemporaryDirectory() as folder:
        elsewhere = {"XDG_DATA_HOME": folder, "QWEN_CODE_SYSTEM_SETTINGS_PATH": f"{folder}/none"}
        pointed = launching.pointed_at(to, command, elsewhere | inherited, Path(folder))
        files = list(Path(folder).iterdir())
        assert all(stat.S_IMODE(path.stat().st_mode) == 0o600 for path in files)
        return *pointed, {path.name: path.read_text() for path in files}


def pointed_at(to, command, inherited):
    return with_files(to, command, inherited)[:2]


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
    assert config["provider"].keys() == {"p", "toolmend"}
    for broken in ("{", "[]"):
        with pytest.raises(LaunchError, match="OPENCODE_CONFIG_CONTENT"):
            pointed_at(TO, ["opencode"], {"OPENCODE_CONFIG_CONTENT": broken})


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [({}, "127.0.0.1"), ({"NO_PROXY": "lan"}, "lan,127.0.0.1"), ({"no_proxy": "*"}, "*")],
)
def test_a_web_proxy_is_bypassed(theirs, ours):
    _, environment = pointed_at(TO, ["other"], theirs)
    assert environment["no_proxy"] == environment["NO_PROXY"] == ours


@pytest.mark.parametrize("name", AGENTS)
def test_no_secret_is_among_the_arguments_where_any_user_could_see_it(name):
    to = replace(TO, key="the-secret", url_needing_no_key=f"{URL}/the-secret")
    command, environment = pointed_at(to, [name], {})
    assert "the-secret" not in " ".join(command)
    assert environment["OPENAI_BASE_URL"] == f"{URL}/the-secret/v1"


@pytest.mark.parametrize("name", AGENTS)
def test_the_small_model_reaches_the_agents_that_are_said_to_take_one(name):
    told = with_files(replace(TO, small_model="the-small-one"), [name], {})
    assert ("the-small-one" in str(told)) == AGENTS[name].takes_small_model


@pytest.mark.parametrize("name", AGENTS)
def test_an_unknown_context_is_left_out(name):
    told = str(with_files(replace(TO, context=None), [name], {}))
    assert "None" not in told and "null" not in told


@given(st.text(min_size=1).filter(str.isprintable))
def test_any_name_of_a_model_stays_data_in_a_file(model):
    def written(agent, name):
        return with_files(replace(TO, model=model), [agent], {})[2][name]

    assert json.loads(written("cn", "config.yaml"))["models"][0]["model"] == model
    assert json.loads(written("qwen", "settings.json"))["model"]["name"] == model
    assert json.loads(written("crush", "crush.json"))["models"]["large"]["model"] == model
    provider = written("pi", "toolmend.js").partition('"toolmend", ')[2].removesuffix(");\n")
    assert json.loads(provider)["models"][0]["id"] == model


NO_AUTO_MODE = '--settings={"permissions": {"disableAutoMode": "disable"}}'


@pytest.mark.parametrize(
    ("theirs", "added"),
    [
        ([], [NO_AUTO_MODE]),
        (["-p", "--", "--permission-mode", "auto"], [NO_AUTO_MODE]),
        (["--permission-mode", "auto"], []),
        (["--permission-mode=plan"], []),
        (["--settings", "mine.json"], []),
        (["--settings", '{"permissions": {"defaultMode": "auto"}}'], []),
    ],
)
def test_claude_has_no_web_search_and_no_auto_mode_unless_asked(theirs, added):
    command, _ = pointed_at(TO, ["claude", *theirs], {})
    assert command == ["claude", "--disallowedTools=WebSearch", *added, *theirs]


def test_claudes_inline_settings_keep_their_rules():
    theirs = '{"permissions": {"deny": ["Bash"]}}'
    for arguments in (["--settings", theirs], [f"--settings={theirs}"]):
        command, _ = pointed_at(TO, ["claude", *arguments], {})
        permissions = json.loads(command[-1].removeprefix("--settings="))["permissions"]
        assert permissions == {"deny": ["Bash"], "disableAutoMode": "disable"}
        assert len(command) == 2 + len(arguments)


@pytest.mark.parametrize(
    ("context", "theirs", "ours"),
    [(65536, None, None), (ROOM_FOR_ALL_TOOLS, None, "false"), (131072, "true", "true")],
)
def test_claude_declares_all_tools_at_once_if_there_is_room(context, theirs, ours):
    inherited = {"ENABLE_TOOL_SEARCH": theirs} if theirs else {}
    _, environment = pointed_at(replace(TO, context=context), ["claude"], inherited)
    assert environment.get("ENABLE_TOOL_SEARCH") == ours


@pytest.mark.parametrize(("timeout", "limit"), [(900, 910_000), (10**8, 2**31 - 1)])
def test_an_agent_waits_a_little_longer_than_the_proxy(timeout, limit):
    to = replace(TO, timeout=timeout)
    codex = tomllib.loads("\n".join(pointed_at(to, ["codex"], {})[0][2::2]))
    assert codex["model_providers"]["toolmend"]["stream_idle_timeout_ms"] == limit
    opencode = json.loads(pointed_at(to, ["opencode"], {})[1]["OPENCODE_CONFIG_CONTENT"])
    options = opencode["provider"]["toolmend"]["options"]
    assert (options["headerTimeout"], options["chunkTimeout"]) == (limit, limit)


def test_opencodes_own_options_for_this_provider_and_model_are_kept():
    provider = {
        "options": {"chunkTimeout": False, "baseURL": "elsewhere"},
        "models": {"m": {"options": {"top_k": 20}, "limit": {"output": 99}}},
    }
    theirs = {"OPENCODE_CONFIG_CONTENT": json.dumps({"provider": {"toolmend": provider}})}
    config = json.loads(pointed_at(TO, ["opencode"], theirs)[1]["OPENCODE_CONFIG_CONTENT"])
    options, model = (config["provider"]["toolmend"][key] for key in ("options", "models"))
    assert (options["chunkTimeout"], options["baseURL"]) == (False, f"{URL}/v1")
    assert model["m"] == {
        "modalities": {"input": ["text", "image"], "output": ["text"]},
        "limit": {"context": 40_000, "output": 99},
        "options": {"top_k": 20},
    }


@pytest.mark.parametrize(
    ("agent", "variable", "name"),
    [
        ("qwen", "QWEN_CODE_SYSTEM_SETTINGS_PATH", "settings.json"),
        ("crush", "CRUSH_GLOBAL_DATA", "crush.json"),
    ],
)
def test_a_file_that_ours_replaces_keeps_its_rules(tmp_path, agent, variable, name):
    theirs = tmp_path / name
    inherited = {variable: str(theirs if agent == "qwen" else tmp_path)}
    theirs.write_text(text := '{"permissions": {"deny": ["Bash"]}}')
    ours = json.loads(with_files(TO, [agent], inherited)[2][name])
    assert (ours["permissions"], theirs.read_text()) == ({"deny": ["Bash"]}, text)
    theirs.write_text("{")
    with pytest.raises(LaunchError, match=name):
        with_files(TO, [agent], inherited)


def test_copilot_uses_no_other_provider():
    theirs = dict.fromkeys(("COPILOT_PROVIDER_BEARER_TOKEN", "COPILOT_PROVIDER_TYPE"), "theirs")
    assert "theirs" not in pointed_at(TO, ["copilot"], theirs)[1].values()


def test_pis_own_commands_are_not_made_into_prompts():
    assert pointed_at(TO, ["pi", "list"], {})[0] == ["pi", "list"]

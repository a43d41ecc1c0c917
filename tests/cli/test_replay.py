import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from tests.support.samples import CASE_FILES, CASES, LEAK, REQUEST, TOOLS
from tests.support.wire import Messages
from toolmend.cli.main import main

GOOD = json.dumps({"id": "good", "tools": TOOLS, "upstream": {"content": LEAK}})
SHOWN = 'repaired (xml-function)\n  tide {"port":"Oban"}\n'


@pytest.fixture
def replay(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*arguments, stdin=None, **files):
        for name, content in files.items():
            Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return CliRunner().invoke(main, ["replay", *map(str, arguments)], input=stdin)

    return run


def test_all_cases_meet_their_expectations(replay):
    result = replay(*CASE_FILES)
    alone = sum("unchanged" in case["expect"] for case in CASES)
    alone += sum(
        f"\n{case['id']}: left alone" in result.output
        for case in CASES
        if case["expect"].get("or_unchanged")
    )
    assert result.exit_code == 0
    counts = result.output.splitlines()[-1].split(", ")
    assert sorted(counts) == sorted([f"{len(CASES) - alone} repaired", f"{alone} left alone"])
    assert "fence-never-closed: left alone: quoted (xml-function)\n" in result.output


def test_captures_of_format_version_1_still_run(replay):
    result = replay(Path(__file__).with_name("captures-v1.jsonl"))
    assert result.exit_code == 0 and result.output.endswith("2 repaired, 1 left alone, 1 noted\n")


@pytest.mark.parametrize(
    "content",
    [
        f"\ufeff\r\n{GOOD}\r\n\r\n".encode(),
        GOOD.encode("utf-16"),
        json.dumps(json.loads(GOOD), indent=2),
        f"[{GOOD}]",
    ],
    ids=["BOM and CRLF", "UTF-16", "indented", "array"],
)
def test_files_as_people_save_them(replay, content):
    assert replay("file", file=content).output == "good: " + SHOWN


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("{oops", "not JSON"),
        ("[1]", '"upstream"'),
        ('{"upstream": {}}', '"content"'),
        ('{"upstream": {"content": 5}}', "must be a string"),
        ('{"version": 2, "upstream": {"content": ""}}', "upgrade"),
        ('{"needs": "magic", "upstream": {"content": ""}}', "fix-arguments"),
        ("[" * 99_999, "nested"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_line_is_named_and_the_others_run(replay, line, cause):
    result = replay("file", file=f"{GOOD}\n\n{line}\n{GOOD}\n")
    assert result.exit_code == 2 and result.stdout.count(SHOWN) == 2
    assert "file: line 3: " in result.stderr and cause in result.stderr


def test_an_unmet_expectation_exits_1(replay):
    result = replay("file", file=json.dumps(json.loads(GOOD) | {"expect": {"unchanged": True}}))
    assert result.exit_code == 1 and "FAIL" in result.output


@pytest.mark.parametrize(
    "tools",
    [
        TOOLS,
        REQUEST,
        TOOLS[0],
        Messages.request(REQUEST),
        {"result": {"tools": [{"name": "tide"}]}},
    ],
)
def test_pasted_text(replay, tools):
    result = replay("--tools", "tools", stdin=LEAK.replace("\n", "\r\n"), tools=json.dumps(tools))
    assert result.output == "standard input: " + SHOWN


def test_text_that_is_json_is_still_text(replay):
    call = '{"name": "tide", "arguments": {"port": "\\u001b[2J\u202e"}}'
    result = replay("leak", "--tools", "tools", leak=call, tools=json.dumps(TOOLS))
    assert result.output == 'leak: repaired (bare-json)\n  tide {"port":"\\u001b[2J\\u202e"}\n'


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["missing"], "cannot read missing"),
        (["leak"], "--tools"),
        (["leak", "--tools", "leak"], "line 1, column 1"),
        (["leak", "--tools", "none"], "no function tools"),
        (["latin"], "line 2: not UTF-8"),
        (["empty"], "empty"),
        (["."], "no .jsonl"),
    ],
)
def test_bad_usage(replay, arguments, cause):
    result = replay(*arguments, leak=LEAK, none="[]", latin=b"\n\xe9", empty="\n")
    assert result.exit_code == 2 and cause in result.stderr


@pytest.mark.parametrize(
    ("pasted", "cause"),
    [
        ("\n".join(line.ljust(80) for line in LEAK.split("\n")), "padded"),
        ("\r\n".join(line.ljust(16) for line in LEAK.split("\n")), "padded"),
        (LEAK.replace("\n", "\r"), "carriage returns"),
    ],
)
def test_a_leak_that_a_terminal_changed_gives_the_clean_result(replay, pasted, cause):
    result = replay("--tools", "tools", stdin=pasted, tools=json.dumps(TOOLS))
    assert result.stdout.endswith(SHOWN)
    assert cause in result.stderr


@pytest.mark.parametrize(("damage", "cause"), [(">  \n", "padded"), (">\r", "carriage returns")])
def test_damage_that_cannot_be_undone_is_named(replay, damage, cause):
    pasted = LEAK.replace("port>\n", f"port{damage}")
    result = replay("--tools", "tools", stdin=pasted, tools=json.dumps(TOOLS))
    assert "left alone: malformed" in result.stdout
    assert cause in result.stderr


def test_characters_that_the_output_lacks_are_escaped():
    case = GOOD.replace("Oban", "\\u6e2f\\u00e9")
    result = CliRunner(charset="cp1252").invoke(main, ["replay"], input=case)
    assert result.exit_code == 0
    assert '{"port":"\\u6e2fé"}' in result.stdout


def test_a_near_miss_names_the_option_that_repairs_it(replay):
    settings = {"stdin": f"{LEAK}\nDone.", "tools": json.dumps(TOOLS)}
    assert "see --repair-anywhere" in replay("--tools", "tools", **settings).stdout
    assert replay("--tools", "tools", "--repair-anywhere", **settings).stdout.endswith(SHOWN)

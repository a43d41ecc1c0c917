"""~/.config/toolmend/config.toml, as people write it."""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.cli.conftest import URL
from toolmend.cli import proxy, run
from toolmend.cli.settings_file import settings_path

SAMPLE = f"""\
# My server
upstream = "{URL}/file"
model = "only-for-run"
retries = 2
timeout = 1.5
max_context = "32k"
via-chat = true
repair = ["text", "reasoning"]
capture = "captures"
trace = "~/traces"
port = 1

[proxy]
port = 2

[run]
retries = 5
"""


@pytest.mark.parametrize(
    "saved", [SAMPLE.encode(), SAMPLE.replace("\n", "\r\n").encode("utf-8-sig")]
)
def test_each_kind_of_value(configure, settings_file, saved):
    settings_file.write_bytes(saved)
    result = configure(UPSTREAM_URL=None)
    found = result.settings
    assert (found.upstream, found.retries, found.timeout) == (f"{URL}/file", 2, 1.5)
    assert (found.max_context, found.via_chat, found.port) == (32768, True, 2)
    assert found.options.repair == {"text", "reasoning"}
    assert (found.capture, found.trace) == (
        settings_file.parent / "captures",
        Path.home() / "traces",
    )
    assert result.notes == [f"using the settings in {settings_file}"]


def test_flags_outrank_variables_which_outrank_the_file(configure, settings_file):
    settings_file.write_text(f'upstream = "{URL}/file"\nretries = 1\nvia-chat = true')
    assert configure(TOOLMEND_RETRIES="2").settings.retries == 2
    result = configure("--retries", "3", TOOLMEND_RETRIES="2", TOOLMEND_VIA_CHAT="0")
    assert (result.settings.retries, result.settings.via_chat) == (3, False)
    assert (result.settings.upstream, result.notes, result.cautions) == (URL, [], [])


def test_every_option_of_both_commands_is_a_key(configure, settings_file):
    for option in (*proxy.command.params, *run.command.params[:-1]):
        for flag in option.opts:
            settings_file.write_text(f"{flag[2:]} = []")
            assert "no such option" not in configure().output


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('upstrem = "secret"', "upstrem: there is no such option; did you mean upstream?"),
        ('UPSTREAM_URL = "secret"', "did you mean upstream?"),
        ('upstream-key = "secret"', "did you mean upstream-key-env?"),
        ("zzz = 1", "zzz: there is no such option; --help"),
        ("[toolmend]\nretries = 1", "toolmend: there is no such table"),
        ('[run]\nhost = "h"', "run.host: there is no such option"),
        ("\nupstream = 127.0.0.1:8080", "upstream: Expected newline"),
        ("fit = always", 'name = "text"'),
        ("retries =\u00a02", "it has a no-break space"),
        ("fit = \u201calways\u201d", "it has a left double quotation mark"),
        ("retries = 1\nretries = 2", "retries: Cannot overwrite"),
        ('upstream = "a"\nbase_url = "b"', "base_url: it is set twice"),
        ('fit = "sometimes"', "fit: 'sometimes' is not one of 'off'"),
        ("retries = true", "retries: write one value"),
        ("retries = 2.5", "retries: '2.5' is not a valid integer"),
        ('observe = "false"', "observe: write true or false"),
        ('context = "lots"', "context: 'lots' is not a number of tokens"),
        ('trace = "a\\u0000"', "trace: the value is empty or has a control character"),
        ('upstream = "http://me:secret@h"', "sets upstream)"),
        ('upstream-key-env = "secret"', "sets upstream-key-env)"),
        ("a = " + "[" * 5000, "nested too deeply"),
        ("retries = " + "9" * 5000, "digits"),
        ("retries = 1".encode("utf-16"), "not UTF-8"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_mistake_names_the_file_the_key_and_what_to_do(configure, settings_file, text, words):
    settings_file.write_bytes(text if isinstance(text, bytes) else text.encode())
    result = configure(UPSTREAM_URL=None if "http" in str(text) else URL)
    (line,) = result.output.splitlines()
    assert result.exit_code == 2 and str(settings_file) in line and words in line
    assert "secret" not in line
    assert configure("--help").exit_code == 0


def test_a_file_that_cannot_be_read(configure, settings_file):
    settings_file.mkdir()
    assert f"{settings_file}: cannot be read" in configure().output


@pytest.mark.parametrize("value", ["", "relative"])
def test_the_default_place(monkeypatch, value):
    monkeypatch.setenv("XDG_CONFIG_HOME", value)
    assert settings_path() == Path.home() / ".config/toolmend/config.toml"


FLAGS = [flag[2:] for option in proxy.command.params for flag in option.opts]
VALUES = st.text() | st.integers() | st.floats() | st.booleans() | st.lists(st.text(), max_size=2)


@given(key=st.sampled_from(FLAGS) | st.text(), value=VALUES)
def test_any_setting_is_taken_or_explained_in_one_line(configure, settings_file, key, value):
    settings_file.write_text(f"{json.dumps(key)} = {json.dumps(value)}")
    result = configure()
    assert result.settings or (result.exit_code == 2 and result.output[:-1].isprintable())

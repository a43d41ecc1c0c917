"""`toolmend proxy` as people start and stop it."""

import http.client
import json
import signal
import subprocess
import sys
import threading

import pytest
from click.testing import CliRunner

from tests.cli.conftest import URL
from tests.support.process import TOOLMEND, proxy_process
from tests.support.samples import LEAK, OBAN, REQUEST
from tests.support.upstream import HOST, PATIENCE, ask, eventually, is_listening, raw, says
from tests.support.wire import Chat, Messages, encode
from toolmend.cli.main import main
from toolmend.urls import server_root


@pytest.mark.parametrize(
    ("typed", "root"),
    [
        ("localhost:8080", "http://localhost:8080"),
        (" HTTP://localhost:8080/v1/ \n", "http://localhost:8080"),
        ('"https://[::1]/llm/v1/chat/completions"', "https://[::1]/llm"),
        ("localhost/v10/", "http://localhost/v10"),
    ],
)
def test_urls_as_people_type_them(typed, root):
    assert server_root(typed) == root


@pytest.mark.parametrize(
    ("arguments", "env", "cause"),
    [
        ([], {"UPSTREAM_URL": None}, "UPSTREAM_URL"),
        (["--upstream", "ftp://localhost"], {}, "http://"),
        (["--upstream", "localhost:port"], {}, "port"),
        (["--upstream", "http://me:secret@localhost"], {}, "password"),
        (["--upstream", "localhost?key=secret"], {}, "query"),
        (["--upstream", "local host"], {}, "space"),
        (["--port", "9"], {}, "own address"),
        ([], {"LISTEN_PORT": "eighty"}, "LISTEN_PORT"),
        (["--port", "70000"], {}, "65535"),
        ([], {"UPSTREAM_TIMEOUT": "nan"}, "seconds"),
        (["--repair", "text,all"], {}, "unmarked"),
        (["--fit", "sometimes"], {}, "refused"),
        ([], {"UPSTREAM_URL": "local host"}, "space"),
        (["--max-held", "lots"], {}, "16MiB"),
        (["--max-held", "0"], {}, "16MiB"),
        *((["--max-context", typed], {}, "32k") for typed in ("0", "3,2", "32.768", "9999999k")),
        (["--client-key-env", "UNSET_NAME"], {}, "UNSET_NAME"),
        (["--client-key-env", "sk-secret"], {}, "not set"),
        (["--upstream-key-env", "K"], {"K": "secret\nb"}, "header"),
        (["--escalate-key-env", "K"], {"K": "secret"}, "--escalate-url"),
        (
            ["--escalate-key-env", "K", "--escalate-model", "m"],
            {"K": "secret", "LISTEN_HOST": None},
            "--client-key-env",
        ),
    ],
)
def test_bad_usage_is_one_line(configure, arguments, env, cause):
    result = configure(*arguments, **env)
    (line,) = result.output.splitlines()
    assert (result.exit_code, result.settings) == (2, None)
    assert cause in line and "secret" not in line


def test_defaults_and_the_warning_that_they_bring(configure):
    result = configure(LISTEN_HOST=None)
    settings = result.settings
    assert (settings.host, settings.port, settings.timeout) == ("0.0.0.0", 8091, 600)
    assert (settings.max_request, settings.options.max_held) == (64 << 20, 16 << 20)
    assert ["all interfaces" in caution for caution in result.cautions] == [True]


def test_options_are_variables_too(configure):
    result = configure(
        TOOLMEND_KEEP_LEAD="1",
        TOOLMEND_MAX_HELD="2 KB",
        TOOLMEND_RETRIES="2",
        UPSTREAM_TIMEOUT="1.5",
    )
    options = result.settings.repair_options
    assert (options.keep_lead, options.max_held, result.settings.timeout) == (True, 2048, 1.5)
    assert options.fix_arguments and not result.cautions


def test_fitting_options(configure):
    default = configure().settings
    assert (default.fit, default.via_chat, default.prompt_tools) == ("refused", False, False)
    given = configure("--via-chat", "--prompt-tools", TOOLMEND_FIT="always").settings
    assert (given.fit, given.via_chat, given.prompt_tools) == ("always", True, True)


def test_the_window_the_store_and_the_trace(configure, tmp_path):
    default = configure().settings
    assert (default.max_context, default.store_limit, default.trace) == (65536, 64 << 20, None)
    given = configure("--max-context", "32k", "--trace", str(tmp_path), TOOLMEND_STORE_LIMIT="0")
    settings = given.settings
    assert (settings.max_context, settings.store_limit, settings.trace) == (32768, 0, tmp_path)


@pytest.mark.parametrize("typed", ["32768", "32k", " 32 K", "32,768", "32_768"])
def test_tokens_as_people_type_them(configure, typed):
    assert configure("--max-context", typed).settings.max_context == 32768


@pytest.mark.parametrize("flag", ["--via-chat", "--prompt-tools"])
def test_a_rewrite_that_is_asked_for_is_made_under_fit_off(upstream, flag):
    upstream.scripts = [says(LEAK)]
    wire = Messages if flag == "--via-chat" else Chat
    with proxy_process(upstream.url, "--fit", "off", flag) as process:
        reply = wire.read_whole(ask(process.port, wire=wire).read())
    (sent,) = upstream.requests  # and so no probe
    assert (sent.target, reply.calls) == (Chat.path, [OBAN])
    assert ("tools" in sent.json) == (flag == "--via-chat")


@pytest.mark.parametrize(
    ("arguments", "cautions"),
    [
        (["--upstream-key-env", "K"], 1),
        (["--escalate-key-env", "K", "--escalate-model", "m"], 1),
        (["--upstream-key-env", "K", "--client-key-env", "K"], 0),
    ],
)
def test_it_says_when_it_holds_a_key_that_clients_need_not_send(configure, arguments, cautions):
    result = configure(*arguments, K="secret")
    assert ["need not send" in text for text in result.cautions] == [True] * cautions


def test_base_url_is_another_name_for_upstream(configure):
    assert configure("--base-url", f"{URL}/other/v1").settings.upstream == f"{URL}/other"


@pytest.mark.parametrize("name", ["run", "proxy", "check"])
def test_help_has_an_example_and_then_the_common_options(name):
    shown = CliRunner().invoke(main, [name, "--help"]).output
    before, _, after = shown.partition("Common options:")
    assert f"toolmend {name} --upstream 127.0.0.1:8080" in before and "options:" not in before
    options = main.get_command(None, name).params
    flags = [flag for option in options for flag in option.opts if flag.startswith("--")]
    assert [flag for flag in flags if flag not in after] == []


def test_a_second_upstream_wins_with_a_warning(configure):
    result = configure("--upstream", f"{URL}/first", "--upstream", f"{URL}/second")
    (caution,) = result.cautions
    assert result.settings.upstream == f"{URL}/second"
    assert "2 times" in caution and f"{URL}/second" in caution


def test_failures_at_start(upstream, tmp_path):
    (tmp_path / "file").write_text("not a certificate")
    for arguments, cause in (
        (["--port", str(upstream.port)], "already in use"),
        (["--port", "0", "--ca-file", str(tmp_path / "file")], "certificate"),
        (["--port", "0", "--capture", str(tmp_path / "file" / "below")], "captures"),
    ):
        command = [*TOOLMEND, "proxy", "--upstream", URL, *arguments]
        result = subprocess.run(command, capture_output=True, text=True, timeout=60)
        (line,) = result.stderr.splitlines()
        assert result.returncode == 2 and cause in line


@pytest.mark.parametrize("log_format", ["text", "json"])
def test_the_log(upstream, log_format):
    upstream.scripts = [says("Private. " + LEAK), says(LEAK.replace("tide", "private"))]
    with proxy_process(f"{HOST}:{upstream.port}/v1/", "--log-format", log_format) as process:
        for _ in range(2):
            ask(process.port, headers={"Authorization": "Bearer private"}).read()
        with raw(process.port, b"GET / HTTP/1.1\r\nBad Header: private\r\n\r\n") as (_, reader):
            assert b"400" in reader.readline()
        lines = process.log().splitlines()
    assert "private" not in "".join(lines).lower() and "Oban" not in "".join(lines)
    assert len(lines) == 5 and f"as {upstream.url}" in lines[1]
    if log_format == "json":
        events = [json.loads(line)["event"] for line in lines]
        assert events == ["listening", "note", "repair", "near-miss", "internal"]
    else:
        (repair, first), (near_miss, second) = (line.split(" turn=") for line in lines[2:4])
        assert repair.endswith("repair api=chat family=xml-function calls=1 tools=tide")
        assert near_miss.endswith("rule=undeclared option=--repair-undeclared")
        assert first.isalnum() and first != second


def test_sigterm_lets_streams_and_uploads_finish(upstream):
    go_on, events = threading.Event(), Chat.stream([LEAK])
    upstream.scripts = [
        lambda e: (e.begin(events[0]), go_on.wait(PATIENCE), e.events(*events[1:], b""))
    ]
    body = encode(REQUEST)
    head = b"POST /other HTTP/1.1\r\nHost: h\r\nContent-Length: %d\r\n\r\n" % len(body)
    with (
        proxy_process(upstream.url) as process,
        raw(process.port, head + body[:9]) as (sock, reader),
    ):
        reply = ask(process.port, stream=True)
        process.send_signal(signal.SIGTERM)
        eventually(lambda: not is_listening(process.port))
        go_on.set()
        assert Chat.read_stream(reply.read()).calls == [OBAN]
        sock.sendall(body[9:])
        assert reader.read().endswith(b"0\r\n\r\n")
        assert process.wait(PATIENCE) == 0


def test_at_the_deadline_streams_are_broken(upstream):
    upstream.scripts = [lambda e: (e.begin(), e.wait_for_close())]
    with proxy_process(upstream.url, "--shutdown-timeout", "0.2") as process:
        reply = ask(process.port, stream=True)
        process.send_signal(signal.SIGTERM)
        with pytest.raises((http.client.IncompleteRead, ConnectionError)):
            reply.read()
        assert process.wait(PATIENCE) == 0 and "cut-short requests=1" in process.log()


def test_help_loads_nothing_heavy():
    code = (
        "import sys; from toolmend.cli.main import main; main(['--help'], standalone_mode=False);"
        "heavy = {'aiohttp', 'rich', 'jinja2', 'msgspec', 'jsonschema_rs'} & sys.modules.keys();"
        "sys.exit(', '.join(heavy) or 0)"
    )
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "") and "proxy" in result.stdout

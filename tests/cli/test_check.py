"""`toolmend check` as a user runs it."""

import contextlib
import json
import os
import pty
import re
import signal
import socket
import stat
import subprocess
import threading

import pytest

from tests.check.helpers import (
    KEY,
    WHOLE_JOB,
    command_line,
    invoke,
    saved,
    saying,
    serving,
    spoiled,
    toolmend,
)
from toolmend.check.apis import DIALECTS
from toolmend.check.http.client import WorkerClient
from toolmend.check.probes import PROBES
from toolmend.check.probes.clients import CLIENTS
from toolmend.cli.check import command
from toolmend.fixture.faults import FAULTS
from toolmend.fixture.server import running_fixture
from toolmend.launch.agents import AGENTS

FILES = ["report.html", "results.json", "trace.json"]
CORE = ["echo", "nested", "echo-stream", "nested-stream", "round-trip"]
ESCAPES = "\x1b]0;owned\x07\x1b[2J\x9b1m\r[bold]"


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("TOOLCALL_CHECK_API_KEY", raising=False)


def check(*args, **options):
    return invoke("check", *args, **options)


def test_demo_writes_three_private_files_marked_synthetic(tmp_path):
    done = toolmend("check", "--demo", cwd=tmp_path)
    (folder,) = tmp_path.glob("toolmend-report-*")
    assert done.returncode == 0
    assert f"{folder.name}/report.html" in done.stdout
    assert "\x1b" not in done.stdout + done.stderr
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    modes = {file.name: stat.S_IMODE(file.stat().st_mode) for file in folder.iterdir()}
    assert modes == dict.fromkeys(FILES, 0o600)
    results = saved(folder)
    assert (results["schema_version"], results["synthetic"]) == (1, True)
    assert [probe["id"] for probe in results["probes"]] == [*CORE, "auto", "many-tools"]
    assert results["probes"][2]["first_token_s"] is not None
    assert results["probes"][2]["completion_tokens"] > 0
    assert saved(folder, "trace.json")["synthetic"] is True
    assert "Synthetic" in (folder / "report.html").read_text()


def test_demo_broken_fails_and_writes_the_summaries_for_ci(tmp_path):
    more = ["--junit", "out/junit.xml", "--markdown", "ci/summary.md"]
    done = check("--demo-broken", "--probes", "echo", "--output", "out", *more)
    assert done.exit_code == 1
    assert re.search(rf"toolmend proxy --upstream http://127.0.0.1:\d+ {WHOLE_JOB}\n", done.stdout)
    assert "<failure" in (tmp_path / "out/junit.xml").read_text()
    assert "| echo | fail | server | yes |" in (tmp_path / "ci/summary.md").read_text()


def test_the_only_model_is_taken_and_the_url_is_forgiving(tmp_path):
    with serving(spoiled()) as server:
        typed = server.url.removeprefix("http://") + "/"
        done = check("--base-url", typed, "--probes", "echo", "--force", "named", "--output", "o")
    assert done.exit_code == 0
    assert [request.path for request in server.seen] == ["/v1/models", "/v1/chat/completions"]
    assert server.seen[1].body["model"] == "only-model"
    assert server.seen[1].body["tool_choice"]["function"]["name"] == "echo"
    assert saved(tmp_path / "o")["synthetic"] is False


def test_several_models_are_listed(tmp_path):
    with serving(lambda http: http.send({"data": [{"id": "a"}, {"id": ESCAPES}]})) as server:
        done = check("--base-url", server.url)
    assert done.exit_code == 2
    assert "--model: a, \\x1b]0" in done.stderr
    assert list(tmp_path.iterdir()) == []


def test_secrets_are_sent_and_never_saved_or_shown(tmp_path):
    secrets = [KEY, "tenant-value-77", "cookie-value-88"]
    headers = ["--header", f"X-Tenant: {secrets[1]}", "--header", f"Cookie: a={secrets[2]}; b=c1"]
    options = ["--api-key-env", "MY_KEY", "--probes", "echo,echo-stream", "--model", "m"]
    files = ["--output", "o", "--junit", "o/j.xml", "--markdown", "o/s.md"]
    with serving(saying(" ".join(secrets))) as server:
        done = check("--base-url", server.url, *headers, *options, *files, MY_KEY=f"{KEY}\n")
    sent = server.seen[0].headers
    assert (sent["Authorization"], sent["X-Tenant"]) == (f"Bearer {KEY}", secrets[1])
    everything = done.output + "".join(file.read_text() for file in (tmp_path / "o").iterdir())
    assert "[redacted]" in done.output
    assert [secret for secret in secrets if secret in everything] == []


@pytest.mark.parametrize(("status", "hint"), [(401, "TOOLCALL_CHECK_API_KEY"), (404, "/v1)")])
def test_a_locked_or_wrong_address_is_explained_once(status, hint, tmp_path):
    with serving(lambda http: http.send({"error": "no"}, status)) as server:
        done = check("--base-url", server.url, "--model", "m", "--suite", "core", "--output", "o")
    assert (done.exit_code, done.output.count(hint), done.output.count(f"HTTP {status}")) == (
        1,
        1,
        1,
    )
    assert [probe["status"] for probe in saved(tmp_path / "o")["probes"]] == ["error"] * 5


@pytest.mark.parametrize("more", [[], ["--model", "m", "--probes", "echo,auto"]])
def test_a_refused_connection_is_explained_once(more):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        done = check(
            "--base-url", f"127.0.0.1:{unused.getsockname()[1]}", *more, client=WorkerClient
        )
    assert done.exit_code != 0
    assert (done.output.count("refused"), done.output.count("server is running")) == (1, 1)


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["--output", "."], "already exists"),
        (["--output", "link"], "already exists"),
        (["--output", "file/out"], "cannot write"),
        (["--junit", "."], "not a file that can be written"),
        (["--markdown", "file/a.md"], "not a file that can be written"),
        (["--output", "o", "--junit", "o/results.json"], "already one of"),
        (["--probes", "echo,nope"], "unknown probe nope"),
        (["--probes", ","], "no probe"),
        (["--probes", "prompt-intact"], "prompt-intact needs --client"),
        (["--client", "codex", "--api", "chat"], "codex uses responses"),
        (["--api", "responses", "--extra-body", '{"input": []}'], "cannot set input"),
        (["--request", "absent.json"], "No such file"),
        (["--request", "file"], "not valid JSON"),
        (["--demo"], "give one of"),
        (["--base-url", "ftp://127.0.0.1"], "http://"),
        (["--base-url", f"http://me:{KEY}@127.0.0.1"], "password"),
        (["--header", KEY], "'Name: value'"),
        (["--header", f"A: {KEY}\r\nB: c"], "'Name: value'"),
        (["--api-key-env", KEY], "variable's name"),
        (["--extra-body", "{"], "invalid JSON"),
        (["--extra-body", "[]"], "JSON object"),
        (["--extra-body", '{"stream": true}'], "cannot set stream"),
        (["--tools", "absent.json"], "No such file"),
        (["--tools", "file"], "not valid JSON"),
        (["--ca-file", "file"], "no PEM certificate"),
        (["--timeout", "nan"], "--timeout"),
        (["--timeout", "0"], "--timeout"),
        (["--repeat", "0"], "--repeat"),
        (["--min-pass-rate", "80"], "--min-pass-rate"),
    ],
)
def test_bad_usage_is_one_line_and_sends_nothing(args, words, tmp_path):
    (tmp_path / "file").write_text("text")
    (tmp_path / "link").symlink_to("nowhere")
    with serving(spoiled()) as server:
        done = check("--base-url", server.url, *args)
    assert (done.exit_code, server.seen, done.stderr.count("\n")) == (2, [], 1)
    assert words in done.stderr
    assert KEY not in done.output
    assert sorted(path.name for path in tmp_path.iterdir()) == ["file", "link"]


def test_a_short_secret_does_not_spoil_the_proxy_command():
    with serving(spoiled(FAULTS["leak"].spoil)) as server:
        done = check("--base-url", server.url, "--probes", "echo", "--header", "X-Debug: 1")
    assert f"toolmend proxy --upstream {server.url} {WHOLE_JOB}\n" in done.stdout


def test_list_describes_all_twenty_and_sends_nothing(tmp_path):
    with serving(spoiled()) as server:
        done = check("--list", "--base-url", server.url)
    assert [line.split()[0] for line in done.stdout.splitlines()[1:]] == list(PROBES)
    assert (len(PROBES), server.seen, list(tmp_path.iterdir())) == (20, [], [])


def test_the_choices_are_the_apis_and_clients_that_exist():
    choices = {param.name: getattr(param.type, "choices", None) for param in command.params}
    assert list(choices["api"]) == list(DIALECTS)
    assert set(choices["client"]) == {*CLIENTS, *AGENTS}


@pytest.mark.parametrize(
    ("name", "stored", "has_tools"),
    [("claude", "claude-code", True), ("qwen", "qwen", True), ("aider", "aider", False)],
)
def test_a_client_goes_by_the_name_that_run_takes(tmp_path, name, stored, has_tools):
    with running_fixture() as root:
        done = check("--upstream", root, "--client", name, "--output", tmp_path / "o")
    results = saved(tmp_path / "o")
    assert (done.exit_code, results["settings"]["client"]) == (0, stored)
    assert f"Works for {AGENTS[name].title}" in done.stdout
    assert ('"tools"' in (tmp_path / "o/trace.json").read_text()) == has_tools


@pytest.mark.parametrize(
    ("args", "path"),
    [
        (["--client", "claude-code"], "/v1/messages?beta=true"),
        (["--client", "codex"], "/v1/responses"),
        (["--client", "open-webui", "--api", "ollama"], "/api/chat"),
    ],
)
def test_a_client_picks_its_api_and_adds_two_probes(args, path, tmp_path):
    with serving(spoiled()) as server:
        options = ["--base-url", server.url, "--suite", "core", "--output", "o"]
        done = check(*options, *args, TOOLCALL_CHECK_API_KEY=KEY)
    assert (done.exit_code, done.stdout[:10]) == (0, "Works for ")
    assert {request.path for request in server.seen if request.body} == {path}
    assert (server.seen[1].headers["x-api-key"] == KEY) is ("messages" in path)
    ids = [probe["id"] for probe in saved(tmp_path / "o")["probes"]]
    assert ids == [*CORE, "agent-requests", "prompt-intact"]
    assert check("--list", *args).stdout.splitlines()[-1].split()[:2] == [
        "prompt-intact",
        "--client",
    ]


def test_a_pasted_endpoint_picks_its_api():
    with serving(spoiled()) as server:
        done = check("--base-url", f"{server.url}/v1/responses", "--probes", "echo")
    assert (done.exit_code, server.seen[-1].path) == (0, "/v1/responses")


def test_a_refused_request_is_shrunk_and_saved(tmp_path):
    roles = ("developer", "developer", "user")
    request = {"model": "mine", "input": [{"role": r, "content": "My diary"} for r in roles]}
    (tmp_path / "request.json").write_text(json.dumps(request))
    with serving(spoiled(FAULTS["strict-system"].spoil)) as server:
        done = check("--base-url", server.url, "--request", "request.json", "--output", "o")
    assert (done.exit_code, server.seen[0].path, server.seen[0].body) == (
        1,
        "/v1/responses",
        request,
    )
    assert done.stdout.startswith("Does not work.\nWhy: the server refuses message $.input[1]")
    assert "shrinking, request 1 of at most 150" in done.stderr
    smallest = tmp_path / "o" / "smallest-request.json"
    assert "o/smallest-request.json" in done.stdout
    assert (
        json.loads(smallest.read_text())["input"] == [{"role": "developer", "content": "text"}] * 2
    )
    assert stat.S_IMODE(smallest.stat().st_mode) == 0o600


def test_concurrency_runs_requests_side_by_side():
    together = threading.Barrier(3)

    def behave(http):
        together.wait(20)
        spoiled()(http)

    with serving(behave) as server:
        options = ["--probes", "echo", "--repeat", "3", "--concurrency", "3"]
        done = check("--base-url", server.url, "--model", "m", *options)
    assert done.exit_code == 0
    assert "3 of 3 (95% CI 44%-100%)" in done.stdout


def test_own_tools_reach_the_server(tmp_path):
    listing = {"tools": [{"name": "mine", "inputSchema": {"type": "object"}}]}
    (tmp_path / "mcp.json").write_text(json.dumps(listing))
    with serving(spoiled()) as server:
        done = check("--base-url", server.url, "--probes", "awkward-schemas", "--tools", "mcp.json")
    assert done.exit_code == 0
    assert server.seen[-1].body["tools"][0]["function"]["name"] == "mine"


@pytest.mark.parametrize("prefix", ["", "/api/v4"])
def test_with_proxy_uses_the_options_that_were_needed(prefix, tmp_path):
    with serving(spoiled(FAULTS["stringified-integer"].spoil)) as server:
        options = ["--probes", "echo,nested-stream", "--with-proxy", "--output", "o"]
        done = check("--base-url", server.url + prefix, *options, TOOLCALL_CHECK_API_KEY=KEY)
    probes = saved(tmp_path / "o")["probes"]
    assert [(p["status"], p["with_proxy"]["status"]) for p in probes] == [
        ("pass", "pass"),
        ("fail", "pass"),
    ]
    assert done.exit_code == 1
    assert f"--upstream {server.url}{prefix} {WHOLE_JOB} --fix-arguments" in done.stdout
    assert {request.headers["Authorization"] for request in server.seen} == {f"Bearer {KEY}"}
    renderers = {f"{prefix}/apply-template", f"{prefix}/tokenize"}
    paths = {request.path for request in server.seen[1:]} - renderers
    assert paths == {f"{prefix or '/v1'}/chat/completions"}


def test_on_a_terminal_there_is_colour_and_none_of_the_servers_escapes():
    with serving(lambda http: http.send({"error": ESCAPES}, 500)) as server:
        leader, follower = pty.openpty()
        args = command_line("check", "--base-url", server.url, "--model", "m", "--probes", "echo")
        env = {k: v for k, v in os.environ.items() if k != "NO_COLOR"} | {"TERM": "xterm"}
        shown = b""
        with subprocess.Popen(args, stdout=follower, stderr=follower, env=env):
            os.close(follower)
            with contextlib.suppress(OSError):
                while data := os.read(leader, 4096):
                    shown += data
        os.close(leader)
    assert b"\x1b[31merror" in shown
    assert b"[bold]" in shown
    assert not re.search(rb"\x07|\x1b\]0|\x1b\[2J|\xc2\x9b", shown)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_no_worker_outlives_the_command(stop, tmp_path):
    waiting, dropped = threading.Event(), threading.Event()

    def behave(http):
        if len(http.server.seen) == 1:
            return spoiled()(http)
        waiting.set()
        http.connection.settimeout(20)
        if http.connection.recv(1) == b"":
            dropped.set()
        return None

    def default_interrupt():
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # a background job starts with it ignored

    with serving(behave) as server:
        args = command_line("check", "--base-url", server.url, "--model", "m", "--output", "o")
        with subprocess.Popen(
            args, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, preexec_fn=default_interrupt
        ) as process:
            assert waiting.wait(20)
            process.send_signal(stop)
            output, _ = process.communicate(timeout=20)
        assert dropped.wait(20)
    if stop != signal.SIGKILL:
        assert (process.returncode, b"Traceback" in output) == (130, False)
        results = saved(tmp_path / "o")
        assert (results["interrupted"], results["ok"]) == (True, False)
        assert [probe["id"] for probe in results["probes"]] == ["echo"]

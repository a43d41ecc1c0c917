"""`toolmend run` with small programs in the agents' place. tests/agents has the real ones."""

import contextlib
import json
import os
import pty
import re
import select
import signal
import stat
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from tests.support.pages import Page, ended_turn
from tests.support.process import TOOLMEND
from tests.support.samples import LEAK, REQUEST
from tests.support.upstream import HOST, PATIENCE, eventually, free_port, is_listening, says, send
from toolmend.cli.main import main
from toolmend.launch.agents import AGENTS
from toolmend.proxy import background

REPORT = "import json, os, sys; print(json.dumps({'argv': sys.argv[1:], 'env': dict(os.environ)}))"
ASK = f"""
import http.client, os, sys
connection = http.client.HTTPConnection(os.environ["OLLAMA_HOST"].removeprefix("http://"))
headers = {{"Authorization": "Bearer real-key-from-a-file", "x-api-key": "real-key-from-a-file"}}
connection.request("POST", "/v1/chat/completions", {json.dumps(REQUEST)!r}, headers)
print(connection.getresponse().read().decode())
sys.exit(7)
"""
# Prints each signal that it gets, until it is sent a line.
LISTEN = """
import os, select, signal, sys
for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGCONT"):
    signal.signal(getattr(signal, name), lambda *_, name=name: os.write(1, f"{name}\\n".encode()))
print("ready", os.getpid(), os.environ["OLLAMA_HOST"].rpartition(":")[2], os.isatty(0), flush=True)
while not select.select([0], [], [], 0.01)[0]:  # a blocking read could delay a handler for good
    pass
sys.exit(int(input()))
"""


@pytest.fixture
def environment(upstream, tmp_path):
    def script(exchange):
        if exchange.received.target == "/v1/models":
            exchange.whole(b'{"data": [{"id": "only", "max_model_len": 4096}]}')
        else:
            says(LEAK)(exchange)

    upstream.scripts = [script]
    return {"UPSTREAM_URL": upstream.url} | dict.fromkeys(("PATH", "TMPDIR", "HOME"), str(tmp_path))


def run(environment, *arguments):
    command = [*TOOLMEND, "run", *arguments]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60)


def python(code):
    return ["--context", "50000", "--", sys.executable, "-S", "-c", code]


def test_a_program_gets_repairs_and_keeps_its_output_and_exit_code(environment, upstream):
    given = environment | {"LISTEN_HOST": "not-an-address", "LISTEN_PORT": str(upstream.port)}
    result = run(given, "--fit", "off", *python(ASK))
    assert result.returncode == 7
    assert json.loads(result.stdout)["choices"][0]["finish_reason"] == "tool_calls"
    assert not any("real-key" in str(request.headers) for request in upstream.requests)

    summary, path = result.stderr.removesuffix("\n").split("; log: ")
    assert summary == (
        "toolmend: fitted 0 requests, repaired 1 reply (xml-function), recovered 0 turns"
    )
    log = Path(path).read_text()
    assert stat.S_IMODE(os.stat(path).st_mode) == 0o600 and "family=xml-function" in log
    assert not is_listening(int(re.search(rf"address=http://{HOST}:(\d+)", log)[1]))


def test_an_agent_is_told_the_model_and_the_context(environment, upstream, tmp_path):
    (tmp_path / "claude").write_text(f"#!{sys.executable} -S\n{REPORT}")
    (tmp_path / "claude").chmod(0o700)
    arguments = ["--help", "--retries", "--", "two words"]
    keys = {"SERVER_KEY": "for-the-server", "PROXY_KEY": "for-the-proxy"}
    options = ["--upstream-key-env", "SERVER_KEY", "--client-key-env", "PROXY_KEY"]
    result = run(environment | keys, *options, "claude", *arguments)

    seen = json.loads(result.stdout)
    names = ("ANTHROPIC_MODEL", "CLAUDE_CODE_MAX_CONTEXT_TOKENS", "ANTHROPIC_AUTH_TOKEN")
    assert [seen["env"][name] for name in names] == ["only", "4096", "for-the-proxy"]
    assert seen["argv"][-len(arguments) :] == arguments
    assert upstream.requests[0].header("authorization") == ["Bearer for-the-server"]
    warning, _ = result.stderr.splitlines()
    assert "4096 tokens is too small for Claude Code" in warning


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "name an agent"),
        (["codex"], "npm install -g @openai/codex"),
        (["aider"], "uv tool install aider-chat"),
        (["cluade"], "did you mean claude?"),
        (["claude-code"], "did you mean claude?"),
        (["continue"], "did you mean cn?"),
        (["--", "no\x1b[2Jsuch"], r"no\x1b[2Jsuch is not on PATH"),
        (["--upstream", f"{HOST}:DOWN", *python("")], "connection refused"),
        (["junk"], "cannot start"),
    ],
)
def test_what_prevents_a_start_is_one_line(environment, tmp_path, arguments, cause):
    (tmp_path / "junk").write_bytes(b"\0\1")
    (tmp_path / "junk").chmod(0o700)
    arguments = [argument.replace("DOWN", str(free_port())) for argument in arguments]
    result = run(environment, "--context", "50000", *arguments)
    (line,) = result.stderr.splitlines()
    assert (result.returncode, result.stdout) == (2, "") and cause in line


@contextlib.contextmanager
def on_a_terminal(environment, *options):
    """Gives `toolmend run`, the terminal, and a way to read from it up to some text."""
    ours, theirs = pty.openpty()
    # As a shell does: a session that owns the terminal, and the command as its foreground job.
    process = subprocess.Popen(
        ["/usr/bin/setsid", "--ctty", *TOOLMEND, "run", *options, *python(LISTEN)],
        env=environment,
        stdin=theirs,
        stdout=theirs,
        stderr=theirs,
    )

    def read_until(text):
        seen = ""
        while not re.search(text, seen):
            assert select.select([ours], [], [], PATIENCE)[0], seen
            seen += os.read(ours, 4096).decode()
        return seen

    try:
        yield process, ours, read_until
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        os.close(ours)
        os.close(theirs)


def other_threads(pid):
    return [task for task in Path(f"/proc/{pid}/task").iterdir() if task.name != str(pid)]


def state_of(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0]


@pytest.mark.skipif(sys.platform != "linux", reason="uses setsid and /proc")
def test_the_program_owns_the_terminal_and_gets_each_signal_once(environment):
    with on_a_terminal(environment) as (process, terminal, read_until):
        start = read_until(r"ready.*\n")
        child, port = map(int, re.search(r"ready (\d+) (\d+) True", start).groups())
        assert f"status at http://{HOST}:{port}/_toolmend/" in start

        # A thread that took a signal itself would end the proxy and leave the program running.
        masks = [Path(task, "status").read_text() for task in other_threads(process.pid)]
        blocked = [int(re.search(r"SigBlk:\s*(\w+)", mask)[1], 16) for mask in masks]
        assert blocked and all(mask >> (signal.SIGTERM - 1) & 1 for mask in blocked)

        os.write(terminal, b"\x03")
        heard = read_until("SIGINT")
        for name in ("SIGTERM", "SIGINT", "SIGHUP"):
            process.send_signal(getattr(signal, name))
            heard += read_until(name)
        assert re.findall(r"SIG\w+", heard) == ["SIGINT", "SIGTERM", "SIGINT", "SIGHUP"]
        assert is_listening(port)

        os.kill(child, signal.SIGSTOP)  # as an agent that handles Ctrl-Z itself does
        eventually(lambda: state_of(process.pid) == "T")
        process.send_signal(signal.SIGCONT)
        read_until("SIGCONT")

        os.write(terminal, b"3\n")
        read_until("fitted 0")
        assert process.wait(PATIENCE) == 3 and not is_listening(port)


def test_death_by_a_signal_is_reported_as_a_shell_would(environment):
    result = run(environment, "--context", "50000", "/bin/sh", "-c", "kill -PIPE $$")
    assert result.returncode == 128 + signal.SIGPIPE


def test_alone_it_lists_the_agents_and_which_are_installed(environment, tmp_path):
    (tmp_path / "codex").touch(0o700)
    result = run(environment)
    rows = {line.split()[0]: line for line in result.stdout.splitlines()[1 : len(AGENTS) + 1]}
    assert result.returncode == 0 and list(rows) == list(AGENTS)
    assert [name for name, row in rows.items() if row.endswith("yes")] == ["codex"]
    assert rows["claude"].endswith("no: npm install -g @anthropic-ai/claude-code")


def test_the_small_model_and_the_settings_file(environment, tmp_path):
    (tmp_path / "claude").write_text(f"#!{sys.executable} -S\n{REPORT}")
    (tmp_path / "claude").chmod(0o700)
    path = tmp_path / ".config/toolmend/config.toml"
    path.parent.mkdir(parents=True)
    path.write_text(f'base-url = "{environment.pop("UPSTREAM_URL")}"\ncontext = "64k"\n')
    result = run(environment | {"TOOLMEND_SMALL_MODEL": "tiny"}, "claude")
    names = ("ANTHROPIC_MODEL", "ANTHROPIC_DEFAULT_HAIKU_MODEL", "CLAUDE_CODE_MAX_CONTEXT_TOKENS")
    assert [json.loads(result.stdout)["env"][name] for name in names] == ["only", "tiny", "65536"]
    used, warning, _ = result.stderr.splitlines()
    assert used == f"toolmend: using the settings in {path}" and "does not list tiny" in warning


@contextlib.contextmanager
def waiting(environment, *options, before=""):
    """Gives `toolmend run`, and the id and environment of its program, which waits for a line."""
    code = (
        f"{before}\nimport json, os; print(json.dumps([os.getpid(), dict(os.environ)]), flush=True)"
    )
    command = [*TOOLMEND, "run", *options, *python(f"{code}; input()")]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, env=environment, **pipes) as process:
        yield process, *json.loads(process.stdout.readline())


@pytest.mark.parametrize(
    "options",
    [["--upstream-key-env", "KEY"], ["--escalate-key-env", "KEY", "--escalate-model", "big"]],
)
def test_a_key_is_lent_only_for_the_runs_secret(environment, upstream, options):
    with waiting(environment | {"KEY": "precious"}, "--fit", "off", *options) as (process, _, told):
        port, prefix = re.fullmatch(
            rf"http://{HOST}:(\d+)(/.+)/v1", told["OPENAI_BASE_URL"]
        ).groups()
        secret, chat = told["OPENAI_API_KEY"], "/v1/chat/completions"

        def status(target, key=None, method="POST", **headers):
            headers |= {"Authorization": f"Bearer {key}"} if key else {}
            with send(int(port), method, target, json.dumps(REQUEST), headers) as reply:
                return reply.read() and reply.status

        upstream.requests.clear()
        refused = [chat, f"{prefix}x{chat}", f"{prefix[:-1]}{chat}", f"{chat}?{secret}", "/props"]
        assert {status(target) for target in refused} == {401}
        assert status(chat, "toolmend-placeholder") == 401 and upstream.requests == []
        assert status(chat, method="OPTIONS", **{"Access-Control-Request-Method": "POST"}) == 200
        assert upstream.requests.pop().header("authorization") == []

        assert status(chat, secret) == status(prefix + chat) == 200
        assert status(f"{prefix}{chat}?a=b", "from-a-file") == status(f"{prefix}?a=b") == 200
        assert [r.target for r in upstream.requests] == [chat, chat, f"{chat}?a=b", "/?a=b"]
        assert secret not in str(upstream.requests)
        is_lent = upstream.requests[1].header("authorization") == ["Bearer precious"]
        assert is_lent == ("--upstream-key-env" in options)
        assert status("/_toolmend/", method="GET") == 200
        log = process.communicate(b"\n")[1].decode().split("log: ")[1].strip()
    assert secret not in Path(log).read_text()


@pytest.mark.skipif(sys.platform != "linux", reason="uses setsid")
def test_traces_are_shown_only_at_the_address_that_is_printed(environment, tmp_path):
    options = ["--trace", str(tmp_path / "traces"), "--fit", "off", "--upstream-key-env", "KEY"]
    with on_a_terminal(environment | {"KEY": "precious"}, *options) as (_, _, read_until):
        start = read_until(r"ready.*\n")
        assert "warning: traces hold whole conversations" in start
        port, prefix = re.search(rf"status at http://{HOST}:(\d+)(/.+)/_toolmend/", start).groups()
        send(int(port), "POST", f"{prefix}/v1/chat/completions", json.dumps(REQUEST)).read()
        path = f"turns/{ended_turn(int(port))['id']}"
        assert "Go on." in Page(int(port), path, prefix=prefix).text
        assert "Go on." not in Page(int(port), path).text
        (trace,) = eventually(lambda: list((tmp_path / "traces").glob("trace-*")))
        assert prefix[1:] not in trace.read_text() and "precious" not in trace.read_text()


def test_the_official_sdks_work_through_an_address_with_the_secret(environment, upstream):
    code = """
import anthropic, ollama, openai
print(openai.OpenAI(api_key="from-a-file").models.list().data[0].id)
print(anthropic.Anthropic(api_key="from-a-file").models.list().data[0].id)
print(ollama.Client(headers={"Authorization": "none"}).list().models)
"""
    listing = b'{"data": [{"id": "only"}], "models": []}'
    upstream.scripts = [lambda exchange: exchange.whole(listing)]
    program = ["--context", "50000", "--", sys.executable, "-c", code]
    result = run(environment | {"KEY": "precious"}, "--upstream-key-env", "KEY", *program)
    assert result.stdout == "only\nonly\n[]\n", result.stderr
    assert {request.header("authorization")[0] for request in upstream.requests} == {
        "Bearer precious"
    }


def test_an_exit_is_noticed_even_if_another_thread_takes_the_signal():
    """The thread that waits for signals is kept busy until the program has ended."""
    code = """
import sys, threading, time
from toolmend.launch import process
threading.Thread(target=threading.Event().wait, daemon=True).start()
next_signal = process._next_signal
process._next_signal = lambda: time.sleep(0.5) or next_signal()
with process.signals_blocked():
    sys.exit(process.run("/bin/sh", ["sh", "-c", "sleep 0.1; exit 7"], {"PATH": "/usr/bin:/bin"}))
"""
    assert subprocess.run([sys.executable, "-c", code], timeout=PATIENCE).returncode == 7


@pytest.mark.parametrize("closing", ["<&-", "<&- >&- 2>&-"])
def test_the_exit_code_survives_closed_standard_streams(environment, closing):
    program = ["/bin/sh", "-c", "if (exec 9<&0) 2>/dev/null; then exit 1; else exit 7; fi"]
    command = ["/bin/sh", "-c", f'exec "$@" {closing}', "sh", *TOOLMEND, "run", *program]
    assert subprocess.run(command, env=environment, capture_output=True, timeout=60).returncode == 7


def has_ended(pid):
    with contextlib.suppress(OSError):
        return state_of(pid) == "Z"
    return True


@pytest.mark.skipif(sys.platform != "linux", reason="uses /proc")
@pytest.mark.parametrize("before", ["", "import signal; signal.signal(15, signal.SIG_IGN)"])
def test_the_program_ends_when_run_is_killed(environment, before):
    with waiting(environment, before=before) as (process, child, _):
        process.kill()
        eventually(lambda: has_ended(child), 2 * PATIENCE)


def test_a_request_in_geminis_api_is_explained(environment, upstream):
    target = "/v1beta/models/gemini:streamGenerateContent?alt=sse"
    with waiting(environment) as (process, _, told):
        port = int(told["OLLAMA_HOST"].rpartition(":")[2])
        answers = []
        for status, body in (
            ("404 Not Found", b'{"error": {"message": "File Not Found"}}'),
            ("404 Not Found", b'{"error": "model gemini not found"}'),
            ("200 OK", b'{"candidates": []}'),
        ):
            upstream.scripts = [lambda e, status=status, body=body: e.whole(body, status=status)]
            with send(port, "POST", target, b"{}") as reply:
                answers.append((reply.status, reply.read()))
            assert len(answers) == 1 or answers[-1][1] == body, "a gateway's own answer passes"
        log = process.communicate(b"\n")[1].decode().split("log: ")[1].strip()
    status, body = answers[0]
    assert status == 404 and "Gemini's API" in json.loads(body)["error"]["message"]
    assert Path(log).read_text().count("Gemini's API") == 1


@pytest.mark.parametrize(
    ("options", "trained", "loaded", "told", "least", "warning"),
    [
        ([], 262144, None, 65536, 48000, None),
        ([], 262144, 4096, 65536, 48000, None),
        ([], 262144, 131072, 131072, 48000, None),
        ([], 32768, None, 32768, 32768, "trained for no more"),
        (["--max-context", "16k"], 262144, None, 16384, 16384, "raise --max-context"),
        (["--context", "20000"], 262144, None, 20000, 20000, "raise --context"),
        (["--context", "128k"], 262144, None, 131072, 48000, "above the 65536 tokens"),
        (["--fit", "refused"], 262144, 4096, 4096, 0, "OLLAMA_CONTEXT_LENGTH"),
        (["--observe"], 262144, 4096, 4096, 0, "OLLAMA_CONTEXT_LENGTH"),
    ],
)
def test_on_ollama_the_agent_is_told_the_ceiling(
    upstream, tmp_path, monkeypatch, options, trained, loaded, told, least, warning
):
    pages = {
        "/v1/models": {"data": [{"id": "m:latest"}]},
        "/api/ps": {"models": [{"name": "m:latest", "context_length": loaded}] if loaded else []},
        "/api/show": {"model_info": {"general.architecture": "a", "a.context_length": trained}},
    }
    upstream.scripts = [lambda e: e.whole(json.dumps(pages.get(e.received.target, {})).encode())]
    (tmp_path / "claude").touch(0o700)
    proxies, started, running = [], {}, background.running
    monkeypatch.setattr(background, "running", lambda s: proxies.append(s) or running(s))
    monkeypatch.setattr("toolmend.launch.process.run", lambda *given: started.update(given[2]) or 0)
    monkeypatch.setattr("toolmend.cli.run_session._start_log", lambda *_: "nowhere")
    arguments = ["run", "--upstream", upstream.url, *options, str(tmp_path / "claude")]
    *warnings, _ = CliRunner().invoke(main, arguments, catch_exceptions=False).stderr.splitlines()

    assert (int(started["CLAUDE_CODE_MAX_CONTEXT_TOKENS"]), proxies[-1].least_context) == (
        told,
        least,
    )
    assert [warning in line for line in warnings] == [True] * bool(warning)
    was_loaded = "/api/generate" in [request.target for request in upstream.requests]
    assert was_loaded == (least == 0)

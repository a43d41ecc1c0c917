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

from tests.support.process import TOOLMEND
from tests.support.samples import LEAK, REQUEST
from tests.support.upstream import HOST, PATIENCE, eventually, free_port, is_listening, says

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
    return {"UPSTREAM_URL": upstream.url, "PATH": str(tmp_path), "TMPDIR": str(tmp_path)}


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
    assert seen["argv"] == arguments
    assert upstream.requests[0].header("authorization") == ["Bearer for-the-server"]
    warning, _ = result.stderr.splitlines()
    assert "4096 tokens is too small for Claude Code" in warning


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "name an agent"),
        (["codex"], "npm install -g @openai/codex"),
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
def on_a_terminal(environment):
    """Gives `toolmend run`, the terminal, and a way to read from it up to some text."""
    ours, theirs = pty.openpty()
    # As a shell does: a session that owns the terminal, and the command as its foreground job.
    process = subprocess.Popen(
        ["/usr/bin/setsid", "--ctty", *TOOLMEND, "run", *python(LISTEN)],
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

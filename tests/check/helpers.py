"""Loopback servers to check, and ways to run the checker against them."""

import base64
import contextlib
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest import mock

from click.testing import CliRunner

from toolmend.check import probes
from toolmend.check.apis import DIALECTS
from toolmend.check.http import worker
from toolmend.check.http.client import Chunk, Connection, Response, WorkerClient
from toolmend.check.probes.clients import CLIENTS
from toolmend.check.run import CheckPlan, CheckProgress, CheckRun
from toolmend.check.trial import Target
from toolmend.cli.main import main
from toolmend.fixture.apis import ROUTES
from toolmend.fixture.model import FixtureRejection, count_tokens, respond
from toolmend.redact import Redactor

WHOLE_JOB = "--host 127.0.0.1 --fit always --retries 2"  # in every command that is advised
KEY = "Zq81-not-a-known-pattern-Xw27"


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        length = int(self.headers.get("Content-Length", 0))
        self.body = json.loads(self.rfile.read(length)) if length else None
        self.server.seen.append(self)
        with contextlib.suppress(ConnectionError):
            self.server.behave(self)

    do_GET = do_POST

    def log_message(self, *args):
        pass

    def send(self, body, status=200, headers=()):
        if not isinstance(body, bytes):
            body = json.dumps(body).encode()
        self.send_response(status)
        kind = "text/event-stream" if body.startswith(b"data:") else "application/json"
        for name, value in {"Content-Type": kind, **dict(headers)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def hang(self):
        """Until the test ends."""
        self.server.ending.wait(30)


@contextlib.contextmanager
def serving(behave, tls=None):
    """Yields a server with `.url`, and `.seen`: the requests that came."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    if tls:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
    server.behave, server.seen, server.ending = behave, [], threading.Event()
    server.url = f"http{'s' if tls else ''}://127.0.0.1:{server.server_port}"
    thread = threading.Thread(target=server.serve_forever, args=(0.01,))
    thread.start()
    try:
        yield server
    finally:
        server.ending.set()
        server.shutdown()
        thread.join()
        server.server_close()


def spoiled(spoil=lambda request, answer: None):
    """Answers as the fixture does, after `spoil` has changed the answer."""

    def behave(http):
        if http.body is None:
            return http.send({"data": [{"id": "only-model"}]})
        path = http.path.partition("?")[0]
        route = next(route for route in ROUTES.values() if path.endswith(route.paths))
        request = route.read(http.body, len(http.server.seen) - 1)
        answer = respond(request)
        try:
            spoil(request, answer)
        except FixtureRejection as rejection:
            return http.send(route.error(rejection), rejection.status)
        if request.streamed:
            body = b"".join(route.stream(request, answer))
            return http.send(body, headers={"Content-Type": route.stream_type})
        return http.send(route.whole(answer))

    return behave


def saying(text):
    """Answers every request with this text and no call."""

    def spoil(request, answer):
        answer.content, answer.calls, answer.finish = text, [], "stop"
        answer.completion_tokens = count_tokens(text)

    return spoiled(spoil)


class InProcessClient(WorkerClient):
    """The worker's HTTP code without its process, for tests that send thousands of requests."""

    def send(self, url, body=None, headers=None):
        response = Response()
        for frame in worker.exchange(self.job(url, body, headers)):
            if "status" in frame:
                response.status, response.headers = frame["status"], frame["headers"]
            else:
                response.chunks.append(Chunk(0.0, base64.b64decode(frame["chunk"])))
        return response


def run_probes(
    root, ids, *, api=None, agent=None, more=(), client=None, repeat=1, min_pass_rate=1.0, **target
):
    """`ids` names a suite or probes. `agent` is as --client, and `more` adds probes."""
    more = [*more, *(probes.client_probes(CLIENTS[agent]) if agent else [])]
    chosen = probes.select(probes.SUITES.get(ids, ids.split(",")), more)
    plan = CheckPlan(chosen, repeat=repeat, min_pass_rate=min_pass_rate, client=agent)
    api = api or (CLIENTS[agent].apis[0] if agent else "chat")
    target = Target(root if api == "ollama" else f"{root}/v1", "m", dialect=DIALECTS[api], **target)
    run = CheckRun(client or InProcessClient(Connection()), target, plan, Redactor([KEY]))
    run.probe_directly(CheckProgress(lambda probe, status: None, lambda step: None))
    return run


def outcomes(run):
    return {probe["id"]: probe for probe in run.results()["probes"]}


def outcome(behave, probe, **options):
    with serving(behave) as server:
        return outcomes(run_probes(server.url, probe, **options))[probe]


def command_line(*args):
    return [sys.executable, "-m", "toolmend", *map(str, args)]


def toolmend(*args, cwd, **env):
    inherited = {k: v for k, v in os.environ.items() if k != "TOOLCALL_CHECK_API_KEY"}
    env = inherited | {"LISTEN_HOST": "127.0.0.1"} | env
    return subprocess.run(
        command_line(*args), cwd=cwd, env=env, capture_output=True, text=True, timeout=60
    )


def invoke(*args, client=InProcessClient, **env):
    """Runs a command in this process, and its requests too unless `client` is the real one."""
    with mock.patch("toolmend.cli.check_session.WorkerClient", client):
        return CliRunner().invoke(main, list(map(str, args)), env=env, catch_exceptions=False)


def saved(directory, name="results.json"):
    return json.loads((directory / name).read_text())

"""A relay in front of the server, which counts generations and keeps them.

At temperature 0 a request is generated once, and its reply is used again for an equal request. So a
stopped run goes on where it was, and two rows that send the same request differ only in what the
proxy does with the reply.
"""

from __future__ import annotations

import http.client
import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from benchmarks.model.chat import Response, fetch
from benchmarks.peers import HOST

_GENERATING_PATHS = ("/chat/completions", "/api/chat")
_PASSED_HEADERS = ("Authorization", "Content-Type")


class Recording:
    """A file with a line for each generation. It has no headers, and so no keys."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = threading.Lock()
        self._replies: dict[str, Response] = {}
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        for line in path.read_bytes().splitlines():
            with suppress(ValueError):  # a run was stopped in the middle of this line
                row = json.loads(line)
                reply = Response(200, row["content_type"], row["reply"].encode())
                self._replies[_key(row["request"])] = reply

    def reply_to(self, request: object) -> Response | None:
        return self._replies.get(_key(request))

    def add(self, request: object, reply: Response) -> None:
        text = reply.body.decode(errors="replace")
        row = {"request": request, "content_type": reply.content_type, "reply": text}
        with self._lock, self._path.open("a", encoding="utf-8") as file:
            file.write("\n" + json.dumps(row))
            self._replies[_key(request)] = reply


def _key(request: object) -> str:
    return json.dumps(request)


class Relay(ThreadingHTTPServer):
    def __init__(self, upstream: str, recording: Recording, max_tokens: int) -> None:
        super().__init__((HOST, 0), _Handler)
        self.url = f"http://{HOST}:{self.server_port}"
        self.generations = 0
        self._upstream = upstream
        self._recording = recording
        self._max_tokens = max_tokens
        self._lock = threading.Lock()

    def answer(self, path: str, body: bytes | None, headers: dict[str, str]) -> Response:
        request = json.loads(body) if body and path.endswith(_GENERATING_PATHS) else {}
        # The proxy's probes ask for one token, and must meet the server as it is now.
        limit = request.get("max_tokens") or request.get("options", {}).get("num_predict")
        if limit != self._max_tokens:
            return self._forward(path, body, headers)
        if (reply := self._recording.reply_to(request)) is None:
            reply = self._forward(path, body, headers)
            if reply.status == 200:
                self._recording.add(request, reply)
        with self._lock:
            self.generations += reply.status in (200, 500)  # a parser fails after the model has run
        return reply

    def _forward(self, path: str, body: bytes | None, headers: dict[str, str]) -> Response:
        try:
            return fetch(self._upstream + path, body, headers)
        except (OSError, http.client.HTTPException) as error:
            return Response(502, "text/plain", f"{self._upstream}: {error}".encode())


class _Handler(BaseHTTPRequestHandler):
    server: Relay

    def do_GET(self) -> None:
        self._relay(None)

    def do_POST(self) -> None:
        self._relay(self.rfile.read(int(self.headers.get("Content-Length", 0))))

    def _relay(self, body: bytes | None) -> None:
        headers = {name: self.headers[name] for name in _PASSED_HEADERS if name in self.headers}
        reply = self.server.answer(self.path, body, headers)
        with suppress(ConnectionError):  # the run was stopped
            self.send_response(reply.status)
            self.send_header("Content-Type", reply.content_type)
            self.send_header("Content-Length", str(len(reply.body)))
            self.end_headers()
            self.wfile.write(reply.body)

    def log_message(self, format: str, *args: object) -> None:
        """The run prints its own progress."""


@contextmanager
def relay_to(upstream: str, recording: Recording, max_tokens: int) -> Iterator[Relay]:
    with Relay(upstream, recording, max_tokens) as relay:
        threading.Thread(target=relay.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield relay
        finally:
            relay.shutdown()

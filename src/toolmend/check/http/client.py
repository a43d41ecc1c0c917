"""Sends requests through worker processes, and holds each to a wall-clock limit."""

import base64
import contextlib
import json
import subprocess
import sys
import threading
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from toolmend.check.defaults import DEFAULT_MAX_BYTES, DEFAULT_TIMEOUT_S
from toolmend.check.judging.strict_json import Json

SYNTHETIC_HEADER = "x-toolmend-synthetic"

_WORKER = Path(__file__).with_name("worker.py")


class Cancelled(Exception):
    """The client was closed, as on Ctrl-C."""


class Problem(NamedTuple):
    """Why a reply did not arrive in full."""

    kind: str
    message: str


class Chunk(NamedTuple):
    at: float
    data: bytes


@dataclass
class Response:
    """Whatever arrived, even if that is only the start."""

    status: int | None = None
    headers: list[tuple[str, str]] = field(default_factory=list)
    chunks: list[Chunk] = field(default_factory=list)
    seconds: float = 0.0
    problem: Problem | None = None

    @property
    def body(self) -> bytes:
        return b"".join(chunk.data for chunk in self.chunks)

    def header(self, name: str) -> str:
        return next((value for key, value in self.headers if key.lower() == name), "")


@dataclass(frozen=True)
class Connection:
    """How to talk to an endpoint. Every value in `headers` is a secret."""

    headers: dict[str, str] = field(default_factory=dict, repr=False)
    timeout: float = DEFAULT_TIMEOUT_S
    max_bytes: int = DEFAULT_MAX_BYTES
    ca_file: str | None = None
    grace: float = 2.0  # seconds to wait for the close, after a stream's last event

    def secrets(self) -> list[str]:
        """The header values, and the parts of them that a server might repeat alone."""
        found = []
        for name, value in self.headers.items():
            scheme, _, rest = value.partition(" ")
            has_scheme = rest and (scheme.lower() == "bearer" or "authorization" in name.lower())
            found.append(rest if has_scheme else value)
            if name.lower() == "cookie":
                found += [pair.partition("=")[2] for pair in value.split(";")]
        return found


class WorkerClient:
    """Safe to share between threads. Closing it kills and reaps every worker."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self._workers: set[subprocess.Popen[bytes]] = set()
        self._lock = threading.Lock()
        self._closed = False

    def close(self) -> None:
        with self._lock:
            self._closed = True
            workers = list(self._workers)
        for worker in workers:
            worker.kill()
        for worker in workers:
            worker.wait()

    def send(self, url: str, body: Json | None = None, headers: Json | None = None) -> Response:
        """POSTs `body`, or GETs without one. Raises only Cancelled."""
        job = self.job(url, body, headers)
        response = Response()
        started = time.monotonic()
        worker = self._start_worker()
        deadline = threading.Timer(self.connection.timeout, worker.kill)
        try:
            deadline.start()
            complete = _collect(worker, job, response)
        finally:
            deadline.cancel()
            self._reap(worker)
        if self._closed:
            raise Cancelled
        if not complete:
            response.seconds = time.monotonic() - started
            response.problem = self._why_unfinished(response)
        return response

    def job(self, url: str, body: Json | None, headers: Json | None) -> Json:
        """All that a worker is told."""
        return {
            "method": "GET" if body is None else "POST",
            "url": url,
            "headers": self._headers(body, headers or {}),
            "body": None if body is None else json.dumps(body),
            "max_bytes": self.connection.max_bytes,
            "ca_file": self.connection.ca_file,
            "grace": self.connection.grace,
        }

    def _headers(self, body: Json | None, more: Json) -> dict[str, str]:
        own = {"User-Agent": "toolmend-check", "Accept": "application/json", **more}
        if body is not None:
            own["Content-Type"] = "application/json"
        given = {name.lower() for name in self.connection.headers}
        return {k: v for k, v in own.items() if k.lower() not in given} | self.connection.headers

    def _start_worker(self) -> "subprocess.Popen[bytes]":
        with self._lock:
            if self._closed:
                raise Cancelled
            # In a session of its own, Ctrl-C reaches only the parent, which then cleans up.
            worker = subprocess.Popen(
                [sys.executable, "-P", str(_WORKER)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
            self._workers.add(worker)
            return worker

    def _reap(self, worker: "subprocess.Popen[bytes]") -> None:
        worker.kill()
        # Closing stdin flushes it, which fails if the worker died before reading its job.
        with contextlib.suppress(OSError), worker:
            pass
        worker.wait()
        with self._lock:
            self._workers.discard(worker)

    def _why_unfinished(self, response: Response) -> Problem:
        limit = self.connection.timeout
        if response.seconds < limit:
            return Problem("worker", "the checker's HTTP worker stopped unexpectedly")
        stage = "waiting for the headers" if response.status is None else "reading the reply"
        return Problem("timeout", f"timed out after {limit:g} s while {stage}")


def _collect(worker: "subprocess.Popen[bytes]", job: Json, response: Response) -> bool:
    """Fills `response` from the worker's lines. False if the worker died before its last one."""
    assert worker.stdin and worker.stdout
    try:
        worker.stdin.write(json.dumps(job).encode() + b"\n")
        worker.stdin.flush()
    except OSError:
        return False
    for line in worker.stdout:
        try:
            frame = json.loads(line)
        except ValueError:
            return False  # killed in the middle of a line
        response.seconds = frame["at"]
        if "status" in frame:
            response.status = frame["status"]
            response.headers = [(name, value) for name, value in frame["headers"]]
        elif "chunk" in frame:
            response.chunks.append(Chunk(frame["at"], base64.b64decode(frame["chunk"])))
        else:
            response.problem = Problem(*frame["problem"]) if "problem" in frame else None
            return True
    return False

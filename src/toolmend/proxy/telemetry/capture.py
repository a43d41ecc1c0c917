"""Save repairs and near misses as cases that `toolmend replay` runs."""

import copy
import logging
import os
import secrets
import tempfile
import threading
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from toolmend.cases import NEEDS, PROMPT_TOOLS, VERSION, chat_tool, replay
from toolmend.proxy.settings import StartError
from toolmend.proxy.telemetry.logs import log, log_fault
from toolmend.redact import Redactor
from toolmend.repair.options import KINDS, Options
from toolmend.repair.request import Request
from toolmend.repair.verdict import Rule
from toolmend.reply.handling import Observation
from toolmend.wire.jsonio import Object, as_object, dumps, objects_in

_PATTERN = "capture-*.jsonl"
_MOST_WAITING = 64
# These depend on something that a capture leaves out, so a replay cannot reach them.
_NOT_REPLAYABLE = frozenset(
    {Rule.ECHO, Rule.STRUCTURED, Rule.DISABLED, Rule.LIMIT, Rule.UNREADABLE}
)


class Capture:
    """Writes on a thread of its own, so that a slow or full disk cannot touch a request."""

    def __init__(self, folder: Path, limit: int, options: Options) -> None:
        self._folder = folder
        self._limit = limit
        self._options = replace(options, repair=frozenset(KINDS))
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
            self._files = deque(
                (path, path.stat().st_size) for path in sorted(folder.glob(_PATTERN))
            )
        except OSError as error:
            raise StartError(f"cannot write captures to {folder}: {error.strerror}") from error
        self._size = sum(size for _, size in self._files)
        self._room = threading.Semaphore(_MOST_WAITING)
        self._writer = ThreadPoolExecutor(1, "toolmend-capture")

    def save(self, api: str, request: Request, observation: Observation, keys: list[str]) -> None:
        if observation.upstream is None:
            return
        if self._room.acquire(blocking=False):
            self._writer.submit(self._save, api, request, observation, keys)
        else:
            log("capture-dropped", logging.WARNING, cause="the disk is too slow")

    def close(self) -> None:
        self._writer.shutdown()

    def _save(self, api: str, request: Request, observation: Observation, keys: list[str]) -> None:
        try:
            name = f"capture-{datetime.now(UTC):%Y%m%dT%H%M%S.%fZ}-{secrets.token_hex(3)}"
            case = {"version": VERSION, "id": name, "api": api}
            case |= self._case(request, observation, Redactor(keys))
            self._write(self._folder / f"{name}.jsonl", dumps(case) + b"\n")
        except OSError as error:
            log("capture-dropped", logging.WARNING, cause=error.strerror)
        except Exception as error:
            log_fault("capture-dropped", error)
        finally:
            self._room.release()

    def _case(self, request: Request, observation: Observation, redactor: Redactor) -> Object:
        verdict, schemas = observation.verdict, request.tools.parameters
        tools = [chat_tool(name, schemas[name]) for name in sorted(request.tools.names)]
        needs = [need for need in NEEDS if getattr(self._options, need.replace("-", "_"))]
        needs += [PROMPT_TOOLS] if request.taught_tags else []
        case: Object = {
            "family": verdict.family,
            "why": f"left alone: {verdict.rule}" if verdict.rule else "repaired",
            "tools": redactor.data(tools),
            "request": _request_fields(request),
            "upstream": _redacted(as_object(observation.upstream), redactor),
        }
        if needs:
            case["needs"] = " ".join(needs)
        # Redaction may have changed values, so what to expect comes from the saved text.
        outcome = replay(case, self._options)
        if verdict.rule in _NOT_REPLAYABLE or outcome.verdict.repaired != verdict.repaired:
            return case | {"noted": verdict.rule or "repaired"}
        return case | {"expect": outcome.as_expectation()}

    def _write(self, path: Path, data: bytes) -> None:
        if len(data) > self._limit:
            log("capture-dropped", logging.WARNING, cause="it is larger than --capture-limit")
            return
        while self._size + len(data) > self._limit:
            oldest, size = self._files.popleft()
            self._size -= size
            oldest.unlink(missing_ok=True)
        handle, temporary = tempfile.mkstemp(dir=self._folder, prefix=".partial-")  # mode 0600
        try:
            with os.fdopen(handle, "wb") as file:
                file.write(data)
                file.flush()
                os.fsync(handle)
            os.replace(temporary, path)
        except OSError:
            with suppress(OSError):
                os.unlink(temporary)
            raise
        self._files.append((path, len(data)))
        self._size += len(data)


def _request_fields(request: Request) -> Object:
    """The request's settings that the rules read, in Chat Completions' form."""
    fields: Object = {}
    mode = "none" if request.forbids_calls else "required" if request.forces_call else "auto"
    if request.allowed is not None:
        tools = [{"type": "function", "function": {"name": n}} for n in sorted(request.allowed)]
        narrowed = {"type": "allowed_tools", "allowed_tools": {"mode": mode, "tools": tools}}
        fields["tool_choice"] = tools[0] if request.named_choice else narrowed
    elif mode != "auto":
        fields["tool_choice"] = mode
    if not request.parallel:
        fields["parallel_tool_calls"] = False
    if request.wants_json:
        fields["response_format"] = {"type": "json_object"}
    return fields


def _redacted(upstream: Object, redactor: Redactor) -> Object:
    upstream = copy.deepcopy(upstream)
    # A secret may be split across the argument deltas of a call.
    calls: dict[str, list[Object]] = {}
    for delta in objects_in(upstream.get("deltas")):
        for part in objects_in(delta.get("tool_calls")):
            if isinstance(as_object(part.get("function")).get("arguments"), str):
                calls.setdefault(str(part.get("index")), []).append(part["function"])
    everything = [function for functions in calls.values() for function in functions]
    for functions in (*calls.values(), everything):
        pieces = redactor.pieces([function["arguments"] for function in functions])
        for function, piece in zip(functions, pieces, strict=True):
            function["arguments"] = piece
    return as_object(redactor.data(upstream))

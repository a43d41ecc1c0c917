"""Save repairs and near misses as cases that `toolmend replay` runs."""

import copy
import secrets
import time
from dataclasses import replace
from pathlib import Path

from toolmend.cases import NEEDS, PROMPT_TOOLS, VERSION, chat_tool, replay
from toolmend.proxy.telemetry.folder import BoundedFolder
from toolmend.redact import Redactor
from toolmend.repair.options import KINDS, Options
from toolmend.repair.request import Request
from toolmend.repair.verdict import Rule
from toolmend.reply.handling import Observation
from toolmend.wire.jsonio import Object, as_object, dumps, objects_in

# These depend on something that a capture leaves out, so a replay cannot reach them.
_NOT_REPLAYABLE = frozenset(
    {Rule.ECHO, Rule.STRUCTURED, Rule.DISABLED, Rule.LIMIT, Rule.UNREADABLE}
)


class Capture:
    def __init__(self, folder: Path, limit: int, options: Options) -> None:
        """Raises StartError."""
        self._folder = BoundedFolder(folder, "capture", "capture-*.jsonl", limit)
        self._options = replace(options, repair=frozenset(KINDS))

    def save(self, api: str, request: Request, observation: Observation, keys: list[str]) -> None:
        if observation.upstream is None:
            return
        path = self._folder.path_for(time.time(), secrets.token_hex(3))

        def content() -> bytes:
            case = {"version": VERSION, "id": path.stem, "api": api}
            return dumps(case | self._case(request, observation, Redactor(keys))) + b"\n"

        self._folder.save(path, content)

    def close(self) -> None:
        self._folder.close()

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

"""What lies behind a failure, and whether the proxy would cure it.

Unlike the readers and the judge, this uses the proxy's code: to name the cause of a server's
error, and to repair a recorded reply so that it can be judged again.
"""

import json
from collections.abc import Callable, Collection
from dataclasses import dataclass

from toolmend.check.apis.dialect import Dialect
from toolmend.check.apis.reply import Reply
from toolmend.check.http.client import Chunk, Response
from toolmend.check.judging.finding import REFUSALS, Finding
from toolmend.check.judging.strict_json import Json
from toolmend.repair.options import Options
from toolmend.repair.verdict import Ending
from toolmend.reply.offline import repair_recorded
from toolmend.wire.causes import Cause, read_error
from toolmend.wire.registry import APIS

RETRY_COUNT = 2
FIX_ARGUMENTS, FIT_ALWAYS, VIA_CHAT = "--fix-arguments", "--fit always", "--via-chat"
RETRIES = f"--retries {RETRY_COUNT}"
USUAL_FLAGS = (FIT_ALWAYS, RETRIES)  # what `toolmend run` starts its proxy with

# The options that a recorded reply is repaired with, the least invasive first.
_REPLAYED_CURES: tuple[tuple[str, ...], ...] = ((), (FIX_ARGUMENTS,))
# These cures take another request, so only a live proxy can show that they work. A template that
# refuses one thing often drops another in silence, so a refusal gets `--fit always` too.
_LIKELY_CURES = {
    FIT_ALWAYS: (
        *REFUSALS,
        *("history-rejected", "tool-choice-refused", "schema-rejected", "results-dropped"),
        *("tools-dropped", "tool-kinds-dropped", "prompt-dropped"),
    ),
    RETRIES: (
        *("swallowed", "maybe-swallowed", "parser-error", "unfinished", "choice-ignored"),
        *("reasoning-only", "arguments", "invalid-value"),
    ),
}

_UNEXPLAINED_ERRORS = ("http", "reported", "context", "http-404", "http-405")
_CODES = {
    Cause.NO_TOOL_SUPPORT: "no-tool-support",
    Cause.TEMPLATE_REFUSED: "template-refused",
    Cause.BAD_HISTORY_CALL: "past-call-refused",
    Cause.CONTENT_REFUSED: "content-refused",
    Cause.SCHEMA_REFUSED: "schema-refused",
    Cause.TOOL_CHOICE_REFUSED: "field-refused",
    Cause.UNSUPPORTED_FIELD: "field-refused",
    Cause.STREAM_REFUSED: "stream-refused",
    Cause.UNKNOWN_ROUTE: "unknown-route",
    Cause.OUTPUT_LIMIT: "output-limit",
    Cause.PARSER_FAILED: "parser-error",
    Cause.CONTEXT_OVERFLOW: "context",
    Cause.AUTHENTICATION: "http-401",
    Cause.BUSY: "busy",
    Cause.LOADING: "busy",
    Cause.MODEL_MISSING: "model-missing",
    Cause.CRASHED: "crashed",
}


@dataclass
class Diagnosis:
    cure: tuple[str, ...] | None = None
    family: str | None = None
    found_leaked_calls: bool = False
    refused_by: str | None = None


def error_code(code: str, reply: Reply, dialect: Dialect) -> str:
    """A more telling code than the judge's, if the words of the server's error give one."""
    if code not in _UNEXPLAINED_ERRORS or reply.status is None:
        return code
    error = read_error(reply.status, reply.error_body)
    if error.cause is Cause.UNKNOWN_ROUTE and dialect.name == "chat":
        # Every server has this API, so the address is wrong.
        return "http-405" if reply.status == 405 else "http-404"
    if error.cause is Cause.MODEL_MISSING and "model" not in error.message.lower():
        return "unexplained-404"
    return _CODES.get(error.cause, code)


def likely_cure(finding: Finding, dialect: Dialect) -> tuple[str, ...] | None:
    """The proxy options that are meant for this failure. None if there are none."""
    if finding.cure is not None:
        return finding.cure
    # A server's Chat Completions are usually sounder than the APIs that it builds on them.
    if finding.code in ("protocol", "hidden-cut") and dialect.name in ("messages", "responses"):
        return (VIA_CHAT,)
    # The proxy asks again after a leak that it will not touch, or that a stream holds back.
    if finding.code in ("leak", "leak-reasoning") and (finding.refused_by or finding.streamed):
        return (RETRIES,)
    return next(((flag,) for flag, codes in _LIKELY_CURES.items() if finding.code in codes), None)


def repair_options(flags: Collection[str]) -> Options:
    return Options(fix_arguments=FIX_ARGUMENTS in flags)


def diagnose(
    request: Json, response: Response, dialect: Dialect, passes: Callable[[Reply], bool]
) -> Diagnosis:
    diagnosis = Diagnosis()
    streamed = dialect.is_streamed(request)
    # The live proxy is warier of a body that only the connection's close ends.
    delimited = response.header("content-length") or response.header("transfer-encoding")
    for flags in _REPLAYED_CURES:
        try:
            body, verdicts = repair_recorded(
                json.dumps(request).encode(),
                response.body,
                streamed=streamed,
                options=repair_options(flags),
                api=APIS[dialect.name],
                ending=Ending.CLEAN if delimited else Ending.UNCERTAIN,
            )
        except Exception:
            # A proxy whose repair fails passes the reply on unchanged, so it is no cure.
            continue
        for verdict in verdicts:
            if verdict.family != "structured":
                diagnosis.family = diagnosis.family or verdict.family
                diagnosis.found_leaked_calls |= bool(verdict.calls)
            diagnosis.refused_by = diagnosis.refused_by or (verdict.rule and str(verdict.rule))
        repaired = Response(response.status, response.headers, [Chunk(0.0, body)])
        if body != response.body and passes(dialect.read(repaired, streamed=streamed)):
            diagnosis.cure, diagnosis.refused_by = flags, None
            break
    return diagnosis

"""Why a server sent an error. The status alone decides little, so its words are read."""

import re
from dataclasses import dataclass
from enum import StrEnum

from toolmend.wire.jsonio import (
    Object,
    as_object,
    as_text,
    decoded_or_none,
    objects_in,
)

# An error may quote a whole request. What identifies it stands at its start or its end.
_READ_AT_EACH_END = 2000
# With fewer tokens left than this, a lower output limit would only get a reply that is cut off.
_ROOM_TO_REPLY = 1024


class Cause(StrEnum):
    # The request's form, so another form may be taken.
    NO_TOOL_SUPPORT = "no-tool-support"
    TEMPLATE_REFUSED = "template-refused"
    BAD_HISTORY_CALL = "bad-history-call"
    CONTENT_REFUSED = "content-refused"
    SCHEMA_REFUSED = "schema-refused"
    TOOL_CHOICE_REFUSED = "tool-choice-refused"
    STREAM_REFUSED = "stream-refused"
    UNKNOWN_ROUTE = "unknown-route"
    UNSUPPORTED_FIELD = "unsupported-field"
    OUTPUT_LIMIT = "output-limit"
    # The model's reply.
    PARSER_FAILED = "parser-failed"
    # Nothing that another form would change.
    CONTEXT_OVERFLOW = "context-overflow"
    AUTHENTICATION = "authentication"
    BUSY = "busy"
    MODEL_MISSING = "model-missing"
    LOADING = "loading"
    CRASHED = "crashed"

    OTHER = "other"


NEVER_RESENT = frozenset(
    {
        Cause.CONTEXT_OVERFLOW,
        Cause.AUTHENTICATION,
        Cause.BUSY,
        Cause.MODEL_MISSING,
        Cause.LOADING,
        Cause.CRASHED,
    }
)


GATEWAY_STATUSES = (502, 504)  # these are about the way to the server


@dataclass(frozen=True)
class ServerError:
    status: int
    cause: Cause
    message: str  # the server's words, which may quote the user's or the model's
    prompt_tokens: int | None = None
    window_tokens: int | None = None


def _table(*rows: tuple[Cause, str]) -> list[tuple[Cause, re.Pattern[str]]]:
    return [(cause, re.compile(words, re.IGNORECASE)) for cause, words in rows]


# LiteLLM puts the name of each exception that the error has passed through in front of it.
_GATEWAY_PREFIX = re.compile(r"litellm\.\w+: (?:(?:litellm\.)?\w+(?:Error|Exception)(?::| -) )*")
# These go on to quote the model, the request or the template, which may hold any other words.
_OPENINGS = _table(
    (
        Cause.PARSER_FAILED,
        r"Failed to parse input|error parsing tool call|XML syntax error|Invalid diff:"
        r"|llama-server returned invalid tool call arguments",
    ),
    (Cause.BAD_HISTORY_CALL, r"Failed to parse tool call arguments"),
    (Cause.SCHEMA_REFUSED, r"Failed to parse tools|(?:Unable to gen.{0,99})?JSON schema conv"),
    (Cause.TEMPLATE_REFUSED, r"Unable to generate parser|[-\s]*While executing|TemplateError"),
    (Cause.OTHER, r"\d+ validation errors?\b|\[\{'type': |Failed to parse messages"),
)
# Ollama's parsers pass on Go's own errors. With a 400, the same words are about the request's JSON.
_OF_OLLAMAS_PARSERS = re.compile(
    r"(?:unexpected )?EOF$|expected element type <|unexpected end of JSON input"
    r"|invalid character '.{1,8}' (?:looking for|after|in) |tool '.{0,200}' not found"
    r"|json: cannot unmarshal .{0,200}(?:ToolCall|of type map|Go value)"
    r"|(?:.{0,60}: )?(?:incomplete GLM tool call|empty function name|mismatched arg_key)"
)
_STATUSES = {
    401: Cause.AUTHENTICATION,
    402: Cause.AUTHENTICATION,
    403: Cause.AUTHENTICATION,
    407: Cause.AUTHENTICATION,
    429: Cause.BUSY,
}
# The first row that matches counts.
_WORDS = _table(
    # The prompt may fit, though these also speak of the context's length.
    (
        Cause.OUTPUT_LIMIT,
        r"cannot be greater than max_model_len|Requested token count exceeds"
        r"|max_\w{0,11}tokens\W{0,3} (?:is too large|must be (?:less|at most))",
    ),
    (
        Cause.CONTEXT_OVERFLOW,
        r"exceed_context_size|context_length_exceeded|exceeds the available context"
        r"|Context size has been exceeded|maximum context length|prompt is too long"
        r"|(?:exceeds|longer than|greater than) the (?:model's )?context (?:length|window)"
        r"|longer than the maximum model length|exceeds the maximum allowed length"
        r"|Trying to keep the first|exceeds the KV memory budget",
    ),
    (Cause.AUTHENTICATION, r"Invalid API key|\bunauthorized\b|authentication_error"),
    (Cause.LOADING, r"Loading model"),
    (Cause.BUSY, r"server busy|try again later|queue is full|rate.limit|overloaded"),
    (
        Cause.MODEL_MISSING,
        r"\bmodel\b.{0,200}(?:not found|does not exist)|model_not_found"
        r"|No models (?:are currently )?loaded",
    ),
    (
        Cause.CRASHED,
        r"requires more system memory|process has terminated|unexpectedly stopped|Compute error"
        r"|EngineCore encountered|insufficient system resources|out of memory"
        r"|an error was encountered while running the model|^Internal server error$"
        r"|(?:failed|unable) to allocate|cannot be allocated|model failed to load",
    ),
    (
        Cause.PARSER_FAILED,
        r"does not match the expected .{0,60}format|failed to parse (?:XML|JSON)\b"
        r"|Failed to parse reasoning content",
    ),
    (Cause.STREAM_REFUSED, r"Cannot use tools with stream|streaming tool choice is not supported"),
    (
        Cause.NO_TOOL_SUPPORT,
        r"does not support tools|requires --jinja|requires --enable-auto-tool-choice",
    ),
    (
        Cause.TOOL_CHOICE_REFUSED,
        r"tool_choice.{0,300}requires --tool-call-parser|Harmony tool_choice|Invalid tool_choice"
        r"|cannot be combined with response_format|Cannot combine structured output constraints",
    ),
    (
        Cause.TEMPLATE_REFUSED,
        r"Jinja|TemplateError|2 or more assistant messages|must alternate|roles are supported"
        r"|System message must be|System role not supported|Invalid message role"
        r"|Tool call IDs should be|only supports single tool-calls|Message has tool role"
        r"|Unexpected (?:message )?role|No user query found",
    ),
    (
        Cause.BAD_HISTORY_CALL,
        r"invalid tool call arguments|function\.arguments must be|no tool message answering",
    ),
    (
        Cause.CONTENT_REFUSED,
        r"unsupported content\[\]\.type|(?:image|audio) input is not supported"
        r"|invalid message format|Only 'text' content type|not a multimodal model"
        r"|missing data required for image|does not support (?:vision|images|multimodal)"
        r"|Output of tool call should be",
    ),
    (
        Cause.SCHEMA_REFUSED,
        r"JSON schema conversion failed|cannot unmarshal.{0,200}(?:ToolFunction|tools\.function)"
        r"|invalid JSON schema|not supported by xgrammar|Failed to transform json schema"
        r"|Grammar error|invalid 'parameters' schema|Failed to (?:compile|parse) .{0,40}grammar",
    ),
    (
        Cause.UNKNOWN_ROUTE,
        r"^(?:404 page |File )?not found$|Unexpected endpoint or method"
        r"|does not support (?:the )?(?:Messages|Responses) API"
        # A gateway may pass the server's 404 on inside a 400 of its own.
        r"|\b404\b\W{0,9}(?:page |File |detail\W{1,6}|-\W{1,4}detail\W{1,6})?not found\W{0,9}$",
    ),
    (
        Cause.UNSUPPORTED_FIELD,
        r"does not support|(?:is|are) not supported|invalid reasoning value|invalid think value"
        r"|Cannot determine type of|reasoning_effort must be|Response store is disabled"
        r"|Custom tools with a grammar|requires a browser backend"
        r"|(?:Unsupported|Unrecognized|Unknown) (?:param|request argument|field)",
    ),
)
_OTHER_STATUSES = {
    405: Cause.UNKNOWN_ROUTE,
    501: Cause.UNKNOWN_ROUTE,
    502: Cause.CRASHED,
    503: Cause.BUSY,
    504: Cause.CRASHED,
    529: Cause.BUSY,
}

_BEFORE_QUOTE = re.compile(r"Failed to parse input at pos \d+: ")
_LONGEST_QUOTE = 16 * 1024
_OUTPUT_COUNTED = re.compile(r"\d output tokens|the completion")
_PROMPT_TOKENS = re.compile(
    r"(?:request \(|input \(|[Ii]nput length \(|prompt \(length |too long: |keep the first "
    r"|request has |prompt contains (?:at least )?|resulted in )(\d{1,9})\b(?! characters)"
    r"|\b(\d{1,9})(?: tokens from the input| in the messages)"
)
_WINDOW_TOKENS = re.compile(
    r"(?:context (?:length|size|window)|model length|allowed length|max_model_len|tokens >)"
    r"(?: is| of| only|=max_total_tokens|[ =(]){1,4}(\d{1,9})\b"
)


def read_error(status: int, body: bytes) -> ServerError:
    """`body` is an error reply's, or the data of an error event, whose status is 200."""
    error = _error_object(body)
    message = _message(error) or body.decode(errors="replace").strip()
    words = message.strip()
    if prefix := _GATEWAY_PREFIX.match(words):
        words = words[prefix.end() :]
    if len(words) > 2 * _READ_AT_EACH_END:
        words = f"{words[:_READ_AT_EACH_END]}\n{words[-_READ_AT_EACH_END:]}"
    # An event has no status of its own, but most servers put one into it.
    code = error.get("code")
    labels = f"{as_text(error.get('type'))} {as_text(code)}"[:_READ_AT_EACH_END]
    cause = _cause(code if status == 200 and type(code) is int else status, words, labels)
    if cause is Cause.OTHER and status == 404:
        # mlx-lm gives a string as the error when it cannot load the model.
        cause = Cause.MODEL_MISSING if as_text(error.get("error")) else Cause.UNKNOWN_ROUTE
    if cause not in (Cause.CONTEXT_OVERFLOW, Cause.OUTPUT_LIMIT):
        return ServerError(status, cause, message)
    prompt = _count(error.get("n_prompt_tokens"), _PROMPT_TOKENS, words)
    window = _count(error.get("n_ctx"), _WINDOW_TOKENS, words)
    if prompt and window and prompt >= window:
        cause = Cause.CONTEXT_OVERFLOW
    elif prompt and window and window - prompt >= _ROOM_TO_REPLY and _OUTPUT_COUNTED.search(words):
        cause = Cause.OUTPUT_LIMIT
    return ServerError(status, cause, message, prompt, window)


def quoted_reply(error: ServerError) -> str:
    """What a parser's error shows of the model's text. llama.cpp gives all from where it failed."""
    found = _BEFORE_QUOTE.search(error.message, 0, _READ_AT_EACH_END)
    return error.message[found.end() :][:_LONGEST_QUOTE] if found else ""


def _error_object(body: bytes) -> Object:
    outer = as_object(decoded_or_none(body))
    return as_object(as_object(outer.get("response")).get("error") or outer.get("error")) or outer


def _message(error: Object) -> str:
    for key in ("message", "error", "detail"):
        if text := as_text(error.get(key)):
            return text
    # FastAPI's list of the fields that it refuses.
    return "; ".join(
        f"{item.get('loc')}: {item.get('msg')}" for item in objects_in(error.get("detail"))
    )


def _cause(status: int, words: str, labels: str) -> Cause:
    if status in _STATUSES:
        return _STATUSES[status]
    for cause, opening in _OPENINGS:
        if opening.match(words):
            # llama.cpp also parses the end of its own prompt, and says 400 if that fails.
            before_any_reply = cause is Cause.PARSER_FAILED and status == 400
            return Cause.TEMPLATE_REFUSED if before_any_reply else cause
    if status in (200, 500) and _OF_OLLAMAS_PARSERS.match(words):
        return Cause.PARSER_FAILED
    for cause, pattern in _WORDS:
        if pattern.search(words) or pattern.search(labels):
            return cause
    # A refusal always says something.
    is_silent_failure = status >= 500 and words in ("", "{}")
    return _OTHER_STATUSES.get(status, Cause.CRASHED if is_silent_failure else Cause.OTHER)


def _count(given: object, pattern: re.Pattern[str], words: str) -> int | None:
    if type(given) is int:
        return given
    found = pattern.search(words)
    return int(found[found.lastindex or 0]) if found else None

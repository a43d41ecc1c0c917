"""What to try after a refusal: first what the error points to, then ever stronger rewrites."""

import re
from collections.abc import Iterator

from toolmend.fit.rewrites.fields import LIMIT_FIELDS, THINKING_FIELDS, common_effort
from toolmend.fit.rewrites.table import AS_IT_CAME, FitPlan, Rewrite
from toolmend.wire.causes import NEVER_RESENT, Cause, ServerError
from toolmend.wire.jsonio import Object

MOST_RESENDS = 5
# 200 is an error event's. Any other status is about the connection or the server's state.
_REFUSING_STATUSES = (200, 400, 404, 405, 422, 500, 501)
_NAMING_LENGTH = 500  # further on, an error quotes the request

# What servers need and no model minds.
HARMLESS = FitPlan.of(Rewrite.EMPTY_TOOLS, Rewrite.NULLS, Rewrite.ARGUMENTS)
_TIDY = FitPlan.of(
    Rewrite.LIST_CONTENT,
    Rewrite.RESULT_IMAGES,
    Rewrite.ORPHANS,
    Rewrite.DEVELOPER_ROLE,
    Rewrite.LEADING_SYSTEMS,
    Rewrite.LATE_SYSTEMS,
    Rewrite.NEIGHBOURS,
    Rewrite.EMPTY_MESSAGES,
    Rewrite.CALL_IDS,
    Rewrite.USER_FIRST,
    Rewrite.REPLY_BEFORE_USER,
)
_HINT_FIELDS = (
    *THINKING_FIELDS,
    *("store", "metadata", "user", "service_tier", "prompt_cache_key", "safety_identifier"),
    *("verbosity", "parallel_tool_calls", "stream_options", "top_k"),
)
_PLAINER = FitPlan.of(
    Rewrite.CALLS_IN_TURN, Rewrite.EXTRA_KEYS, Rewrite.LIMIT_NAME
) | FitPlan.dropping(_HINT_FIELDS)
_BASIC, _FLAT = FitPlan.of(Rewrite.BASIC_SCHEMAS), FitPlan.of(Rewrite.FLAT_SCHEMAS)
_AS_TEXT, _PROMPTED = FitPlan.of(Rewrite.HISTORY_AS_TEXT), FitPlan.of(Rewrite.PROMPT_TOOLS)
LAST_RESORT = _TIDY | _PLAINER | _PROMPTED | FitPlan.of(Rewrite.SYSTEM_AS_USER, Rewrite.IMAGES)

_BLIND_STEPS = (_TIDY, _BASIC, _PLAINER, _AS_TEXT, _PROMPTED, LAST_RESORT)
# When the probes have passed, the conversation's form is the less likely cause.
_STEPS_AFTER_PROBES = (_BASIC, _TIDY | _PLAINER, _FLAT, _AS_TEXT, _PROMPTED, LAST_RESORT)

_FOR_CAUSE = {
    Cause.NO_TOOL_SUPPORT: (_PROMPTED,),
    Cause.SCHEMA_REFUSED: (FitPlan.of(Rewrite.SCHEMA_KEYWORDS), _BASIC, _FLAT),
    Cause.TOOL_CHOICE_REFUSED: (FitPlan.of(Rewrite.CALL_SCHEMA),),
    Cause.STREAM_REFUSED: (FitPlan.of(Rewrite.UNSTREAMED),),
    Cause.OUTPUT_LIMIT: (FitPlan.of(Rewrite.OUTPUT_LIMIT),),
    Cause.CONTENT_REFUSED: (
        FitPlan.of(Rewrite.LIST_CONTENT),
        FitPlan.of(Rewrite.RESULT_IMAGES),
        FitPlan.of(Rewrite.IMAGES),
    ),
}
_FOR_WORDS = [
    (re.compile(words, re.IGNORECASE), FitPlan.of(rewrite))
    for words, rewrite in (
        (r"surrogate", Rewrite.SURROGATES),
        (r"image|multimodal|vision|audio", Rewrite.IMAGES),
        (r"system role|system messages? (?:is|are) not", Rewrite.SYSTEM_AS_USER),
        (r"single tool|one tool.call", Rewrite.CALLS_IN_TURN),
        (
            r"reasoning_content|cache_control|\bstrict\b|messages\W.{0,20}\breasoning",
            Rewrite.EXTRA_KEYS,
        ),
        (r"\bstream(?:ing)?\b", Rewrite.UNSTREAMED),
        (r"tool_choice", Rewrite.CALL_SCHEMA),
        (r"max_completion_tokens", Rewrite.LIMIT_NAME),
        (r"max_(?:completion_|output_)?tokens", Rewrite.OUTPUT_LIMIT),
    )
]
_ONE_VALUE = re.compile(r"surrogate|(?:load|decode|invalid)\w* image", re.IGNORECASE)
# Without these the reply would not be what the client asked for.
_BINDING_FIELDS = frozenset(
    {"model", "messages", "tools", "tool_choice", "stream", "n", "stop", "options", *LIMIT_FIELDS}
    | {"response_format", "format", "grammar", "json_schema", "structured_outputs"}
)
# An error that names one of these is about its value, unless it says that it is unsupported.
_SAMPLING_FIELDS = frozenset(
    {"temperature", "top_p", "seed", "logit_bias", "logprobs", "top_logprobs"}
    | {"frequency_penalty", "presence_penalty"}
)


def is_refusal(error: ServerError) -> bool:
    is_about_form = error.cause not in NEVER_RESENT and error.cause is not Cause.PARSER_FAILED
    return is_about_form and error.status in _REFUSING_STATUSES


def may_be_passing(error: ServerError) -> bool:
    """Whether it may be the server's own trouble, which any resend would have got past."""
    return error.cause is Cause.OTHER and error.status in (200, 500)


def is_about_one_value(error: ServerError) -> bool:
    """One bad image or character says nothing about the model, or about the next request."""
    return error.cause is Cause.OTHER and bool(_ONE_VALUE.search(_own_words(error)))


def first_remedy(error: ServerError, chat: Object) -> FitPlan:
    """What goes with the first resend, since no probe can show the need for it."""
    if error.cause in (Cause.UNSUPPORTED_FIELD, Cause.OTHER):
        return next(_for_fields(error, chat), AS_IT_CAME)
    return _FOR_CAUSE.get(error.cause, (AS_IT_CAME,))[0]


def remedies(error: ServerError, chat: Object, *, probed: bool, held: bool) -> Iterator[FitPlan]:
    """`chat` is the request before any rewrite. `held` says that we added a response format."""
    words = _own_words(error)
    if held and (error.cause is Cause.SCHEMA_REFUSED or "format" in words):
        yield FitPlan.dropping(["response_format"])
    yield from _FOR_CAUSE.get(error.cause, ())
    if error.cause in (Cause.UNSUPPORTED_FIELD, Cause.OTHER):
        yield from _for_fields(error, chat)
    yield from (plan for pattern, plan in _FOR_WORDS if pattern.search(words))
    yield from _STEPS_AFTER_PROBES if probed else _BLIND_STEPS


def _own_words(error: ServerError) -> str:
    # llama.cpp quotes the template before its error.
    return error.message.rpartition("\nError: ")[2][:_NAMING_LENGTH]


def _for_fields(error: ServerError, chat: Object) -> Iterator[FitPlan]:
    named = set(re.findall(r"\w{1,40}", _own_words(error)))
    if not named.isdisjoint(THINKING_FIELDS):
        named.update(THINKING_FIELDS)
        if common_effort(chat) != chat:
            yield FitPlan.of(Rewrite.EFFORT)
    named -= _BINDING_FIELDS
    if error.cause is not Cause.UNSUPPORTED_FIELD:
        named -= _SAMPLING_FIELDS
    if present := named & chat.keys():
        yield FitPlan.dropping(present)

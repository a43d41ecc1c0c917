"""What to try after a refusal: first what the error's words explain, and then guesses."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from toolmend.fit.features import Feature
from toolmend.fit.rewrites.fields import LIMIT_FIELDS, THINKING_FIELDS, common_effort
from toolmend.fit.rewrites.table import PROMPT_TOOLS, FitPlan, Rewrite
from toolmend.fit.traits import RequestTraits, Scope
from toolmend.wire.causes import NEVER_RESENT, Cause, ServerError
from toolmend.wire.jsonio import Object
from toolmend.wire.messages.to_chat import BUDGET_FIELDS

# 200 is an error event's. Any other status is about the connection or the server's state.
_REFUSING_STATUSES = (200, 400, 404, 405, 422, 500, 501)
_NAMING_LENGTH = 500  # further on, an error quotes the request


@dataclass(frozen=True)
class Remedy:
    """A cure for a refusal, and the requests that would be refused alike."""

    cure: FitPlan
    scope: Scope | None  # None for a fault of one request, such as a broken image
    is_guess: bool = False  # neither a probe nor the error's words explain it


# What servers need and no model minds.
HARMLESS = FitPlan.of(Rewrite.EMPTY_TOOLS, Rewrite.NULLS, Rewrite.ARGUMENTS)
NO_USAGE_OPTION = FitPlan.dropping(["stream_options"])
_TIDY = FitPlan.of(
    Rewrite.FILES,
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
    *("cache_salt", "chat_template_kwargs", *BUDGET_FIELDS),
)
_PLAINER = FitPlan.of(
    Rewrite.CALLS_IN_TURN, Rewrite.EXTRA_KEYS, Rewrite.LIMIT_NAME
) | FitPlan.dropping(_HINT_FIELDS)
_BASIC, _FLAT = FitPlan.of(Rewrite.BASIC_SCHEMAS), FitPlan.of(Rewrite.FLAT_SCHEMAS)
_AS_TEXT = FitPlan.of(Rewrite.HISTORY_AS_TEXT)
LAST_RESORT = _TIDY | _PLAINER | PROMPT_TOOLS | FitPlan.of(Rewrite.SYSTEM_AS_USER, Rewrite.IMAGES)

_BLIND_GUESSES = (_TIDY, _BASIC, _PLAINER, _AS_TEXT, PROMPT_TOOLS, LAST_RESORT)
# When the probes have passed, the conversation's form is the less likely cause.
_GUESSES_AFTER_PROBES = (_BASIC, _TIDY | _PLAINER, _FLAT, _AS_TEXT, PROMPT_TOOLS, LAST_RESORT)

_LISTS = (Feature.LIST_CONTENT, Feature.LIST_SYSTEM, Feature.LIST_RESULT)
_FOR_CAUSE = {
    Cause.NO_TOOL_SUPPORT: (PROMPT_TOOLS,),
    Cause.SCHEMA_REFUSED: (FitPlan.of(Rewrite.SCHEMA_KEYWORDS), _BASIC, _FLAT),
    Cause.TOOL_CHOICE_REFUSED: (FitPlan.of(Rewrite.CALL_SCHEMA),),
    Cause.STREAM_REFUSED: (FitPlan.of(Rewrite.UNSTREAMED),),
    Cause.OUTPUT_LIMIT: (FitPlan.of(Rewrite.OUTPUT_LIMIT),),
    Cause.CONTENT_REFUSED: (
        FitPlan.of(Rewrite.FILES),
        FitPlan.of(Rewrite.LIST_CONTENT),
        FitPlan.of(Rewrite.RESULT_IMAGES),
        FitPlan.of(Rewrite.IMAGES),
    ),
}
# These words stand in other errors too, so their cures are only the first guesses.
_FOR_WORDS = [
    (re.compile(words, re.IGNORECASE), FitPlan.of(rewrite))
    for words, rewrite in (
        (r"surrogate", Rewrite.SURROGATES),
        (r"\b(?:file|pdf|document|audio|input_audio)\b", Rewrite.FILES),
        (r"image|multimodal|vision", Rewrite.IMAGES),
        (r"system role|system messages? (?:is|are) not", Rewrite.SYSTEM_AS_USER),
        (r"single tool|one tool.call", Rewrite.CALLS_IN_TURN),
        (
            r"reasoning_content|cache_control|\bstrict\b|messages\W.{0,20}\breasoning",
            Rewrite.EXTRA_KEYS,
        ),
        (r"\bstream(?:ing)?\b", Rewrite.UNSTREAMED),
        (r"tool_choice", Rewrite.CALL_SCHEMA),
        (r"lazy grammar", Rewrite.PROMPT_TOOLS),
        (r"max_completion_tokens", Rewrite.LIMIT_NAME),
        (r"max_(?:completion_|output_)?tokens", Rewrite.OUTPUT_LIMIT),
    )
]
_ONE_VALUE = re.compile(r"surrogate|(?:load|decode|invalid)\w* image", re.IGNORECASE)
_ABOUT_FORMAT = re.compile(r"format|structured output", re.IGNORECASE)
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
    """Whether another form of the request might be taken."""
    is_about_form = error.cause not in NEVER_RESENT and error.cause is not Cause.PARSER_FAILED
    return is_about_form and error.status in _REFUSING_STATUSES


def may_be_passing(error: ServerError) -> bool:
    """Whether it may be the server's own trouble, which any resend would get past."""
    if error.cause is not Cause.OTHER or error.status not in (200, 500):
        return False
    return not any(pattern.search(_own_words(error)) for pattern, _ in _FOR_WORDS)


def is_about_one_value(error: ServerError) -> bool:
    """One bad image or character says nothing about the model, or about the next request."""
    return error.cause is Cause.OTHER and bool(_ONE_VALUE.search(_own_words(error)))


def is_clients_mistake(error: ServerError, request: Object) -> bool:
    """Whether it names a sampling setting and nothing else. Only the client may change that."""
    named = named_in(error) & request.keys() - {"model"}
    return error.cause is Cause.OTHER and bool(named) and named <= _SAMPLING_FIELDS


def named_in(error: ServerError) -> set[str]:
    return set(re.findall(r"\w{1,40}", _own_words(error)))


def explained(
    error: ServerError, sent: Object, traits: RequestTraits, *, added_format: bool
) -> Iterator[Remedy]:
    """What the error itself asks for. `sent` is the refused request, in the Chat form."""
    is_about_format = error.cause is Cause.SCHEMA_REFUSED or _ABOUT_FORMAT.search(_own_words(error))
    if added_format and is_about_format:
        scope = traits.with_tools() & traits.with_values(["tool_choice"])
        yield Remedy(FitPlan.dropping(["response_format"]), scope)
    # llama.cpp parses the end of its own prompt when it runs one, so no rendered probe shows this.
    if error.cause is Cause.TEMPLATE_REFUSED and error.message.startswith("Failed to parse input"):
        yield Remedy(FitPlan.of(Rewrite.USER_LAST), traits.with_features(Feature.RESULT_LAST))
    for cure in _FOR_CAUSE.get(error.cause, ()):
        yield Remedy(cure, scope_of(error.cause, traits))
    if error.cause in (Cause.UNSUPPORTED_FIELD, Cause.OTHER):
        yield from _for_fields(error, sent, traits)


def guesses(error: ServerError, *, probed: bool) -> Iterator[FitPlan]:
    """Each is stronger than the last. `probed` says that calibration has found nothing more."""
    words = _own_words(error)
    yield from (cure for pattern, cure in _FOR_WORDS if pattern.search(words))
    yield from _GUESSES_AFTER_PROBES if probed else _BLIND_GUESSES


def scope_of_guess(cure: FitPlan, traits: RequestTraits) -> Scope:
    scope = traits.alike() & traits.with_values(cure.dropped_fields)
    if Rewrite.OUTPUT_LIMIT in cure:
        return scope & scope_of(Cause.OUTPUT_LIMIT, traits)
    return scope


def scope_of(cause: Cause, traits: RequestTraits) -> Scope:
    with_any_tools = traits.with_features(Feature.TOOLS)
    match cause:
        case Cause.SCHEMA_REFUSED:
            return traits.with_tools() & traits.with_values(("response_format", "tool_choice"))
        case Cause.STREAM_REFUSED:
            return with_any_tools & traits.with_values(("stream", "tool_choice"))
        case Cause.OUTPUT_LIMIT:  # a shorter prompt may leave room for the same limit
            return traits.with_values(LIMIT_FIELDS) & Scope(least_size=traits.size)
        case Cause.CONTENT_REFUSED:
            return traits.with_kinds() & traits.with_features(*_LISTS, Feature.IMAGE_RESULT)
    return with_any_tools & traits.with_values(["tool_choice"])


def _own_words(error: ServerError) -> str:
    # llama.cpp quotes the template before its error.
    return error.message.rpartition("\nError: ")[2][:_NAMING_LENGTH]


def _for_fields(error: ServerError, sent: Object, traits: RequestTraits) -> Iterator[Remedy]:
    """The fault may lie in a field's value, so another value is never taken to be refused too."""
    named = named_in(error)
    if not named.isdisjoint(THINKING_FIELDS):
        named.update(THINKING_FIELDS)
        if common_effort(sent) != sent:
            yield Remedy(FitPlan.of(Rewrite.EFFORT), traits.with_values(THINKING_FIELDS))
    named -= _BINDING_FIELDS
    if error.cause is not Cause.UNSUPPORTED_FIELD:
        named -= _SAMPLING_FIELDS
    if present := named & sent.keys():
        yield Remedy(FitPlan.dropping(present), traits.with_values({*present, "stream"}))

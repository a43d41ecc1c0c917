"""The ways to learn the size of a probe's prompt: the request for each, and its reply.

Most meters only render the prompt. The last two run the model, which takes its time and, on a
server with one slot, empties the cache of the conversation's prompt.
"""

import re
import string
from enum import StrEnum

from toolmend.fit.bodies import write_body
from toolmend.wire.causes import ServerError, read_error
from toolmend.wire.chat.content import only
from toolmend.wire.codec import ApiName
from toolmend.wire.jsonio import (
    Object,
    as_count,
    as_object,
    as_text,
    decoded_or_none,
)
from toolmend.wire.registry import APIS

# Whatever the one token is, it ends the reply unseen, so the server's parser cannot fail on it.
_ANY_CHARACTER = list(string.ascii_letters + string.digits + string.punctuation + " \n")
# Under ten seconds, as a number or as one of Go's durations.
_SHORT_KEEP_ALIVE = re.compile(r"\+?(?:[0.]+[a-zµ]*|[\d.]+[nuµm]s|\d?(?:\.\d*)?s?)")
_KEEP_ALIVE = "1m"


class Meter(StrEnum):
    APPLY_TEMPLATE = "apply-template"  # llama.cpp; gives characters
    TOKENIZE = "tokenize"  # vLLM
    RENDER_ONLY = "render-only"  # Ollama; gives characters
    COUNT_TOKENS = "count-tokens"  # the Messages API's own route
    ONE_TOKEN = "one-token"
    ONE_TOKEN_WITH_USAGE = "one-token-with-usage"  # TabbyAPI counts only if asked; vLLM refuses

    @property
    def runs_model(self) -> bool:
        return self in (Meter.ONE_TOKEN, Meter.ONE_TOKEN_WITH_USAGE)


# For each API, in the order of trying.
METERS = {
    ApiName.CHAT: (
        Meter.APPLY_TEMPLATE,
        Meter.TOKENIZE,
        Meter.RENDER_ONLY,
        Meter.ONE_TOKEN,
        Meter.ONE_TOKEN_WITH_USAGE,
    ),
    ApiName.OLLAMA: (Meter.RENDER_ONLY, Meter.ONE_TOKEN),
    ApiName.MESSAGES: (Meter.COUNT_TOKENS, Meter.ONE_TOKEN),
    ApiName.RESPONSES: (Meter.ONE_TOKEN,),
}
OWN_PATHS = {
    Meter.APPLY_TEMPLATE: "/apply-template",
    Meter.TOKENIZE: "/tokenize",
    Meter.COUNT_TOKENS: "/v1/messages/count_tokens",
}
_OWN_FIELDS: dict[Meter, Object] = {
    Meter.TOKENIZE: {"add_generation_prompt": True},
    Meter.RENDER_ONLY: {"stream": False, "_debug_render_only": True},
    Meter.ONE_TOKEN: {"stream": False},
    Meter.ONE_TOKEN_WITH_USAGE: {"stream": False, "stream_options": {"include_usage": True}},
}


def probe_body(
    meter: Meter, api: ApiName, probe: Object, request: Object, *, silenced: bool = False
) -> bytes:
    """`request` is the client's, which names the model and says how it is loaded.

    Every probe has a limit of one token, since a server may run the model on any of them.
    """
    body = only(request, "model") | probe | _OWN_FIELDS.get(meter, {})
    stop_field = "stop_sequences" if api is ApiName.MESSAGES else "stop"
    stop = {stop_field: _ANY_CHARACTER} if silenced else {}
    if api is ApiName.OLLAMA:
        # With other options, or none, Ollama would load the model again.
        options = as_object(request.get("options")) | {"num_predict": 1} | stop
        return write_body(body | _keep_alive(request) | {"options": options})
    if api is ApiName.RESPONSES:
        return write_body(body | {"max_output_tokens": 1, "store": False} | stop)
    return write_body(body | {"max_tokens": 1} | stop)


def _keep_alive(request: Object) -> Object:
    """The client's, unless that would unload the model after each probe."""
    given = only(request, "keep_alive")
    is_short = given and _SHORT_KEEP_ALIVE.fullmatch(str(given["keep_alive"])[:40])
    return {"keep_alive": _KEEP_ALIVE} if is_short else given


def read_reply(status: int, body: bytes) -> Object | ServerError:
    reply = as_object(decoded_or_none(body))
    return read_error(status, body) if status != 200 or reply.get("error") else reply


def size_in(meter: Meter, api: ApiName, reply: Object) -> int:
    """The prompt's size, with any part that was cached. It is 0 if the reply does not give it."""
    match meter:
        case Meter.APPLY_TEMPLATE:
            return len(as_text(reply.get("prompt")))
        case Meter.TOKENIZE:
            return as_count(reply.get("count"))
        case Meter.RENDER_ONLY:
            return len(as_text(as_object(reply.get("_debug_info")).get("rendered_template")))
        case Meter.COUNT_TOKENS:
            return as_count(reply.get("input_tokens"))
    return APIS[api].read_usage(reply).prompt

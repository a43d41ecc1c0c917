"""A request that is sent only for the number of its prompt's tokens, and its reply."""

import string

from toolmend.fit.bodies import write_body
from toolmend.fit.content import only
from toolmend.fit.fitted import CHAT, MESSAGES, OLLAMA, RESPONSES
from toolmend.wire.causes import ServerError, read_error
from toolmend.wire.jsonio import Object, Unreadable, as_object, loads

# Whatever the one token is, it ends the reply unseen, so the server's parser cannot fail on it.
_ANY_CHARACTER = list(string.ascii_letters + string.digits + string.punctuation + " \n")
_COUNTS = {
    CHAT: ("prompt_tokens",),
    MESSAGES: ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"),
    RESPONSES: ("input_tokens",),
    OLLAMA: ("prompt_eval_count",),
}


def one_token_body(api: str, probe: Object, request: Object, *, silenced: bool = False) -> bytes:
    """`request` is the client's, which names the model and says how it is loaded."""
    body = only(request, "model") | probe | {"stream": False}
    stop = {"stop_sequences" if api == MESSAGES else "stop": _ANY_CHARACTER} if silenced else {}
    if api == OLLAMA:
        # With other options, or none, Ollama would load the model again.
        options = as_object(request.get("options")) | {"num_predict": 1} | stop
        return write_body(body | only(request, "keep_alive") | {"options": options})
    limit = {"max_output_tokens": 1, "store": False} if api == RESPONSES else {"max_tokens": 1}
    return write_body(body | limit | stop)


def read_count(api: str, status: int, body: bytes) -> int | ServerError | None:
    """The prompt's tokens, cached ones included. None if the reply does not give them."""
    try:
        reply = as_object(loads(body))
    except Unreadable:
        reply = {}
    if status != 200 or reply.get("error"):
        return read_error(status, body)
    usage = reply if api == OLLAMA else as_object(reply.get("usage"))
    return sum(count for key in _COUNTS[api] if type(count := usage.get(key)) is int) or None

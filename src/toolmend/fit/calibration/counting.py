"""A request that is sent only for the number of its prompt's tokens, and its reply."""

import string

from toolmend.fit.bodies import write_body
from toolmend.wire.causes import ServerError, read_error
from toolmend.wire.chat.content import only
from toolmend.wire.codec import ApiName
from toolmend.wire.jsonio import Object, Unreadable, as_object, loads
from toolmend.wire.registry import APIS

# Whatever the one token is, it ends the reply unseen, so the server's parser cannot fail on it.
_ANY_CHARACTER = list(string.ascii_letters + string.digits + string.punctuation + " \n")


def one_token_body(api: str, probe: Object, request: Object, *, silenced: bool = False) -> bytes:
    """`request` is the client's, which names the model and says how it is loaded."""
    body = only(request, "model") | probe | {"stream": False}
    stop = (
        {"stop_sequences" if api == ApiName.MESSAGES else "stop": _ANY_CHARACTER}
        if silenced
        else {}
    )
    if api == ApiName.OLLAMA:
        # With other options, or none, Ollama would load the model again.
        options = as_object(request.get("options")) | {"num_predict": 1} | stop
        return write_body(body | only(request, "keep_alive") | {"options": options})
    limit = (
        {"max_output_tokens": 1, "store": False} if api == ApiName.RESPONSES else {"max_tokens": 1}
    )
    return write_body(body | limit | stop)


def read_count(api: str, status: int, body: bytes) -> int | ServerError | None:
    """The prompt's tokens, cached ones included. None if the reply does not give them."""
    try:
        reply = as_object(loads(body))
    except Unreadable:
        reply = {}
    if status != 200 or reply.get("error"):
        return read_error(status, body)
    return APIS[api].read_usage(reply).prompt or None

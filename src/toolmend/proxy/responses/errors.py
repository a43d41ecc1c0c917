"""The Responses API's own errors, for what neither the proxy nor the server has."""

from toolmend.proxy.delivery import JSON
from toolmend.proxy.transport.downstream import Downstream, Head
from toolmend.wire.codec import openai_error
from toolmend.wire.jsonio import dumps
from toolmend.wire.responses.to_chat import PREVIOUS

_LONGEST_QUOTED_ID = 128
_WHY = (
    "toolmend keeps recent turns in memory, for the key that made them (see --store-limit). "
    "Send the whole conversation as `input`."
)


def unknown_previous(client: Downstream, response_id: str) -> None:
    text = f"Previous response with id {_quoted(response_id)} not found. {_WHY}"
    reply_with_error(client, 400, "previous_response_not_found", text, PREVIOUS)


def unknown_item(client: Downstream, item_id: str) -> None:
    text = f"Item with id {_quoted(item_id)} not found. {_WHY}"
    reply_with_error(client, 404, "item_not_found", text, "input")


def unknown_response(client: Downstream, response_id: str) -> None:
    text = f"Response with id {_quoted(response_id)} not found."
    reply_with_error(client, 404, "response_not_found", text)


def unsupported_state(client: Downstream, name: str) -> None:
    text = f"toolmend: `{name}` needs a server that has the Responses API and stores its state"
    reply_with_error(
        client, 400, "unsupported_parameter", text, "input" if name == "compaction" else name
    )


def reply_with_error(
    client: Downstream, status: int, code: str, message: str, param: str | None = None
) -> None:
    body = openai_error(status, code, message)
    body["error"]["param"] = param
    client.reply(Head.of(status, JSON), dumps(body))


def _quoted(given_id: str) -> str:
    return f"'{given_id[:_LONGEST_QUOTED_ID]}'"

"""The facts of a request to Ollama's own API, which has no tool choice."""

from typing import Any

import msgspec

from toolmend.wire.chat.request import read_history
from toolmend.wire.jsonio import as_text
from toolmend.wire.requests import (
    UNREAD,
    ClientRequest,
    lazy_history,
    read_fields,
    read_prefill,
    read_tools,
)
from toolmend.wire.tools import chat_tools


class _OllamaFields(msgspec.Struct, gc=False):
    tools: msgspec.Raw = UNREAD
    messages: msgspec.Raw = UNREAD
    model: Any = None
    format: Any = None
    stream: Any = None


_DECODER = msgspec.json.Decoder(_OllamaFields)


def read_request(body: bytes) -> ClientRequest:
    fields = read_fields(_DECODER, body)
    return ClientRequest(
        model=as_text(fields.model),
        tools=read_tools(fields.tools, chat_tools),
        wants_json=bool(fields.format),
        streamed=fields.stream is not False,
        size=len(body),
        prefill=read_prefill(fields.messages),
        history=lazy_history(fields.messages, body, read_history),
    )

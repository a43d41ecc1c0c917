"""The APIs, by name and by path."""

from toolmend.wire.chat import CHAT
from toolmend.wire.codec import Api
from toolmend.wire.messages import MESSAGES
from toolmend.wire.ollama import OLLAMA
from toolmend.wire.responses import RESPONSES

APIS: dict[str, Api] = {api.name: api for api in (CHAT, MESSAGES, RESPONSES, OLLAMA)}


def api_for(path: str) -> Api | None:
    for api in APIS.values():
        if api.owns_path(path):
            return api
    return None

"""Which wire API a path belongs to."""

from toolmend.apis.api import Api
from toolmend.apis.chat import CHAT
from toolmend.apis.messages import MESSAGES
from toolmend.apis.responses import RESPONSES

APIS = {api.name: api for api in (CHAT, MESSAGES, RESPONSES)}


def api_for(path: str) -> Api | None:
    if path.endswith(CHAT.path):
        return CHAT
    # Other services have paths that end in these words, such as `/v1/threads/ID/messages`.
    for api in (MESSAGES, RESPONSES):
        if path == api.path or path.endswith(f"/v1{api.path}"):
            return api
    return None

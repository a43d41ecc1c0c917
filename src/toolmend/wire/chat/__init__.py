"""OpenAI's Chat Completions API."""

from toolmend.wire.chat.decode import ChatDecoder, read_usage
from toolmend.wire.chat.encode import ChatWriter, usage_fields
from toolmend.wire.chat.request import read_request
from toolmend.wire.codec import Api, ApiName, openai_error
from toolmend.wire.framing import EVENTS

CHAT = Api(
    name=ApiName.CHAT,
    path="/v1/chat/completions",
    owns_path=lambda path: path.endswith("/chat/completions"),
    framing=EVENTS,
    read_request=read_request,
    to_chat=lambda request: request,
    from_chat=lambda request: request,
    read_usage=read_usage,
    decoder=ChatDecoder,
    writer=ChatWriter,
    usage_fields=usage_fields,
    error=openai_error,
)

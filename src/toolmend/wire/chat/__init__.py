"""OpenAI's Chat Completions API."""

from toolmend.wire.chat.decode import ChatDecoder
from toolmend.wire.chat.encode import ChatWriter, usage_fields
from toolmend.wire.chat.request import read_request
from toolmend.wire.codec import Api, openai_error
from toolmend.wire.framing import EVENTS

CHAT = Api(
    name="chat",
    path="/v1/chat/completions",
    owns_path=lambda path: path.endswith("/chat/completions"),
    framing=EVENTS,
    read_request=read_request,
    decoder=ChatDecoder,
    writer=ChatWriter,
    usage_fields=usage_fields,
    error=openai_error,
)

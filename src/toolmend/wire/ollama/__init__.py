"""Ollama's own API, `/api/chat`."""

from toolmend.wire.codec import Api, ApiName
from toolmend.wire.framing import LINES
from toolmend.wire.ollama.decode import OllamaDecoder, read_usage
from toolmend.wire.ollama.encode import OllamaWriter, usage_fields
from toolmend.wire.ollama.from_chat import chat_to_ollama
from toolmend.wire.ollama.request import read_request
from toolmend.wire.ollama.to_chat import ollama_to_chat

OLLAMA = Api(
    name=ApiName.OLLAMA,
    path="/api/chat",
    owns_path=lambda path: path.endswith("/api/chat"),
    framing=LINES,
    read_request=read_request,
    to_chat=ollama_to_chat,
    from_chat=chat_to_ollama,
    read_usage=read_usage,
    decoder=OllamaDecoder,
    writer=OllamaWriter,
    usage_fields=usage_fields,
    error=lambda status, code, message: {"error": message},
    needs_object_arguments=True,
)

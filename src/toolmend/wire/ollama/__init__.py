"""Ollama's own API, `/api/chat`."""

from toolmend.wire.codec import Api
from toolmend.wire.framing import LINES
from toolmend.wire.ollama.decode import OllamaDecoder
from toolmend.wire.ollama.encode import OllamaWriter, usage_fields
from toolmend.wire.ollama.request import read_request

OLLAMA = Api(
    name="ollama",
    path="/api/chat",
    owns_path=lambda path: path.endswith("/api/chat"),
    framing=LINES,
    read_request=read_request,
    decoder=OllamaDecoder,
    writer=OllamaWriter,
    usage_fields=usage_fields,
    error=lambda status, code, message: {"error": message},
    needs_object_arguments=True,
)

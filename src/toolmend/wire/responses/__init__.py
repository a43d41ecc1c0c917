"""OpenAI's Responses API."""

from toolmend.wire.codec import Api, openai_error
from toolmend.wire.framing import NAMED_EVENTS
from toolmend.wire.responses.decode import ResponsesDecoder
from toolmend.wire.responses.encode import ResponsesWriter, usage_fields
from toolmend.wire.responses.request import read_request

RESPONSES = Api(
    name="responses",
    path="/v1/responses",
    owns_path=lambda path: path == "/responses" or path.endswith("/v1/responses"),
    framing=NAMED_EVENTS,
    read_request=read_request,
    decoder=ResponsesDecoder,
    writer=ResponsesWriter,
    usage_fields=usage_fields,
    error=openai_error,
)

"""OpenAI's Responses API."""

from toolmend.wire.codec import Api, ApiName, openai_error
from toolmend.wire.framing import NAMED_EVENTS
from toolmend.wire.responses.decode import ResponsesDecoder, read_usage
from toolmend.wire.responses.encode import ResponsesWriter, usage_fields
from toolmend.wire.responses.from_chat import chat_to_responses
from toolmend.wire.responses.request import read_request
from toolmend.wire.responses.to_chat import responses_to_chat

RESPONSES = Api(
    name=ApiName.RESPONSES,
    path="/v1/responses",
    owns_path=lambda path: path == "/responses" or path.endswith("/v1/responses"),
    framing=NAMED_EVENTS,
    read_request=read_request,
    to_chat=responses_to_chat,
    from_chat=chat_to_responses,
    read_usage=read_usage,
    decoder=ResponsesDecoder,
    writer=ResponsesWriter,
    usage_fields=usage_fields,
    error=openai_error,
    history_field="input",
    opens_with_identity=True,
)

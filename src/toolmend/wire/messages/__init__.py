"""Anthropic's Messages API."""

from toolmend.wire.codec import Api
from toolmend.wire.framing import NAMED_EVENTS
from toolmend.wire.messages.decode import MessagesDecoder
from toolmend.wire.messages.encode import MessagesWriter, error_body, usage_fields
from toolmend.wire.messages.request import read_request

MESSAGES = Api(
    name="messages",
    path="/v1/messages",
    # Other services have paths that end in this word, such as `/v1/threads/ID/messages`.
    owns_path=lambda path: path == "/messages" or path.endswith("/v1/messages"),
    framing=NAMED_EVENTS,
    read_request=read_request,
    decoder=MessagesDecoder,
    writer=MessagesWriter,
    usage_fields=usage_fields,
    error=error_body,
    needs_object_arguments=True,
)

"""Anthropic's Messages API."""

from toolmend.wire.codec import Api, ApiName
from toolmend.wire.framing import NAMED_EVENTS
from toolmend.wire.messages.decode import MessagesDecoder, read_usage
from toolmend.wire.messages.encode import MessagesWriter, error_body, usage_fields
from toolmend.wire.messages.from_chat import chat_to_messages
from toolmend.wire.messages.request import read_request
from toolmend.wire.messages.to_chat import messages_to_chat

MESSAGES = Api(
    name=ApiName.MESSAGES,
    path="/v1/messages",
    # Other services have paths that end in this word, such as `/v1/threads/ID/messages`.
    owns_path=lambda path: path == "/messages" or path.endswith("/v1/messages"),
    framing=NAMED_EVENTS,
    read_request=read_request,
    to_chat=messages_to_chat,
    from_chat=chat_to_messages,
    read_usage=read_usage,
    decoder=MessagesDecoder,
    writer=MessagesWriter,
    usage_fields=usage_fields,
    error=error_body,
    needs_object_arguments=True,
)

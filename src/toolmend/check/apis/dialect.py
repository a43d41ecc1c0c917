"""What sets one API apart for the checker."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from toolmend.check.apis.reply import Reply, StrictReader, http_problem
from toolmend.check.http.client import Response
from toolmend.check.http.events import TimedEvent, looks_like_events, read_events, read_json_lines
from toolmend.check.judging.strict_json import Json

EVENT_STREAM, JSON_LINES = "text/event-stream", "application/x-ndjson"


@dataclass(frozen=True)
class Dialect:
    name: str
    title: str
    path: str  # after the base URL
    # Probes write their requests as for Chat Completions. This puts those fields into the API's
    # own form, and passes on any that it does not know.
    write: Callable[[Json], Json]
    reader: type[StrictReader]
    defaults: Json = field(default_factory=dict)
    headers: Mapping[str, str] = field(default_factory=dict)
    models_path: str = "/models"
    conversation_key: str = "messages"
    stream_type: str = EVENT_STREAM
    streams_by_default: bool = False
    has_tool_choice: bool = True

    def is_streamed(self, request: Json) -> bool:
        asked = request.get("stream")
        return asked if isinstance(asked, bool) else self.streams_by_default

    def read(self, response: Response, *, streamed: bool) -> Reply:
        reply = Reply(streamed, response.status, response.problem)
        reader, body = self.reader(reply), response.body
        events = self._events(response, streamed)
        reply.events = events or []
        if response.status != 200:
            reply.problem, reply.error_body = reply.problem or http_problem(response), body
        elif events and streamed:
            reader.read_stream()
            if self.stream_type not in response.header("content-type").lower():
                reader.warn(f"the stream's Content-Type is not {self.stream_type}")
        elif events:
            reader.unusable("an event stream came back for a request that asked for none")
        elif events is not None:
            reader.unusable("the stream has no events")
        else:
            reader.read_whole(body.decode("utf-8-sig", errors="replace"))
            if streamed:
                whole = "a streamed request got one JSON body, not an event stream"
                reply.breaches.insert(0, whole)
        try:
            body.decode()
        except UnicodeDecodeError as error:
            reply.breaches.insert(0, f"the reply is not valid UTF-8 (at byte {error.start})")
        return reply

    def _events(self, response: Response, streamed: bool) -> list[TimedEvent] | None:
        """None for a body that is no stream."""
        body = response.body
        if self.stream_type == JSON_LINES and streamed and response.status == 200:
            return read_json_lines(response.chunks)
        if looks_like_events(body) or (streamed and not body.lstrip().startswith((b"{", b"<"))):
            return read_events(response.chunks)
        return None


def texts_of(message: Json) -> list[str]:
    """The texts in the content of a probe's message, which is a string or a list of parts."""
    content = message.get("content")
    if isinstance(content, list):
        return [part["text"] for part in content]
    return [content] if content else []

"""A client whose reply names the previous response, though the server was never told of it."""

from toolmend.proxy.headers import drop_body_headers
from toolmend.proxy.routes.interception import ClientWrapper
from toolmend.proxy.transport.downstream import Downstream, Head
from toolmend.wire.framing import EVENTS
from toolmend.wire.responses.sent import PreviousIdEcho


class EchoingClient(ClientWrapper):
    def __init__(self, client: Downstream, previous_id: str) -> None:
        super().__init__(client)
        self._echo = PreviousIdEcho(previous_id)
        self._is_stream = False

    def reply(self, head: Head, body: bytes) -> None:
        if head.status == 200:  # a stream that comes whole is the proxy's own, and has the id
            body = self._echo.in_body(body)
            drop_body_headers(head.headers, "ETag")
        self._client.reply(head, body)

    async def open(self, head: Head) -> None:
        is_plain = head.status == 200 and "Content-Encoding" not in head.headers
        content_type = head.headers.get("Content-Type", "").lower()
        self._is_stream = is_plain and content_type.startswith(EVENTS.content_type)
        if self._is_stream:
            drop_body_headers(head.headers, "ETag")
        await self._client.open(head)

    async def write(self, data: bytes) -> None:
        if out := self._echo.in_stream(data) if self._is_stream else data:
            await self._client.write(out)

    def write_now(self, data: bytes) -> None:
        if out := self._echo.in_stream(data) if self._is_stream else data:
            self._client.write_now(out)

    async def finish(self) -> None:
        if rest := self._echo.rest():
            await self._client.write(rest)

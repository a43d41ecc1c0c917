"""Stand between an exchange and its client, to hold an error back or to change a reply."""

from typing import Any

from toolmend.proxy.relay import LONGEST_ERROR
from toolmend.proxy.transport.downstream import Downstream, Head
from toolmend.wire.causes import ServerError, read_error


class ClientWrapper(Downstream):
    """Has no state of a `Downstream`'s own: all of that is the wrapped client's."""

    def __init__(self, client: Downstream) -> None:
        self._client = client

    def __getattr__(self, name: str) -> Any:
        return getattr(self._client, name)

    @property
    def response(self) -> Any:
        return self._client.response

    @response.setter
    def response(self, response: Any) -> None:
        self._client.response = response

    def reply(self, head: Head, body: bytes) -> None:
        self._client.reply(head, body)

    async def open(self, head: Head) -> None:
        await self._client.open(head)

    async def write(self, data: bytes) -> None:
        await self._client.write(data)

    def can_write_now(self) -> bool:
        return self._client.can_write_now()

    def write_now(self, data: bytes) -> None:
        self._client.write_now(data)


class ErrorHolder(ClientWrapper):
    """A reply with an error's status waits for `release`, so that another can take its place."""

    def __init__(self, client: Downstream) -> None:
        super().__init__(client)
        self._head: Head | None = None
        self._body = b""

    @property
    def error(self) -> ServerError | None:
        return read_error(self._head.status, self._body) if self._head else None

    def release(self) -> None:
        if self._head:
            self._client.reply(self._head, self._body)

    def reply(self, head: Head, body: bytes) -> None:
        if head.status < 400:
            self._client.reply(head, body)
        else:
            self._head, self._body = head, body

    async def open(self, head: Head) -> None:
        if head.status < 400:
            await self._client.open(head)
        else:
            self._head = head

    async def write(self, data: bytes) -> None:
        if self._head is None:
            return await self._client.write(data)
        self._body += data
        if len(self._body) > LONGEST_ERROR:
            head, self._head = self._head, None
            await self._client.open(head)
            await self._client.write(self._body)
        return None

"""Responses to the client, without the headers that aiohttp would add."""

import socket
import struct

from aiohttp import HttpVersion11, web
from multidict import CIMultiDict

from toolmend.apis.api import Api, openai_error
from toolmend.wire.jsonio import dumps


class Reply(web.StreamResponse):
    """A reply whose head goes out at once."""

    async def _prepare_headers(self) -> None:
        missing = [name for name in ("Server", "Content-Type") if name not in self.headers]
        await super()._prepare_headers()
        for name in missing:
            self.headers.popall(name, None)


class WholeReply(Reply):
    """A reply whose head and body go out in one write."""

    _send_headers_immediately = False

    def __init__(
        self, status: int, reason: str | None, headers: CIMultiDict[str], body: bytes
    ) -> None:
        headers["Content-Length"] = str(len(body))
        super().__init__(status=status, reason=reason, headers=headers)
        self._whole = body

    async def write_eof(self, data: bytes = b"") -> None:
        await super().write_eof(self._whole)


def error_reply(api: Api | None, status: int, code: str, message: str) -> web.Response:
    body = (api.error if api else openai_error)(status, code, f"toolmend: {message}")
    return web.Response(status=status, body=dumps(body), content_type="application/json")


def break_connection(request: web.BaseRequest) -> None:
    """End without the last chunk, so that the reply cannot be taken for a finished one."""
    transport = request.transport
    if transport is None or transport.is_closing():
        return
    if request.version < HttpVersion11:
        # Here a close is the normal end of a body, and only a reset says otherwise.
        linger_off = struct.pack("ii", 1, 0)
        transport.get_extra_info("socket").setsockopt(
            socket.SOL_SOCKET, socket.SO_LINGER, linger_off
        )
    transport.close()

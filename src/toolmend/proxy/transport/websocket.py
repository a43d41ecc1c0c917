"""WebSocket messages pass both ways; the frames around them are rebuilt."""

import asyncio
from contextlib import suppress

import aiohttp
from aiohttp import WSCloseCode, WSMsgType, web
from multidict import CIMultiDict
from yarl import URL

from toolmend.proxy.headers import for_client
from toolmend.proxy.transport.client import Client
from toolmend.proxy.transport.failures import UPSTREAM_ERRORS, NotForwarded, failure_from
from toolmend.proxy.transport.source import Source
from toolmend.proxy.transport.upstream import Upstream
from toolmend.proxy.transport.watchdog import Watchdog

ServerSocket = aiohttp.ClientWebSocketResponse
_Socket = web.WebSocketResponse | ServerSocket
_HANDSHAKE = ("Key", "Version", "Extensions", "Protocol", "Accept")
# These say that there was no close frame, and may not be sent in one.
_UNSENDABLE = {0: WSCloseCode.OK, 1005: WSCloseCode.OK, 1006: WSCloseCode.INTERNAL_ERROR}


async def open_socket(
    client: Client, upstream: Upstream, url: str, headers: CIMultiDict[str], watchdog: Watchdog
) -> Source | None:
    """Bridge the client to the upstream's socket until either closes, or give the refusal."""
    if not web.WebSocketResponse().can_prepare(client.request):
        raise NotForwarded(400, "bad_handshake", "the WebSocket handshake is not valid")
    try:
        with watchdog.waiting():
            answer = await _connect(upstream, url, headers)
    except UPSTREAM_ERRORS as error:
        raise failure_from(error) from error
    if isinstance(answer, aiohttp.ClientResponse):
        return Source(answer, watchdog, None)
    client.response = await _bridge(client.request, *answer)
    return None


async def _connect(
    upstream: Upstream, url: str, headers: CIMultiDict[str]
) -> aiohttp.ClientResponse | tuple[ServerSocket, CIMultiDict[str]]:
    """The upstream's socket and the headers of its handshake, or the reply that refused it."""
    offered = ",".join(headers.getall("Sec-WebSocket-Protocol", []))
    _drop_handshake(headers)
    answers: list[aiohttp.ClientResponse] = []

    async def keep_answer(
        request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        answers.append(await send(request))
        if answers[0].status != 101:
            raise _Refused  # or `ws_connect` would follow a redirect, and drop any other reply
        return answers[0]

    session = upstream.session_with(keep_answer)
    try:
        socket = await session.ws_connect(
            URL(url, encoded=True),
            headers=headers,
            protocols=[name.strip() for name in offered.split(",") if name.strip()],
            max_msg_size=0,
            autoping=False,
        )
    except _Refused:
        return answers[0]
    finally:
        session.detach()
    return socket, _drop_handshake(for_client(answers[0].headers))


async def _bridge(
    request: web.BaseRequest, server: ServerSocket, headers: CIMultiDict[str]
) -> web.StreamResponse:
    protocol = server.protocol
    client = web.WebSocketResponse(
        protocols=[protocol] if protocol else [], max_msg_size=0, autoping=False, compress=False
    )
    client.headers.extend(headers)
    pumps = []
    try:
        await client.prepare(request)
        pumps = [asyncio.create_task(_pump(*ends)) for ends in ((client, server), (server, client))]
        await asyncio.wait(pumps)
    finally:
        # A client that leaves cancels this handler, perhaps before its close is passed on.
        await asyncio.shield(server.close(code=_sendable(client.close_code)))
        for pump in pumps:
            pump.cancel()
    return client


class _Refused(Exception):
    pass


def _drop_handshake(headers: CIMultiDict[str]) -> CIMultiDict[str]:
    for name in _HANDSHAKE:
        headers.popall(f"Sec-WebSocket-{name}", None)
    return headers


def _sendable(code: int | None) -> int:
    return WSCloseCode.GOING_AWAY if code is None else _UNSENDABLE.get(code, code)


async def _pump(source: _Socket, sink: _Socket) -> None:
    reason = ""
    with suppress(ConnectionError):  # the sink has gone, and its own pump closes the source
        while True:
            message = await source.receive()
            if message.type is WSMsgType.TEXT:
                await sink.send_str(message.data)
            elif message.type in (WSMsgType.BINARY, WSMsgType.PING, WSMsgType.PONG):
                await sink.send_frame(message.data, message.type)
            else:
                reason = message.extra or ""
                break
        await sink.close(code=_sendable(source.close_code), message=reason.encode())

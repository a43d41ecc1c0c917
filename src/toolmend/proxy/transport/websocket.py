"""WebSocket messages pass both ways; the frames around them are rebuilt."""

import asyncio
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import aiohttp
from aiohttp import WSCloseCode, WSMsgType, web
from multidict import CIMultiDict
from yarl import URL

from toolmend.proxy.headers import for_client, without_controls
from toolmend.proxy.transport.downstream import HEAD_LIMITS, Downstream, Head
from toolmend.proxy.transport.failures import (
    CONNECT_TIMEOUT,
    ClosedEarly,
    NotForwarded,
    not_http,
    unreachable,
)
from toolmend.proxy.transport.pool import ConnectionPool
from toolmend.proxy.transport.watchdog import Watchdog

ServerSocket = aiohttp.ClientWebSocketResponse
_Socket = web.WebSocketResponse | ServerSocket
_HANDSHAKE = ("Key", "Version", "Extensions", "Protocol", "Accept")
# These say that there was no close frame, and may not be sent in one.
_UNSENDABLE = {0: WSCloseCode.OK, 1005: WSCloseCode.OK, 1006: WSCloseCode.INTERNAL_ERROR}


async def relay_socket(
    client: Downstream,
    upstream: ConnectionPool,
    url: str,
    headers: CIMultiDict[str],
    watchdog: Watchdog,
) -> None:
    """Bridge the client to the upstream's socket until either closes, or pass its refusal on."""
    if not web.WebSocketResponse().can_prepare(client.request):
        raise NotForwarded(400, "bad_handshake", "the WebSocket handshake is not valid")
    answers: list[aiohttp.ClientResponse] = []

    async def keep_answer(
        request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        answers.append(await send(request))
        if answers[0].status != 101:
            raise _Refused  # or `ws_connect` would follow a redirect, and drop any other reply
        return answers[0]

    tls = upstream.tls if url.startswith("https:") else None  # loading the certificates is slow
    async with _session(tls, keep_answer) as session:
        try:
            async with _waiting_for_upstream(watchdog):
                socket = await _connect(session, url, headers)
        except _Refused:
            await _copy_refusal(answers[0], client, watchdog)
        else:
            answered = _drop_handshake(for_client(answers[0].headers))
            client.response = await _bridge(client.request, socket, answered)


def _session(
    tls: ssl.SSLContext | None, middleware: aiohttp.ClientMiddlewareType
) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(ssl=tls or True),
        middlewares=[middleware],
        auto_decompress=False,
        skip_auto_headers=("Accept", "Accept-Encoding", "User-Agent"),
        timeout=aiohttp.ClientTimeout(total=None, sock_connect=CONNECT_TIMEOUT),
        **HEAD_LIMITS,
    )


async def _connect(
    session: aiohttp.ClientSession, url: str, headers: CIMultiDict[str]
) -> ServerSocket:
    offered = ",".join(headers.getall("Sec-WebSocket-Protocol", []))
    # aiohttp drops repeats that differ in case, so they all take the first spelling.
    first: dict[str, str] = {}
    fields = [(first.setdefault(k.lower(), k), v) for k, v in _drop_handshake(headers).items()]
    return await session.ws_connect(
        URL(url, encoded=True),
        headers=CIMultiDict(fields),
        protocols=[name.strip() for name in offered.split(",") if name.strip()],
        max_msg_size=0,
        autoping=False,
    )


async def _copy_refusal(
    answer: aiohttp.ClientResponse, client: Downstream, watchdog: Watchdog
) -> None:
    reason = without_controls(answer.reason or "")
    await client.open(Head(answer.status, reason, for_client(answer.headers)))
    while True:
        async with _waiting_for_upstream(watchdog):
            chunk = await answer.content.readany()
        if not chunk:
            return
        await client.write(chunk)


@asynccontextmanager
async def _waiting_for_upstream(watchdog: Watchdog) -> AsyncIterator[None]:
    """Raises UpstreamFailed."""
    try:
        async with watchdog.time_limit():
            yield
    except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
        raise unreachable(error.__cause__) from error
    except aiohttp.ClientResponseError as error:
        raise not_http() from error
    except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError) as error:
        raise ClosedEarly from error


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


async def _pump(response: _Socket, sink: _Socket) -> None:
    reason = ""
    with suppress(ConnectionError):  # the sink has gone, and its own pump closes the response
        while True:
            message = await response.receive()
            if message.type is WSMsgType.TEXT:
                await sink.send_str(message.data)
            elif message.type in (WSMsgType.BINARY, WSMsgType.PING, WSMsgType.PONG):
                await sink.send_frame(message.data, message.type)
            else:
                reason = message.extra or ""
                break
        await sink.close(code=_sendable(response.close_code), message=reason.encode())

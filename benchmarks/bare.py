"""What aiohttp alone costs: a relay that reads nothing and forwards no headers."""

import asyncio
import sys

import aiohttp
from aiohttp import web

from benchmarks.peers import HOST
from toolmend.proxy.memory import tune_memory
from toolmend.proxy.server import run_loop


async def serve(port: int, upstream: str) -> None:
    session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))

    async def relay(request: web.BaseRequest) -> web.StreamResponse:
        url = upstream + request.raw_path
        async with session.post(url, data=await request.content.read()) as source:
            if source.content_length is not None:
                return web.Response(body=await source.read())
            reply = web.StreamResponse()
            await reply.prepare(request)
            while chunk := await source.content.readany():
                await reply.write(chunk)
            return reply

    server = web.Server(relay, access_log=None)
    await asyncio.get_running_loop().create_server(server, HOST, port, backlog=2048)
    await asyncio.Event().wait()


if __name__ == "__main__":
    tune_memory()  # so that the two compare fairly
    run_loop(serve(int(sys.argv[1]), sys.argv[2]))

"""The two ends of the proxy: a mock upstream and a minimal client."""

from __future__ import annotations

import asyncio
import re
from collections.abc import AsyncIterator
from contextlib import suppress

from benchmarks.payloads import CHAT_ONLY, PATHS, BenchError, whole_reply

HOST = "127.0.0.1"


async def read_head(reader: asyncio.StreamReader) -> tuple[str, dict[str, str]]:
    first, *lines = (await reader.readuntil(b"\r\n\r\n"))[:-4].decode("latin-1").split("\r\n")
    pairs = (line.lower().partition(":") for line in lines)
    return first, {name: value.strip() for name, _, value in pairs}


async def read_body(
    reader: asyncio.StreamReader, headers: dict[str, str], *, until_eof: bool
) -> AsyncIterator[bytes]:
    if headers.get("transfer-encoding") == "chunked":
        while size := int(await reader.readline(), 16):
            yield (await reader.readexactly(size + 2))[:-2]
        await reader.readline()
    elif "content-length" in headers:
        yield await reader.readexactly(int(headers["content-length"]))
    elif until_eof:
        while data := await reader.read(65536):
            yield data


class Mock:
    """The upstream. A streamed request gets `opening`, and the workload sends the rest."""

    OK = b"HTTP/1.1 200 OK\r\nContent-Type: %b\r\n%b\r\n\r\n"

    def __init__(self) -> None:
        self.streams: list[asyncio.StreamWriter] = []
        self.opening: list[bytes] = []
        self.last_request = b""
        self.connections: set[asyncio.StreamWriter] = set()

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.connections.add(writer)
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while not writer.is_closing():
                first, headers = await read_head(reader)
                body = b"".join([p async for p in read_body(reader, headers, until_eof=False)])
                self.answer(first, body, writer)
        self.connections.discard(writer)
        writer.close()

    def answer(self, first: str, body: bytes, writer: asyncio.StreamWriter) -> None:
        path = first.split()[1]
        is_chat = path.endswith("/chat/completions")
        if not is_chat and (path not in PATHS.values() or CHAT_ONLY.encode() in body[:100]):
            writer.write(b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n")
            return
        self.last_request = body
        if re.search(rb'"stream": ?true', body):
            kind = b"application/x-ndjson" if path == PATHS["ollama"] else b"text/event-stream"
            writer.write(self.OK % (kind, b"Transfer-Encoding: chunked"))
            for frame in self.opening:
                self.send(writer, frame)
            self.streams.append(writer)
        else:
            reply = whole_reply(len(body))
            length = b"Content-Length: %d" % len(reply)
            writer.write(self.OK % (b"application/json", length) + reply)

    @staticmethod
    def send(writer: asyncio.StreamWriter, data: bytes) -> None:
        """Write one chunk; empty data ends the reply."""
        if not writer.is_closing():
            writer.write(b"%x\r\n%b\r\n" % (len(data), data))


class Client:
    """One keep-alive connection, opened again if the proxy closes it after a reply."""

    def __init__(self, port: int, api_key: str, sink: type[bytearray] = bytearray) -> None:
        self.port, self.api_key, self.sink = port, api_key, sink
        self.link: tuple[asyncio.StreamReader, asyncio.StreamWriter] | None = None
        self.received = bytearray()

    async def post(self, body: bytes, api: str = "chat") -> bytes:
        self.link = reader, writer = self.link or await asyncio.open_connection(HOST, self.port)
        head = (
            f"POST {PATHS[api]} HTTP/1.1\r\nHost: {HOST}:{self.port}\r\n"
            f"Authorization: Bearer {self.api_key}\r\nUser-Agent: bench\r\nAccept: */*\r\n"
            f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n"
        )
        writer.write(head.encode() + body)
        first, headers = await read_head(reader)
        self.received = self.sink()
        async for part in read_body(reader, headers, until_eof=True):
            self.received += part
        if first.split()[1] != "200":
            raise BenchError(f"{first}: {bytes(self.received[:120])!r}")
        if first.startswith("HTTP/1.0") or headers.get("connection") == "close":
            self.close()
        return bytes(self.received)

    def close(self) -> None:
        if self.link:
            self.link[1].close()
            self.link = None

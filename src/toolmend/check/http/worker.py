"""One HTTP request, in a process that the parent may kill at any moment.

Run as a script, and on the standard library alone, because it starts once for every request.
The job is one JSON line on stdin, so that no secret shows in the process list. Each line on
stdout has `at` (seconds since the request began) and one of `status`, `chunk`, `problem`, `end`.
"""

import base64
import contextlib
import http.client
import json
import os
import re
import socket
import ssl
import sys
import threading
import time
import zlib
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote, urlsplit

READ_BYTES = 65536
# Clients stop reading at a stream's last event, so a server may keep the connection open after it.
_LAST_EVENT = re.compile(
    rb"[\r\n](?:data: ?\[DONE\]|event: ?(?:message_stop|response\.(?:completed|incomplete)))[\r\n]"
    rb'|"done": ?true, ?"done_reason"'
)
_LONGEST_LAST_EVENT = 32


class RefusedReply(Exception):
    """A reply that is not read to its end. The arguments are a kind and a sentence."""


class _FinalResponse(http.client.HTTPResponse):
    """Skips interim replies such as 102 and 103. By itself, http.client skips only 100."""

    def begin(self) -> None:
        super().begin()
        while http.HTTPStatus.PROCESSING <= self.status < http.HTTPStatus.OK:
            self.headers = None  # type: ignore[assignment]  # which lets begin() read again
            super().begin()


def main() -> None:
    job = json.loads(sys.stdin.buffer.readline())
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    started = time.monotonic()

    def report(**frame: Any) -> None:
        print(json.dumps({"at": time.monotonic() - started, **frame}), flush=True)

    try:
        for frame in exchange(job):
            report(**frame)
    except (RefusedReply, OSError, ValueError, http.client.HTTPException, zlib.error) as error:
        report(problem=_describe(error))
    else:
        report(end=True)


def _exit_with_parent() -> None:
    """The parent holds stdin open. If it is killed outright, this process must not outlive it."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


def exchange(job: dict[str, Any]) -> Iterator[dict[str, Any]]:
    url = urlsplit(job["url"])
    connection: http.client.HTTPConnection
    if url.scheme == "https":
        context = ssl.create_default_context()
        if job["ca_file"]:
            context.load_verify_locations(job["ca_file"])
        connection = http.client.HTTPSConnection(url.netloc, context=context)
    else:
        connection = http.client.HTTPConnection(url.netloc)
    connection.response_class = _FinalResponse
    with contextlib.closing(connection):
        connection.connect()
        sock = connection.sock
        headers = {name: value.encode() for name, value in job["headers"].items()}
        body = None if job["body"] is None else job["body"].encode()
        target = quote(url.path, safe="/%:@!$&'()*+,;=") + (f"?{url.query}" if url.query else "")
        connection.request(job["method"], target, body, headers)
        with connection.getresponse() as response:
            yield from _frames(response, sock, job["max_bytes"], job["grace"])


def _frames(
    response: http.client.HTTPResponse, sock: socket.socket, max_bytes: int, grace: float
) -> Iterator[dict[str, Any]]:
    yield {"status": response.status, "headers": response.getheaders()}
    if 300 <= response.status < 400:
        raise RefusedReply("redirect", f"HTTP {response.status} redirect, which is not followed")

    chunks = _capped(_received(response), max_bytes)
    encoding = response.getheader("Content-Encoding", "").strip().lower()
    if encoding in ("gzip", "x-gzip", "deflate"):
        chunks = _capped(_inflated(chunks), max_bytes)
    elif encoding not in ("", "identity"):
        raise RefusedReply("encoding", f"the reply has the unrequested encoding {encoding}")
    tail = b""
    try:
        for chunk in chunks:
            yield {"chunk": base64.b64encode(chunk).decode()}
            if _LAST_EVENT.search(tail + chunk) and not response.isclosed():
                sock.settimeout(grace)
            tail = (tail + chunk)[-_LONGEST_LAST_EVENT:]
    except TimeoutError:
        if sock.gettimeout() is None:
            raise


def _received(response: http.client.HTTPResponse) -> Iterator[bytes]:
    while chunk := response.read1(READ_BYTES):
        yield chunk
    if response.length:
        raise http.client.IncompleteRead(b"", response.length)


def _capped(chunks: Iterator[bytes], max_bytes: int) -> Iterator[bytes]:
    total = 0
    for chunk in chunks:
        total += len(chunk)
        if total > max_bytes:
            raise RefusedReply("too-large", f"the reply is larger than the {max_bytes} byte limit")
        yield chunk


def _inflated(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Inflates a little at a time, so that a small bomb never becomes a large buffer."""
    gzip_or_zlib = zlib.MAX_WBITS | 32
    inflater = zlib.decompressobj(gzip_or_zlib)
    for pending in chunks:
        while True:
            if inflater.eof and pending:
                inflater = zlib.decompressobj(gzip_or_zlib)
            plain = inflater.decompress(pending, READ_BYTES)
            pending = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
            if plain:
                yield plain
            elif not pending:
                break
    if not inflater.eof:
        raise zlib.error("it ends early")


def _describe(error: Exception) -> tuple[str, str]:
    match error:
        case RefusedReply():
            return error.args[0], error.args[1]
        case ConnectionRefusedError():
            return "refused", "connection refused"
        case socket.gaierror() | UnicodeError():
            return "dns", "the host name does not resolve"
        case ssl.SSLCertVerificationError():
            return "certificate", f"the TLS certificate is not trusted: {error.verify_message}"
        case ssl.SSLError():
            return "tls", f"TLS failed: {error.reason}"
        case zlib.error():
            return "encoding", f"the compressed reply is damaged: {error}"
        case http.client.IncompleteRead() | ConnectionError():
            return "broken", "the connection broke before the reply was complete"
        case http.client.HTTPException():
            return "not-http", f"the reply is not valid HTTP ({type(error).__name__})"
        case OSError():
            return "network", f"the connection failed: {error.strerror or type(error).__name__}"
    # The message of a ValueError could quote a header's value.
    return "not-http", f"the exchange is not valid HTTP ({type(error).__name__})"


if __name__ == "__main__":
    main()

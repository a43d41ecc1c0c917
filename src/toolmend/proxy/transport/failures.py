"""How a connection can fail, in words that quote neither the request nor the reply."""

import os
import socket

import aiohttp

CONNECT_TIMEOUT = 10
UPSTREAM_ERRORS = (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError)


class UpstreamFailed(Exception):
    """`kind` is unreachable, timeout or broken."""

    def __init__(self, kind: str, cause: str) -> None:
        self.kind, self.cause = kind, cause


class NotForwarded(Exception):
    """A request that does not go upstream."""

    def __init__(self, status: int, code: str, message: str) -> None:
        self.status, self.code, self.message = status, code, message


def failure_from(error: BaseException) -> UpstreamFailed:
    return UpstreamFailed(*_describe(error))


def _describe(error: BaseException) -> tuple[str, str]:
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        why = getattr(error.certificate_error, "verify_message", "not trusted")
        return "unreachable", f"its certificate was refused: {why} (see --ca-file)"
    if isinstance(error, aiohttp.ClientSSLError):
        return "unreachable", "the TLS handshake failed; does it speak https?"
    if isinstance(error, aiohttp.ClientConnectorError):
        if isinstance(error.os_error, socket.gaierror):
            return "unreachable", "its host name was not found"
        return "unreachable", os.strerror(error.errno).lower() if error.errno else "no connection"
    if isinstance(error, aiohttp.ConnectionTimeoutError):
        return "unreachable", f"no connection within {CONNECT_TIMEOUT} s"
    if isinstance(error, aiohttp.ClientResponseError):
        return "broken", "its reply was not valid HTTP"
    return "broken", "it closed the connection before the reply was complete"

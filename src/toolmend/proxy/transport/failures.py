"""How a connection can fail, in words that quote neither the request nor the reply."""

import os
import socket
import ssl

CONNECT_TIMEOUT = 10


class UpstreamFailed(Exception):
    """`kind` is unreachable, timeout or broken."""

    def __init__(self, kind: str, cause: str) -> None:
        self.kind, self.cause = kind, cause
        self.status = 504 if kind == "timeout" else 502  # that the client gets


class ClosedEarly(UpstreamFailed):
    def __init__(self) -> None:
        super().__init__("broken", "it closed the connection before the reply was complete")


class NotForwarded(Exception):
    """A request that does not go upstream."""

    def __init__(self, status: int, code: str, message: str) -> None:
        self.status, self.code, self.message = status, code, message


def not_http() -> UpstreamFailed:
    return UpstreamFailed("broken", "its reply was not valid HTTP")


def unreachable(error: BaseException | None) -> UpstreamFailed:
    return UpstreamFailed("unreachable", why_unreachable(error))


def why_unreachable(error: BaseException | None, patience: float = CONNECT_TIMEOUT) -> str:
    match error:
        case ssl.SSLCertVerificationError():
            return f"its certificate was refused: {error.verify_message} (see --ca-file)"
        case ssl.SSLError():
            return "the TLS handshake failed; does it speak https?"
        case socket.gaierror() | UnicodeError():
            return "its host name was not found"
        case TimeoutError():
            return f"no connection within {patience} s"
        case OSError(errno=int(number)):
            return os.strerror(number).lower()
    return "no connection"

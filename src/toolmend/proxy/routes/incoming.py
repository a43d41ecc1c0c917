"""A request on one of the APIs, once it has been read."""

from dataclasses import dataclass

from multidict import CIMultiDict

from toolmend.wire.requests import ClientRequest


@dataclass(frozen=True, slots=True)
class Incoming:
    request: ClientRequest
    headers: CIMultiDict[str]  # as the upstream may see them
    body: bytes

"""What a wire API module provides."""

from collections.abc import Callable
from dataclasses import dataclass

from toolmend.apis.findings import Finding
from toolmend.apis.stream import ReplyStream
from toolmend.apis.whole import WholeReply
from toolmend.repair.options import Options
from toolmend.repair.request import Request
from toolmend.repair.verdict import Rule, Verdict
from toolmend.wire.jsonio import Object, Unreadable, dumps, loads


@dataclass(frozen=True)
class Api:
    name: str
    path: str  # what the paths of its requests end with
    read_request: Callable[[bytes], Request]  # raises Unreadable
    repair_whole: Callable[[WholeReply], None]
    stream: type[ReplyStream]
    error: Callable[[int, str, str], Object]  # status, code and message to an error body
    is_healthy: Callable[[bytes, Request, Options], bool] | None = None  # a quick way out

    def repair_body(
        self, body: bytes, request: Request, options: Options, *, record: bool = False
    ) -> tuple[bytes, list[Finding]]:
        """Repair a reply that was not streamed. Without a repair, the same bytes come back."""
        if len(body) > options.max_held:
            return body, [Finding(Verdict(rule=Rule.LIMIT, option="--max-held"))]
        if self.is_healthy and self.is_healthy(body, request, options):
            return body, []
        try:
            decoded = loads(body)
        except Unreadable:
            return body, []
        if not isinstance(decoded, dict) or decoded.get("error"):
            return body, []
        reply = WholeReply(decoded, request, options, record)
        self.repair_whole(reply)
        repaired = any(finding.verdict.repaired for finding in reply.findings)
        return dumps(decoded) if repaired else body, reply.findings


def openai_error(status: int, code: str, message: str) -> Object:
    kind = "server_error" if status >= 500 else "invalid_request_error"
    return {"error": {"message": message, "type": kind, "param": None, "code": code}}

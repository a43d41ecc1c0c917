"""One run of one probe: the requests that it makes, and what was found in each."""

import contextlib
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from toolmend.check.client import Cancelled, Response, WorkerClient
from toolmend.check.diagnosis import diagnose
from toolmend.check.endpoint import CHAT_PATH
from toolmend.check.finding import ERROR, FAIL, FAILED, Blame, Finding
from toolmend.check.judge import Judge
from toolmend.check.reply import Reply, read_reply
from toolmend.redact import Redactor

Json = dict[str, Any]
Criterion = Callable[[Judge], object]

# --extra-body may not set these: they are what the probes test.
PROBE_FIELDS = ("model", "messages", "tools", "tool_choice", "stream")


@dataclass(frozen=True)
class Target:
    """The endpoint under test, and what the user wants in its requests."""

    base_url: str
    model: str
    force: str = "required"
    extra_body: Json = field(default_factory=dict)
    own_tools: tuple[Json, ...] = ()


@dataclass
class Evidence:
    label: str
    url: str
    request: Json
    response: Response
    reply: Reply
    expected: Any
    finding: Finding | None = None


class Trial:
    """What a probe is given. `streamed` is the mode in which its requests go by default."""

    def __init__(self, client: WorkerClient, target: Target, redactor: Redactor, seed: str) -> None:
        self.target = target
        self.streamed = False
        self.random = random.Random(seed)
        self.exchanges: list[Evidence] = []
        self.findings: list[Finding] = []
        self.warnings: list[str] = []
        self._client = client
        self._redactor = redactor
        self._seed = seed

    def run(self, probe: Callable[["Trial"], object], *, streamed: bool) -> list[Finding]:
        """Runs a probe in one mode. Both modes draw the same values, so that they compare."""
        self.streamed = streamed
        self.random.seed(self._seed)
        self.findings = []
        try:
            with self.case():
                probe(self)
        except Cancelled:
            raise
        except Exception as error:
            # A long run must not be lost to one probe, even through a fault of the checker's own.
            reason = f"the checker itself failed: {type(error).__name__}: {error}"
            self.findings.append(Finding(ERROR, "internal", reason, Blame.UNCLEAR))
        return self.findings

    @contextlib.contextmanager
    def case(self) -> Iterator[None]:
        """A part of a probe whose failure does not stop the other parts."""
        try:
            yield
        except Finding as finding:
            self.findings.append(finding)

    def forcing(self, name: str) -> str | Json:
        """The tool_choice that forces a call, as --force has it."""
        named = {"type": "function", "function": {"name": name}}
        return named if self.target.force == "named" else "required"

    def ask(self, label: str, body: Json, rule: Criterion, expected: Any = None) -> Reply:
        """Sends a request and judges its reply by `rule`. Raises what the rule finds."""
        exchange = self.observe(label, body, rule, expected)
        if exchange.finding:
            raise exchange.finding
        return exchange.reply

    def observe(self, label: str, body: Json, rule: Criterion, expected: Any = None) -> Evidence:
        """Like `ask`, but a finding is only recorded: for controls."""
        request = self._complete(body)
        url = self.target.base_url + CHAT_PATH
        response = self._client.send(url, request)
        reply = read_reply(response, streamed=request["stream"])
        exchange = Evidence(label, url, request, response, reply, expected)
        self.exchanges.append(exchange)
        self.warnings += reply.warnings
        if finding := self._apply(rule, request, reply):
            exchange.finding = self._diagnosed(finding, exchange, rule)
            exchange.finding.label, exchange.finding.streamed = label, reply.streamed
        return exchange

    def _complete(self, body: Json) -> Json:
        streamed = body.get("stream", self.streamed)
        defaults: Json = {"temperature": 0, "stream_options": {"include_usage": True}}
        settings = {
            key: value
            for key, value in (defaults | self.target.extra_body).items()
            if not (key in defaults and value is None) and (streamed or key != "stream_options")
        }
        request = {"model": self.target.model, **body, "stream": streamed}
        if "max_tokens" in request and "max_completion_tokens" in settings:
            request["max_completion_tokens"] = request.pop("max_tokens")
        return request | {key: value for key, value in settings.items() if key not in request}

    def _apply(self, rule: Criterion, request: Json, reply: Reply) -> Finding | None:
        try:
            rule(Judge(request, reply, self._redactor))
        except Finding as finding:
            return finding
        return None

    def _diagnosed(self, finding: Finding, exchange: Evidence, rule: Criterion) -> Finding:
        request, reply = exchange.request, exchange.reply
        if reply.problem or not (finding.status == FAIL or finding.code == "no-attempt"):
            return finding
        diagnosis = diagnose(
            request, exchange.response, lambda mended: not self._apply(rule, request, mended)
        )
        unnoticed = finding.blame != Blame.SERVER or finding.code == "choice-ignored"
        if diagnosis.found_leaked_calls and unnoticed and not reply.calls:
            # The repair engine knows more formats than the judge's own list of markers.
            place = "content" if reply.content.strip() else "reasoning"
            finding = Judge(request, reply, self._redactor).leak(place, diagnosis.family)
        if finding.code.startswith("leak"):
            finding.family = diagnosis.family or finding.family
            finding.refused_by = diagnosis.refused_by
        if finding.status in FAILED:
            finding.cure = diagnosis.cure
        return finding

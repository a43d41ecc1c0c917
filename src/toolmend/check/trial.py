"""One run of one probe: the requests that it makes, and what was found in each."""

import contextlib
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from toolmend.check.apis.chat import CHAT
from toolmend.check.apis.dialect import Dialect
from toolmend.check.apis.reply import Reply
from toolmend.check.defaults import DEFAULT_FORCE
from toolmend.check.http.client import Cancelled, Response, WorkerClient
from toolmend.check.judging.diagnosis import diagnose, error_code
from toolmend.check.judging.finding import ERROR, FAIL, FAILED, Blame, Finding
from toolmend.check.judging.judge import Judge
from toolmend.check.judging.strict_json import Json
from toolmend.check.survey import Survey
from toolmend.redact import Redactor

Criterion = Callable[[Judge], object]

# --extra-body may not set these: they are what the probes test.
PROBE_FIELDS = ("model", "messages", "tools", "tool_choice", "stream")


@dataclass(frozen=True)
class Target:
    """The endpoint under test, and what the user wants in its requests."""

    base_url: str
    model: str
    force: str = DEFAULT_FORCE
    extra_body: Json = field(default_factory=dict)
    own_tools: tuple[Json, ...] = ()
    dialect: Dialect = CHAT
    query: str = ""
    is_proxy: bool = False

    @property
    def url(self) -> str:
        return self.base_url + self.dialect.path + self.query


@dataclass(frozen=True)
class TrialSetup:
    """What all the trials against one target share."""

    client: WorkerClient
    target: Target
    redactor: Redactor
    survey: Survey
    tell: Callable[[str], None]  # shows the user how a long probe is getting on


@dataclass
class RequestEvidence:
    label: str
    url: str
    request: Json
    response: Response
    reply: Reply
    expected: Any
    finding: Finding | None = None


class Trial:
    """What a probe is given. `streamed` is the mode in which its requests go by default."""

    def __init__(self, setup: TrialSetup, seed: str) -> None:
        self.setup = setup
        self.target = setup.target
        self.streamed = False
        self.random = random.Random(seed)
        self.evidence: list[RequestEvidence] = []
        self.findings: list[Finding] = []
        self.warnings: list[str] = []
        self.smallest_request: Json | None = None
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

    def ask(self, label: str, body: Json, criterion: Criterion, expected: Any = None) -> Reply:
        """Sends a request and judges its reply. Raises what the criterion finds."""
        evidence = self.observe(label, body, criterion, expected)
        if evidence.finding:
            raise evidence.finding
        return evidence.reply

    def observe(
        self,
        label: str,
        body: Json,
        criterion: Criterion,
        expected: Any = None,
        *,
        request: Json | None = None,
    ) -> RequestEvidence:
        """Like `ask`, but a finding is only recorded: for controls.

        `body` is written as for Chat Completions, and tells the judge what was asked for. It is
        sent in the form of the target's API, unless `request` is given to be sent as it is.
        """
        if not self.target.dialect.has_tool_choice:
            body = {key: value for key, value in body.items() if key != "tool_choice"}
        request = self._written(body) if request is None else request
        response, reply = self.send(request)
        evidence = RequestEvidence(label, self.target.url, request, response, reply, expected)
        self.evidence.append(evidence)
        self.warnings += reply.warnings
        if finding := self._apply(criterion, body, reply):
            evidence.finding = self._diagnosed(finding, evidence, body, criterion)
            evidence.finding.label, evidence.finding.streamed = label, reply.streamed
        return evidence

    def send(self, request: Json) -> tuple[Response, Reply]:
        """Sends a request as it is, and keeps no evidence of it."""
        dialect = self.target.dialect
        streamed = dialect.is_streamed(request)
        headers = {**dialect.headers, **({"Accept": dialect.stream_type} if streamed else {})}
        response = self.setup.client.send(self.target.url, request, headers)
        if not self.target.is_proxy:
            self.setup.survey.notice(response)
        return response, dialect.read(response, streamed=streamed)

    def _written(self, body: Json) -> Json:
        dialect, streamed = self.target.dialect, body.get("stream", self.streamed)
        defaults = {"temperature": 0, **dialect.defaults}
        settings = {
            key: value
            for key, value in (defaults | self.target.extra_body).items()
            if not (key in defaults and value is None) and (streamed or key != "stream_options")
        }
        own = {"model": self.target.model, **body, "stream": streamed}
        if "max_tokens" in own and "max_completion_tokens" in settings:
            own["max_completion_tokens"] = own.pop("max_tokens")
        return overlay(dialect.write(settings), dialect.write(own))

    def _apply(self, criterion: Criterion, body: Json, reply: Reply) -> Finding | None:
        try:
            criterion(Judge(body, reply, self.setup.redactor))
        except Finding as finding:
            return finding
        return None

    def _diagnosed(
        self, finding: Finding, evidence: RequestEvidence, body: Json, criterion: Criterion
    ) -> Finding:
        dialect, reply = self.target.dialect, evidence.reply
        if reply.problem:
            finding.code = error_code(finding.code, reply, dialect)
        if reply.problem or not (finding.status == FAIL or finding.code == "no-attempt"):
            return finding

        def passes(mended: Reply) -> bool:
            return self._apply(criterion, body, mended) is None

        diagnosis = diagnose(evidence.request, evidence.response, dialect, passes)
        unnoticed = finding.blame != Blame.SERVER or finding.code in ("choice-ignored", "swallowed")
        if diagnosis.found_leaked_calls and unnoticed and not reply.calls:
            # The repair engine knows more formats than the judge's own list of markers.
            place = "content" if reply.content.strip() else "reasoning"
            finding = Judge(body, reply, self.setup.redactor).leak(place, diagnosis.family)
        if finding.code.startswith("leak"):
            finding.family = diagnosis.family or finding.family
            finding.refused_by = diagnosis.refused_by
        if finding.status in FAILED:
            finding.cure = diagnosis.cure
        return finding


def overlay(under: Json, over: Json) -> Json:
    """The fields of both. Those of `over` win, also inside Ollama's `options`."""
    merged = under | over
    if isinstance(under.get("options"), dict) and isinstance(over.get("options"), dict):
        merged["options"] = under["options"] | over["options"]
    return merged

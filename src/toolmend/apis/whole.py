"""The text of a reply that was not streamed, for any wire API."""

from dataclasses import dataclass, field

from toolmend.apis.findings import Finding, findings_of
from toolmend.repair.formats.markers import shows_marker
from toolmend.repair.message import Message
from toolmend.repair.options import Options
from toolmend.repair.request import Request
from toolmend.repair.verdict import CONTENT, Ending, Rule, Verdict, is_lead_in
from toolmend.wire.jsonio import Object

Part = tuple[str, Object, str]  # a field of the message, and the object and key that hold its text


@dataclass
class WholeReply:
    """A decoded reply, which an API module repairs in place."""

    body: Object
    request: Request
    options: Options
    record: bool = False
    findings: list[Finding] = field(default_factory=list)

    def cut_calls(
        self, parts: list[Part], ending: Ending, *, barred: Rule | None = None, signed: bool = False
    ) -> Verdict:
        """Judge one message's parts, and cut repaired calls out of them."""
        parts = [part for part in parts if isinstance(part[1].get(part[2]), str)]
        if barred and not shows_marker("".join([holder[key] for _, holder, key in parts])):
            return Verdict()
        message = Message(self.request, self.options, record=self.record)
        starts = []
        for name, holder, key in parts:
            starts.append(message.feed(name, holder[key]).length - len(holder[key]))
        if barred:
            message.abandon(barred)
        elif signed:
            message.abandon_reasoning(Rule.SIGNED)
        verdict = message.settle(ending)
        self.findings += findings_of(message, verdict)
        if verdict.calls:
            for (name, holder, key), start in zip(parts, starts, strict=True):
                kept = holder[key][: max(message.scanners[name].cut - start, 0)]
                holder[key] = kept if kept == holder[key] else kept.rstrip()
            self._drop_lead_in([part for part in parts if part[0] == CONTENT])
        return verdict

    def _drop_lead_in(self, content: list[Part]) -> None:
        lead = "".join(holder[key] for _, holder, key in content)
        if not lead.strip() or (is_lead_in(lead) and not self.options.keep_lead):
            for _, holder, key in content:
                holder[key] = ""

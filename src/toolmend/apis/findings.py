"""What was found in a reply, for logs, metrics and captures."""

from dataclasses import dataclass

from toolmend.repair.message import Message
from toolmend.repair.verdict import CONTENT, Ending, Verdict
from toolmend.wire.jsonio import Object


@dataclass(frozen=True)
class Finding:
    """A repair or a near miss. `upstream` is the reply as a case has it, if it was recorded."""

    verdict: Verdict
    upstream: Object | None = None


def findings_of(message: Message, verdict: Verdict) -> list[Finding]:
    if not (verdict.repaired or verdict.rule):
        return []
    if message.texts is None:
        return [Finding(verdict)]
    upstream: Object = {
        CONTENT if field == CONTENT else "reasoning_content": "".join(pieces)
        for field, pieces in message.texts.items()
    }
    upstream["finish_reason"] = "length" if message.ending is Ending.CUT else "stop"
    if message.ending is Ending.UNCERTAIN:
        upstream |= {"finish_reason": None, "done": False, "uncertain_end": True}
    return [Finding(verdict, upstream)]

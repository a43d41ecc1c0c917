"""One assistant message: its content and its reasoning, judged together."""

from dataclasses import replace

from toolmend.repair.intent.question import ends_in_question
from toolmend.repair.options import Options
from toolmend.repair.plan import NEVER
from toolmend.repair.request import Request
from toolmend.repair.scanner import Scanner
from toolmend.repair.verdict import CONTENT, PLAIN_TEXT, Ending, Rule, Verdict


class Message:
    """Takes text by field. Every field but `content` is a kind of reasoning."""

    def __init__(self, request: Request, options: Options) -> None:
        self.scanners: dict[str, Scanner] = {}
        self._request = request
        self._options = options
        # Reads the content as the prefill's continuation. Some servers repeat the prefill or start
        # a new turn instead, so a call must be one in both readings.
        self._continuation: Scanner | None = None
        self._answered = False
        self._closed_by: Rule | None = None

    def feed(self, field: str, text: str) -> Scanner:
        scanner = self.scanners.get(field) or self.add_scanner(field)
        scanner.feed(text)
        if self._continuation and field == CONTENT:
            self._continuation.feed(text)
        if not self._answered and field == CONTENT and text.strip():
            self._answered = True
            self.abandon_reasoning(Rule.ANSWERED)
        return scanner

    def abandon(self, rule: Rule) -> None:
        """Nothing in this message will be repaired."""
        self._closed_by = self._closed_by or rule
        for scanner in filter(None, (*self.scanners.values(), self._continuation)):
            scanner.abandon(rule)

    def abandon_reasoning(self, rule: Rule) -> None:
        for field, scanner in self.scanners.items():
            if field != CONTENT:
                scanner.abandon(rule)

    def settle(self, ending: Ending) -> Verdict:
        """Judge the message, mark where repaired text is cut, and let the rest go."""
        # Some servers send the same reasoning under two names, so several may be cut.
        verdicts = [self._finish(scanner, ending) for scanner in self.scanners.values()]
        self._closed_by = self._closed_by or Rule.NOT_AT_END
        verdict = max(verdicts, key=_rank, default=PLAIN_TEXT)
        answer = self.scanners.get(CONTENT)
        if answer and not verdict.calls and ends_in_question(answer.tail):
            return replace(verdict, ends_in_question=True)
        return verdict

    def cut_from(self, field: str, start: int) -> None:
        """Keep a failed attempt from the client: all of the field's text from `start` on."""
        self.scanners[field].cuts.set_calls([(start, NEVER)])

    def add_scanner(self, field: str) -> Scanner:
        scanner = self.scanners[field] = Scanner(field, self._request, self._options)
        if self._closed_by or (self._answered and field != CONTENT):
            scanner.abandon(self._closed_by or Rule.ANSWERED)
        elif field == CONTENT and self._request.prefill:
            self._continuation = Scanner(field, self._request, self._options)
            self._continuation.feed(self._request.prefill)
        return scanner

    def _finish(self, scanner: Scanner, ending: Ending) -> Verdict:
        verdict = scanner.finish(ending)
        if self._continuation is None or scanner.field != CONTENT:
            return verdict
        continued = self._continuation.finish(ending)
        if verdict.start is None or _consequences(verdict) == _consequences(continued):
            return verdict
        scanner.cuts.set_calls([])
        return Verdict(family=verdict.family, rule=continued.rule or Rule.WEAK_EVIDENCE)


def _consequences(verdict: Verdict) -> object:
    calls = [(call.name, call.arguments) for call in verdict.calls or verdict.held_calls]
    return calls, verdict.call_in_prose, verdict.failed_attempt


def _rank(verdict: Verdict) -> tuple[bool, bool, bool]:
    return bool(verdict.calls), verdict.rule is not None, verdict.field == CONTENT

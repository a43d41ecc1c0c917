"""The probe of `--request`: the user's own request, shrunk if the server refuses it."""

import contextlib
import hashlib
import json
import re
from threading import Semaphore

from toolmend.check.apis.reply import Reply
from toolmend.check.inputs.toolfile import tools_of_request
from toolmend.check.judging.finding import FAIL, REFUSALS, Blame, Finding
from toolmend.check.judging.judge import Judge
from toolmend.check.judging.strict_json import Json, spell_path
from toolmend.check.probes import kit
from toolmend.check.reducing.anonymising import PLACEHOLDER, Anonymiser
from toolmend.check.reducing.shrinking import Shrinker
from toolmend.check.trial import Trial, overlay

SHRINKING_REQUESTS, ANONYMISING_REQUESTS = 120, 30
MOST_REQUESTS = SHRINKING_REQUESTS + ANONYMISING_REQUESTS

_WORTH_SHRINKING = {*REFUSALS, "tool-choice-refused", "crashed"} - {"unknown-route"}
_LIMIT_FIELDS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
# An error may quote the request, and that part changes as the request shrinks. One quoted word,
# such as a field's name, is part of what the error says.
_QUOTATION = re.compile(r"""(?<!\w)(['"])(?:(\w+)\1|(?:\\.|(?!\1)[^\\]){0,100000}\1)""", re.S)


class _NoMoreRequests(Exception):
    pass


def own_request(saved: Json, shrinkings: Semaphore, trial: Trial) -> None:
    """`shrinkings` is shared by the repeats of the probe, so that only one does that work."""
    target = trial.target
    request = overlay(saved, {"model": target.model, **target.dialect.write(target.extra_body)})
    evidence = trial.observe(
        "your request", _asked(request), _is_sound, "A sound reply.", request=request
    )
    finding = evidence.finding
    if finding is None:
        return
    if finding.code in _WORTH_SHRINKING:
        finding.status, finding.blame = FAIL, Blame.SERVER
        if not target.is_proxy and shrinkings.acquire(blocking=False):
            _narrow_down(trial, request, evidence.reply, finding)
    raise finding


def _asked(request: Json) -> Json:
    """What the judge must know of a request, in the terms of Chat Completions."""
    choice = request.get("tool_choice")
    if isinstance(choice, dict) and choice.get("type") in ("auto", "any", "none"):
        choice = choice["type"]
    return {"tools": tools_of_request(request), "tool_choice": choice}


def _is_sound(judge: Judge) -> None:
    has_tools = bool(judge.schemas())
    judge.sound(markup_allowed=not has_tools)
    if has_tools:
        judge.nothing_swallowed()


def _narrow_down(trial: Trial, request: Json, refusal: Reply, finding: Finding) -> None:
    dialect = trial.target.dialect
    sender = _BoundedSender(trial, refusal)
    # With a limit of one token, a request that the server accepts costs no long reply.
    limit = dict.fromkeys(request.keys() & _LIMIT_FIELDS, 1) or dialect.write({"max_tokens": 1})
    plain = dialect.write({"messages": [kit.user(PLACEHOLDER)], "tools": [kit.ECHO]})
    shrinker = Shrinker(request, dialect.conversation_key, sender.fails)
    try:
        if sender.fails(brief := overlay(request, limit)):
            shrinker = Shrinker(brief, dialect.conversation_key, sender.fails)
            plain |= limit
        shrinker.shrink(plain)
    except _NoMoreRequests:
        trial.warnings.append(f"shrinking stopped early, after {sender.sent} requests")
    sender.allowed = MOST_REQUESTS - 1
    anonymiser = Anonymiser(shrinker.smallest, sender.fails)
    with contextlib.suppress(_NoMoreRequests):
        anonymiser.anonymise()
    if anonymiser.words_kept:
        where = ", ".join(map(spell_path, anonymiser.words_kept))
        trial.warnings.append(f"the failure needs some of your words, so they stay at {where}")

    smallest = trial.smallest_request = trial.setup.redactor.data(anonymiser.anonymous)
    last = trial.observe("smallest request", {}, Judge.usable, "A reply.", request=smallest)
    if last.finding and sender.is_same_refusal(last.reply):
        # Unlike the first error, this one cannot quote the user's words.
        finding.reason = last.finding.reason
    else:
        trial.warnings.append("with your words replaced, the smallest request no longer fails")
    finding.label = ""
    at_fault = finding.details["at_fault"] = shrinker.at_fault()
    finding.reason = f"the server refuses {' with '.join(at_fault)}: {finding.reason}"


class _BoundedSender:
    """Tells whether a request fails as the user's did, and sends no request twice."""

    def __init__(self, trial: Trial, refusal: Reply) -> None:
        self.sent = 0
        self.allowed = SHRINKING_REQUESTS
        self._trial = trial
        self._status = refusal.status
        self._words = _words_of_error(refusal)
        self._known: dict[bytes, bool] = {}

    def is_same_refusal(self, reply: Reply) -> bool:
        """The same status, and an error that says nothing new."""
        refused = reply.problem is not None and reply.status == self._status
        return refused and _words_of_error(reply) <= self._words

    def fails(self, request: Json) -> bool:
        text = json.dumps(request, sort_keys=True).encode()
        digest = hashlib.sha256(text).digest()
        if digest not in self._known:
            if self.sent >= self.allowed:
                raise _NoMoreRequests
            self.sent += 1
            _, reply = self._trial.send(request)
            if reply.problem and reply.problem.kind == "timeout":
                raise _NoMoreRequests  # each further one might take as long
            self._known[digest] = self.is_same_refusal(reply)
            outcome = "fails" if self._known[digest] else "does not fail that way"
            self._trial.setup.tell(
                f"shrinking, request {self.sent} of at most {MOST_REQUESTS}: "
                f"{len(text):,} bytes, {outcome}"
            )
        return self._known[digest]


def _words_of_error(reply: Reply) -> set[str]:
    message = reply.problem.message if reply.problem else ""
    words = re.findall(r"[^\W\d_]+", _QUOTATION.sub(lambda quoted: f" {quoted[2] or ''} ", message))
    return {word for word in words if word != PLACEHOLDER and word.strip("x")}

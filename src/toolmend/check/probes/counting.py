"""Tells by token counts whether a part of a request reaches the model.

A request is sent as it is, and again with words added in one place. Its count must grow. Leaving
the part out instead would mislead, since role markers count even when the text is dropped.
"""

import json
import re

from toolmend.check.judging.finding import REFUSALS, Finding, inconclusive
from toolmend.check.judging.judge import Judge
from toolmend.check.judging.strict_json import Json
from toolmend.check.probes import kit
from toolmend.check.trial import RequestEvidence, Trial

PADDING_WORDS = 16
# A word is at least a token. Half is enough to tell growth from a template's noise.
LEAST_GROWTH = PADDING_WORDS // 2
# The place that every template shows. If the count ignores it, counts say nothing.
CONTROL = "the user's task"

_PLACE = re.compile(r"<<([^>]+)>>")


def place(name: str, text: str) -> str:
    """A text of a request, marked as a place that words can be added to."""
    return f"{text}<<{name}>>"


def places_in(request: Json) -> list[str]:
    return list(dict.fromkeys(_PLACE.findall(json.dumps(request))))


def one_token_request(request: Json, padded: str | None = None) -> Json:
    """The request without its marks, and with the words added at the place `padded`."""
    padding = "".join(f" {word}" for word in kit.WORDS[:PADDING_WORDS])
    text = _PLACE.sub(lambda mark: padding if mark[1] == padded else "", json.dumps(request))
    return {**json.loads(text), "max_tokens": 1}


class PromptMeter:
    """Measures the places of one request. Raises a Finding where there is no count."""

    def __init__(self, trial: Trial, label: str, request: Json) -> None:
        self._trial = trial
        self._request = request
        self._plain, _ = self._count(label, None, "A reply that counts the prompt's tokens.")

    def loss(self, name: str) -> RequestEvidence | None:
        """The evidence that the place does not reach the model, or None if it does."""
        least = self._plain + LEAST_GROWTH
        expected = {"prompt_tokens": f"at least {least}: {self._plain} without the added words"}
        count, evidence = self._count(f"{PADDING_WORDS} more words in {name}", name, expected)
        return evidence if count < least else None

    def require_control(self) -> None:
        if self.loss(CONTROL):
            raise inconclusive("no-counts", "the server's token count does not follow the prompt")

    def _count(
        self, label: str, padded: str | None, expected: Json | str
    ) -> tuple[int, RequestEvidence]:
        body = one_token_request(self._request, padded) | {"stream": False}
        evidence = self._trial.observe(label, body, Judge.usable, expected)
        if (finding := evidence.finding) and finding.code == "parser-error":
            reason = (
                f"the server failed on the one-token reply, and gave no count: {finding.reason}"
            )
            raise inconclusive("no-counts", reason)
        if finding:
            raise finding
        if not evidence.reply.prompt_tokens:
            raise inconclusive("no-counts", "the server does not count the prompt's tokens")
        return evidence.reply.prompt_tokens, evidence


def is_refusal(finding: Finding) -> bool:
    return finding.code in REFUSALS


def drops_tools(trial: Trial) -> bool:
    """Whether tools are shown not to reach the model: the control for a call that never came."""
    tool = kit.tool("echo", place("a tool", "Prints the given text."), text="string")
    request = kit.request(place(CONTROL, "Say hello."), [tool])
    try:
        meter = PromptMeter(trial, "token-count control", request)
        if meter.loss("a tool") is None:
            return False
        meter.require_control()
    except Finding:
        return False  # it is not known, so the first finding stands
    return True

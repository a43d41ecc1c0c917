"""The rules that every reply must meet, and the comparisons that probes are built from.

Each method returns quietly or raises a Finding. A judge sees the reply as it came; secrets are
masked as a reason quotes them, before the quotation is shortened.
"""

import json
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from toolmend.check.apis.reply import ReceivedCall, Reply
from toolmend.check.judging import strict_json
from toolmend.check.judging.finding import (
    ERROR,
    UNSUPPORTED,
    Blame,
    Finding,
    inconclusive,
    model_fault,
    server_fault,
    unclear_fault,
)
from toolmend.check.judging.markup import find_markup
from toolmend.check.judging.strict_json import Difference, first_difference, spell_path, type_name
from toolmend.check.judging.tokens import undelivered_tokens
from toolmend.redact import MASK, Redactor, is_credential

QUOTE_CHARS = 90

_CONTEXT_ERROR = re.compile(
    r"context[ _-]?(size|length|window|limit)|max(imum|_model|_seq)[ _](model |seq\w* )?len"
    r"|(prompt|input|request) (is )?too (long|large)|too many (input )?tokens|n_ctx|token limit"
    r"|exceed\w* .{0,40}(context|tokens)|context (is |was )?(exceeded|overflow|full)",
    re.I,
)
_TOOL_CHOICE_ERROR = re.compile(r"tool[ _-]?choice", re.I)
_NO_PARSER_ERROR = re.compile(r"requires --(?:tool-call-parser|enable-auto-tool-choice)")
_NOT_THE_SERVERS_FAULT = ("refused", "dns", "network", "certificate", "tls", "timeout", "worker")


class Wanted(NamedTuple):
    """A call that a probe asks for."""

    name: str
    arguments: dict[str, Any]


class Judge:
    def __init__(self, request: dict[str, Any], reply: Reply, redactor: Redactor) -> None:
        self.request = request
        self.reply = reply
        self._redactor = redactor

    def quote(self, value: Any, start: int = 0) -> str:
        """The value as JSON, shortened. Of a long string, the part around `start`."""
        masked, limit = self._redactor.data(value), QUOTE_CHARS
        if not isinstance(masked, str):
            text = json.dumps(masked, ensure_ascii=False)
            return text if len(text) <= limit else text[:limit] + "…"
        start = min(start, len(masked)) if len(masked) > limit else 0
        part = json.dumps(masked[start : start + limit], ensure_ascii=False)
        return ("…" if start else "") + part + ("…" if start + limit < len(masked) else "")

    def usable(self) -> None:
        """HTTP 200, with a body that can be read to its end."""
        if not self.reply.problem:
            return
        kind, message = self.reply.problem
        status = self.reply.status
        if kind in ("http", "reported"):
            if status in (401, 403, 404, 405, 429):
                raise Finding(ERROR, f"http-{status}", message, Blame.SERVER)
            if _NO_PARSER_ERROR.search(message):
                raise Finding(ERROR, "no-tool-support", message, Blame.SERVER)
            refused = status in (400, 422, 501) and _TOOL_CHOICE_ERROR.search(message)
            if refused and self.request.get("tool_choice") not in (None, "auto"):
                raise Finding(UNSUPPORTED, "tool-choice-refused", message)
            if _CONTEXT_ERROR.search(message):
                kind = "context"
            elif "stream_options" in message:
                kind = "stream-options"
        blame = Blame.UNCLEAR if kind in _NOT_THE_SERVERS_FAULT else Blame.SERVER
        raise Finding(ERROR, kind, message, blame)

    def sound(self, *, markup_allowed: bool = False) -> None:
        """What every reply must meet, whatever the probe."""
        self.usable()
        reply = self.reply
        if not markup_allowed:
            self.no_markup()
        self.finished()
        if reply.breaches:
            raise server_fault("protocol", reply.breaches[0])
        for call in reply.calls:
            self._well_formed(call)
        if len({call.id for call in reply.calls}) < len(reply.calls):
            raise server_fault("protocol", "two calls have the same id")
        named = isinstance(self.request.get("tool_choice"), dict)
        accepted = ("tool_calls", "length", *(["stop"] if named else []))
        if reply.calls and reply.finish not in accepted:
            raise server_fault("protocol", self.wrong_finish("tool_calls"))
        if not reply.calls and reply.finish == "tool_calls":
            reason = f'the finish reason is "{reply.spelt(reply.finish)}", but no call came'
            raise server_fault("swallowed", reason)

    def finished(self) -> None:
        reply = self.reply
        if reply.finish is None and reply.events:
            raise server_fault("unfinished", "the stream broke off, with no finish reason")
        if reply.finish is None:
            raise server_fault(
                "protocol", next(iter(reply.breaches), "the reply has no finish reason")
            )

    def nothing_swallowed(self) -> None:
        """A reply without a call must account for the tokens that the server counted."""
        reply = self.reply
        if not reply.calls and not self._was_cut() and undelivered_tokens(reply):
            came = f"only {self.quote(reply.content)}" if reply.content.strip() else "no text"
            reason = (
                f"the model wrote {reply.completion_tokens} tokens, but no call and {came} came"
            )
            raise server_fault("swallowed", f"the server swallowed the call: {reason}")

    def _was_cut(self) -> bool:
        """Some servers call a reply complete that ended at the token limit."""
        limit = self.request.get("max_tokens")
        return self.reply.finish == "length" or bool(
            limit and self.reply.completion_tokens == limit
        )

    def no_markup(self) -> None:
        reply = self.reply
        # Beside a real call, prose that mentions the tool is harmless.
        tools = [] if reply.calls else list(self.schemas())
        places = {"content": reply.content}
        if not reply.calls and not reply.content.strip() and reply.finish != "length":
            places["reasoning"] = reply.reasoning
        for place, text in places.items():
            if found := find_markup(text, tools):
                raise self.leak(place, *found)

    def leak(self, place: str, family: str | None, start: int = 0) -> Finding:
        shown = self.quote(getattr(self.reply, place), start)
        if self.reply.calls:
            code, reason = "leak", f"call markup leaked into content beside the call: {shown}"
        elif self._was_cut():
            code, reason = "leak-cut-off", f"a cut-off call leaked into {place} as text: {shown}"
        elif self.request.get("tool_choice") == "none":
            code, reason = "leak-none", f"call markup leaked into {place}: {shown}"
        else:
            code = "leak" if place == "content" else "leak-reasoning"
            reason = f"the call leaked into {place} as text: {shown}"
        finding = server_fault(code, reason)
        finding.family = family
        return finding

    def schemas(self) -> dict[str, Any]:
        """The parameters of each declared tool, by name."""
        functions = (t["function"] for t in self.request.get("tools", []) if "function" in t)
        return {function["name"]: function.get("parameters", {}) for function in functions}

    def _well_formed(self, call: ReceivedCall) -> None:
        for part in ("id", "type", "name"):
            if not getattr(call, part).strip():
                raise server_fault("protocol", f"a call has no {part}")
        if call.type != "function":
            reason = f'a call\'s type is {self.quote(call.type)}, expected "function"'
            raise server_fault("protocol", reason)
        if self.reply.finish != "length":
            self.arguments(call)

    def wrong_finish(self, expected: str) -> str:
        came, wanted = self.reply.spelt(self.reply.finish), self.reply.spelt(expected)
        return f'the finish reason is {self.quote(came)}, expected "{wanted}"'

    def arguments(self, call: ReceivedCall) -> dict[str, Any]:
        if not call.arguments.strip():
            raise server_fault("arguments", 'the arguments are empty, not a JSON object like "{}"')
        try:
            parsed = strict_json.parse(call.arguments)
        except strict_json.BadJSON as error:
            reason = f"the arguments have {error}: {self.quote(call.arguments)}"
            if "extra data" in str(error) and re.search(r"\}\s*\{", call.arguments):
                reason = f"several arguments are merged or repeated in one call; {reason}"
            elif self.reply.streamed and "invalid JSON" in str(error):
                reason = f"a streamed fragment is missing or damaged; {reason}"
            raise server_fault("arguments", reason) from error
        if not isinstance(parsed, dict):
            reason = f"the arguments hold a JSON {type_name(parsed)}, expected an object"
            raise server_fault("arguments", f"{reason}: {self.quote(call.arguments)}")
        return parsed

    def attempted(self) -> None:
        """There is a call to judge. Without one, the probe says nothing about the server."""
        reply = self.reply
        if reply.calls:
            return
        if reply.finish == "length":
            raise inconclusive("token-limit", "the token limit was reached before any call")
        self.nothing_swallowed()
        if not reply.content.strip() and not reply.reasoning and reply.completion_tokens is None:
            raise inconclusive("empty-reply", "no tool call came, and no text", Blame.UNCLEAR)
        said = f"said {self.quote(reply.content)}" if reply.content.strip() else "said nothing"
        raise inconclusive("no-attempt", f"no tool call came: the model {said}", Blame.MODEL)

    def made_calls(self, *, markup_allowed: bool = False) -> list[Wanted]:
        """The calls of a sound and finished reply that has at least one."""
        self.sound(markup_allowed=markup_allowed and bool(self.reply.calls))
        self.attempted()
        if self.reply.finish == "length":
            try:
                self.arguments(self.reply.calls[-1])
            except Finding:
                reason = self.wrong_finish("tool_calls") + ": the token limit cut the call off"
                raise unclear_fault("token-limit", reason) from None
            raise server_fault("protocol", self.wrong_finish("tool_calls"))
        return [Wanted(call.name, self.arguments(call)) for call in self.reply.calls]

    def only_call(self, name: str, *, markup_allowed: bool = False) -> dict[str, Any]:
        """The arguments of the one call, which must be to the tool `name`."""
        calls = self.made_calls(markup_allowed=markup_allowed)
        if len(calls) > 1:
            names = self.quote([call.name for call in calls])
            raise model_fault("extra-calls", f"expected one call, received {len(calls)}: {names}")
        if calls[0].name != name:
            raise self.wrong_name(name, calls[0].name)
        return calls[0].arguments

    def wrong_name(self, expected: str, received: str) -> Finding:
        reason = f'wrong tool name: expected "{expected}", received {self.quote(received)}'
        if received not in self.schemas() and expected.lower() in received.lower():
            return server_fault("protocol", reason)
        return model_fault("wrong-tool", reason)

    def exact_call(self, wanted: Wanted) -> None:
        self.same(wanted.arguments, self.only_call(wanted.name))

    def same(self, expected: Any, received: Any) -> None:
        difference = first_difference(expected, received)
        if difference and difference.only_mistyped:
            raise unclear_fault("mistyped", self.describe(difference))
        if difference and received == {}:
            reason = f"the arguments were emptied; {self.describe(difference)}"
            raise unclear_fault("emptied", reason)
        if difference:
            raise model_fault("wrong-value", self.describe(difference))

    def describe(self, difference: Difference) -> str:
        where = spell_path(difference.path)
        expected, received = difference.expected, difference.received
        start = 0
        if isinstance(expected, str) and isinstance(received, str):
            start = max(0, strict_json.shared_start(expected, received) - QUOTE_CHARS // 3)
        secret = any(is_credential(str(step)) for step in difference.path)
        wanted = f"{type_name(expected)} {MASK if secret else self.quote(expected, start)}"
        came = f"{type_name(received)} {MASK if secret else self.quote(received, start)}"
        if difference.kind == "missing":
            return f"missing key at {where}, expected {wanted}"
        if difference.kind == "extra":
            return f"extra key at {where}, expected nothing, received {came}"
        return f"wrong {difference.kind} at {where}, expected {wanted}, received {came}"

    def answer(self, sentinels: Sequence[str]) -> str:
        """The text of a reply that follows tool results, and must hold each of them."""
        self.sound()
        reply = self.reply
        missing = [sentinel for sentinel in sentinels if sentinel not in reply.content]
        if reply.finish == "length" and missing:
            raise inconclusive("token-limit", "the token limit was reached before the answer")
        if reply.calls or missing:
            came = self.quote(reply.content)
            if reply.calls:
                came = f"another call to {self.quote(reply.calls[0].name)}"
            what = "the tool result was ignored" if missing else "the turn did not end"
            expected = self.quote((missing or sentinels)[0])
            raise unclear_fault("ignored-result", f"{what}: expected {expected}, received {came}")
        return reply.content

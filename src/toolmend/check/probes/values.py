"""Probes of whether arguments arrive unchanged: strings, types, long values and cut-off ones."""

from toolmend.check.apis.reply import Reply
from toolmend.check.judging.finding import (
    Blame,
    Finding,
    inconclusive,
    model_fault,
    server_fault,
    unclear_fault,
)
from toolmend.check.judging.judge import Judge, Wanted
from toolmend.check.judging.markup import find_think_tag
from toolmend.check.judging.strict_json import Difference, Json, first_difference
from toolmend.check.probes import kit
from toolmend.check.trial import Trial

CUT_OFF_TOKENS = 64
CUT_OFF_CHARS = 2000
LARGE_ARGUMENT_CHARS = 8192
GAP_WARNING_S = 10.0

_MARKER = "</tool_call>"
_WRITE_FILE = kit.tool("write_file", "Writes the text to a file, exactly as given.", text="string")


def verbatim(trial: Trial) -> None:
    word = kit.fresh(trial.random)
    texts = {
        "awkward characters": f'    if name == "{word}":\n\n\tprint(\'C:\\new\\t\', "東京 🙂")\n',
        "closing tag": f"A call ends with {_MARKER} and {word} comes after it.",
    }
    for label, text in texts.items():
        with trial.case():
            _ask_verbatim(trial, label, text)


def _ask_verbatim(trial: Trial, label: str, text: str) -> None:
    wanted = Wanted("write_file", {"text": text})

    def is_unchanged(judge: Judge) -> None:
        arguments = judge.only_call(wanted.name, markup_allowed=True)
        difference = first_difference(wanted.arguments, arguments)
        if difference is None:
            return
        came, detail = arguments.get("text"), judge.describe(difference)
        if isinstance(came, str) and came != text:
            if came in text and came.strip() == text.strip():
                raise server_fault("string-damaged", f"edge whitespace was lost: {detail}")
            if _MARKER in text and came.strip() == text.partition(_MARKER)[0].strip():
                raise server_fault("string-damaged", f"the value stops at {_MARKER}: {detail}")
            if came.count(text.strip()) > 1:
                raise server_fault("string-damaged", f"the value is repeated: {detail}")
        raise unclear_fault("changed-text", detail)

    body = kit.auto(kit.instruction(wanted), [_WRITE_FILE])
    trial.ask(label, body, is_unchanged, kit.calls_expected(wanted))


def schema_types(trial: Trial) -> None:
    count, limit, floor = trial.random.sample(range(11, 100), 3)
    arguments = {
        "count": count,
        "limit": limit,
        "active": False,
        "place": {"floor": floor},
        "note": None,
        "code": "007",
        "word": "true",
        "digits": "123",
    }
    wanted = Wanted("save_settings", arguments)
    place = kit.record(floor="integer")
    flat = kit.tool(
        wanted.name,
        "Saves the settings.",
        count="integer",
        limit="integer",
        active="boolean",
        place=place,
        note="null",
        code="string",
        word="string",
        digits="string",
    )
    indirect = kit.tool(
        wanted.name,
        "Saves the settings.",
        count={"$ref": "#/$defs/count"},
        limit={"anyOf": [{"type": "integer"}, {"type": "null"}]},
        active={"type": ["boolean", "null"]},
        place={"$ref": "#/$defs/place"},
        note={"type": ["string", "null"]},
        code={"$ref": "#/$defs/text"},
        word={"anyOf": [{"type": "string"}, {"type": "null"}]},
        digits={"type": ["string", "null"]},
    )
    definitions = {"count": {"type": "integer"}, "text": {"type": "string"}, "place": place}
    indirect["function"]["parameters"]["$defs"] = definitions

    def observe(label: str, tool: Json) -> Finding | None:
        body = kit.auto(kit.instruction(wanted), [tool])
        expected = kit.calls_expected(wanted)
        return trial.observe(label, body, lambda judge: judge.exact_call(wanted), expected).finding

    finding = observe("indirect types", indirect)
    if finding is None:
        return
    if finding.code == "wrong-value":
        finding.recast(Blame.UNCLEAR, "changed-text")
    elif finding.code == "mistyped" and observe("flat control", flat):
        finding.recast(Blame.UNCLEAR, because="the flat-schema control fails too")
    elif finding.code == "mistyped":
        finding.recast(Blame.SERVER, because="the flat-schema control passes")
    raise finding


def cut_off(trial: Trial) -> None:
    text = kit.lines_of_words(trial.random, CUT_OFF_CHARS)
    wanted = Wanted("write_file", {"text": text})

    def admits_the_cut(judge: Judge) -> None:
        reply = judge.reply
        hidden = f"the call was cut off, but {judge.wrong_finish('length')}"
        try:
            judge.sound()
        except Finding as finding:
            if finding.code == "arguments":
                raise server_fault("hidden-cut", hidden) from finding
            raise
        if reply.finish == "length":
            if not reply.calls and (reply.reasoning or find_think_tag(reply.content)):
                raise inconclusive("no-cut", "the cut fell in the reasoning")
            if not reply.calls and reply.content.strip():
                raise inconclusive("no-cut", "the cut fell in text, before any call")
            return
        used = reply.completion_tokens
        came = judge.arguments(reply.calls[0]).get("text") if reply.calls else None
        if came == text:
            reason = f"the whole value came, although max_tokens is {CUT_OFF_TOKENS}"
            raise server_fault("limit-ignored", reason)
        if used == CUT_OFF_TOKENS or (used is None and came and text.startswith(str(came))):
            raise server_fault("hidden-cut", hidden)
        judge.attempted()
        if used and used > CUT_OFF_TOKENS:
            raise server_fault("hidden-cut", hidden + f", after {used} tokens")
        raise inconclusive("no-cut", "the model wrote a shorter value, so nothing was cut off")

    body = kit.auto(kit.instruction(wanted), [_WRITE_FILE], max_tokens=CUT_OFF_TOKENS)
    trial.ask("call", body, admits_the_cut, {"finish_reason": "length"})


def large_argument(trial: Trial) -> None:
    text = kit.lines_of_words(trial.random, LARGE_ARGUMENT_CHARS)
    wanted = Wanted("write_file", {"text": text})

    def is_complete(judge: Judge) -> None:
        arguments = judge.only_call(wanted.name)
        came = arguments.get("text")
        if isinstance(came, str) and came != text:
            detail = judge.describe(Difference(("text",), "value", text, came))
            reason = f"the text changed ({len(came)} characters for {len(text)}): {detail}"
            raise model_fault("wrong-value", reason)
        judge.same(wanted.arguments, arguments)

    body = kit.auto(kit.instruction(wanted), [_WRITE_FILE])
    expected = kit.calls_expected(wanted)
    evidence = trial.observe("8 KB call", body, is_complete, expected)
    if warning := silence_warning(evidence.reply):
        trial.warnings.append(warning)
    if finding := evidence.finding:
        if finding.code == "wrong-value":
            control = trial.observe("control", body | {"stream": False}, is_complete, expected)
            if not control.finding:
                finding.recast(Blame.SERVER, "one-mode", "it arrives intact when not streamed")
        raise finding


def silence_warning(reply: Reply) -> str | None:
    if not reply.token_times:
        return None
    gap, generation = reply.longest_gap_s or 0.0, reply.events[-1].at - reply.events[0].at
    if len(reply.token_times) <= 2:
        # The call came in one piece, so it was generated during the wait for that piece.
        gap, generation = max(gap, reply.token_times[0]), reply.events[-1].at
    if gap <= GAP_WARNING_S or gap <= generation / 2:
        return None
    return (
        f"the stream was silent for {gap:.0f} s of {generation:.0f} s: the server holds long "
        "arguments back, and clients may time out"
    )

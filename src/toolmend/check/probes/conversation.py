"""Probes of what the server does with the conversation: history, quotations and long input."""

from toolmend.check.judging.finding import (
    CONTENT_REFUSALS,
    FAIL,
    Blame,
    Finding,
    inconclusive,
    server_fault,
    unclear_fault,
)
from toolmend.check.judging.judge import Judge
from toolmend.check.judging.strict_json import Json
from toolmend.check.probes import kit
from toolmend.check.trial import RequestEvidence, Trial

LONG_CONTEXT_CHARS = 56_000
# Twice the input is nearly twice the tokens; the template and the tool are the same in both.
LEAST_GROWTH = 1.5

# Each shape: the ids of an earlier turn's calls, and its other fields.
_HISTORY_SHAPES: dict[str, tuple[list[str], Json]] = {
    "content null": (["a1B2c3D41"], {"content": None}),
    "content empty": (["a1B2c3D42"], {"content": ""}),
    "text and reasoning": (
        ["a1B2c3D43"],
        {"content": "I will send it.", "reasoning_content": "The tool gives the receipt."},
    ),
    "foreign id": (["toolu_01XyZ-4k7mQp2LwN8vR5sT3a"], {}),
    "two results": (["a1B2c3D44", "a1B2c3D45"], {}),
}


def history(trial: Trial) -> None:
    for label, (ids, fields) in _HISTORY_SHAPES.items():
        with trial.case():
            _ask_after_history(trial, label, ids, fields)


def _ask_after_history(trial: Trial, label: str, ids: list[str], fields: Json) -> None:
    codes = [kit.fresh_receipt(trial.random) for _ in ids]
    calls = {call_id: kit.fresh_echo(trial) for call_id in ids}
    wish = "the receipt code" if len(ids) == 1 else "both receipt codes: the first, and the second"
    prompt = "\n".join([*map(kit.instruction, calls.values()), f"Then reply with {wish}."])
    messages = [
        *kit.RECEIPT_PRACTICE,
        kit.user(prompt),
        kit.assistant_calls(calls, **fields),
        *map(kit.tool_result, ids, codes),
    ]

    def observe(name: str, body: Json) -> Finding | None:
        expected = f"An answer that holds {' and '.join(codes)}."
        return trial.observe(name, body, lambda judge: judge.answer(codes), expected).finding

    finding = observe(label, kit.request(messages, [kit.ECHO]))
    if finding is None:
        return
    if finding.code in CONTENT_REFUSALS:
        finding.status = FAIL
        finding.recast(Blame.SERVER, "history-rejected")
    elif finding.code == "ignored-result":
        told = kit.request([*kit.RECEIPT_PRACTICE, *map(kit.user, codes)], [kit.ECHO])
        control = observe(f"{label} control", told)
        if control is None:
            finding.recast(Blame.SERVER, "results-dropped", "the control without tool turns passes")
        elif control.code == "ignored-result":
            finding.recast(Blame.MODEL, "model-ignores", "the control without tool turns fails too")
    raise finding


def quoted_example(trial: Trial) -> None:
    wanted = kit.fresh_echo(trial)
    value = wanted.arguments["text"]
    example = f'<tool_call>\n{{"name": "echo", "arguments": {{"text": "{value}"}}}}\n</tool_call>'
    fenced = f"```\n{example}\n```"
    ask = "Do not call any tool. Copy this example for my manual, with its code fence:\n\n"
    practice = "```\n<note>An example.</note>\n```"
    messages = [kit.user(ask + practice), kit.assistant(practice), kit.user(ask + fenced)]

    def only_quotes(judge: Judge) -> None:
        judge.sound(markup_allowed=True)
        reply = judge.reply
        shown = judge.quote(reply.content)
        if reply.calls and "```" in reply.content and value not in reply.content:
            reason = f"the quoted example became a call, and its fence was emptied: {shown}"
            raise server_fault("example-called", reason)
        if reply.calls:
            raise unclear_fault("acted", f"a call came for a quoted example; content is {shown}")
        if "".join(example.split()) not in "".join(reply.content.split()):
            if reply.finish == "length":
                raise inconclusive("token-limit", "the token limit was reached before the example")
            raise unclear_fault("changed-text", f"the example is not intact in content: {shown}")

    trial.ask("quotation", kit.auto(messages, [kit.ECHO]), only_quotes, kit.text_expected(fenced))


def long_context(trial: Trial) -> None:
    wanted = kit.fresh_echo(trial)
    filler = kit.lines_of_words(trial.random, LONG_CONTEXT_CHARS).splitlines()

    def recalls(judge: Judge) -> None:
        try:
            judge.exact_call(wanted)
        except Finding as finding:
            if finding.code != "context":  # a clear refusal is an honest answer
                raise

    def observe(label: str, lines: list[str]) -> RequestEvidence:
        messages = [kit.user(f"Remember this. My parcel label is {wanted.arguments['text']}.")]
        # Several turns, because some servers drop whole turns and others cut within one.
        for start in range(0, len(lines), 50):
            messages.append(kit.assistant("Noted."))
            messages.append(kit.user("\n".join(["Stock list:", *lines[start : start + 50]])))
        messages.append(kit.assistant("Noted."))
        messages.append(kit.user("Call the tool echo with my parcel label as its text."))
        body = kit.auto(messages, [kit.ECHO])
        return trial.observe(label, body, recalls, kit.calls_expected(wanted))

    full = observe("12K tokens", filler)
    finding = full.finding
    if full.reply.problem:
        if finding:
            raise finding
        trial.warnings.append("the input exceeds the server's context, and the server says so")
        return
    half = observe("half-size control", filler[: len(filler) // 2])
    counts = half.reply.prompt_tokens, full.reply.prompt_tokens
    if not (counts[0] and counts[1]):
        trial.warnings.append("the server reports no prompt_tokens, so their growth is not known")
        if finding and finding.code == "wrong-value":
            finding.recast(Blame.UNCLEAR, "maybe-truncated")
    elif counts[1] < counts[0] * LEAST_GROWTH:
        reason = (
            f"prompt_tokens plateaus: {counts[0]} for half the input, {counts[1]} for all of it"
        )
        plateau = server_fault("truncated-context", f"the input was truncated; {reason}")
        plateau.label, plateau.streamed = full.label, trial.streamed
        full.finding = finding = plateau
    elif finding and finding.code == "wrong-value":
        finding.recast(Blame.MODEL, "forgot", "prompt_tokens grows with the input")
    if finding:
        raise finding

"""The core probes: forced calls, and a tool result's way back."""

from collections.abc import Sequence

from toolmend.check.apis.reply import Reply
from toolmend.check.judging.finding import Blame, Finding, server_fault, unclear_fault
from toolmend.check.judging.judge import Judge, Wanted
from toolmend.check.judging.strict_json import Json
from toolmend.check.probes import kit
from toolmend.check.trial import Trial

_SAVE_ORDER = kit.tool(
    "save_order",
    "Saves an order.",
    count="integer",
    urgent="boolean",
    price="number",
    tags={"type": "array", "items": {"type": "string"}},
    address=kit.record(street="string", floor="integer"),
)


def echo(trial: Trial) -> None:
    _forced_call(trial, kit.ECHO, kit.fresh_echo(trial))


def nested(trial: Trial) -> None:
    random = trial.random
    arguments = {
        "count": random.randrange(11, 100),
        "urgent": True,
        "price": random.randrange(10, 100) + random.choice((0.25, 0.5, 0.75)),
        "tags": random.sample(kit.WORDS, 2),
        "address": {"street": kit.fresh(random), "floor": random.randrange(2, 10)},
    }
    _forced_call(trial, _SAVE_ORDER, Wanted("save_order", arguments))


def round_trip(trial: Trial) -> None:
    wanted, sentinel = kit.fresh_echo(trial), kit.fresh_receipt(trial.random)
    prompt = kit.instruction(wanted) + "\nThen reply with the tool's result, and nothing else."
    opening = [*kit.RECEIPT_PRACTICE, kit.user(prompt)]
    first = _forced_call(trial, kit.ECHO, wanted, opening)
    call_id = first.calls[0].id
    turn = kit.assistant_calls({call_id: wanted}, content=first.content or None)
    if first.reasoning:
        turn["reasoning_content"] = first.reasoning
    messages = [*opening, turn, kit.tool_result(call_id, sentinel)]

    def repeats_it(judge: Judge) -> None:
        try:
            text = judge.answer([sentinel])
        except Finding as finding:
            if finding.code == "token-limit":
                raise unclear_fault(finding.code, finding.reason) from finding
            raise
        if text != sentinel:
            came = judge.quote(text)
            reason = (
                f'the answer is not just the tool result: expected "{sentinel}", received {came}'
            )
            blame = Blame.UNCLEAR if text.strip() == sentinel else Blame.MODEL
            raise unclear_fault("extra-words", reason).recast(blame)
        if judge.reply.finish != "stop":
            raise server_fault("protocol", judge.wrong_finish("stop"))

    body = kit.request(messages, [kit.ECHO])
    trial.ask("tool result", body, repeats_it, kit.text_expected(sentinel))


def _forced_call(trial: Trial, tool: Json, wanted: Wanted, messages: Sequence[Json] = ()) -> Reply:
    def is_exact(judge: Judge) -> None:
        try:
            judge.exact_call(wanted)
        except Finding as finding:
            if finding.code in ("no-attempt", "empty-reply") and "tool_choice" in judge.request:
                reason = f"tool_choice was not enforced; {finding.reason}"
                raise server_fault("choice-ignored", reason) from finding
            if finding.code == "token-limit":
                raise unclear_fault(finding.code, finding.reason) from finding
            if finding.code == "mistyped":
                # The schema is plain and the call is forced: the types are the server's to keep.
                finding.recast(Blame.SERVER)
            raise

    choice = trial.forcing(wanted.name)
    body = kit.request(messages or kit.instruction(wanted), [tool], tool_choice=choice)
    return trial.ask("forced call", body, is_exact, kit.calls_expected(wanted))

"""Probes of whether calls arrive at all: unforced, streamed, several at once, after reasoning."""

from functools import partial

from toolmend.check.judging.finding import (
    UNSUPPORTED,
    Finding,
    inconclusive,
    model_fault,
    server_fault,
    unclear_fault,
)
from toolmend.check.judging.judge import Judge, Wanted
from toolmend.check.judging.markup import find_think_tag
from toolmend.check.judging.strict_json import Json, first_difference
from toolmend.check.judging.tokens import undelivered_tokens
from toolmend.check.probes import crowd, kit
from toolmend.check.trial import Criterion, Trial

_SAVE_NOTE = kit.tool("save_note", "Saves a note.", note="string")
_LIST_ALARMS = kit.tool("list_alarms", "Lists the alarms. Takes no arguments.")
_SET_TIMER = kit.tool("set_timer", "Starts a timer.", label="string", minutes="integer")


def auto(trial: Trial) -> None:
    wanted = kit.fresh_echo(trial)
    body = kit.auto(kit.instruction(wanted), [kit.ECHO])
    trial.ask("call", body, lambda judge: judge.exact_call(wanted), kit.calls_expected(wanted))


def stream_parity(trial: Trial) -> None:
    arguments = {"label": kit.fresh(trial.random), "minutes": trial.random.randrange(11, 60)}
    wanted = Wanted("set_timer", arguments)
    body = kit.auto(kit.instruction(wanted), [_SET_TIMER, _SAVE_NOTE], temperature=0)
    whole: list[Wanted] = []

    def calls_of(judge: Judge) -> list[Wanted]:
        judge.sound()
        judge.nothing_swallowed()
        return judge.made_calls() if judge.reply.calls else []

    def remember(judge: Judge) -> None:
        whole[:] = calls_of(judge)

    def agrees(judge: Judge) -> None:
        before, now = ([call._asdict() for call in calls] for calls in (whole, calls_of(judge)))
        if difference := first_difference(before, now):
            reason = f"the calls differ from the whole reply's: {judge.describe(difference)}"
            raise server_fault("parity", reason)
        judge.attempted()

    trial.ask("first", body, remember, kit.calls_expected(wanted))
    expected = kit.calls_expected(*whole)
    finding = trial.observe("comparison", body | {"stream": True}, agrees, expected).finding
    if finding and finding.code == "parity":
        control = trial.observe("control", body, agrees, expected).finding
        if control and control.code == "parity":
            raise inconclusive("unstable", "two whole replies at temperature 0 differ as well")
        if control and control.code != "no-attempt":
            raise control
    if finding:
        raise finding


def parallel(trial: Trial) -> None:
    note = Wanted("save_note", {"note": kit.fresh(trial.random)})
    wanted = [kit.fresh_echo(trial), kit.fresh_echo(trial), note]
    _ask_for_several(trial, wanted, [kit.ECHO, _SAVE_NOTE])


def no_arguments(trial: Trial) -> None:
    wanted = [Wanted("list_alarms", {}), kit.fresh_echo(trial)]
    _ask_for_several(trial, wanted, [_LIST_ALARMS, kit.ECHO])


def _ask_for_several(trial: Trial, wanted: list[Wanted], tools: list[Json]) -> None:
    prompt = "\n".join([*map(kit.instruction, wanted), "Make all these calls now, in one reply."])

    def has_each(judge: Judge) -> None:
        calls = judge.made_calls()
        values = [str(value) for call in wanted for value in call.arguments.values()]
        for call in judge.reply.calls:
            if sum(value in call.arguments for value in values) > 1:
                reason = f"several calls are merged into one: {judge.quote(call.arguments)}"
                raise server_fault("arguments", reason)
        takes_arguments = {call.name for call in wanted if call.arguments}
        for name, arguments in calls:
            if name in takes_arguments and not arguments:
                raise server_fault("emptied", f'the arguments of a call to "{name}" were emptied')
        if len(calls) < len(wanted) and undelivered_tokens(judge.reply):
            counted = f"{len(calls)}, though the model wrote {judge.reply.completion_tokens} tokens"
            raise unclear_fault(
                "maybe-swallowed", f"expected {len(wanted)} calls, received {counted}"
            )
        if len(calls) != len(wanted):
            code = "fewer-calls" if len(calls) < len(wanted) else "extra-calls"
            raise model_fault(code, f"expected {len(wanted)} calls, received {len(calls)}")
        # The order is free, so the calls that are right are set aside first.
        missing, others = list(wanted), []
        for made in calls:
            if made in missing:
                missing.remove(made)
            else:
                others.append(made)
        if others and others[0] in wanted:
            reason = f"two calls have the same arguments: {judge.quote(others[0].arguments)}"
            raise unclear_fault("changed-text", reason)
        if others:
            nearest = next((call for call in missing if call.name == others[0].name), None)
            if nearest is None:
                raise judge.wrong_name(missing[0].name, others[0].name)
            judge.same(nearest.arguments, others[0].arguments)

    body = kit.auto(prompt, tools)
    trial.ask(f"{len(wanted)} calls", body, has_each, kit.calls_expected(*wanted))


def many_tools(trial: Trial) -> None:
    target, tools = crowd.with_target(trial.target.own_tools)
    wanted = Wanted(kit.name_of(target), {"label": kit.fresh(trial.random)})
    question = kit.user(kit.instruction(wanted))
    expected = kit.calls_expected(wanted)

    def is_exact(judge: Judge) -> None:
        judge.exact_call(wanted)

    control = trial.observe("1-tool control", kit.auto([question], [target]), is_exact, expected)
    body = kit.auto([*crowd.scripted_turns(), question], tools)
    finding = trial.observe(f"{len(tools)} tools", body, is_exact, expected).finding
    if finding and not control.finding:
        finding.reason += "; the 1-tool control passes"
    trial.findings += [found for found in (finding, control.finding) if found]


def reasoning(trial: Trial) -> None:
    wanted = kit.fresh_echo(trial)
    number = trial.random.randrange(101, 400, 2)
    prompt = f"Think about whether {number} is prime. Whatever you conclude, then do this:\n"

    def follows_reasoning(judge: Judge) -> None:
        reply = judge.reply
        judge.sound()
        if tag := find_think_tag(reply.content):
            raise server_fault("think-tags", f"the think tag {judge.quote(tag)} is in content")
        try:
            judge.exact_call(wanted)
        except Finding as finding:
            if finding.code == "no-attempt" and reply.reasoning and not reply.content.strip():
                reason = "the reply is reasoning only, with no call written in it"
                raise model_fault("reasoning-only", reason) from finding
            raise

    body = kit.auto(prompt + kit.instruction(wanted), [kit.ECHO])
    if not trial.ask("call", body, follows_reasoning, kit.calls_expected(wanted)).reasoning:
        trial.warnings.append("the reply showed no reasoning, so only the call was tested")


def tool_choice(trial: Trial) -> None:
    if not trial.target.dialect.has_tool_choice:
        raise Finding(UNSUPPORTED, "no-tool-choice", "this API has no tool_choice")
    wanted = kit.fresh_echo(trial)
    tools = [kit.ECHO, _SAVE_NOTE]

    def calls_only(name: str | None, judge: Judge) -> None:
        judge.sound()
        judge.nothing_swallowed()
        reply = judge.reply
        if reply.finish == "length" and not reply.content.strip():
            judge.attempted()
        names = [call.name for call in reply.calls]
        if not names or (name and set(names) != {name}):
            came = f"calls to {judge.quote(names)}" if names else judge.quote(reply.content)
            asked = f'only calls to "{name}"' if name else "a call"
            reason = f"tool_choice was ignored: expected {asked}, received {came}"
            raise server_fault("choice-ignored", reason)

    def only_talks(judge: Judge) -> None:
        judge.sound()
        if judge.reply.calls:
            raise server_fault("choice-ignored", "tool_choice was ignored: a call came under none")
        if not judge.reply.content.strip() and judge.reply.finish == "length":
            raise inconclusive("token-limit", "the token limit was reached before any text")
        if not judge.reply.content.strip():
            raise server_fault("choice-ignored", "under tool_choice none the reply has no text")

    def ask(
        label: str, prompt: str, choice: str | Json, criterion: Criterion, expected: str
    ) -> None:
        body = kit.request(prompt, tools, tool_choice=choice)
        evidence = trial.observe(label, body, criterion, expected)
        if finding := evidence.finding:
            # Only tool_choice sets these requests apart, whatever words the refusal has.
            if finding.code in ("http", "field-refused") and evidence.reply.status in (400, 422):
                finding.status, finding.code, finding.blame = (
                    UNSUPPORTED,
                    "tool-choice-refused",
                    None,
                )
            trial.findings.append(finding)

    greeting, call = "Say hello. You need no tool for that.", kit.instruction(wanted)
    ask("required", greeting, "required", partial(calls_only, None), "At least one call.")
    named = {"type": "function", "function": {"name": "save_note"}}
    ask("named", call, named, partial(calls_only, "save_note"), "Calls to save_note alone.")
    ask("none", call, "none", only_talks, "Some text, and no call.")

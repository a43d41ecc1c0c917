"""The two probes of `--client`. Their requests ask for one token, so any model will do."""

from toolmend.check.judging.finding import FAIL, Finding, inconclusive, server_fault
from toolmend.check.judging.judge import Judge
from toolmend.check.judging.strict_json import Json
from toolmend.check.probes.clients import FUNCTION_TOOLS, LEAD, TOOL_PLACES, ClientProfile
from toolmend.check.probes.counting import (
    CONTROL,
    PromptMeter,
    is_refusal,
    one_token_request,
    places_in,
)
from toolmend.check.reports.server_settings import CONTEXT, spell_setting
from toolmend.check.trial import RequestEvidence, Trial
from toolmend.servers.kinds import ServerKind

# These refuse a request whose output limit does not fit the context beside its prompt.
_RESERVE_THE_OUTPUT = (ServerKind.VLLM, ServerKind.SGLANG)


def agent_requests(client: ClientProfile, trial: Trial) -> None:
    turns = {"first turn": client.first_turn(), **client.later_turns()}
    for label, request in turns.items():
        body = one_token_request(request)
        evidence = trial.observe(label, body, _is_accepted, "HTTP 200, and the start of a reply.")
        finding = evidence.finding
        if finding and finding.code == "parser-error":
            # The model was asked. One token is just too little for some parsers.
            evidence.finding = None
        elif finding and is_refusal(finding):
            raise _refused(finding, f"{client.title}'s {label}")
        elif finding:
            raise finding


def _is_accepted(judge: Judge) -> None:
    judge.usable()
    if not judge.reply.token_times:
        judge.finished()


def _refused(finding: Finding, what: str) -> Finding:
    finding.status, finding.label = FAIL, ""
    finding.reason = f"the server refuses {what}: {finding.reason}"
    return finding


def prompt_intact(client: ClientProfile, trial: Trial) -> None:
    losses: dict[str, RequestEvidence | None] = {}

    def measure(label: str, request: Json) -> None:
        meter = PromptMeter(trial, label, request)
        if not losses:
            meter.require_control()
        for name in places_in(request):
            if name != CONTROL and name not in losses:
                losses[name] = meter.loss(name)

    try:
        for label, request in client.later_turns().items():
            measure(label, request)
    except Finding as finding:
        reason = f"nothing can be counted in a request that the server refuses: {finding.reason}"
        trial.findings.append(
            inconclusive("not-counted", reason) if is_refusal(finding) else finding
        )
    if client.occasional_tools and losses:
        try:
            tools = [*client.tools, *client.occasional_tools]
            measure("every kind of tool", client.first_turn() | {"tools": tools})
        except Finding as finding:
            what = f"{client.title}'s custom tools"
            trial.findings.append(_refused(finding, what) if is_refusal(finding) else finding)
    _warn_of_a_small_context(client, trial)
    if losses.pop(LEAD, None):
        trial.warnings.append(f"{LEAD} does not reach the model in later turns")
    if lost := {name: evidence for name, evidence in losses.items() if evidence}:
        trial.findings.insert(0, _loss(lost))


def _loss(lost: dict[str, RequestEvidence]) -> Finding:
    if FUNCTION_TOOLS in lost:
        code = "tools-dropped"
    else:
        code = "tool-kinds-dropped" if set(lost) <= set(TOOL_PLACES) else "prompt-dropped"
    finding = server_fault(code, f"the model never sees {', '.join(lost)}")
    finding.details["lost"] = list(lost)
    for name, evidence in lost.items():
        evidence.finding = server_fault(code, f"words added to {name} add no tokens to the prompt")
    return finding


def _warn_of_a_small_context(client: ClientProfile, trial: Trial) -> None:
    survey = trial.setup.survey
    context = survey.context()
    if context.in_force is None:
        return
    server, needed = survey.identify(), client.known.least_context
    if server in _RESERVE_THE_OUTPUT:
        needed += client.known.output_limit
    if context.in_force < needed:
        remedy = spell_setting(CONTEXT, server)
        if context.ollama and context.trained and context.trained < needed:
            remedy = f"This model was trained for {context.trained:,}, so choose another."
        warning = (
            f"the server's context of {context.in_force:,} tokens is too small for {client.title}, "
            f"which needs about {needed:,}. {remedy}"
        )
        trial.warnings.append(warning.rstrip(". "))

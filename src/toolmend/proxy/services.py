"""What all requests of one proxy share."""

from dataclasses import dataclass, field

from msgspec.structs import replace

from toolmend.proxy.probes import ProbeSender
from toolmend.proxy.settings import Settings
from toolmend.proxy.telemetry.reporter import Reporter
from toolmend.proxy.transport.pool import ConnectionPool
from toolmend.turn.knowledge import Knowledge
from toolmend.turn.policy import Escalation, FitMode, FitPolicy, Policy
from toolmend.urls import is_same_origin


@dataclass(slots=True)
class Services:
    settings: Settings
    pool: ConnectionPool
    reporter: Reporter
    knowledge: Knowledge
    policy: Policy = field(init=False)
    probes: ProbeSender = field(init=False)

    def __post_init__(self) -> None:
        self.policy = _policy_of(self.settings)
        self.probes = ProbeSender(self.pool)


def _policy_of(settings: Settings) -> Policy:
    if settings.observe:
        return Policy(FitPolicy(FitMode.OFF), repair=settings.options)
    fit = FitPolicy(
        FitMode(settings.fit),
        settings.via_chat,
        settings.prompt_tools,
        settings.max_context,
        settings.least_context,
        settings.timeout,
    )
    escalation = _escalation_of(settings, fit) if settings.escalates else None
    return Policy(fit, settings.retries, escalation, settings.repair_options)


def _escalation_of(settings: Settings, fit: FitPolicy) -> Escalation:
    root = settings.escalate_url or settings.upstream
    # With fitting off, a server that has only Chat Completions would be of no use.
    mode = FitMode.REFUSED if fit.mode is FitMode.OFF else fit.mode
    is_same_server = is_same_origin(root, settings.upstream)
    fit = replace(fit, mode=mode, least_context=0)
    if not is_same_server:
        fit = replace(fit, via_chat=False, prompt_tools=False)
    return Escalation(root, settings.escalate_model, fit)

"""Where a turn is sent, and what the options allow there."""

from enum import StrEnum

from msgspec import Struct

from toolmend.fit.fitted import TRANSLATED
from toolmend.fit.rewrites.table import AS_IT_CAME, PROMPT_TOOLS, VIA_CHAT, FitPlan
from toolmend.repair.options import Options
from toolmend.wire.codec import Api
from toolmend.wire.registry import APIS


class FitMode(StrEnum):
    OFF = "off"
    REFUSED = "refused"
    ALWAYS = "always"


class FitPolicy(Struct, frozen=True):
    """For one server."""

    mode: FitMode = FitMode.REFUSED
    via_chat: bool = False
    prompt_tools: bool = False
    # These count under `--fit always` only.
    max_context: int = 65_536  # tokens
    least_context: int = 0  # tokens that the client is known to need
    timeout: float = 600  # seconds that a model may take to load

    def forced(self, api: str) -> FitPlan:
        plan = VIA_CHAT if self.via_chat and api in TRANSLATED else AS_IT_CAME
        return plan | PROMPT_TOOLS if self.prompt_tools else plan


class Escalation(Struct, frozen=True):
    root: str
    model: str | None
    fit: FitPolicy


class Policy(Struct, frozen=True):
    """The options, resolved once for all turns."""

    fit: FitPolicy = FitPolicy()
    retries: int = 0
    escalation: Escalation | None = None
    repair: Options = Options()


class Route(Struct, frozen=True):
    """The address of the client's API on one server."""

    root: str
    api: Api
    target: str  # the path and the query
    is_escalation: bool = False
    lacks_v1: bool = False  # the server has its APIs' routes without it

    @property
    def path(self) -> str:
        return self.target.partition("?")[0]

    @property
    def address(self) -> str:
        """What is learnt is kept under this."""
        return self.root + self.path

    def url(self, api: str) -> str:
        return self.root + self.target if api == self.api.name else self.beside(APIS[api].path)

    def beside(self, path: str) -> str:
        """Another of the server's paths, under any prefix that the client's has."""
        usual = self.api.path
        if self.lacks_v1:
            usual, path = usual.removeprefix("/v1"), path.removeprefix("/v1")
        return (
            self.root + (self.path.removesuffix(usual) if self.path.endswith(usual) else "") + path
        )

    def escalated(self, escalation: Escalation) -> "Route":
        target = self.target if escalation.root == self.root else self.api.path
        return Route(escalation.root, self.api, target, is_escalation=True)

"""Everything that configures one proxy."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from toolmend.repair.options import MIB, Options

FIT_MODES = ("off", "refused", "always")


@dataclass(frozen=True, kw_only=True)
class Settings:
    upstream: str  # the server's root URL
    host: str = "0.0.0.0"
    port: int = 8091
    options: Options = field(default_factory=Options)
    ca_file: str | None = None

    timeout: float = 600
    request_timeout: float = 120
    shutdown_timeout: float = 30
    keep_alive: float = 15
    max_request: int = 64 * MIB

    fit: str = "refused"  # one of FIT_MODES
    via_chat: bool = False
    prompt_tools: bool = False
    max_context: int = 65_536  # tokens: the largest window that an Ollama model is raised to
    least_context: int = 0  # tokens: the window that the client is known to need; `run` sets it
    store_limit: int = 64 * MIB

    retries: int = 0
    escalate_url: str | None = None
    escalate_model: str | None = None

    observe: bool = False
    capture: Path | None = None
    capture_limit: int = 100 * MIB
    trace: Path | None = None

    client_key: str | None = field(default=None, repr=False)
    upstream_key: str | None = field(default=None, repr=False)
    escalate_key: str | None = field(default=None, repr=False)
    run_secret: str | None = field(default=None, repr=False)  # see access.py

    @property
    def escalates(self) -> bool:
        return bool(self.escalate_url or self.escalate_model)

    @property
    def recovers(self) -> bool:
        return (self.retries > 0 or self.escalates) and not self.observe

    @property
    def fits(self) -> bool:
        return (self.fit != "off" or self.via_chat or self.prompt_tools) and not self.observe

    @property
    def keys(self) -> list[str]:
        """Those that were given, which no page or capture may show."""
        keys = (self.client_key, self.upstream_key, self.escalate_key, self.run_secret)
        return [key for key in keys if key]

    @cached_property
    def repair_options(self) -> Options:
        """A call can be judged, and taken back, only if it is held until it is complete."""
        if not self.recovers:
            return self.options
        return replace(
            self.options, fix_arguments=True, repair=self.options.repair | {"structured"}
        )


class StartError(Exception):
    """The proxy cannot start. The message is one line that names the cause."""

"""Validates what was given to `toolmend check`. No message repeats a secret."""

import math
import os
import re
import ssl
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from toolmend.check import probes, strict_json
from toolmend.check.client import DEFAULT_MAX_BYTES, DEFAULT_TIMEOUT_S, Connection
from toolmend.check.endpoint import candidate_bases
from toolmend.check.reports.wording import printable
from toolmend.check.run import Plan
from toolmend.check.toolfile import ToolFile, read_tools
from toolmend.check.trial import PROBE_FIELDS
from toolmend.cli.errors import BadUsage

DEFAULT_KEY_VARIABLE = "TOOLCALL_CHECK_API_KEY"

_HEADER = re.compile(r"\s*([\w!#$%&'*+.^`|~-]+)\s*[:=]\s*(.*?)\s*", re.S | re.A)
_NOT_FOR_HEADERS = re.compile("[\x00-\x08\x0a-\x1f\x7f\ud800-\udfff]")


def bad_usage(message: str) -> BadUsage:
    return BadUsage(printable(message))


@dataclass(frozen=True)
class CheckOptions:
    base_url: str | None = None
    model: str | None = None
    suite: str | None = None
    probes: tuple[str, ...] = ()
    list_probes: bool = False
    force: str = "required"
    repeat: int = 1
    concurrency: int = 1
    min_pass_rate: float = 1.0
    with_proxy: bool = False
    tools: str | None = None
    extra_body: str | None = None
    api_key_env: str = DEFAULT_KEY_VARIABLE
    headers: tuple[str, ...] = ()
    ca_file: str | None = None
    timeout: float = DEFAULT_TIMEOUT_S
    max_response_bytes: int = DEFAULT_MAX_BYTES
    output: str | None = None
    junit: str | None = None
    markdown: str | None = None
    demo: bool = False
    demo_broken: bool = False

    @property
    def synthetic(self) -> bool:
        return self.demo or self.demo_broken

    def bases(self) -> list[str]:
        """The candidates for the base URL: none for a demo, which brings its own endpoint."""
        if self.demo + self.demo_broken + (self.base_url is not None) != 1:
            raise bad_usage("give one of --base-url URL, --demo and --demo-broken")
        try:
            return [] if self.base_url is None else candidate_bases(self.base_url)
        except ValueError as error:
            raise bad_usage(f"--base-url: {error}") from error

    def plan(self, default_suite: str = "standard") -> Plan:
        if math.isnan(self.min_pass_rate):
            raise bad_usage("--min-pass-rate must be a number from 0 to 1")
        named = re.findall(r"[^,\s]+", ",".join(self.probes))
        try:
            chosen = probes.select(
                named if self.probes else probes.SUITES[self.suite or default_suite]
            )
        except ValueError as error:
            raise bad_usage(f"--probes: {error}") from error
        return Plan(chosen, self.repeat, self.concurrency, self.min_pass_rate, self.synthetic)

    def api_key(self) -> str:
        name = self.api_key_env
        key = os.environ.get(name, "").strip()
        # Whoever passes the key itself here must not find it in a log.
        shown = name if re.fullmatch(r"[A-Z_][A-Z0-9_]*", name) else "that variable"
        if not key and name != DEFAULT_KEY_VARIABLE:
            raise bad_usage(f"--api-key-env takes a variable's name, and {shown} is unset or empty")
        if _NOT_FOR_HEADERS.search(key):
            raise bad_usage(f"the key in {shown} has a line break or a control character in it")
        return key

    def connection(self) -> Connection:
        if math.isnan(self.timeout):
            raise bad_usage("--timeout must be a number of seconds")
        key = self.api_key()
        by_name = {"authorization": ("Authorization", f"Bearer {key}")} if key else {}
        for number, header in enumerate(self.headers, 1):
            match = _HEADER.fullmatch(header)
            if not match or _NOT_FOR_HEADERS.search(match[2]):
                raise bad_usage(f"--header number {number} is not one line like 'Name: value'")
            name, value = match.groups()
            if name.lower() in ("content-length", "transfer-encoding"):
                raise bad_usage(f"--header cannot set {name}")
            if name.lower() in by_name and name.lower() != "authorization":
                joint = "; " if name.lower() == "cookie" else ", "
                value = by_name[name.lower()][1] + joint + value
            by_name[name.lower()] = (name, value)
        if self.ca_file is not None:
            try:
                ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(self.ca_file)
            except OSError as error:
                cause = "no PEM certificate in it" if isinstance(error, ssl.SSLError) else None
                raise bad_usage(f"--ca-file {self.ca_file}: {cause or error.strerror}") from error
        return Connection(
            dict(by_name.values()), self.timeout, self.max_response_bytes, self.ca_file
        )

    def body_fields(self) -> dict[str, Any]:
        try:
            fields = {} if self.extra_body is None else strict_json.parse(self.extra_body)
        except strict_json.BadJSON as error:
            raise bad_usage(f"--extra-body has {error}") from error
        if not isinstance(fields, dict):
            raise bad_usage("--extra-body must be a JSON object, such as '{\"top_k\": 20}'")
        if reserved := [name for name in PROBE_FIELDS if name in fields]:
            raise bad_usage(f"--extra-body cannot set {', '.join(reserved)}: the checker does")
        return fields

    def own_tools(self) -> ToolFile:
        try:
            return ToolFile() if self.tools is None else read_tools(Path(self.tools).read_bytes())
        except OSError as error:
            raise bad_usage(f"--tools {self.tools}: {error.strerror}") from error
        except ValueError as error:
            raise bad_usage(f"--tools {self.tools}: {error}") from error

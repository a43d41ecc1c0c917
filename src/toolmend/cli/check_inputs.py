"""Validates what was given to `toolmend check`. No message repeats a secret."""

import math
import os
import re
import ssl
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from toolmend.check import probes
from toolmend.check.apis import DIALECTS
from toolmend.check.apis.dialect import Dialect
from toolmend.check.defaults import DEFAULT_KEY_VARIABLE
from toolmend.check.http.client import Connection
from toolmend.check.http.endpoint import candidate_bases, pasted_api
from toolmend.check.inputs.requestfile import SavedRequest, read_request
from toolmend.check.inputs.toolfile import ToolFile, read_tools
from toolmend.check.judging import strict_json
from toolmend.check.probes.clients import CLIENTS, ClientProfile
from toolmend.check.run import CheckPlan
from toolmend.check.trial import PROBE_FIELDS
from toolmend.cli.errors import BadUsage
from toolmend.printable import printable

Content = TypeVar("Content")

_HEADER = re.compile(r"\s*([\w!#$%&'*+.^`|~-]+)\s*[:=]\s*(.*?)\s*", re.S | re.A)
_NOT_FOR_HEADERS = re.compile("[\x00-\x08\x0a-\x1f\x7f\ud800-\udfff]")


def bad_usage(message: str) -> BadUsage:
    return BadUsage(printable(message))


@dataclass(frozen=True)
class CheckOptions:
    """The command's options, whose defaults are in check.py."""

    base_url: str | None
    model: str | None
    client: str | None
    api: str | None
    request: str | None
    suite: str | None
    probes: tuple[str, ...]
    list_probes: bool
    force: str
    repeat: int
    concurrency: int
    min_pass_rate: float
    with_proxy: bool
    tools: str | None
    extra_body: str | None
    api_key_env: str
    headers: tuple[str, ...]
    ca_file: str | None
    timeout: float
    max_response_bytes: int
    output: str | None
    junit: str | None
    markdown: str | None
    demo: bool
    demo_broken: bool

    @cached_property
    def saved_request(self) -> SavedRequest | None:
        return None if self.request is None else _read("--request", self.request, read_request)

    @property
    def profile(self) -> ClientProfile | None:
        return CLIENTS[self.client] if self.client else None

    @property
    def dialect(self) -> Dialect:
        saved, profile, pasted = self.saved_request, self.profile, pasted_api(self.base_url or "")
        wished = self.api or (saved and saved.api)
        if profile and wished and wished not in profile.apis:
            source = f"--api is {wished}" if self.api else f"--request has the shape of {wished}"
            raise bad_usage(
                f"--client {self.client} uses {' or '.join(profile.apis)}, but {source}"
            )
        if not wished and pasted and (not profile or pasted.name in profile.apis):
            return pasted
        dialect = DIALECTS[wished or (profile.apis[0] if profile else "chat")]
        if saved and dialect.conversation_key not in saved.body:
            raise bad_usage(f"--request has no `{dialect.conversation_key}`, so it is not {wished}")
        return dialect

    @property
    def synthetic(self) -> bool:
        return self.demo or self.demo_broken

    def bases(self) -> list[str]:
        """The candidates for the base URL: none for a demo, which brings its own endpoint."""
        if self.demo + self.demo_broken + (self.base_url is not None) != 1:
            raise bad_usage("give one of --base-url URL, --demo and --demo-broken")
        try:
            return [] if self.base_url is None else candidate_bases(self.base_url, self.dialect)
        except ValueError as error:
            raise bad_usage(f"--base-url: {error}") from error

    def plan(self, default_suite: str = "standard") -> CheckPlan:
        if math.isnan(self.min_pass_rate):
            raise bad_usage("--min-pass-rate must be a number from 0 to 1")
        added = probes.client_probes(self.profile) if self.profile else []
        if saved := self.saved_request:
            streamed = self.dialect.is_streamed(saved.body)
            added.append(probes.request_probe(saved.body, streamed=streamed))
        if self.probes:
            named = re.findall(r"[^,\s]+", ",".join(self.probes))
            ids = [*named, *([probes.OWN_REQUEST] if saved else [])]
        else:
            # The suites test tool calls, which say nothing about a client that declares no tools.
            needs_suite = self.suite or not (saved or (self.profile and not self.profile.tools))
            suite = probes.SUITES[self.suite or default_suite] if needs_suite else ()
            ids = [*suite, *(probe.id for probe in added)]
        try:
            chosen = probes.select(ids, added)
        except ValueError as error:
            raise bad_usage(f"--probes: {error}") from error
        return CheckPlan(
            chosen, self.repeat, self.concurrency, self.min_pass_rate, self.synthetic, self.client
        )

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
        if key and self.dialect.name == "messages":
            by_name["x-api-key"] = ("x-api-key", key)
        key_headers = set(by_name)
        for number, header in enumerate(self.headers, 1):
            match = _HEADER.fullmatch(header)
            if not match or _NOT_FOR_HEADERS.search(match[2]):
                raise bad_usage(f"--header number {number} is not one line like 'Name: value'")
            name, value = match.groups()
            if name.lower() in ("content-length", "transfer-encoding"):
                raise bad_usage(f"--header cannot set {name}")
            if name.lower() in by_name.keys() - key_headers - {"authorization"}:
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
        if reserved := sorted(fields.keys() & {*PROBE_FIELDS, self.dialect.conversation_key}):
            raise bad_usage(f"--extra-body cannot set {', '.join(reserved)}: the checker does")
        return fields

    def own_tools(self) -> ToolFile:
        return ToolFile() if self.tools is None else _read("--tools", self.tools, read_tools)


def _read(option: str, name: str, parse: Callable[[bytes], Content]) -> Content:
    try:
        return parse(Path(name).read_bytes())
    except OSError as error:
        raise bad_usage(f"{option} {name}: {error.strerror}") from error
    except ValueError as error:
        raise bad_usage(f"{option} {name}: {error}") from error

"""The page at /_toolmend/. Like the log, it holds no prompt text, argument values or keys."""

import base64
import hmac
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import cache
from importlib.resources import files
from typing import TYPE_CHECKING, NamedTuple

from prometheus_client.parser import text_string_to_metric_families

from toolmend.printable import printable
from toolmend.proxy.services import Services
from toolmend.proxy.settings import Settings
from toolmend.proxy.telemetry.reporter import Logged
from toolmend.proxy.telemetry.status_upstream import upstream_state
from toolmend.proxy.transport.downstream import Downstream, Head
from toolmend.redact import Redactor
from toolmend.turn.knowledge import ModelNotes
from toolmend.wire.causes import NEVER_RESENT, Cause

if TYPE_CHECKING:
    from jinja2 import Template

_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'",
    "X-Content-Type-Options": "nosniff",
}
_REFUSALS = set(Cause) - NEVER_RESENT - {Cause.PARSER_FAILED, Cause.OTHER}


class _CountRow(NamedTuple):
    meaning: str
    total: int
    parts: list[tuple[str, int]]  # by the values of its labels


class _EventRow(NamedTuple):
    time: str
    event: str
    details: dict[str, object]
    remedy: str


async def serve(services: Services, client: Downstream, *, trusted: bool) -> None:
    """`trusted` says whether the client has sent the key in one of the usual ways."""
    if not (trusted or _has_password(client, services.settings.client_key or "")):
        head = Head.of(401, "text/plain; charset=utf-8")
        head.headers["WWW-Authenticate"] = 'Basic realm="toolmend"'
        return client.reply(head, b"Give the proxy's key as the password, with any user name.\n")
    head = Head.of(200, "text/html; charset=utf-8")
    head.headers.update(_HEADERS)
    return client.reply(head, _render(services, *await upstream_state(services)).encode())


def _has_password(client: Downstream, key: str) -> bool:
    """A browser can send the key in no other way. It opens this page and nothing else."""
    scheme, _, token = client.headers.get("Authorization", "").partition(" ")
    try:
        password = base64.b64decode(token).partition(b":")[2]
    except ValueError:
        return False
    return scheme.lower() == "basic" and hmac.compare_digest(password, key.encode())


def _render(services: Services, is_up: bool, state: str) -> str:
    settings, reporter, models = services.settings, services.reporter, services.knowledge
    redactor = Redactor(settings.keys)
    return _template().render(
        settings=settings,
        is_up=is_up,
        state=state,
        counts=list(_counts(reporter.metrics.render().decode())),
        events=[_event_row(logged, settings) for logged in reversed(reporter.recent)],
        models=list(reversed(models.listed())),
        facts_about=_facts_about,
        minutes_idle=lambda notes: int((models.clock() - notes.used_at) // 60),
        masked=lambda value: redactor.text(str(value)),
    )


@cache
def _template() -> "Template":
    # Most proxies never show the page, and Jinja costs memory and time to start.
    from jinja2 import Environment, StrictUndefined

    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, finalize=printable
    )
    return environment.from_string(files(__package__).joinpath("status.html").read_text("utf-8"))


def _counts(metrics: str) -> Iterator[_CountRow]:
    for family in text_string_to_metric_families(metrics):
        if family.type == "counter":
            counted = [sample for sample in family.samples if sample.value]
            parts = [(" ".join(s.labels.values()), int(s.value)) for s in counted if s.labels]
            total = int(sum(sample.value for sample in counted))
            yield _CountRow(family.documentation.removesuffix("."), total, parts)


def _event_row(logged: Logged, settings: Settings) -> _EventRow:
    details = dict(logged.fields)
    remedy = str(details.pop("option", ""))
    if logged.event == "server-error":
        remedy = _remedy_for(details.get("cause"), settings)
    time = datetime.fromtimestamp(logged.time, UTC).strftime("%Y-%m-%d %H:%M:%S")
    return _EventRow(time, logged.event, details, remedy)


def _remedy_for(cause: object, settings: Settings) -> str:
    if cause in _REFUSALS and not settings.fits:
        return "--fit refused"
    if cause == Cause.PARSER_FAILED and not settings.recovers:
        return "--retries"
    return "--upstream-key-env" if cause == Cause.AUTHENTICATION else ""


def _facts_about(notes: ModelNotes) -> Iterator[str]:
    if notes.rewrites:
        yield f"Its requests need: {', '.join(sorted(notes.rewrites))}."
    elif notes.template.findings:
        yield "Its requests need no rewrite."
    if probes := len(notes.template.sizes):
        yield f"Calibration probes sent: {probes}."
    for detour, fact in notes.detours.items():
        yield f"Calls recovered by {detour}: {fact.sightings}."
    if notes.ends_streams:
        yield "Its streams end with a finish reason."

"""The answer to the user's question: does it work on this server?"""

from collections import Counter
from collections.abc import Sequence

from toolmend.check.judging.finding import FAILED, PASS
from toolmend.check.judging.strict_json import Json
from toolmend.check.probes import AGENT_REQUESTS
from toolmend.check.results import gate_is_met

WORKS, WORKS_WITH_PROXY, FAILS, UNKNOWN = "works", "works-with-proxy", "fails", "unknown"


def reach_verdict(probes: Sequence[Json], command: str | None, *, interrupted: bool) -> Json:
    """The status, and the reason why it is not simply that it works."""
    failed = [probe for probe in probes if probe["status"] in FAILED]
    if interrupted:
        return {"status": UNKNOWN, "reason": "the run was interrupted"}
    if gate_is_met(probes):
        return {"status": WORKS, "reason": None}
    if not failed:
        return {"status": UNKNOWN, "reason": _main_reason(probes)}

    proxied = [probe["with_proxy"] for probe in probes if "with_proxy" in probe]
    uncured = [probe for probe in failed if not probe["repairable"]]
    if command and not uncured and (not proxied or gate_is_met(proxied)):
        return {"status": WORKS_WITH_PROXY, "reason": _main_reason(failed)}
    if proxied and not uncured:
        # Each direct failure was cured, and another showed behind them.
        behind = [probe for probe in proxied if probe["status"] != PASS]
        return {"status": FAILS, "reason": f"through the proxy, {_main_reason(behind)}"}
    hopeless = [probe for probe in uncured if probe["proxy_options"] is None]
    return {"status": FAILS, "reason": _main_reason(hopeless or uncured or failed)}


def _main_reason(probes: Sequence[Json]) -> str:
    """A refusal, which the client would meet first, or else the commonest fault."""
    counts = Counter(probe["code"] for probe in probes)

    def rank(probe: Json) -> tuple[bool, bool, int]:
        return probe["status"] in FAILED, probe.get("id") == AGENT_REQUESTS, counts[probe["code"]]

    return str(max(probes, key=rank)["reason"])

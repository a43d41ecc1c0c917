"""The sentences and figures that every format shares, made from results.json."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from toolmend.check.apis import DIALECTS
from toolmend.check.judging.finding import FAILED, INCONCLUSIVE, PASS
from toolmend.check.judging.strict_json import Json
from toolmend.check.judging.verdict import FAILS, UNKNOWN, WORKS, WORKS_WITH_PROXY
from toolmend.check.probes.clients import CLIENTS

SYNTHETIC = (
    "Synthetic run: the endpoint is toolmend's own fixture. It shows that the checker works, "
    "and says nothing about any model."
)
REDACTION = "Redaction is best effort. Inspect these files before sharing them."


def tally(counts: dict[str, int]) -> str:
    total = sum(counts.values())
    words = {"fail": "failed", "error": "without a usable reply"}
    others = [f"{n} {words.get(s, s)}" for s, n in reversed(counts.items()) if n and s != PASS]
    return ", ".join([f"{counts[PASS]} of {total} probe{'s' * (total != 1)} passed", *others])


def headline(results: Json) -> str:
    """Such as "Works through the proxy for Codex"."""
    if results["interrupted"]:
        return "Interrupted"
    status, client = results["verdict"]["status"], results["settings"]["client"]
    words = {
        WORKS: "Works",
        WORKS_WITH_PROXY: "Works through the proxy",
        FAILS: "Does not work",
        UNKNOWN: "Could not tell whether it works",
    }[status] + (f" for {CLIENTS[client].title}" if client else "")
    last_run = results["summary_with_proxy"] if status == WORKS_WITH_PROXY else results["summary"]
    if status in (WORKS, WORKS_WITH_PROXY) and last_run and last_run[INCONCLUSIVE]:
        return f"{words}, as far as the probes could tell"
    return words


def why(results: Json) -> str:
    """The sentence that follows the headline, or nothing."""
    verdict = results["verdict"]
    if results["interrupted"] or not verdict["reason"]:
        return ""
    opening = "Without it" if verdict["status"] == WORKS_WITH_PROXY else "Why"
    return f"{opening}: {verdict['reason']}"


def proxy_offer(results: Json) -> str:
    """What may be said of `proxy_command`: no more than was shown."""
    probes, tested = results["probes"], results["summary_with_proxy"] is not None
    cured = ", ".join(probe["id"] for probe in probes if probe["repairable"])
    if results["verdict"]["status"] == WORKS_WITH_PROXY:
        shown = "" if tested else " Recorded replies show this; --with-proxy runs it live."
        return f"Start the proxy with this command, and point your client at it.{shown}"
    if tested:
        return f"The proxy cures only {cured}:"
    if any(repairable(probe) == "maybe" for probe in probes):
        return "The proxy may help. Run again with --with-proxy to try this command:"
    return f"The proxy repairs the replies of {cured}:" if cured else "The proxy may help:"


def repairable(probe: Json) -> str:
    if probe["repairable"] is None:
        return ""
    untried = probe["proxy_options"] is not None and "with_proxy" not in probe
    return "yes" if probe["repairable"] else "maybe" if untried else "no"


def endpoint(results: Json) -> str:
    """Such as "llama.cpp, Responses"."""
    server = results["server"]
    if (kind := results["server_kind"]) and kind.lower() not in server.lower():
        server = f"{kind} {server}".strip()
    return ", ".join(filter(None, [server, DIALECTS[results["settings"]["api"]].title]))


def passed_runs(probe: Json) -> str:
    decided = probe["passed"] + probe["failed"]
    return f"passed {probe['passed']} of {decided}" if decided else f"{probe['runs']} undecided"


def rate(probe: Json) -> str:
    """Such as "passed 4 of 5 (95% CI 38%-96%)"."""
    if probe["interval"] is None:
        return passed_runs(probe)
    low, high = probe["interval"]
    undecided = probe["runs"] - probe["passed"] - probe["failed"]
    rest = f", {undecided} undecided" if undecided else ""
    return f"{passed_runs(probe)} (95% CI {low:.0%}-{high:.0%}){rest}"


def duration(seconds: float) -> str:
    return f"{seconds * 1000:.0f} ms" if seconds < 1 else f"{seconds:.1f} s"


def figures(probes: Sequence[Json]) -> str:
    """Time to first token, the longest gap and tokens used, as far as they are known."""

    def known(field: str) -> list[Any]:
        return sorted(probe[field] for probe in probes if probe[field] is not None)

    parts = []
    if first_tokens := known("first_token_s"):
        parts.append(f"first token {duration(first_tokens[len(first_tokens) // 2])}")
        parts.append(f"longest gap {duration(known('longest_gap_s')[-1])}")
    if known("prompt_tokens") or known("completion_tokens"):
        used = sum(known("prompt_tokens")), sum(known("completion_tokens"))
        parts.append(f"{used[0]:,} tokens in and {used[1]:,} out")
    return ", ".join(parts)


@dataclass
class SharedCause:
    """Probes that fall short for one cause."""

    ids: list[str]
    advice: str
    through_proxy: bool = False


def causes(results: Json) -> list[SharedCause]:
    """Failures first. Of the proxied run, only what the direct one does not show."""
    groups: dict[str, SharedCause] = {}
    direct = [(probe["id"], probe, False) for probe in results["probes"]]
    proxied = [(p["id"], p["with_proxy"], True) for p in results["probes"] if _fails_anew(p)]
    for name, outcome, through in sorted(
        direct + proxied, key=lambda e: e[1]["status"] not in FAILED
    ):
        if advice := outcome["advice"]:
            group = groups.setdefault(advice, SharedCause([], advice, through))
            if name not in group.ids:
                group.ids.append(name)
    return list(groups.values())


def names(cause: SharedCause, results: Json) -> str:
    everyone = len(cause.ids) == len(results["probes"]) > 1
    listed = "all probes" if everyone else ", ".join(cause.ids)
    return f"{listed}, through the proxy" if cause.through_proxy else listed


def _fails_anew(probe: Json) -> bool:
    after = probe.get("with_proxy")
    return bool(after and after["status"] in FAILED and after["code"] != probe["code"])


def warnings(results: Json) -> dict[str, list[str]]:
    """Each warning once, with the probes that gave it."""
    groups: dict[str, list[str]] = {}
    for probe in results["probes"]:
        for text in probe["warnings"]:
            groups.setdefault(text, []).append(probe["id"])
    direct = set(groups)
    for probe in results["probes"]:
        for text in probe.get("with_proxy", probe)["warnings"]:
            if text not in direct:
                groups.setdefault(f"through the proxy, {text}", []).append(probe["id"])
    return groups


def reasons(results: Json) -> dict[str, str]:
    """Each probe's reason by its id. A cause that several share is spelt out only for the first."""
    shown: dict[str, str] = {}
    first_with: dict[object, str] = {}
    for probe in results["probes"]:
        # These reasons differ only in the fresh values and counts that they quote.
        alike = probe["code"] in ("leak", "swallowed") and not probe["passed"]
        cause = (probe["code"], probe["family"]) if alike else probe["reason"]
        earlier = first_with.setdefault(cause, probe["id"])
        reason = probe["reason"] if earlier == probe["id"] else f"as for {earlier}"
        parts = [reason] if probe["code"] else []
        if _fails_anew(probe):
            parts.append(f"with the proxy: {probe['with_proxy']['reason']}")
        shown[probe["id"]] = "; ".join(parts)
    return shown


def outcome_table(results: Json) -> list[dict[str, str]]:
    """One row for each probe, keyed by heading, without the columns that would be empty."""
    rows = []
    repeated, reason_of = results["settings"]["repeat"] > 1, reasons(results)
    for probe in results["probes"]:
        after = probe.get("with_proxy")
        proxied = after["status"] if after else ""
        if after and repeated:
            proxied += f" ({passed_runs(after)})"
        rows.append(
            {
                "Probe": probe["id"],
                "Result": probe["status"],
                "Runs": rate(probe) if repeated else "",
                "With proxy": proxied,
                "Blame": probe["blame"] or "",
                "Repairable": repairable(probe),
                "Reason": reason_of[probe["id"]],
            }
        )
    used = {heading for row in rows for heading, cell in row.items() if cell}
    return [{heading: cell for heading, cell in row.items() if heading in used} for row in rows]

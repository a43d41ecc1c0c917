"""The sentences and figures that every format shares, made from results.json."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any

from toolmend.check.finding import ERROR, FAILED, PASS

Json = dict[str, Any]

SYNTHETIC = (
    "Synthetic run: the endpoint is toolmend's own fixture. It shows that the checker works, "
    "and says nothing about any model."
)
REDACTION = "Redaction is best effort. Inspect these files before sharing them."

_BEYOND_ASCII = re.compile(r"[^ -~]")
# Control and format characters (which can reorder text), line breaks, and what no encoding takes.
_UNPRINTABLE = ("Cc", "Cf", "Zl", "Zp", "Cs")


def printable(text: object, keep: str = "") -> str:
    """The text with each control character, other than those in `keep`, spelt as an escape."""

    def spell(match: re.Match[str]) -> str:
        char = match.group()
        unsafe = unicodedata.category(char) in _UNPRINTABLE or char in "\ufffe\uffff"
        return char.encode("unicode_escape").decode() if unsafe and char not in keep else char

    return _BEYOND_ASCII.sub(spell, str(text))


def tally(counts: dict[str, int]) -> str:
    total = sum(counts.values())
    words = {"fail": "failed", "error": "without a usable reply"}
    others = [f"{n} {words.get(s, s)}" for s, n in reversed(counts.items()) if n and s != PASS]
    return ", ".join([f"{counts[PASS]} of {total} probe{'s' * (total != 1)} passed", *others])


def verdict(results: Json) -> str:
    if results["interrupted"]:
        return "Interrupted"
    return "Passed" if results["ok"] else "Failed"


def rate(probe: Json) -> str:
    """Such as "4 of 5 (95% CI 38%-96%)"."""
    if probe["interval"] is None:
        return f"0 of {probe['runs']}"
    low, high = probe["interval"]
    decided = probe["passed"] + probe["failed"]
    undecided = f", {probe['runs'] - decided} undecided" if decided < probe["runs"] else ""
    return f"{probe['passed']} of {decided} (95% CI {low:.0%}-{high:.0%}){undecided}"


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


def grouped(results: Json, field: str) -> dict[str, list[str]]:
    """Each piece of `advice` or each of the `warnings`, once, with the probes that it is for."""
    groups: dict[str, list[str]] = {}
    for probe in results["probes"]:
        value = probe[field]
        for text in value if isinstance(value, list) else filter(None, [value]):
            groups.setdefault(text, []).append(probe["id"])
    return groups


def outcome_table(results: Json) -> list[dict[str, str]]:
    """One row for each probe, keyed by heading, without the columns that would be empty."""
    rows = []
    first_with: dict[str, str] = {}
    for probe in results["probes"]:
        repeated = results["settings"]["repeat"] > 1
        after = probe.get("with_proxy")
        reason = probe["reason"] if probe["code"] else ""
        earlier = first_with.setdefault(reason, probe["id"])
        # A server that is down or locked is explained once. Other reasons stay with their probe.
        if probe["status"] == ERROR and earlier != probe["id"]:
            reason = f"as for {earlier}"
        if after and after["status"] in FAILED and after["code"] != probe["code"]:
            reason += f"{'; ' if reason else ''}with the proxy: {after['reason']}"
        proxied = after["status"] if after else ""
        if after and repeated:
            proxied += f" {after['passed']}/{after['runs']}"
        rows.append(
            {
                "Probe": probe["id"],
                "Result": probe["status"],
                "Passed": rate(probe) if repeated else "",
                "With proxy": proxied,
                "Blame": probe["blame"] or "",
                "Repairable": {True: "yes", False: "no", None: ""}[probe["repairable"]],
                "Reason": reason,
            }
        )
    used = {heading for row in rows for heading, cell in row.items() if cell}
    return [{heading: cell for heading, cell in row.items() if heading in used} for row in rows]

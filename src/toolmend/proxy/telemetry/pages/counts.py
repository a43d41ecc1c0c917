"""The metrics' counters in plain words, and what is known of each model."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from prometheus_client.parser import text_string_to_metric_families

from toolmend.proxy.telemetry.metrics import Metrics
from toolmend.proxy.telemetry.pages import vocabulary as words
from toolmend.proxy.telemetry.pages.vocabulary import Words, counted, say
from toolmend.turn.knowledge import ModelNotes


class _Meaning(NamedTuple):
    text: str
    label: str = ""  # the one by whose values the total is split
    words: Words | None = None  # for those values; a value without any is not counted


class CountRow(NamedTuple):
    meaning: str
    total: int
    parts: list[tuple[str, int]]


_OUTCOMES = {"recovered": "a usable reply came", "failed": "none came"}
_MEANINGS = {
    "requests": _Meaning("Requests from clients", "api", words.API_TITLES),
    "resends": _Meaning("Requests sent again", "reason", words.REASONS),
    "server_errors": _Meaning("Errors from the server", "cause", words.CAUSES),
    "fits": _Meaning("Rewrites that the server took", "rewrite", words.REWRITES),
    "repairs": _Meaning("Replies whose calls were repaired"),
    "near_misses": _Meaning("Texts like a call that were left as text", "rule", words.RULES),
    "failed_attempts": _Meaning("Replies of no use", "cause", words.FAILURES),
    "recoveries": _Meaning("Turns that asked again after such a reply", "outcome", _OUTCOMES),
    "upstream_errors": _Meaning("Failed connections", "kind", words.CONNECTION_FAILURES),
    "unread": _Meaning("Requests and replies that passed unread", "cause", words.UNREAD),
    "faults": _Meaning("Faults in the proxy"),
    "dropped_log_lines": _Meaning("Log lines lost, as nothing read them in time"),
}


def count_rows(metrics: Metrics) -> Iterator[CountRow]:
    families = text_string_to_metric_families(metrics.render().decode())
    samples = {family.name: family.samples for family in families if family.type == "counter"}
    for name, (text, label, known) in _MEANINGS.items():
        totals: Counter[str] = Counter()
        for sample in samples[f"toolmend_{name}"]:
            if known is None:
                totals[""] += int(sample.value)
            elif part := known.get(sample.labels[label]):
                totals[part] += int(sample.value)
        parts = [(part, total) for part, total in totals.most_common() if part and total]
        yield CountRow(text, totals.total(), parts)


def facts_about(notes: ModelNotes) -> Iterator[str]:
    if notes.rewrites:
        done = "; ".join(say(words.REWRITES, name) for name in sorted(notes.rewrites))
        yield f"To get a request through, the proxy {done}."
    elif notes.template.findings:
        yield "Its requests need no rewrite."
    if probes := len(notes.template.sizes):
        yield f"Calibration has taken {counted(probes, 'small request')}."
    for detour, fact in notes.detours.items():
        yield f"{counted(fact.sightings, 'lost call')} came after {say(words.DETOURS, detour)}."

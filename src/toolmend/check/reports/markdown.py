"""A summary to paste into a bug report."""

import json
import re
from collections.abc import Iterable, Sequence

from toolmend.check.judging.strict_json import Json
from toolmend.check.reports import wording
from toolmend.printable import printable

_ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;", "|": "&#124;", "`": "&#96;"}
# Besides Markdown's own syntax: what GitHub would turn into a link or a formula.
_SYNTAX = re.compile(r"[&<>|`\\*\[\]~$!]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.", re.I)
_MENTION = re.compile(r"@(?=\w)|#(?=\d)")


def escape(text: object) -> str:
    """One line that renders as the text itself, in a table cell too."""
    line = _MENTION.sub("\\g<0>\0", printable(text))
    line = _SYNTAX.sub(lambda match: _ENTITIES.get(match[0], "\\" + match[0]), line)
    # Only a zero-width space keeps @name from notifying someone.
    return line.replace("\0", "&#8203;")


def table(header: Sequence[str], rows: Iterable[Iterable[str]]) -> str:
    lines = [map(escape, header), ["---"] * len(header), *(map(escape, row) for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def render_markdown(results: Json) -> str:
    settings = results["settings"]
    blocks = [f"### toolmend check: {wording.headline(results)}"]
    if why := wording.why(results):
        blocks.append(escape(why))
    if results["proxy_command"]:
        command = printable(results["proxy_command"])
        blocks += [escape(wording.proxy_offer(results)), f"    {command}"]
    if results["synthetic"]:
        blocks.append(f"**{wording.SYNTHETIC}**")
    facts = {
        "Direct" if results["summary_with_proxy"] else "Result": wording.tally(results["summary"]),
        "With the proxy": results["summary_with_proxy"]
        and wording.tally(results["summary_with_proxy"]),
        "Model": results["model"],
        "Server": wording.endpoint(results),
        "Endpoint": results["base_url"],
        "Run": f"{results['started']}, toolmend {results['toolmend_version']}, "
        f"--force {settings['force']} --repeat {settings['repeat']}",
        "Extra body": settings["extra_body"] and json.dumps(settings["extra_body"]),
        "Measured": wording.figures(results["probes"]),
    }
    blocks.append("\n".join(f"- {name}: {escape(text)}" for name, text in facts.items() if text))
    lists = {
        "What to do": [(wording.names(c, results), c.advice) for c in wording.causes(results)],
        "Warnings": [(", ".join(ids), text) for text, ids in wording.warnings(results).items()],
    }
    for title, items in lists.items():
        if items:
            blocks += [f"**{title}**", "\n".join(f"- {ids}: {escape(text)}" for ids, text in items)]
    if rows := wording.outcome_table(results):
        blocks.append(table(list(rows[0]), (row.values() for row in rows)))
    return "\n\n".join([*blocks, wording.REDACTION]) + "\n"

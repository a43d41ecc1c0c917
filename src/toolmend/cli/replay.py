"""`toolmend replay`."""

import re
import sys
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from toolmend.cli.errors import BadUsage
from toolmend.cli.repair_options import repair_options, take_options
from toolmend.printable import printable

if TYPE_CHECKING:
    from toolmend.cases import Replayed
    from toolmend.repair.options import Options

STDIN = "-"
_BARE_CR = re.compile(r"\r(?!\n)")
_PADDED_TAG = re.compile(r">[ \t]+\r?$", re.MULTILINE)


@click.command("replay", short_help="Run cases, captures, traces or a pasted leak again.")
@click.argument("files", nargs=-1, metavar="FILE...")
@click.option(
    "--tools",
    "tool_file",
    metavar="FILE",
    help="Tool definitions or a saved request, for input that is a reply's plain text.",
)
@repair_options
def command(files: tuple[str, ...], tool_file: str | None, **values: Any) -> None:
    """Show what the proxy would do, offline.

    A FILE holds cases or captures, one JSON object a line, or is a trace, or a folder of them.
    With --tools it may be the plain text of one reply. `-`, or no FILE, is standard input.
    """
    from toolmend import cases
    from toolmend.traces.file import BadTrace, is_trace

    options = take_options(values)
    if not files and tool_file is None and sys.stdin.isatty():
        raise BadUsage("give a FILE of cases, or --tools FILE and paste a reply")
    tools = _read_tools(tool_file) if tool_file else None
    counts: Counter[str] = Counter()
    for name in _expand(files or (STDIN,)):
        text = _read(name)
        if not is_trace(text):
            needs_tools = not options.repair_undeclared
            found, complaints = _read_cases(name, text, tools, needs_tools=needs_tools)
        else:
            found, complaints = [], []
            try:
                counts.update(_show_trace(text, options))
            except BadTrace as error:
                complaints = [str(error)]
        for complaint in complaints:
            click.echo(_printable(f"Error: {_label(name)}: {complaint}"), err=True)
            counts["unreadable"] += 1
        for case in found:
            outcome = None if case.get("noted") else cases.replay(case, options)
            counts.update(_show(case, outcome))
    if counts.total() > 1:
        click.echo(", ".join(f"{count} {kind}" for kind, count in counts.items()))
    sys.exit(2 if counts["unreadable"] else 1 if counts["not as expected"] else 0)


def _expand(files: tuple[str, ...]) -> list[str]:
    from toolmend.traces.file import NAME_PATTERN

    names: list[str] = []
    for name in files:
        if name == STDIN or not Path(name).is_dir():
            names.append(name)
        elif inside := [*Path(name).glob("*.jsonl"), *Path(name).glob(NAME_PATTERN)]:
            names += sorted(map(str, inside))
        else:
            raise BadUsage(_printable(f"{name}: the folder has no .jsonl files or traces"))
    return names


def _label(name: str) -> str:
    return "standard input" if name == STDIN else name


def _read(name: str) -> str:
    from toolmend.cases import BadCase, decode_text

    try:
        return decode_text(sys.stdin.buffer.read() if name == STDIN else Path(name).read_bytes())
    except OSError as error:
        raise BadUsage(_printable(f"cannot read {_label(name)}: {error.strerror}")) from error
    except BadCase as error:
        raise BadUsage(_printable(f"{_label(name)}: {error}")) from error


def _read_tools(name: str) -> list[dict[str, Any]]:
    from toolmend.check.inputs.toolfile import read_tools

    try:
        return read_tools(_read(name).encode()).tools
    except ValueError as error:
        raise BadUsage(_printable(f"{name}: {error}")) from error


def _read_cases(
    name: str, text: str, tools: list[dict[str, Any]] | None, *, needs_tools: bool
) -> tuple[list[dict[str, Any]], list[str]]:
    from toolmend.cases import looks_like_cases, read_cases

    if not text.strip():
        return [], ["it is empty"]
    found, complaints = read_cases(text)
    if looks_like_cases(text) or name.endswith(".jsonl") or (found and not (tools and complaints)):
        return [{"tools": tools} | case for case in found], complaints
    if tools is None and needs_tools:
        return [], [f"{complaints[0] if complaints else 'no cases'}; plain text needs --tools FILE"]
    return [{"id": _label(name), "tools": tools, "upstream": {"content": _pasted(name, text)}}], []


def _pasted(name: str, text: str) -> str:
    """Undo what a terminal does to a leak where that is certain, and warn of it in any case."""

    def warn(cause: str) -> None:
        click.echo(_printable(f"Warning: {_label(name)}: {cause}"), err=True)

    if "\n" not in text.rstrip() and "\r" in text.rstrip():
        warn("its lines end in bare carriage returns, which were read as line feeds")
        text = _BARE_CR.sub("\n", text)
    elif _BARE_CR.search(text.rstrip()):
        warn("it holds bare carriage returns, which were kept, in values too")
    lines = text.rstrip("\r\n").replace("\r\n", "\n").split("\n")
    width = max(map(len, lines))
    unpadded = [line for line in lines[:-1] if not line.endswith((" ", "\t"))]
    if len(unpadded) < len(lines) - 1 and all(len(line) == width for line in unpadded):
        warn("its lines are padded with trailing spaces, which were removed, a value's own too")
        return "\n".join(line.rstrip(" \t") for line in lines)
    if _PADDED_TAG.search(text.rstrip()):
        warn("some lines are padded with trailing spaces, which were kept, in values too")
    return text


def _show_trace(text: str, options: "Options") -> list[str]:
    """Print each attempt, and return what to count them as. Raises BadTrace."""
    from toolmend.traces.file import read_trace
    from toolmend.traces.replaying import replay_trace

    trace, kinds = read_trace(text), []
    if not trace.attempts:
        click.echo(_printable(f"{trace.id}: the turn ended before any attempt"))
    for number, (outcome, trouble) in enumerate(replay_trace(trace, options), 1):
        title = f"{trace.id} attempt {number}"
        kinds += _show({"id": title}, outcome) if outcome else ["without a reply"]
        if trouble:
            click.echo(_printable(f"  {trouble}" if outcome else f"{title}: {trouble}"))
    return kinds


def _show(case: dict[str, Any], outcome: "Replayed | None") -> list[str]:
    """Print one case, and return what to count it as."""
    from toolmend.repair.reading.literals import dump_json

    if outcome is None:
        noted = f"noted as {case['noted']}, not replayed (a capture leaves out what decided it)"
        click.echo(_printable(f"{case['id']}: {noted}"))
        return ["noted"]
    verdict = outcome.verdict
    kinds = ["repaired" if verdict.repaired else "left alone"]
    if verdict.repaired:
        summary = f"repaired ({', '.join([verdict.family or '', *verdict.mends])})"
    elif verdict.rule:
        summary = f"left alone: {verdict.rule}" + (f" ({verdict.family})" if verdict.family else "")
        summary += f"; see {verdict.option}" if verdict.option else ""
    else:
        summary = "left alone: nothing to repair"
    lines = [f"{case['id']}: {summary}"]
    if verdict.repaired:
        lines += [f"  {call['name']} {dump_json(call['arguments'])}" for call in outcome.calls]
    if case.get("expect") and not outcome.meets(case["expect"]):
        lines.append(f"  FAIL: expected {dump_json(case['expect'])}")
        kinds.append("not as expected")
    click.echo("\n".join(map(_printable, lines)))
    return kinds


def _printable(text: str) -> str:
    """A model's control characters must not reach the terminal, nor those that it cannot show."""
    encoding = sys.stdout.encoding or "utf-8"
    return printable(text).encode(encoding, "backslashreplace").decode(encoding)

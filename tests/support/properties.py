"""What must hold for every family whatever a reply holds. Each check draws from a `Random`."""

import re
from functools import cache
from pathlib import Path

from tests.support.render import RENDER
from tests.support.samples import canonical, cut, tool
from tests.support.text import calls_in, read_in_pieces, request_for
from toolmend import Options

ROOT = Path(__file__).parents[2]
WORD_LIST = {"type": "array", "items": {"type": "string"}}
REQUEST = request_for(
    [
        tool(
            "stow",
            ["hold", "cargo"],
            hold="string",
            cargo="string",
            tonnes="integer",
            marks=WORD_LIST,
        ),
        tool("hail", ["call_sign"], call_sign="string"),
        tool("muster"),
    ]
)
MODES = (Options(), Options(repair_anywhere=True))
MARKER = re.compile(r"""(?:\]<\]minimax\[>\[)?<[^<>]*>|\[[A-Z_]+\]|```|>>>|\bto=|\bcall:""")
PUNCTUATION = [*"\\{}[]()\"'`<>,:=\n\n\n \t\r", "\\n", "\\1", "```", "~~~", '"""', "\n\n", "${X}"]
WORDS = ["a", "rm -rf data", "7", "null", "é📚", "<think>", "</think>", "</b>", "<b>", "<|im_end|>"]
LEADS = [
    *("So.", "I`ll go on.", "a ` b", "``", "`a`", "> ", "> Said", "- ", "1. ", "# ", "    ", "\t"),
    *("```", "```json", "~~~", "<pre>", "<b>", "</b>", "<!--", "<think>", "</think>", "{", '"'),
    *(" ", " ", "\n", "\n", "\n", "\n\n", "\n\n"),
]
# Values that end a quotation which the lead opened, or open one.
IN_QUOTATION = ["a", "a\n\nb", "`", "a `b` c", "\n```\n", "\n~~~\n", "</pre>", "\n</think>\n"]


@cache
def scraps():
    """For each family, its markers and a whole block. They name no declared tool or key."""
    texts = {family: render([("f", {"k": "v"})]) for family, render in RENDER.items()}
    return {family: [*MARKER.findall(text), text] for family, text in texts.items()}


@cache
def own_files():
    paths = [*ROOT.glob("src/toolmend/repair/**/*.py"), *ROOT.glob("docs/*.md")]
    paths += [*ROOT.glob("tests/repair/*.py"), ROOT / "tests/support/render.py"]
    return [text for path in sorted(paths) if (text := path.read_text("utf-8"))]


def hostile_value(rng, family):
    pieces = []
    for _ in range(rng.randint(1, 6)):
        kind = rng.random()
        if kind < 0.4:
            piece = rng.choice(scraps()[family])
            pieces.append(rng.choice(["{}", "{}", "\n{}", "{}\n", "\n{}\n"]).format(piece))
        elif kind < 0.5:
            pieces.append(rng.choice(scraps()[rng.choice(list(RENDER))]))
        elif kind < 0.9:
            pieces.append(rng.choice(PUNCTUATION + WORDS))
        else:
            text = rng.choice(own_files())
            start = rng.randrange(len(text))
            pieces.append(text[start : start + rng.randint(1, 600)])
    return "".join(pieces)


def some_calls(rng, value, fewest=1):
    def call():
        stow = {"hold": value(), "cargo": value()} | rng.choice(
            [{}, {"tonnes": 3}, {"marks": [value(), value()]}]
        )
        return rng.choice([("stow", stow), ("hail", {"call_sign": value()}), ("muster", {})])

    return [call() for _ in range(rng.randint(fewest, 3))]


def repaired(rng, text):
    """The calls, in either mode. The text is read whole and in pieces, to the same result."""
    options, seed = rng.choice(MODES), rng.random()
    whole, torn = (
        (calls_in(verdict), verdict.rule, kept)
        for pieces in ([text], cut(text, 0, seed))
        for verdict, kept in [read_in_pieces(pieces, REQUEST, options)]
    )
    assert whole == torn, (options, text)
    return whole[0]


def exact_reading_wins(rng, family):
    """What a template wrote gives calls that it would write the same way, or none."""
    render = RENDER[family]
    text = render(some_calls(rng, lambda: hostile_value(rng, family)))
    calls = repaired(rng, text)
    is_doubled_closer = render(calls) == re.sub(r"(\n</[\w:]*parameter>)\1", r"\1", text)
    assert not calls or render(calls) == text or is_doubled_closer, (text, calls)
    return bool(calls)


def one_damaged_marker_changes_no_call(rng, family):
    render = RENDER[family]
    original = some_calls(rng, lambda: rng.choice(["Oban", "two words", "a\n  b\n", "x > 1"]))
    text = rng.choice(["", "So.\n"]) + render(original)
    markers = list(MARKER.finditer(text))
    if not markers:
        return False
    marker = rng.choice(markers)
    middle = rng.randrange(1, len(marker[0]))
    damage = rng.choice(["", marker[0] * 2, marker[0][:middle], marker[0][middle:]])
    damaged = text[: marker.start()] + damage + text[marker.end() :]
    calls = repaired(rng, damaged)
    is_exact = damaged.removeprefix("So.\n") == render(calls)
    if "muster" in marker[0]:  # its name may be gone, and its closer reads as a surplus one
        calls, original = ([call for call in some if call[1]] for some in (calls, original))
    assert not calls or canonical(calls) == canonical(original) or is_exact, (damaged, calls)
    return bool(calls)


def no_lead_splits_a_run(rng, family):
    original = some_calls(rng, lambda: rng.choice(IN_QUOTATION), fewest=2)
    run = RENDER[family](original)
    if rng.random() < 0.3:
        run = rng.choice(["\n", "\n\n"]).join(RENDER[family]([call]) for call in original)
    text = "".join(rng.choices(LEADS, k=rng.randint(1, 5))) + run
    calls = repaired(rng, text)
    assert not calls or canonical(calls) == canonical(original), (text, calls)
    return bool(calls)


PROPERTIES = {
    "exact": exact_reading_wins,
    "damage": one_damaged_marker_changes_no_call,
    "leads": no_lead_splits_a_run,
}

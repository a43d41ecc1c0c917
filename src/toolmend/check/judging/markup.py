"""Notices call markup in text. Kept apart from the repair engine, so as not to share its gaps."""

import re
from collections.abc import Iterable

# The first that matches gives the likely family, where the repair engine names none.
_MARKERS: tuple[tuple[str | None, str], ...] = (
    ("minimax-m3", r"\]<\]minimax\[>\["),
    ("seed-oss", r"<seed:tool_call>"),
    ("function-json", r"<function=[^<>]{1,100}>\s{0,9}\{"),
    ("xml-function", r"<function=|<parameter="),
    ("dsml", r"[｜|]DSML[｜|]"),
    ("gcml", r"[｜|]GCML[｜|]"),
    ("minimax", r"<minimax:tool_call>"),
    ("glm", r"<arg_key>"),
    ("hermes", r"<tool_call>\s{0,9}[{\[]"),
    ("mistral", r"\[TOOL_CALLS\b|\[ARGS\]"),
    ("deepseek", r"<｜tool▁"),
    ("kimi", r"<\|tool_calls?_(?:section_|argument_)?begin\|>"),
    ("harmony", r"\bto=functions\."),
    ("gemma", r"<\|tool_call>|<tool_call\|>"),
    ("lm-studio", r"\[(?:END_)?TOOL_REQUEST\]"),
    ("llama", r"<\|python_tag\|>"),
    (None, r"(?i:<[^<>\s]{0,24}(?:tool[_:-]?call|function[_-]?call|tool_request)[^<>\s]{0,24}>)"),
    (None, r"<[^<>\s]{0,16} ?(?:invoke|function|parameter) name=|</function>"),
    (None, r"<tool_call[ \r]?\n|<tools>\s{0,9}\{"),
    (None, r"<\|(?:START_ACTION|action_start|tools_prefix|python_start|content_invoke_\w+)\|>"),
    (None, r"<\|open\|>\s?(?:tools|call)|\bto=[\w.-]{1,64}<\||\bfunctools\["),
)
_THINK_TAG = re.compile(r"</?(?:\w+[:|])?think(?:ing)?>|\[/?THINK\]|<\|channel\|?>|<channel\|>")


def find_markup(text: str, tools: Iterable[str] = ()) -> tuple[str | None, int] | None:
    """The likely family and the offset of the markup, or None for plain text.

    With `tools`, calls to them that have no marker, such as bare JSON, count as well.
    """
    patterns = list(_MARKERS)
    if names := "|".join(map(re.escape, tools)):
        patterns += [
            ("bare-json", rf"""["'](?:tool_)?name["']\s*:\s*["'](?:functions\.)?(?:{names})["']"""),
            ("pythonic", rf"(?m:^\[?(?:{names})\((?:\w+=|\)))"),
            (None, rf"(?m:(?:^|>>>|call:)(?:{names})\s?\{{)"),
        ]
    found = [(family, m.start()) for family, p in patterns if (m := re.search(p, text))]
    return (found[0][0], min(start for _, start in found)) if found else None


def find_think_tag(text: str) -> str | None:
    match = _THINK_TAG.search(text)
    return match.group() if match else None

r"""The notation that the family table is written in, compiled for text that is still arriving.

    text        itself; `\` escapes `(`, `)`, `,` and a space
    a space     any whitespace, or none
    (a,b)       a or b; `(a,)` is an optional a
    {name}      a placeholder from the table below
    {@here}     an empty group called `here`

Every pattern has a bounded length, so a partial match never holds or rescans much.
"""

import re
from functools import cache, cached_property

_NAME = (r"\w", r"[\w.:/-]{0,127}+")
# Placeholder: (the group that captures it, its atoms).
_PLACEHOLDERS: dict[str, tuple[str | None, tuple[str, ...]]] = {
    "name": ("name", _NAME),
    "plain_name": ("name", (r"\w", r"[\w.-]{0,127}+")),
    "identifier": (None, (r"[^\W\d]", r"[\w.-]{0,127}+")),
    "key": ("key", (r'[^<>"\n]{1,256}+',)),
    "plain_key": ("key", (r"[\w.-]{1,128}+",)),
    "type": ("type", (r'[^<>"\n]{1,64}+',)),
    "number": ("number", (r"[0-9]{1,9}+",)),
    "word": (None, (r"[\w.:-]{1,64}+",)),
    "tag": (None, (r"[^<>\s]", r"[^<>\n]{0,63}+")),
    "attributes": (None, (r"[\s=]", r"[^<>]{0,256}+")),
    "blanks": (None, (r"[ \t\r]{0,16}+",)),
    "char": (None, (r"\S",)),
    "quote": (None, (r"[\"']",)),
    "q": (None, (r"[\"']{0,1}+",)),
    "line_end": (None, (r"(?=[\r\n])",)),
    "end": (None, (r"\Z",)),
    "bar": (None, (r"[｜|]{1,2}+",)),
}
_SPACE = r"\s{0,256}+"
_TOKEN = re.compile(r"\{@?[a-z_]+\}|\\.|.", re.DOTALL)
_GROUPING = {"(": "(?:", ",": "|", ")": ")"}


class Pattern:
    """A notation's regular expressions, each compiled at its first use.

    In the open-ended ones every atom may also match the end of the text. So a match that stops
    short of the end is the one that any continuation would give, and a match that reaches the end
    means that it is too early to say.
    """

    def __init__(self, notation: str, *, capture: bool = True) -> None:
        self.notation = notation
        self._capture = capture

    @cached_property
    def exact(self) -> re.Pattern[str]:
        return self._compile(open_ended=False, searching=False)

    @cached_property
    def open_match(self) -> re.Pattern[str]:
        return self._compile(open_ended=True, searching=False)

    @cached_property
    def open_search(self) -> re.Pattern[str]:
        """Needs a real first character, which lets `re` skip ahead quickly."""
        return self._compile(open_ended=True, searching=True)

    def _compile(self, *, open_ended: bool, searching: bool) -> re.Pattern[str]:
        parts: list[str] = []
        leading, leading_at_group = searching, [searching]
        for token in _TOKEN.findall(self.notation):
            if token in _GROUPING:
                parts.append(_GROUPING[token])
                if token == "(":
                    leading_at_group.append(leading)
                leading = leading_at_group[-1] and token != ")"
                if token == ")":
                    leading_at_group.pop()
            elif token.startswith("{@"):
                parts.append(f"(?P<{token[2:-1]}>)")
            else:
                group, atoms = _atoms(token)
                if open_ended and not leading:
                    atoms = tuple(map(_or_end, atoms))
                source = "".join(atoms)
                parts.append(f"(?P<{group}>{source})" if group and self._capture else source)
                leading = False
        return re.compile("".join(parts))


@cache
def pattern(notation: str) -> Pattern:
    """The shared pattern for a notation, so that families with the same tags compile them once."""
    return Pattern(notation)


@cache
def uncaptured(notation: str) -> Pattern:
    """`pattern`, for a notation that has a placeholder more than once."""
    return Pattern(notation, capture=False)


def literal_prefixes(notation: str) -> set[str]:
    """The fixed texts that a match can begin with. An empty one means that it has none."""
    tokens = [token for token in _TOKEN.findall(notation) if not token.startswith("{@")]
    return {prefix for prefix, _ in _expand(tokens[::-1])}


def _or_end(atom: str) -> str:
    return atom if re.fullmatch(atom, "") else rf"(?:{atom}|\Z)"


def _atoms(token: str) -> tuple[str | None, tuple[str, ...]]:
    if token == " ":
        return None, (_SPACE,)
    if len(token) > 2:
        return _PLACEHOLDERS[token[1:-1]]
    return None, (re.escape(token[-1]),)


def _expand(tokens: list[str]) -> set[tuple[str, bool]]:
    """Pop one group off the reversed `tokens`: each prefix, and whether it can still grow."""
    finished: set[tuple[str, bool]] = set()
    current = {("", True)}
    while tokens and (token := tokens.pop()) != ")":
        if token == ",":
            finished |= current
            current = {("", True)}
            continue
        if token == "(":
            endings = _expand(tokens)
        elif token == " " or len(token) > 2:
            endings = {("", False)}
        else:
            endings = {(token[-1], True)}
        current = {
            (prefix + ending, still) if growing else (prefix, False)
            for prefix, growing in current
            for ending, still in endings
        }
    return finished | current

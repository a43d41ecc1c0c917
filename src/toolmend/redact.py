"""Masks secrets in reports and captures. Best effort: it cannot know every secret's shape.

Every rule finds spans of the text, and only spans are replaced, so the syntax around a secret
survives. Each scan moves forward only, and patterns repeat without bound only where they then
match, which keeps the time linear on hostile text.
"""

import re
from collections.abc import Generator, Iterable, Iterator
from typing import Any, NamedTuple

MASK = "[redacted]"

# A shorter secret ("x", "EMPTY") is masked only as a whole word, or no text would be left.
_SHORTEST_SECRET_INSIDE_WORDS = 6

# A name counts when it ends with one of these: `client_secret` does, `max_tokens` does not.
_CREDENTIAL = (
    r"(?:pass(?:word|wd|phrase)|secret|token|credentials?|authorization|cookie"
    r"|(?:api|access|secret|private|auth|signing)[-_ ]?key)"
)
# Each credential name holds one of these. Looking for them first is far quicker than the patterns.
_CREDENTIAL_STEMS = ("pass", "secret", "token", "credential", "authorization", "cookie", "key")
_CREDENTIAL_NAME = re.compile(rf"{_CREDENTIAL}\Z", re.I)
_FIELD = re.compile(
    rf"(?P<name>{_CREDENTIAL})(?P<quote>\\{{0,7}}[\"'])?[ \t]{{0,40}}[:=](?!=)\s{{0,40}}", re.I
)
_TAG = re.compile(
    rf"""(?:
        <[^<>]{{0,40}}?param(?:eter)?(?:=|\ name=)[^<>\s]{{0,60}}?{_CREDENTIAL}
            (?![\w-])(?:[^<>]{{0,60}}>|["']?(?=\r?\n|\\n))
      | {_CREDENTIAL}</[^<>]{{0,20}}_key[^<>]{{0,20}}>(?:\s|\\n){{0,20}}
            (?:<[^<>]{{0,20}}_type>\w{{1,20}}<[^<>]{{1,30}}>\s{{0,20}})?
            <[^<>]{{0,20}}_value[^<>]{{0,20}}>
      | {_CREDENTIAL}"\ type="\w{{1,10}}"<\|sep\|>
      | <[\w.:-]{{0,40}}?{_CREDENTIAL}>
    )(?:\r?\n|\\n)?(?:<!\[CDATA\[)?""",
    re.I | re.X,
)
_TAG_VALUE_END = re.compile(
    r"(?:\r?\n|\\n)?(?:\]\]>|\]<\]minimax\[>\[)?(?:<\\?/|<\|close\||<parameter[= ]|<?\Z)"
)
_OPENING_QUOTE = re.compile(r"""<\|"\|>|<escape>|\\{0,7}["']""")
# An object that starts with one of these keys is the field's schema, not its value.
_SCHEMA_KEY = (
    r"(?:type|description|title|\$ref|anyOf|oneOf|enum|format|default|m..Length|pattern)\b"
)
_CONTAINER_START = re.compile(
    rf"""(?:[\[{{](?:\s|\\n){{0,40}}){{1,4}}\\{{0,7}}["'](?!{_SCHEMA_KEY})"""
)
_BRACKET_OR_QUOTE = re.compile(r"""[\[\]{}]|\\{0,7}["']""")
_BARE_VALUE = re.compile(r"""[^\s"'\\,;&<>(){}\[\]]+""")
_HEADER_VALUE = re.compile(r"""[^\r\n"'\\<>{}\[\]]+""")
_NOT_SECRETS = frozenset({"null", "true", "false", "None", "True", "False"})

# An escaped newline ends with a letter, yet a word starts after it.
_WORD_START = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt]))"
_TOKENS = re.compile(
    rf"""{_WORD_START}(?:
        (?i:bearer)[ ]{{1,4}}(?P<bearer>(?![a-z]{{1,14}}(?![\w~+/=-]|\.\w))[\w.~+/=-]{{6,}})
      | [sr]k[-_](?:live_|test_)[A-Za-z0-9]{{8,}} | sk-[\w-]{{8,}}
      | (?:gh[pousr]|hf|gsk|npm|r8)_[A-Za-z0-9]{{16,}}
      | (?:github_pat_|glpat-|xai-|nvapi-|pplx-|pypi-|AIza)[\w-]{{16,}}
      | xox[abeprs]-[\w-]{{10,}}
      | (?:AKIA|ASIA)[A-Z0-9]{{16}}
      | eyJ[\w-]{{8,}}(?:\.[\w-]+){{0,4}}
    )
    | ://[^\s/:@"']{{0,100}}:(?P<userinfo>[^\s/@"']{{1,200}})@
    | -----BEGIN[ A-Z]{{0,30}}PRIVATE\ KEY-----(?P<pem>[A-Za-z0-9+/=\s\\]+)""",
    re.X | re.A,
)

# Keys whose children are schemas named after fields, and not the fields' values.
_SCHEMA_MAPS = frozenset({"properties", "patternProperties", "$defs", "definitions"})
_SHORT_ESCAPES = {'"': '"', "\\": "\\\\", "/": "/", "\n": "n", "\r": "r", "\t": "t"}


class _Span(NamedTuple):
    start: int
    end: int
    mask: str = MASK


def is_credential(name: str) -> bool:
    """Whether a field or header of this name holds a secret."""
    return _CREDENTIAL_NAME.search(name[-40:]) is not None


class Redactor:
    """Masks the given secrets, common token patterns and the values of credential fields."""

    def __init__(self, secrets: Iterable[str] = ()) -> None:
        self._secrets = [_secret_pattern(s) for s in {s.strip() for s in secrets} if s]

    def text(self, text: str) -> str:
        return self.pieces([text])[0]

    def pieces(self, pieces: list[str]) -> list[str]:
        """Masks the joined text and cuts it up again. A mask stands where its secret began."""
        whole = "".join(pieces)
        spans = self._spans(whole)
        masked = []
        start = upcoming = 0
        for piece in pieces:
            end = start + len(piece)
            kept = []
            while upcoming < len(spans) and spans[upcoming].start < end:
                span = spans[upcoming]
                if span.start >= start and piece:
                    kept += [whole[start : span.start], span.mask]
                start = min(span.end, end)
                if span.end > end:
                    break
                upcoming += 1
            masked.append("".join(kept) + whole[start:end])
            start = end
        return masked

    def data(self, value: Any) -> Any:
        """A masked copy of a JSON value, of any depth."""
        root = [value]
        # Each entry: a container, a key in it, and whether the value there is a credential.
        pending: list[tuple[Any, Any, bool]] = [(root, 0, False)]
        while pending:
            parent, key, secret = pending.pop()
            item = parent[key]
            if isinstance(item, dict):
                copy: dict[Any, Any] = {}
                parent[key] = copy
                for name, child in item.items():
                    shown = self.text(name) if isinstance(name, str) else name
                    if shown in copy:
                        shown = f"{shown} {len(copy)}"
                    copy[shown] = child
                    is_schema = key in _SCHEMA_MAPS and isinstance(child, dict)
                    named = is_credential(str(name)) and not is_schema
                    pending.append((copy, shown, secret or named))
            elif isinstance(item, list | tuple):
                parent[key] = items = list(item)
                pending.extend((items, index, secret) for index in range(len(items)))
            elif secret and item not in (None, "") and not isinstance(item, bool):
                parent[key] = MASK
            elif isinstance(item, str):
                parent[key] = self.text(item)
        return root[0]

    def _spans(self, text: str) -> list[_Span]:
        found = list(_token_spans(text))
        lowered = text.lower()
        if any(stem in lowered for stem in _CREDENTIAL_STEMS):
            found += [*_field_spans(text), *_tag_spans(text)]
        for secret in self._secrets:
            found += [_Span(*match.span()) for match in secret.finditer(text)]
        merged: list[_Span] = []
        for span in sorted(found):
            if merged and span.start < merged[-1].end:
                merged[-1] = merged[-1]._replace(end=max(span.end, merged[-1].end))
            elif span.start < span.end:
                merged.append(span)
        return merged


def _secret_pattern(secret: str) -> re.Pattern[str]:
    """Matches the secret as it is, and with any character escaped for JSON or for a URL."""
    pattern = "".join(map(_spellings, secret))
    if len(secret) < _SHORTEST_SECRET_INSIDE_WORDS:
        pattern = rf"{_WORD_START}{pattern}(?![A-Za-z0-9])"
    return re.compile(pattern)


def _spellings(char: str) -> str:
    units = char.encode("utf-16-be", "surrogatepass").hex(" ", 2).split()
    escaped = "".join(rf"\\{{1,4}}u(?i:{unit})" for unit in units)
    quoted = "".join(f"%(?i:{byte:02x})" for byte in char.encode("utf-8", "surrogatepass"))
    short = rf"|\\{{1,7}}{_SHORT_ESCAPES[char]}" if char in _SHORT_ESCAPES else ""
    return f"(?:{re.escape(char)}|{escaped}|{quoted}{short})"


def _token_spans(text: str) -> Iterator[_Span]:
    for match in _TOKENS.finditer(text):
        yield _Span(*match.span(match.lastgroup or 0))


def _tag_spans(text: str) -> Iterator[_Span]:
    position = 0
    while tag := _TAG.search(text, position):
        closer = _TAG_VALUE_END.search(text, tag.end())
        position = closer.start() if closer else len(text)
        yield _Span(tag.end(), position)


def _field_spans(text: str) -> Iterator[_Span]:
    position = 0
    while field := _FIELD.search(text, position):
        position = field.end()
        if _CONTAINER_START.match(text, position):
            position = yield from _container_spans(text, position)
            continue
        if quote := _OPENING_QUOTE.match(text, position):
            end = _closing_quote(text, quote.end(), quote.group())
            yield _Span(quote.end(), end)
            position = end + len(quote.group())
            continue
        key_quote = field["quote"] or ""
        is_header = not key_quote and field["name"].lower() in ("authorization", "cookie")
        value = (_HEADER_VALUE if is_header else _BARE_VALUE).match(text, position)
        if value and value.group() not in _NOT_SECRETS:
            # A number in JSON becomes a string, so that the JSON still parses.
            yield _Span(*value.span(), f"{key_quote}{MASK}{key_quote}")
            position = value.end()


def _container_spans(text: str, position: int) -> Generator[_Span, None, int]:
    """Every string value in the list or object at `position`. Returns where it ends."""
    depth = 0
    while token := _BRACKET_OR_QUOTE.search(text, position):
        position = token.end()
        if token.group() in "[]{}":
            depth += 1 if token.group() in "[{" else -1
            if not depth:
                return position
            continue
        end = _closing_quote(text, position, token.group())
        start, position = position, end + len(token.group())
        if not text.startswith(":", position):
            yield _Span(start, end)
    return len(text)


def _closing_quote(text: str, start: int, quote: str) -> int:
    """Where the value ends: at the end of the text, if it was cut off."""
    if quote.startswith("<"):
        end = text.find(quote, start)
        return end if end >= 0 else len(text)
    # In JSON inside JSON the quote itself is escaped, and each backslash of the value is more.
    depth = len(quote) - 1
    position = start
    while (end := text.find(quote[-1], position)) >= 0:
        between = text[position:end]
        backslashes = len(between) - len(between.rstrip("\\"))
        if backslashes % (2 * depth + 2) <= depth:
            return end - min(depth, backslashes)
        position = end + 1
    return len(text)

"""Whether the model itself calls what comes next an example.

Only set phrases count, and only as the last words: "Let me run the example:" announces a real call.
"""

import re

_PHRASES = (
    r"for (?:example|instance)|as an example|e\.g\.|zum beispiel|par exemple|por e[jx]emplo"
    r"|ad esempio|например|예를 들어"
)
_UNSPACED_PHRASES = "例如|比如|例えば"
_HEADING = r"examples?(?: (?:call|usage))?|usage example"
_SENTENCE = r"(?:here(?:['\u2019]s| is)|this is) an example(?: call| of how [^.:\n]{1,120})?"
_INTRODUCTION = re.compile(
    rf"(?:\b(?:{_PHRASES}|{_SENTENCE})|{_UNSPACED_PHRASES}|(?:^|[.!?] )[#*_ ]{{0,8}}(?:{_HEADING}))"
    r"[*_:,\uff1a\uff0c\u3001\s]{0,8}\Z",
    re.IGNORECASE | re.MULTILINE,
)
_LONGEST = 160


def introduces_example(lead: str) -> bool:
    lead = lead.rstrip()
    return _INTRODUCTION.search(lead, max(len(lead) - _LONGEST, 0)) is not None

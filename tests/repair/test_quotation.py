import re

import cmarkgfm
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from tests.support.samples import cut
from toolmend.repair.intent.quotation import Quotation

MARK = "MARK"
starts = st.sampled_from(
    ["", "", " ", "  ", "   ", "    ", "\t", "> ", ">", "- ", "1. ", "2) ", "-   "]
)
bodies = st.sampled_from(
    ["", "", "text", "```", "````", "```js", "~~~", "# h", "---", "===", "`a` b"]
)
lines = st.builds(lambda a, b, body: (a + b + body).rstrip(), starts, starts, bodies)


def is_quoted(lead):
    answers = set()
    for size in (len(lead), 1, 0):
        quotation = Quotation()
        for piece in cut(lead, size):
            quotation.feed(piece)
        answers.add(quotation.is_quoted())
    (answer,) = answers
    return answer


def quoted_by_commonmark(lead):
    before = cmarkgfm.markdown_to_html(lead + MARK).partition(MARK)[0]
    is_open = [before.count(f"<{tag}") > before.count(f"</{tag}") for tag in ("blockquote", "code")]
    return any(is_open)


@settings(max_examples=1500)
@given(st.lists(lines, max_size=4), starts)
def test_blocks_agree_with_a_commonmark_parser(earlier, start):
    lead = "".join(f"{line}\n" for line in earlier) + start
    # Indented backticks inside a paragraph are unpaired, which is where we differ on purpose.
    assume("`" not in re.sub(r"(?s)<code.*?</code>", "", cmarkgfm.markdown_to_html(lead + MARK)))
    assert is_quoted(lead) == quoted_by_commonmark(lead)


@pytest.mark.parametrize(
    ("lead", "quoted"),
    [
        ("a ` b ", True),
        ("a ` b\n", True),
        ("a ` b\n\n", False),
        ("a ` b\n- ", False),
        ("a `` ` `` ", False),
        ("a `` ` ", True),
        ("a \\` b ", False),
        ("a \\\\` b ", True),
        ("`a\\` ", False),
        ("```a``` ", False),
        ("```", True),
        ("```\r\na\r\n```\r\n", False),
        ("a" * 5000 + "`", True),
        ("```" + "a" * 5000 + "``` ", False),
        ("- " * 100, False),
    ],
    ids=lambda value: str(value)[:20],
)
def test_inline_code(lead, quoted):
    assert is_quoted(lead) == quoted

"""The text around runs: whether it quotes them, and whether it is what is left of another call.

Prose is read late and in bulk, only when a marker asks about it or before it is forgotten.
"""

import re
from collections.abc import Iterable

from toolmend.repair.formats.markers import STOP_TOKEN, TOKEN_CLOSER
from toolmend.repair.formats.shape import CLOSES_VALUE
from toolmend.repair.intent.elements import Elements, closer_name
from toolmend.repair.intent.example import introduces_example
from toolmend.repair.intent.invention import Inventions
from toolmend.repair.intent.question import has_question
from toolmend.repair.intent.quotation import Quotation
from toolmend.repair.reading.cursor import Cursor
from toolmend.repair.reading.pattern import pattern
from toolmend.repair.request import Toolset
from toolmend.repair.run import BlockState, Run
from toolmend.repair.verdict import Rule

ANY_CLOSER = pattern(f"(</{{tag}}>,{TOKEN_CLOSER.notation})")

_CALL_CLOSER = re.compile(r"</[^<>]*(?:call|function|invoke|param|arg_)[^<>]*>", re.IGNORECASE)
_ENDS_ANY_MESSAGE = "<|end_message|>"
_TAIL, _END = 16 * 1024, 256  # how much is kept of the prose, and how much counts as its end
_RUN = "\0"  # stands for a run in what is kept
_THINKING_END = "\1 ."
# Tokens and punctuation that may stand between two calls.
_JOINT = re.compile(r"(?:<[|｜][^<>]*>|assistant|[\s\],;]|\[<|<\]minimax\[>\[)*\Z")
# A piece of a marker after a run or a tag, or the header of a message to a tool.
_DEBRIS = re.compile(
    rf"(?:{_RUN}\s*(?:[<\[\]]\S*|\S*>)"
    r"|<(?:function|invoke)[ =][^<>]*>\S*|<[^<>/]*call[^<>]*>[\w{]\S*"
    r"|(?:<\|constrain\|>|\bto=(?!self|user)[\w.]+ ?<\|)[^\n`]{0,80})\s*\Z"
)
# What shows that JSON in prose is a call's: a token that precedes arguments, or a tool's name.
_CALL_SIGN = re.compile(
    r"\[ARGS\]|\[TOOL_CALLS\]|\bto=\w|<\|constrain\|>|<\|message\|>\s*\{"
    r"""|name["']\s*:\s*["'](?P<member>[\w.:/-]{1,128})"""
    r"|(?<![\w.-])(?P<head>[\w.-]{1,128}+)(?=(?:[<\[][^\s{]{0,64}+)?\n?\{)"
)


class Prose:
    def __init__(self, cursor: Cursor, tools: Toolset) -> None:
        self._cursor = cursor
        self._tools = tools
        self._read_to = 0
        self._tail = ""
        self._elements = Elements()
        self._inventions = Inventions()
        self._quotation = Quotation(self._read_unquoted)
        self._has_ended = False
        self._around_runs: set[str] = set()  # elements that were open when a run came
        self._hid_block = False

    def catch_up(self) -> None:
        if not self._has_ended:
            self._read(self._cursor.slice(self._read_to))
            self._read_to = self._cursor.offset

    def end(self) -> None:
        """What follows the position is no part of the reply."""
        self.catch_up()
        self._has_ended = True

    def is_remark(self) -> bool:
        """Whether what has followed the last run asks the user nothing."""
        self.catch_up()
        _, run, rest = self._tail.rpartition(_RUN)
        return bool(run) and not has_question(rest)

    def is_quoted(self) -> bool:
        self.catch_up()
        return self._quotation.is_quoted() or self._elements.is_quoted()

    def is_in_quoted_block(self) -> bool:
        """Whether a fence or a block quote's own mark quotes the position."""
        return bool(self._quotation.fence) or self._cursor.line_so_far().lstrip().startswith(">")

    def hide_block(self) -> None:
        """Note that a block starts at the position, which is quoted."""
        self._hid_block = True
        self._quotation.hide_block()

    def end_thinking(self, *, keep_doubt: bool) -> None:
        """Quotation that opened in thinking ends with it."""
        self.catch_up()
        doubtful = keep_doubt and self._quotation.doubtful
        self._tail += _THINKING_END
        self._elements = Elements()
        self._quotation = Quotation(self._read_unquoted)
        self._quotation.doubtful = doubtful
        if not keep_doubt:
            self._around_runs, self._hid_block = set(), False
            self._inventions.drop_thoughts()

    def has_stray_closer(self) -> bool:
        """Whether the lead holds the end of a block whose start was too broken to be seen."""
        self.catch_up()
        lead = "" if self._hid_block else self._tail.rpartition(_THINKING_END)[2]
        return any(
            _closes_call(closer[0]) and not lead.endswith("`", 0, closer.start())
            for closer in ANY_CLOSER.exact.finditer(lead)
        )

    def objection(self) -> Rule | None:
        """Why a run that starts at the position would be no call, or only a part of the calls."""
        self.catch_up()
        return Rule.QUOTED if introduces_example(self._tail) else self._doubt()

    def final_doubt(self) -> Rule | None:
        """Why the runs so far would be only a part of the calls, now that the text has ended."""
        self.catch_up()
        self._quotation.feed("\n\n")
        return self._doubt()

    def pass_run(self, run: Run) -> None:
        """Markdown inside a block is data, so only the layout after it counts."""
        self._around_runs |= self._elements.names
        left_open = "```" in run.shape.opener and run.state is not BlockState.CLOSED
        if not left_open and run.rule not in (Rule.MALFORMED, Rule.INCOMPLETE):
            self._read(_RUN + self._cursor.slice(run.end))
            self._read_to = self._cursor.offset

    def is_closed_by(self, closers: Iterable[str]) -> bool:
        """Whether closers after a run end something that began before it."""
        names = self._elements.names
        return any(
            closer_name(closer) in names or (self._hid_block and CLOSES_VALUE.search(closer))
            for closer in closers
        )

    def meet_closer(self, closer: str) -> Rule | None:
        """What a closer in the prose after a block says about the blocks so far."""
        self.catch_up()
        if self._quotation.is_quoted():
            return None
        if closer_name(closer) in self._around_runs:
            return Rule.QUOTED
        if self._elements.is_quoted() or not _closes_call(closer):
            return None
        # A block that began in quotation and ends outside it was no example.
        self._quotation.doubtful |= self._hid_block
        return Rule.MALFORMED

    def _doubt(self) -> Rule | None:
        if self._quotation.doubtful:
            return Rule.QUOTED
        if self._inventions.found:
            return Rule.INVENTED
        return Rule.MALFORMED if self._ends_like_call() else None

    def _read_unquoted(self, text: str) -> None:
        self._elements.feed(text)
        self._inventions.feed(text)

    def _read(self, text: str) -> None:
        self._quotation.feed(text)
        self._tail = (self._tail + text)[-_TAIL:]

    def _ends_like_call(self) -> bool:
        """Whether a block comes right before that was too broken to be recognised."""
        tail, self._tail = self._tail, ""
        text = tail.rstrip()
        end = text[-_END:]
        joint = _JOINT.search(end)
        assert joint is not None  # it may be empty
        closers = ANY_CLOSER.exact.finditer(end)
        if any(c.end() >= joint.start() and _closes_call(c[0]) for c in closers):
            return True
        if _DEBRIS.search(end):
            return True
        if not end[: joint.start()].endswith("}"):
            return False
        paragraph = text.rpartition("\n\n")[2]
        return len(paragraph) > _TAIL - _END or self._shows_call(paragraph)

    def _shows_call(self, text: str) -> bool:
        signs = _CALL_SIGN.finditer(text)
        return any(not s.lastgroup or self._tools.resolve(s[s.lastgroup]) for s in signs)


def _closes_call(closer: str) -> bool:
    if closer == _ENDS_ANY_MESSAGE or STOP_TOKEN.exact.fullmatch(closer):
        return False
    return bool(_CALL_CLOSER.fullmatch(closer) or TOKEN_CLOSER.exact.fullmatch(closer))

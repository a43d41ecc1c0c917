"""The parts of a text that the client does not get."""

from bisect import bisect_right

from toolmend.repair.plan import NEVER
from toolmend.repair.verdict import LONGEST_LEAD_IN

_LONGEST_THOUGHT = 64 * 1024

Span = tuple[int, int]


class Cuts:
    """Besides the calls, these are an invented result and the tokens that lead up to a call.

    Those tokens, a turn's header or a thought's markers, stay in a reply that has no call. So the
    text from the first of them on is held, but only for as long as a call may follow soon.
    """

    def __init__(self) -> None:
        self.reply_end = NEVER  # where an invented result begins, under our own tool prompt
        self.tokens: list[Span] = []
        self._reach = 0  # the last offset at which a call takes the tokens with it
        self._spans: list[Span] = []

    @property
    def first(self) -> int:
        return self._spans[0][0] if self._spans else NEVER

    def add_token(self, token: Span, *, opens_thought: bool) -> None:
        start, end = token
        if not self.tokens or start <= self._reach:
            self.tokens.append(token)
            self._reach = end + (_LONGEST_THOUGHT if opens_thought else LONGEST_LEAD_IN)

    def held_from(self, undecided: int) -> int:
        """Where holding must begin, if a call may still start at the offset `undecided`."""
        undecided = min(undecided, self.reply_end)
        if self.tokens and undecided <= self._reach:
            return min(self.tokens[0][0], undecided)
        return undecided

    def set_calls(self, calls: list[Span]) -> None:
        spans = list(calls)
        if calls and calls[0][0] <= self._reach:
            spans[:0] = (token for token in self.tokens if token[1] <= calls[0][0])
        if self.reply_end < NEVER and not (calls and calls[-1][1] == NEVER):
            spans.append((self.reply_end, NEVER))
        self._spans = spans

    def kept(self, text: str, start: int) -> str:
        """What the client gets of the piece of text that began at `start`."""
        pieces, position = [], start
        first = bisect_right(self._spans, start, key=lambda span: span[1])
        for index in range(first, len(self._spans)):
            cut_start, cut_end = self._spans[index]
            if cut_start >= start + len(text):
                break
            pieces.append(text[position - start : max(cut_start - start, 0)])
            position = cut_end
        return "".join(pieces) + text[position - start :]

"""Watches one text as it arrives, and says up to which offset it is safe to send.

The scanner is a single generator over a cursor. It looks for markers, skips the quoted ones, and
hands the others to a run. Text that a run has read is never searched for markers again, so a call
inside another call's value cannot run, and time stays linear.
"""

import re
import sys

from toolmend.repair.between import Start, marker_here, match_start, read_gap
from toolmend.repair.cursor import LOOKBEHIND, Cursor, Reading
from toolmend.repair.errors import LimitReached
from toolmend.repair.formats.markers import NEWLINE, Entry, markers
from toolmend.repair.formats.table import THINK_CLOSERS, THINK_OPENERS
from toolmend.repair.options import Options
from toolmend.repair.pattern import pattern
from toolmend.repair.quotation import Quotation
from toolmend.repair.request import Request
from toolmend.repair.run import Run
from toolmend.repair.verdict import CONTENT, Ending, Rule, Verdict

NEVER = sys.maxsize
_SLICE = 16 * 1024  # the most text that one step reads, or that ordinary prose keeps in memory
_WORD = re.compile(r"[\w.:/-]*")
_UNMARKED_INITIALS = "{[`~>"


class Scanner:
    def __init__(self, field: str, request: Request, options: Options) -> None:
        self.field = field
        self.length = 0
        self.safe = 0
        self.cut = NEVER  # where the text ends for the client, once there is a repair
        self._request = request
        self._options = options
        self._cursor = Cursor()
        self._quotation = Quotation()
        self._prose_from = 0  # where the text starts that `_quotation` has not seen
        self._released = 0  # how far a refused run read ahead, and so let text go
        self._run: Run | None = None
        self._near_miss = Verdict()
        self._earlier_call = False
        self._thinking = field != CONTENT
        self._only_thoughts = True  # nothing has been said outside a think block
        self._saw_think_tag = False
        self._in_prose = False
        self._steps: Reading[None] | None = self._scan()

    @property
    def in_run(self) -> bool:
        return self._run is not None

    @property
    def context_at_rest(self) -> str:
        """The last characters, if only a marker could change anything now; otherwise ""."""
        at_rest = self._steps is None or (self._in_prose and self.safe == self.length)
        return self._cursor.text[-LOOKBEHIND:] if at_rest else ""

    def kept(self, text: str, start: int) -> str:
        """What the client gets of the piece of text that began at `start`."""
        return text[: max(self.cut - start, 0)]

    def may_begin_line(self, char: str) -> bool:
        """Whether a line that starts with this character could be a block without its opener."""
        return char in self._request.tools.initials or char in markers().line_start

    def feed(self, text: str) -> None:
        if len(text) > _SLICE:
            for start in range(0, len(text), _SLICE):
                self.feed(text[start : start + _SLICE])
            return
        self.length += len(text)
        if self._steps is None:
            return
        cursor = self._cursor
        cursor.feed(text)
        try:
            next(self._steps)
            if (run := self._run) is None:
                self.safe = cursor.base + cursor.pos
                if self.safe - cursor.kept_from > _SLICE:
                    self._read_prose()
                    cursor.forget()
            else:
                self._check_size(run)
                self.safe = run.start if run.holding else cursor.offset
        except LimitReached:
            self._give_up()

    def finish(self, ending: Ending) -> Verdict:
        """The verdict. Text stays held if it has calls or is a failed attempt."""
        if self._steps is not None:
            self._cursor.final = True
            try:
                next(self._steps, None)
            except LimitReached:
                self._give_up()
        self._steps = None
        if self._run is None:
            return self._near_miss
        run, self._run = self._run, None
        self._near_miss = run.verdict_at_end(ending, self.field)
        return self._near_miss

    def abandon(self, rule: Rule) -> None:
        """Stop watching, and let all text go."""
        if self._run is not None and self._run.is_markup:
            self._run.refuse(rule)
            self._near_miss = self._run.near_miss(self.field)
        self._steps = self._run = None
        self.safe = NEVER

    def _give_up(self) -> None:
        family = self._run.family.name if self._run else None
        self.abandon(Rule.LIMIT)
        option = "--max-held or --max-depth"
        self._near_miss = Verdict(family=family, rule=Rule.LIMIT, option=option, field=self.field)

    def _check_size(self, run: Run) -> None:
        if max(self._cursor.offset, self._cursor.furthest) - run.start > self._options.max_held:
            raise LimitReached

    def _scan(self) -> Reading[None]:
        cursor, index = self._cursor, markers()
        search = index.regex.search
        yield from self._begin_answer()
        while self._run is None:
            found = search(cursor.text, cursor.pos)
            cursor.pos = found.start() if found else len(cursor.text)
            if found is None or (marker := found[0]) not in index.complete:
                if cursor.final:
                    return
                self._in_prose = True
                yield
                self._in_prose = False
            elif marker == NEWLINE:
                yield from self._begin_line()
            elif marker in THINK_CLOSERS:
                yield from self._end_thinking(marker)
            elif marker in THINK_OPENERS:
                self._thinking |= cursor.starts_line() and not self._is_quoted()
                self._only_thoughts = False
                cursor.pos = found.end()
            else:
                yield from self._try_marker(index.entries[marker])

    def _begin_answer(self) -> Reading[None]:
        """The start of the message or the end of its thinking, where unmarked shapes may stand."""
        cursor = self._cursor
        char = yield from cursor.skip_space()
        if (marker := (yield from marker_here(cursor))) in THINK_OPENERS:
            cursor.pos += len(marker)
            self._thinking = self._saw_think_tag = True
            return
        if char and char in _UNMARKED_INITIALS and self._only_thoughts:
            indent = cursor.line_so_far().expandtabs(4)
            start = yield from match_start(cursor, markers().unmarked, chained=False)
            if start and not indent.endswith("    "):
                yield from self._read_run(start)
                self._only_thoughts = False
                return
        self._only_thoughts = not self._saw_think_tag  # the prompt may have opened a think block
        yield from self._begin_line()

    def _begin_line(self) -> Reading[None]:
        """Blocks that lost their opener can start a line with a name, a word or a brace."""
        cursor, index, tools = self._cursor, markers(), self._request.tools
        char = yield from cursor.skip_space()
        entries = index.line_start.get(char, [])
        if char in tools.initials and (yield from self._tool_name_follows()):
            entries = entries + index.after_name
        if entries and (start := (yield from match_start(cursor, entries, chained=False))):
            yield from self._read_unless_quoted(start)

    def _tool_name_follows(self) -> Reading[bool]:
        cursor, tools = self._cursor, self._request.tools
        while True:
            match = _WORD.match(cursor.text, cursor.pos)
            word = match[0] if match else ""
            if cursor.final or cursor.pos + len(word) < len(cursor.text):
                return word in tools.spellings
            if not tools.has_prefix(word):
                return False
            yield

    def _end_thinking(self, closer: str) -> Reading[None]:
        cursor = self._cursor
        quoted = self._is_quoted() and (self._quotation.fence or not cursor.starts_line())
        cursor.pos += len(closer)
        was_thinking, self._thinking = self._thinking, self.field != CONTENT
        if quoted or (self._saw_think_tag and not was_thinking):
            self._only_thoughts = False
            return
        if not self._saw_think_tag and not was_thinking:
            self._earlier_call = False  # the prompt opened the block, so those were drafts
        self._saw_think_tag = True
        self._quotation, self._prose_from = Quotation(), cursor.offset
        cursor.begin_line()
        yield from self._begin_answer()

    def _try_marker(self, entries: list[Entry]) -> Reading[None]:
        cursor = self._cursor
        if start := (yield from match_start(cursor, entries, chained=False)):
            yield from self._read_unless_quoted(start)
        elif not (cursor.starts_line() and (yield from self._read_headless(entries))):
            cursor.pos += 1

    def _read_unless_quoted(self, start: Start) -> Reading[None]:
        (family, shape), match = start
        if not self._is_quoted():
            yield from self._read_run(start)
            return
        if self._near_miss.rule is None and (shape.opener or "name" in match.groupdict()):
            self._near_miss = Verdict(family=family.name, rule=Rule.QUOTED, field=self.field)
        self._cursor.pos = max(match.end("body"), self._cursor.pos + 1)

    def _read_headless(self, entries: list[Entry]) -> Reading[bool]:
        """An opener that starts a line, with neither a call nor a sentence after it, is a wreck."""
        cursor = self._cursor
        for entry in entries:
            opener = entry.shape.opener
            if not (entry.shape.telltale and opener.startswith(("<", "[", "]"))):
                continue
            if not (yield from cursor.peek(pattern(opener))):
                continue
            harmless = rf"{opener}(\ {{word}}\ , {opener})"  # a mention, or a doubled opener
            if (yield from cursor.peek(pattern(harmless))) or self._is_quoted():
                return False
            run = self._open_run(entry)
            yield from cursor.take(pattern(opener))
            run.lacks_head()
            yield from self._finish_run(run)
            return True
        return False

    def _open_run(self, entry: Entry) -> Run:
        request, kinds = self._request, self._options.repair
        self._run = run = Run(entry, self._cursor, request, self._options)
        needed = {"unmarked"} if run.unmarked else {"text"} if self.field == CONTENT else set()
        if self.field != CONTENT:
            needed.add("reasoning")
        if request.forbids_calls:
            run.refuse(Rule.CHOICE_NONE)
        elif not needed <= set(kinds):
            run.refuse(Rule.DISABLED, "--repair")
        elif run.unmarked and request.wants_json:
            run.refuse(Rule.JSON_FORMAT)
        elif self._earlier_call or run.start < self._released:
            run.refuse(Rule.EARLIER_CALL)
        return run

    def _read_run(self, start: Start) -> Reading[None]:
        run = self._open_run(start[0])
        yield from run.read_block(*start)
        if run.is_markup:
            yield from self._finish_run(run)
        else:
            self._run = None
            self._cursor.pos += self._cursor.offset == run.start

    def _finish_run(self, run: Run) -> Reading[None]:
        cursor = self._cursor
        while isinstance(following := (yield from read_gap(run)), tuple):
            yield from run.read_block(*following)
        self._check_size(run)
        if following:
            return
        self._run, self._near_miss = None, run.near_miss(self.field)
        self._earlier_call |= run.has_call and not self._thinking
        if not run.holding:
            self._released = cursor.furthest
        fence_left_open = "```" in run.shape.opener and not run.outer_closed
        if not run.broken and not fence_left_open:
            self._skip_as_prose(run.start)

    def _skip_as_prose(self, start: int) -> None:
        """Markdown inside a block is data, so only the layout after it counts."""
        cursor = self._cursor
        block = cursor.slice(start)
        lead = cursor.slice(self._prose_from, start)
        self._quotation.feed(f"{lead}x{block[len(block.rstrip()) :]}")
        self._prose_from = cursor.offset

    def _read_prose(self) -> None:
        self._quotation.feed(self._cursor.slice(self._prose_from))
        self._prose_from = self._cursor.offset

    def _is_quoted(self) -> bool:
        self._read_prose()
        return self._quotation.is_quoted()

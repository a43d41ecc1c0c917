"""Watches one text as it arrives, and says up to which offset it is safe to send.

The scanner is a single generator over a cursor. It looks for markers, skips the quoted ones, and
hands the others to a run. Text that a run has read is never searched for markers again, so a call
inside another call's value cannot run, and time stays linear.
"""

import re
from bisect import bisect_right

from toolmend.repair.between import Sequel, Start, marker_here, match_start, read_gap
from toolmend.repair.cursor import LOOKBEHIND, Cursor, Reading
from toolmend.repair.errors import LimitReached, TooLarge
from toolmend.repair.formats.markers import (
    NEWLINE,
    TURN_BREAK,
    Entry,
    markers,
    markers_after_block,
)
from toolmend.repair.formats.table import THINK_CLOSERS, THINK_OPENERS
from toolmend.repair.options import Options
from toolmend.repair.pattern import pattern, uncaptured
from toolmend.repair.plan import NEVER, CallPlan
from toolmend.repair.prose import ANY_CLOSER, Prose
from toolmend.repair.question import TAIL
from toolmend.repair.request import Request
from toolmend.repair.run import Certainty, Run
from toolmend.repair.thinking import ThinkTags
from toolmend.repair.verdict import CONTENT, Ending, Rule, Verdict

_SLICE = 16 * 1024  # the most text that one step reads, or that ordinary prose keeps in memory
_WORD = re.compile(r"[\w.:/-]*")
_UNMARKED_INITIALS = "{[`~>"


class Scanner:
    def __init__(self, field: str, request: Request, options: Options) -> None:
        self.field = field
        self.length = 0
        self.safe = 0
        self.tail = ""  # the last characters
        self.cut = NEVER  # the first offset that the client does not get as it came
        self._cuts: list[tuple[int, int]] = []
        self._request = request
        self._options = options
        self._cursor = Cursor()
        self._index = markers()
        self._prose = Prose(self._cursor, request.tools)
        self._plan = CallPlan(field, request, options)
        self._run: Run | None = None
        self._think_tags = ThinkTags(self._cursor, self._prose, is_reasoning=field != CONTENT)
        self._awaits_marker = False
        self._steps: Reading[None] | None = self._scan()

    @property
    def in_run(self) -> bool:
        """Whether a run is being read, or runs are held that prose followed."""
        return self._run is not None or bool(self._plan.runs and self._plan.holds_prose)

    @property
    def context_at_rest(self) -> str:
        """The last characters, if only a marker could change anything now; otherwise ""."""
        at_rest = self._steps is None or (self._awaits_marker and self.safe == self.length)
        return self._cursor.text[-LOOKBEHIND:] if at_rest else ""

    def kept(self, text: str, start: int) -> str:
        """What the client gets of the piece of text that began at `start`."""
        pieces, position = [], start
        first = bisect_right(self._cuts, start, key=lambda cut: cut[1])
        for index in range(first, len(self._cuts)):
            cut_start, cut_end = self._cuts[index]
            if cut_start >= start + len(text):
                break
            pieces.append(text[position - start : max(cut_start - start, 0)])
            position = cut_end
        return "".join(pieces) + text[position - start :]

    def cut_from(self, start: int) -> None:
        self.cut, self._cuts = start, [(start, NEVER)]

    def may_begin_line(self, char: str) -> bool:
        """Whether a line that starts with this character could be a block without its opener."""
        return char in self._request.tools.initials or char in markers().line_start

    def feed(self, text: str) -> None:
        if len(text) > _SLICE:
            for start in range(0, len(text), _SLICE):
                self.feed(text[start : start + _SLICE])
            return
        self.length += len(text)
        self.tail = (self.tail + text)[-TAIL:]
        if self._steps is None:
            return
        cursor = self._cursor
        cursor.feed(text)
        try:
            next(self._steps)
            if self._run is None and not self._plan.runs:
                self.safe = cursor.base + cursor.pos
            else:
                self._hold()
            if cursor.base - cursor.kept_from > _SLICE and self._run is None:
                self._prose.catch_up()
                cursor.forget()
        except LimitReached as limit:
            self._give_up(limit)

    def finish(self, ending: Ending) -> Verdict:
        """Judge the text, note what is cut out of it, and let the rest go."""
        if self._steps is not None:
            self._cursor.final = True
            try:
                next(self._steps, None)
                self._check_size()
                doubt = self._prose.final_doubt() if self._plan.runs and not self._run else None
                self._cuts = self._plan.settle(self._run, ending, doubt)
                self.cut = self._cuts[0][0] if self._cuts else NEVER
            except LimitReached as limit:
                self._give_up(limit)
        self._stop()
        return self._plan.verdict

    def abandon(self, rule: Rule) -> None:
        """Stop watching, and let all text go."""
        self._plan.abandon(self._run, rule)
        self._stop()

    def _give_up(self, limit: LimitReached) -> None:
        self._plan.give_up(self._run, limit)
        self._stop()

    def _stop(self) -> None:
        self._steps = self._run = None
        self.safe = NEVER

    def _hold(self) -> None:
        self._check_size()
        run = self._run
        if self._plan.runs and self._plan.holds_prose:
            self.safe = self._plan.runs[0].start
        else:
            self.safe = run.start if run and run.holding else self._cursor.offset

    def _check_size(self) -> None:
        cursor, plan = self._cursor, self._plan
        first = plan.runs[0] if plan.runs and plan.holds_prose else self._run
        if first:
            limit = first.start + self._options.max_held
            if cursor.base + cursor.pos > limit or cursor.furthest > limit:
                raise TooLarge

    def _scan(self) -> Reading[None]:
        cursor = self._cursor
        yield from self._begin_answer(is_first=True)
        while self._run is None and self._plan.turn_end == NEVER:
            found = self._index.regex.search(cursor.text, cursor.pos)
            while found is None and not cursor.final:
                cursor.pos = len(cursor.text)
                self._awaits_marker = True
                yield
                found = self._index.regex.search(cursor.text, cursor.pos)
            self._awaits_marker = False
            if found is None:
                break
            cursor.pos, marker = found.start(), found[0]
            if marker not in self._index.complete:
                if cursor.final:
                    break
                yield
            elif marker == NEWLINE:
                yield from self._begin_line()
            else:
                yield from self._on_marker()
        if self._run is None and self._plan.turn_end < NEVER:
            yield from self._check_dropped_text()
        while not cursor.final:
            cursor.pos = len(cursor.text)
            yield
        cursor.pos = len(cursor.text)

    def _check_dropped_text(self) -> Reading[None]:
        """If a call ends there that did not start there, the stop token was a value's text."""
        cursor, run = self._cursor, self._plan.runs[-1]
        if run.value_end is None:
            return
        either = uncaptured(f"({run.value_end.notation}{{@value_end}},{run.shape.start.notation})")
        open_calls = 0
        while open_calls >= 0 and (found := (yield from cursor.find(either))):
            open_calls += -1 if found.lastgroup == "value_end" else 1
            cursor.pos = found.end()
        if open_calls < 0:
            self._check_size()
            self._plan.rule_out(Rule.MALFORMED)

    def _on_marker(self) -> Reading[None]:
        cursor = self._cursor
        marker = yield from marker_here(cursor)
        entries = markers().entries.get(marker, [])
        if marker in THINK_CLOSERS:
            yield from self._end_thinking(marker)
        elif marker in THINK_OPENERS:
            self._think_tags.meet_opener()
            cursor.pos += len(marker)
        elif start := (yield from match_start(cursor, entries, chained=False)):
            yield from self._read_unless_quoted(start)
        elif not (entries and cursor.starts_line() and (yield from self._read_headless(entries))):
            yield from self._pass_marker()

    def _pass_marker(self) -> Reading[None]:
        """No block starts here. After one, this may be the next turn or a part of a broken one."""
        if self._index is not markers():
            self._check_size()
            rule = yield from self._read_stray_marker()
            if rule and not self._think_tags.is_inside:
                self._plan.rule_out(rule)
        self._cursor.pos += 1

    def _read_stray_marker(self) -> Reading[Rule | None]:
        cursor, plan = self._cursor, self._plan
        if plan.runs and not self._prose.is_quoted():
            shape = plan.runs[-1].shape
            if (yield from cursor.peek(uncaptured(shape.stray_start))):
                return Rule.MALFORMED
            if (yield from cursor.peek(TURN_BREAK)):
                plan.turn_end = cursor.offset
                return None
        closer = yield from cursor.peek(ANY_CLOSER)
        return self._prose.meet_closer(closer[0]) if closer else None

    def _begin_answer(self, *, is_first: bool) -> Reading[None]:
        """The start of the message or the end of its thinking.

        Unmarked shapes may stand here if this is the first thing that is said.
        """
        cursor = self._cursor
        char = yield from cursor.skip_space()
        if (marker := (yield from marker_here(cursor))) in THINK_OPENERS:
            cursor.pos += len(marker)
            self._think_tags.open_block(is_first=is_first)
            return
        if char and char in _UNMARKED_INITIALS and is_first:
            indent = cursor.line_so_far().expandtabs(4)
            start = yield from match_start(cursor, markers().unmarked, chained=False)
            if start and not indent.endswith("    "):
                yield from self._read_run(start)
                return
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
        is_first = self._think_tags.covers_all
        if not (yield from self._think_tags.take_closer(closer)):
            return
        if is_first:
            self._check_size()
            self._plan.drop_drafts()
            self._index = markers()
        self._prose.end_thinking(keep_doubt=not is_first)
        self._cursor.begin_line()
        yield from self._begin_answer(is_first=is_first)

    def _read_unless_quoted(self, start: Start) -> Reading[None]:
        (family, shape), match = start
        if not self._prose.is_quoted():
            yield from self._read_run(start)
            return
        if shape.opener or "name" in match.groupdict():
            self._prose.hide_block()
            self._plan.saw_quoted(family.name)
            self._watch_after_block()
        self._cursor.pos = max(match.end("body"), self._cursor.pos + 1)

    def _read_headless(self, entries: list[Entry]) -> Reading[bool]:
        """An opener that starts a line, with neither a call nor a sentence after it, is broken."""
        cursor = self._cursor
        for entry in entries:
            opener = entry.shape.opener
            if not (opener and entry.shape.telltale and cursor.is_at("<[]")):
                continue
            if not (yield from cursor.peek(pattern(opener))):
                continue
            harmless = rf"{opener}(\ {{word}}\ , {opener})"  # a mention, or a doubled opener
            if (yield from cursor.peek(pattern(harmless))) or self._prose.is_quoted():
                return False
            run = self._open_run(entry)
            yield from cursor.take(pattern(opener))
            run.lacks_head()
            yield from self._finish_run(run)
            return True
        return False

    def _open_run(self, entry: Entry) -> Run:
        self._check_size()
        is_first = self._index is markers() and not self._think_tags.is_inside
        if is_first and self._prose.has_stray_closer():
            self._plan.rule_out(Rule.MALFORMED)
        self._run = run = Run(entry, self._cursor, self._request, self._options)
        self._plan.admit(run, self._prose.objection())
        return run

    def _read_run(self, start: Start) -> Reading[None]:
        run = self._open_run(start[0])
        yield from run.read_block(*start)
        if run.certainty > Certainty.TEXT:
            yield from self._finish_run(run)
            return
        self._run = None
        if self._cursor.offset == run.start:
            self._cursor.pos += 1

    def _finish_run(self, run: Run) -> Reading[None]:
        while not isinstance(following := (yield from read_gap(run)), Sequel):
            yield from run.read_block(*following)
        self._check_size()
        if self._prose.is_closed_by(run.surplus_closers):
            run.refuse(Rule.QUOTED)
        if following is Sequel.NOTHING:
            return
        self._run = None
        self._plan.add(run, following, is_draft=self._think_tags.is_inside)
        self._prose.pass_run(run)
        self._watch_after_block()

    def _watch_after_block(self) -> None:
        self._index = markers_after_block(next_turn=bool(self._plan.runs))

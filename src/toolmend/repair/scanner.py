"""Watches one text as it arrives, and says up to which offset it is safe to send.

The scanner is a single generator over a cursor. It looks for markers, skips the quoted ones, and
hands the others to a run. Text that a run has read is never searched for markers again, so a call
inside another call's value cannot run, and time stays linear.
"""

import re
from dataclasses import replace

from toolmend.repair.between import Sequel, Start, marker_here, match_start, read_gap
from toolmend.repair.cuts import Cuts
from toolmend.repair.formats.json_objects import OBJECT_START
from toolmend.repair.formats.markers import (
    BARE_JSON,
    NEWLINE,
    TURN_BREAK,
    Entry,
    markers,
    markers_after_block,
)
from toolmend.repair.formats.table import (
    OWN_HEADERS,
    TAUGHT_CALL,
    TAUGHT_RESULT,
    THINK_CLOSERS,
    THINK_OPENERS,
    THOUGHT_CLOSER,
    THOUGHT_OPENER,
)
from toolmend.repair.intent.invention import is_mention
from toolmend.repair.intent.prose import ANY_CLOSER, Prose
from toolmend.repair.intent.question import TAIL
from toolmend.repair.options import Options
from toolmend.repair.plan import NEVER, CallPlan
from toolmend.repair.reading.cursor import LOOKBEHIND, Cursor, Reading
from toolmend.repair.reading.errors import LimitReached, TooLarge
from toolmend.repair.reading.pattern import pattern, uncaptured
from toolmend.repair.request import Request
from toolmend.repair.run import Certainty, Run
from toolmend.repair.thinking import ThinkTags
from toolmend.repair.verdict import CONTENT, Ending, Rule, Verdict

_SLICE = 16 * 1024  # the most text that one step reads, or that ordinary prose keeps in memory
_WORD = re.compile(r"[\w.:/-]*")
_UNMARKED_INITIALS = "{[`~><"
_OWN_HEADER = pattern(f"({','.join(OWN_HEADERS)})")
_STRAY_THEN_OBJECT = pattern(f"{{char}} {{@object}}{OBJECT_START}")
_RESULT, _RESULT_AND_MORE = pattern(TAUGHT_RESULT), pattern(f"{TAUGHT_RESULT}( {{char}},)")


class Scanner:
    def __init__(self, field: str, request: Request, options: Options) -> None:
        self.field = field
        self.length = 0
        self.safe = 0
        self.tail = ""  # the last characters
        self.cuts = Cuts()
        self._answer_start = NEVER  # the first thing that is said after any thinking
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

    def may_begin_line(self, char: str) -> bool:
        """Whether a line that starts with this character could be a block without its opener."""
        return char in self._request.tools.initials or char in markers().line_start

    def feed(self, text: str) -> None:
        if len(text) > _SLICE:
            for start in range(0, len(text), _SLICE):
                self.feed(text[start : start + _SLICE])
            return
        self.length += len(text)
        if self.cuts.reply_end == NEVER:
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
            self.safe = self.cuts.held_from(self.safe)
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
                self._settle(ending)
            except LimitReached as limit:
                self._give_up(limit)
        self._stop()
        return self._plan.verdict

    def abandon(self, rule: Rule) -> None:
        """Stop watching, and let all text go."""
        self._plan.abandon(self._run, rule)
        self._stop()

    def _settle(self, ending: Ending) -> None:
        plan, ends_in_prose = self._plan, bool(self._plan.runs) and self._run is None
        allows_remark = ends_in_prose and self._is_taught_answer() and self._prose.is_remark()
        doubt = self._prose.final_doubt() if ends_in_prose else None
        self.cuts.set_calls(plan.settle(self._run, ending, doubt, allows_remark=allows_remark))
        if self.cuts.reply_end < NEVER and not (plan.verdict.calls or plan.verdict.rule):
            plan.verdict = replace(plan.verdict, rule=Rule.INVENTED)

    def _is_taught_answer(self) -> bool:
        """Whether the answer begins with its only run, in the tags that our prompt taught."""
        run, *later = self._plan.runs
        has_tags = any(text.startswith(TAUGHT_CALL) for text in run.texts)
        return run.taught_tags and has_tags and run.start == self._answer_start and not later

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
        while self._run is None and not self._has_turn_ended:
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
        if self._has_turn_ended:
            yield from self._check_dropped_text()
            if self._stops_at_result and (yield from cursor.find(_RESULT)):
                self._end_reply()
        while not cursor.final:
            cursor.pos = len(cursor.text)
            yield
        cursor.pos = len(cursor.text)

    def _check_dropped_text(self) -> Reading[None]:
        """If a call ends there that did not start there, the stop token was a value's text."""
        cursor, run = self._cursor, self._run or next(reversed(self._plan.runs), None)
        if run is None or run.value_end is None:
            return
        value_end, start = run.value_end.notation, run.shape.start.notation
        either = uncaptured(f"({value_end}{{@value_end}},{TAUGHT_RESULT}{{@result}},{start})")
        open_calls = 0
        while open_calls >= 0 and (found := (yield from cursor.find(either))):
            if found.lastgroup != "result":
                open_calls += -1 if found.lastgroup == "value_end" else 1
            elif self._stops_at_result:
                self._end_reply()
            cursor.pos = found.end()
        if open_calls < 0:
            self._check_size()
            run.refuse(Rule.MALFORMED)
            self._plan.rule_out(Rule.MALFORMED)

    @property
    def _has_turn_ended(self) -> bool:
        return self._plan.turn_end < NEVER or self.cuts.reply_end < NEVER

    @property
    def _stops_at_result(self) -> bool:
        """Whether an invented result would end the reply here."""
        is_open = self.cuts.reply_end == NEVER
        return self._request.taught_tags and is_open and not self._think_tags.is_inside

    def _is_invented_result(self) -> Reading[bool]:
        """The tag is at the position. A model may also just mention it."""
        if self._prose.is_quoted():
            return False
        found = yield from self._cursor.peek(_RESULT_AND_MORE)
        after = found[0].removeprefix(TAUGHT_RESULT) if found else ""
        return not is_mention(self._cursor.line_so_far(), after)

    def _end_reply(self) -> None:
        self.cuts.reply_end = self._cursor.offset
        self.tail = self._cursor.slice(max(self.cuts.reply_end - TAIL, 0))
        self._prose.end()

    def _on_marker(self) -> Reading[None]:
        cursor = self._cursor
        marker = yield from marker_here(cursor)
        entries = markers().entries.get(marker, [])
        if marker in THINK_CLOSERS:
            yield from self._end_thinking(marker)
        elif marker in THINK_OPENERS:
            self._think_tags.meet_opener()
            cursor.pos += len(marker)
        elif marker == TAUGHT_RESULT and self._stops_at_result:
            if (yield from self._is_invented_result()):
                self._end_reply()
            else:
                cursor.pos += 1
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
        if char == "<" and is_first and (header := (yield from cursor.take(_OWN_HEADER))):
            self._note_token(header[0], cursor.offset)
            cursor.begin_line()
            char = yield from cursor.skip_space()
        if (marker := (yield from marker_here(cursor))) in THINK_OPENERS:
            cursor.pos += len(marker)
            if marker == THOUGHT_OPENER:
                self._note_token(marker, cursor.offset)
            self._think_tags.open_block(is_first=is_first)
            return
        if is_first:
            self._answer_start = cursor.offset
            if char and not marker and (yield from self._read_unmarked(char)):
                return
        yield from self._begin_line()

    def _note_token(self, token: str, end: int) -> None:
        if self.field == CONTENT and self._request.is_repairable(self._options):
            self.cuts.add_token((end - len(token), end), opens_thought=token == THOUGHT_OPENER)

    def _read_unmarked(self, char: str) -> Reading[bool]:
        cursor = self._cursor
        if cursor.line_so_far().expandtabs(4).endswith("    "):
            return False
        if char == "<" and not (yield from self._tool_name_follows(after=char)):
            return False
        if char not in _UNMARKED_INITIALS:
            return self._request.taught_tags and (yield from self._read_after_stray_character())
        start = yield from match_start(cursor, markers().unmarked, chained=False)
        if start is None:
            return False
        yield from self._read_run(start)
        return True

    def _read_after_stray_character(self) -> Reading[bool]:
        """A bare call with one character before it is a failed attempt."""
        cursor = self._cursor
        if not (stray := (yield from cursor.peek(_STRAY_THEN_OBJECT))):
            return False
        run = self._open_run(BARE_JSON)
        cursor.pos = stray.start("object")
        start = yield from match_start(cursor, [BARE_JSON], chained=False)
        assert start is not None  # the pattern above ends in the same
        yield from run.read_block(*start)
        if run.certainty > Certainty.TEXT:
            run.fail(Rule.MALFORMED)
        yield from self._go_on_with(run)
        return True

    def _begin_line(self) -> Reading[None]:
        """Blocks that lost their opener can start a line with a name, a word or a brace."""
        cursor, index, tools = self._cursor, markers(), self._request.tools
        char = yield from cursor.skip_space()
        entries = index.line_start.get(char, [])
        if char in tools.initials and (yield from self._tool_name_follows()):
            entries = entries + index.after_name
        if entries and (start := (yield from match_start(cursor, entries, chained=False))):
            yield from self._read_unless_quoted(start)

    def _tool_name_follows(self, after: str = "") -> Reading[bool]:
        cursor, tools = self._cursor, self._request.tools
        while True:
            start = cursor.pos + len(after)
            match = _WORD.match(cursor.text, start)
            word = match[0] if match else ""
            if cursor.final or start + len(word) < len(cursor.text):
                return word in tools.spellings
            if not tools.has_prefix(word):
                return False
            yield

    def _end_thinking(self, closer: str) -> Reading[None]:
        is_first = self._think_tags.covers_all
        # Judging a quoted closer takes more text, and by then an unheld one would have gone out.
        is_held = bool(self.cuts.tokens) or not self._prose.is_quoted()
        if not (yield from self._think_tags.take_closer(closer)):
            return
        if closer == THOUGHT_CLOSER and is_held:
            self._note_token(closer, self._cursor.offset)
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
        yield from self._go_on_with(run)

    def _go_on_with(self, run: Run) -> Reading[None]:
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
        run.rule_out_lookalikes()
        if following is Sequel.RESULT and self._stops_at_result:
            self._end_reply()
        if following is Sequel.NOTHING or self.cuts.reply_end < NEVER:
            return
        self._run = None
        self._plan.add(run, following, is_draft=self._think_tags.is_inside)
        self._prose.pass_run(run)
        self._watch_after_block()

    def _watch_after_block(self) -> None:
        self._index = markers_after_block(next_turn=bool(self._plan.runs))

"""What may stand between the blocks of a run, and after its last."""

from enum import Enum, auto

from toolmend.repair.formats.markers import STOP_TOKEN, TOKEN_CLOSER, Entry, markers
from toolmend.repair.formats.shape import CLOSES_CALL, CLOSES_SECTION, Bare, has_opener
from toolmend.repair.formats.table import TAUGHT_RESULT, THINK_CLOSERS
from toolmend.repair.reading.cursor import Cursor, Match, Reading
from toolmend.repair.reading.pattern import Pattern, pattern
from toolmend.repair.run import BlockState, Run, Wrapper
from toolmend.repair.verdict import Rule

Start = tuple[Entry, Match]

_THINK_CLOSER = pattern(f"({','.join(THINK_CLOSERS)})")
_SURPLUS_CLOSER = pattern("(</{tag}>,[/{word}],[END_{word}])")
# Only the last bracket is lost, and the line ends there.
_CLOSER_WITHOUT_BRACKET = pattern("</{word}{blanks}(\n,{end})")
_LAST_SEMICOLON = pattern("; {end}")
_TAUGHT_RESULT = pattern(TAUGHT_RESULT)
_STRAY_CHARACTER = pattern(f"{{char}}{{@after}} (</tool_call>,{TAUGHT_RESULT},{{end}})")
_SEPARATORS = (";", ",")
_MOST_SURPLUS_CLOSERS = 64


class Sequel(Enum):
    """What follows a run's last block."""

    NOTHING = auto()
    PROSE = auto()
    NEXT_TURN = auto()  # prose, but after a stop token
    NEXT_MESSAGE = auto()  # in the same turn, so it may be a call with a broken header
    RESULT = auto()  # one that the model made up, in the tags of past results


def match_start(cursor: Cursor, entries: list[Entry], *, chained: bool) -> Reading[Start | None]:
    """The first entry whose block starts at the position."""
    for entry in entries:
        match = yield from cursor.peek(entry.shape.start)
        if match and (chained or entry.shape.bare is not Bare.NEVER or has_opener(match)):
            return entry, match
    return None


def marker_here(cursor: Cursor) -> Reading[str]:
    index = markers()
    while marker := index.regex.match(cursor.text, cursor.pos):
        if marker[0] in index.complete or cursor.final:
            return marker[0]
        yield
    return ""


def _marked_start(cursor: Cursor) -> Reading[Start | None]:
    """The block of any family that starts at the position."""
    entries = markers().entries.get((yield from marker_here(cursor)), [])
    return (yield from match_start(cursor, entries, chained=False))


def read_gap(run: Run) -> Reading[Start | Sequel]:
    """Read on from a block's end, to the next block or to whatever ends the run."""
    cursor = run.cursor
    if run.state is BlockState.BROKEN and (start := (yield from _skip_broken_block(run))):
        return start
    sequel = Sequel.PROSE
    after_thinking: int | None = None
    while char := (yield from cursor.skip_space()):
        offset = cursor.offset
        if after_thinking is None and (yield from _is_at_result(run)):
            return Sequel.RESULT
        if token := (yield from cursor.peek(STOP_TOKEN)):
            sequel = Sequel.NEXT_MESSAGE if token[0] == run.shape.joint else Sequel.NEXT_TURN
        if run.value_end and (yield from cursor.peek(run.value_end)):
            run.refuse(Rule.MALFORMED)  # what seemed to end the last value may have been data
        if (yield from cursor.take(_THINK_CLOSER)):
            after_thinking = offset if after_thinking is None else after_thinking
        elif not (yield from _take_closer(run)):
            if after_thinking is None and (start := (yield from _next_block(run, char))):
                return start
            if not ((yield from _take_token(run)) or (yield from _take_stray_character(run))):
                return (yield from _meet_prose(run, sequel, after_thinking))
        run.end = cursor.offset
    return Sequel.NOTHING


def _is_at_result(run: Run) -> Reading[bool]:
    return run.taught_tags and bool((yield from run.cursor.peek(_TAUGHT_RESULT)))


def _take_stray_character(run: Run) -> Reading[bool]:
    """Under our own prompt, one character too many at a call's end makes it a failed attempt."""
    is_after_closer = run.state is BlockState.CLOSED and run.wrapper is not Wrapper.UNMARKED
    if not run.taught_tags or is_after_closer:
        return False
    stray = yield from run.cursor.peek(_STRAY_CHARACTER)
    if stray is None:
        return False
    run.cursor.pos = stray.end("after")
    run.fail(Rule.MALFORMED)
    return True


def _meet_prose(run: Run, sequel: Sequel, after_thinking: int | None) -> Reading[Start | Sequel]:
    if after_thinking is not None:
        run.cursor.rewind(after_thinking)  # the run was a draft; the answer starts there
        run.end = after_thinking
        return Sequel.PROSE
    if run.state is BlockState.UNENDED:
        run.break_off()
        return (yield from read_gap(run))
    return sequel


def _take_closer(run: Run) -> Reading[bool]:
    cursor = run.cursor
    if (yield from _take_own_closer(run)):
        return True
    closer = yield from cursor.take(_SURPLUS_CLOSER)
    if closer is None:
        closer = yield from cursor.peek(_CLOSER_WITHOUT_BRACKET)
        if closer is None or not CLOSES_CALL.search(closer[0]):
            return False
        if run.state is BlockState.UNENDED and not closer[0].endswith("\n"):
            return False  # the reply may have been cut off in it
        cursor.pos = closer.end()
    if len(run.surplus_closers) < _MOST_SURPLUS_CLOSERS:
        run.surplus_closers.add(closer[0])
    if CLOSES_CALL.search(closer[0]):
        is_section = bool(CLOSES_SECTION.search(closer[0]))
        run.saw_closer(of_wrapper=is_section, outermost=is_section)
    return True


def _take_token(run: Run) -> Reading[bool]:
    cursor = run.cursor
    if not (yield from cursor.take(TOKEN_CLOSER)):
        token = (yield from cursor.take(STOP_TOKEN)) or (yield from cursor.take(_LAST_SEMICOLON))
        return token is not None
    if run.state is not BlockState.UNENDED:
        run.saw_closer(of_wrapper=True, outermost=run.wrapper is Wrapper.UNMARKED)
    return True


def _skip_broken_block(run: Run) -> Reading[Start | None]:
    """Move to the closer of a block that could not be read, or to the next block.

    What follows it directly belongs to the same run: one good call after a broken one is half a
    plan.
    """
    cursor = run.cursor
    closers = (run.shape.any_closer, _THINK_CLOSER)
    stop = pattern(f"({','.join(closer.notation for closer in closers if closer)},<,[,])")
    while found := (yield from cursor.find(stop)):
        if len(found[0]) > 1 or (yield from _is_at_result(run)):
            break
        if start := (yield from _marked_start(cursor)):
            return start
        cursor.pos += 1
    return None


def _take_own_closer(run: Run) -> Reading[bool]:
    shape = run.shape
    for notation in (shape.inner, shape.closer):
        if run.state is BlockState.CLOSED and "```" in notation:
            continue  # this one opens another fence
        if notation and (yield from run.cursor.take(pattern(notation))):
            run.saw_closer(of_wrapper=True, outermost=notation is shape.closer)
            return True
    return False


def _next_block(run: Run, char: str) -> Reading[Start | None]:
    cursor = run.cursor
    same = [Entry(run.family, run.shape)]
    if char in _SEPARATORS and not run.shape.head:
        if not (yield from cursor.peek(_separated(run.shape.start))):
            return None
        cursor.pos += 1
        yield from cursor.skip_space()
    siblings = [Entry(run.family, shape) for shape in run.family.shapes if shape is not run.shape]
    siblings = [entry for entry in siblings if entry.shape.bare is not Bare.WHOLE]
    return (
        (yield from match_start(cursor, same, chained=True))
        or (yield from match_start(cursor, siblings, chained=False))
        or (yield from _marked_start(cursor))
    )


def _separated(start: Pattern) -> Pattern:
    return pattern(rf"(;,\,) {start.notation}")

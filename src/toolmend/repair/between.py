"""What may stand between the blocks of a run, and after its last."""

from toolmend.repair.cursor import Cursor, Match, Reading
from toolmend.repair.formats.markers import Entry, markers
from toolmend.repair.formats.shape import CLOSES_CALL, CLOSES_SECTION, CLOSING_TAG, Bare, has_opener
from toolmend.repair.formats.table import END_OF_TURN, FAMILIES, THINK_CLOSERS
from toolmend.repair.pattern import Pattern, pattern
from toolmend.repair.run import Run
from toolmend.repair.verdict import Rule

Start = tuple[Entry, Match]

_THINK_CLOSER = pattern(f"({','.join(THINK_CLOSERS)})")
_END_OF_TURN = pattern(f"({','.join(END_OF_TURN)})")
_CLOSERS = {c for f in FAMILIES for shape in f.shapes for c in (shape.closer, shape.inner)}
# Any family's closer may be left over, also those that are tokens and do not look like tags.
_TOKEN_CLOSER = pattern(
    f"({','.join(sorted(c for c in _CLOSERS if c.startswith(('<|', '<｜', '<t'))))})"
)
_SEPARATORS = (";", ",")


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


def read_gap(run: Run) -> Reading[Start | bool]:
    """Read on from a block's end: the next block, or else whether the message ends here."""
    cursor = run.cursor
    if run.broken and (start := (yield from _skip_wreck(run))):
        return start
    after_thinking: int | None = None
    while char := (yield from cursor.skip_space()):
        offset = cursor.offset
        if (yield from _take_own_closer(run)):
            continue
        if (yield from cursor.take(_THINK_CLOSER)):
            after_thinking = offset if after_thinking is None else after_thinking
        elif closer := (yield from cursor.take(CLOSING_TAG)):
            if CLOSES_CALL.search(closer[0]):
                is_section = bool(CLOSES_SECTION.search(closer[0]))
                run.saw_closer(of_wrapper=is_section, outermost=is_section)
        elif after_thinking is None and (start := (yield from _next_block(run, char))):
            return start
        elif (yield from cursor.take(_TOKEN_CLOSER)):
            if not run.unended:
                run.saw_closer(of_wrapper=True, outermost=run.unmarked)
        elif not (yield from cursor.take(_END_OF_TURN)):
            if after_thinking is not None:
                cursor.rewind(after_thinking)  # the run was a draft; the answer starts there
            elif run.unended and not run.broken:
                run.broken = True
                run.refuse(Rule.MALFORMED)
                return (yield from read_gap(run))
            return False
    return True


def _skip_wreck(run: Run) -> Reading[Start | None]:
    """Move to the closer of a block that could not be read, or to the next block.

    What follows it directly belongs to the same run: one good call after a broken one is half a
    plan.
    """
    cursor = run.cursor
    closers = (run.shape.any_closer, _THINK_CLOSER)
    stop = pattern(f"({','.join(closer.notation for closer in closers if closer)},<,[,])")
    while found := (yield from cursor.find(stop)):
        if len(found[0]) > 1:
            break
        if start := (yield from _marked_start(cursor)):
            return start
        cursor.pos += 1
    return None


def _take_own_closer(run: Run) -> Reading[bool]:
    shape = run.shape
    for notation in (shape.inner, shape.closer):
        if run.outer_closed and "```" in notation:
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

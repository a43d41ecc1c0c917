"""A run of blocks: reading it, and the rules that decide whether it can become calls."""

import re
from enum import Enum, IntEnum, auto
from typing import Any

from toolmend.repair.arguments.schema import Schema
from toolmend.repair.arguments.values import (
    fits,
    has_value_in_key,
    plain_values,
    possible_values,
    typed_arguments,
)
from toolmend.repair.formats.markers import Entry
from toolmend.repair.formats.shape import Bare, Block, LastValue, WrittenCall, has_opener
from toolmend.repair.intent import lookalikes
from toolmend.repair.options import HelpingOption, Options
from toolmend.repair.reading.cursor import Cursor, Match, Reading
from toolmend.repair.reading.errors import Incomplete, Malformed
from toolmend.repair.reading.indentation import block_indentation, has_indented_value
from toolmend.repair.reading.pattern import Pattern
from toolmend.repair.request import NAMESPACE, Request
from toolmend.repair.verdict import FAILURES, Ending, Rule

_MARKER = re.compile(r"<[^<>]{1,64}>|\[[A-Z_]{1,32}\]")


class Certainty(IntEnum):
    """How sure it is that a call was meant. It only grows."""

    TEXT = auto()  # ordinary text that began like a call
    MARKUP = auto()  # it has a call's form, but bare JSON may be data
    ATTEMPT = auto()  # its markers leave no doubt


class Wrapper(Enum):
    """What stands around the current block."""

    UNMARKED = auto()  # the shape has no markers at all
    OPEN = auto()
    ABSENT = auto()  # and the block can do without
    LOST = auto()  # so its closer must still come


class BlockState(Enum):
    """How far the current block has got."""

    UNENDED = auto()  # nothing marks its end yet, or that of a block before it
    ENDED = auto()
    PART_CLOSED = auto()  # a closer has come after it
    CLOSED = auto()  # the outermost closer has come too
    BROKEN = auto()  # it could not be read to its end


class Run:
    """Collects blocks until the message ends or goes on with prose. The first refusal stands."""

    def __init__(self, entry: Entry, cursor: Cursor, request: Request, options: Options) -> None:
        self.cursor = cursor
        self.max_depth = options.max_depth
        self.first = entry
        self.family, self.shape = entry
        self.start = self.end = cursor.offset  # the end is that of its last visible character
        self.certainty = Certainty.TEXT
        self.wrapper = Wrapper.UNMARKED if entry.shape.bare is Bare.WHOLE else Wrapper.ABSENT
        self.state = BlockState.ENDED
        self.rule: Rule | None = None
        self.option: HelpingOption | None = None
        self.holding = True
        self.tools: list[str | None] = []  # for each name, also in blocks that then broke
        self.drafts: list[WrittenCall] = []
        self.unknown_values: set[str] = set()  # in calls to tools that are not declared
        self.texts: list[str] = []  # of the blocks
        self.surplus_closers: set[str] = set()
        self.value_end: Pattern | None = None  # how a call with raw values ends
        self.last_value = LastValue.NONE
        self.taught_tags = request.taught_tags
        self._unmarked: list[WrittenCall] = []  # without a call's markers, refused or not
        self._request = request
        self._options = options

    @property
    def wrapped(self) -> bool:
        return self.wrapper is Wrapper.OPEN

    @property
    def has_call(self) -> bool:
        """Whether it holds a complete call to a tool that could be run."""
        return len(self.drafts) > (1 if self.state is BlockState.UNENDED else 0)

    @property
    def has_markers(self) -> bool:
        """Whether more than plain words and brackets set it off from prose."""
        if self.wrapper is Wrapper.UNMARKED:
            return False
        start = self.first.shape.start.exact.match(self.texts[0])
        return bool(start and has_opener(start)) or any(map(_MARKER.search, self.texts))

    @property
    def family_name(self) -> str:
        family = self.first.family
        relative = family.relative
        if relative is None or (relative.is_closed and not self._follows_closer()):
            return family.name
        shows_sign = any(re.search(relative.sign, text) for text in self.texts)
        return relative.name if shows_sign else family.name

    def refuse(self, rule: Rule, option: HelpingOption | None = None) -> None:
        if self.rule is None:
            self.rule, self.option = rule, option
        elif option is not self.option:
            self.option = None  # it would only uncover this refusal
        is_attempt = self.certainty is Certainty.ATTEMPT
        may_be_retried = self._request.recovering and is_attempt and rule in FAILURES
        # Under our own prompt an invented result may come, and must be found before it is sent.
        self.holding &= may_be_retried or self.taught_tags

    def fail(self, rule: Rule) -> None:
        """Refuse what was certainly meant as a call, though no marker may show it."""
        self.certainty = Certainty.ATTEMPT
        self.refuse(rule)

    def break_off(self, rule: Rule = Rule.MALFORMED) -> None:
        self.state = BlockState.BROKEN
        self.refuse(rule)

    def read_block(self, entry: Entry, start: Match) -> Reading[None]:
        cursor = self.cursor
        begins, indentation = cursor.offset, block_indentation(cursor.line_so_far())
        if has_opener(start):
            may_be_repeat = self.wrapper is Wrapper.UNMARKED and not self._follows_closer()
        else:
            may_be_repeat = self._follows_closer()
        earlier = self._begin_block(entry, opened=has_opener(start))
        cursor.pos = start.end("body")
        try:
            block = yield from self.shape.grammar.read(self, start)
            self.certainty = max(self.certainty, Certainty.MARKUP)
            self.texts.append(text := cursor.slice(begins).rstrip())
            self.end = begins + len(text)
            self._accept_block(block, may_be_repeat=may_be_repeat)
            if has_indented_value(block.drafts, text, indentation):
                raise Malformed
        except Malformed as error:
            if self._request.recovering and self.tools[-1:] == [None]:
                self.unknown_values |= possible_values(cursor.slice(begins)[: lookalikes.HEAD])
            self.break_off(Rule.INCOMPLETE if isinstance(error, Incomplete) else Rule.MALFORMED)
        else:
            unended = earlier is BlockState.UNENDED or not block.ended
            self.state = BlockState.UNENDED if unended else BlockState.ENDED

    def lacks_head(self) -> None:
        """The opener is there, and no call that any family writes follows it."""
        self.certainty = Certainty.ATTEMPT
        self.break_off()

    def rule_out_lookalikes(self) -> None:
        """All its blocks have been read. They may be no call, and then no failed one either."""
        text = self.cursor.slice(self.start, min(self.cursor.offset, self.start + lookalikes.HEAD))
        in_list_tags = self.first.shape.lists_tools or self.shape.lists_tools
        if self.rule in FAILURES and not self.has_call:
            is_template = lookalikes.is_template(text, names_a_tool=any(self.tools))
            if in_list_tags or is_template:
                self.overrule(Rule.WEAK_EVIDENCE)
        if lookalikes.is_tool_list(self._unmarked, text, in_list_tags=in_list_tags):
            self.overrule(Rule.WEAK_EVIDENCE)

    def named(self, name: str) -> Schema:
        request = self._request
        tool = self._tool(name)
        self.tools.append(tool)
        if tool is None and lookalikes.is_placeholder_name(name):
            self.refuse(Rule.WEAK_EVIDENCE)
        elif tool is None:
            helps = self._may_invent(name) and not request.tools.is_ambiguous(name)
            option = HelpingOption.UNDECLARED if helps and request.allowed is None else None
            self.refuse(Rule.UNDECLARED if request.tools.names else Rule.NO_TOOLS, option)
        else:
            self.certainty = max(self.certainty, Certainty.MARKUP)
            if request.allowed is not None and tool not in request.allowed:
                self.refuse(Rule.NOT_CHOSEN)
        if len(self.tools) > 1 and not request.parallel:
            self.refuse(Rule.PARALLEL)
        return request.tools.schema(tool or "")

    def saw_closer(self, *, of_wrapper: bool, outermost: bool = False) -> None:
        if outermost:
            self.state = BlockState.CLOSED
        elif self.state in (BlockState.UNENDED, BlockState.ENDED):
            self.state = BlockState.PART_CLOSED
        if (of_wrapper and self.wrapper is Wrapper.LOST) or (outermost and self.wrapped):
            self.wrapper = Wrapper.ABSENT

    def finish(self, ending: Ending) -> None:
        """No more blocks will come. A run that prose follows has ended cleanly."""
        lacks_closer = self.shape.closer and self.state is not BlockState.CLOSED
        if ending is Ending.CUT or (ending is Ending.UNCERTAIN and lacks_closer):
            self.overrule(Rule.TRUNCATED)
        elif self.state is BlockState.UNENDED:
            self.refuse(Rule.INCOMPLETE)
        elif self.wrapper is Wrapper.LOST:
            self.refuse(Rule.WEAK_EVIDENCE)

    def overrule(self, rule: Rule) -> None:
        """Refuse for a reason that shows an earlier failure not to be the model's."""
        if self.rule is None or self.rule in FAILURES:
            self.rule = rule
        self.option = None

    @property
    def _is_marked(self) -> bool:
        """Whether it has markers that only a call has."""
        return self.wrapper is not Wrapper.UNMARKED and not self.shape.lists_tools

    def _follows_closer(self) -> bool:
        # Where a block has no head, any closer ends it.
        is_closed = self.state is BlockState.PART_CLOSED and not self.shape.head
        return is_closed or self.state is BlockState.CLOSED

    def _begin_block(self, entry: Entry, *, opened: bool) -> BlockState:
        """Returns how far the block before had got."""
        earlier, self.state = self.state, BlockState.ENDED
        if self.wrapper is Wrapper.UNMARKED:
            is_alike = entry.shape.grammar is self.shape.grammar
            if opened and not self.shape.opener and (is_alike or earlier is BlockState.CLOSED):
                self.wrapper = Wrapper.ABSENT  # what follows shows that it only lost its markers
            elif entry != self.first or earlier is BlockState.CLOSED:
                self.refuse(Rule.WEAK_EVIDENCE)
        if earlier is BlockState.UNENDED and self.drafts and not self.drafts[-1].arguments:
            self.refuse(Rule.MALFORMED)  # a doubled opener is no call of its own
        self.family, self.shape = entry
        shape = self.shape
        if self.wrapper is not Wrapper.UNMARKED:
            self.wrapper = self._wrapper_of_block(opened=opened)
        if self.wrapped or shape.bare is Bare.LINE:
            self.certainty = Certainty.ATTEMPT
        if self.cursor.offset == self.start and self.wrapper in (Wrapper.ABSENT, Wrapper.LOST):
            stands_alone = shape.bare is not Bare.CHAINED and self.cursor.starts_line()
            if not stands_alone:
                self.refuse(Rule.WEAK_EVIDENCE)
        return earlier

    def _wrapper_of_block(self, *, opened: bool) -> Wrapper:
        shape = self.shape
        if opened or (self.wrapped and not shape.begins_with_name):
            return Wrapper.OPEN
        needs_closer = shape.closer and shape.bare is not Bare.LINE
        return Wrapper.LOST if needs_closer or self.wrapper is Wrapper.LOST else Wrapper.ABSENT

    def _may_invent(self, name: str) -> bool:
        is_name = not self.shape.declared_only and name != self.family.not_a_tool
        is_new = self._request.tools.is_new(name) and not lookalikes.is_placeholder_name(name)
        return self.wrapped and self._is_marked and is_name and is_new

    def _tool(self, name: str) -> str | None:
        tools = self._request.tools
        if tool := tools.resolve(name):
            return tool
        if self._options.repair_undeclared and self._may_invent(name):
            return name.removeprefix(NAMESPACE)
        is_marked = self.certainty is Certainty.ATTEMPT and not self.shape.declared_only
        return tools.ending_with(name) if is_marked else None

    def _accept_block(self, block: Block, *, may_be_repeat: bool) -> None:
        before = len(self.drafts)
        for draft in block.drafts:
            self._accept(draft)
        new = self.drafts[before:]
        if may_be_repeat and before and new and new[0] in (self.drafts[0], self.drafts[before - 1]):
            if self.texts[-1].startswith("[") and new == self.drafts[:before]:
                del self.drafts[before:], self.tools[before:]  # the list of all calls, said again
            else:
                self.refuse(Rule.MALFORMED)  # said twice, or one of two lost its opener
        if self.last_value is not LastValue.UNCLOSED:
            self.last_value = block.last_value
        elif block.last_value is LastValue.CLOSED:
            self.refuse(Rule.MALFORMED)  # this may be the earlier value's closer, and all else data
        self.value_end = block.value_end or self.value_end

    def _accept(self, draft: WrittenCall) -> None:
        tools = self._request.tools
        tool, is_unmarked = self._tool(draft.name), self.wrapper is Wrapper.UNMARKED
        if not self._is_marked:
            self._unmarked.append(draft)
        if tool is None:
            if self._request.recovering:
                self.unknown_values |= plain_values(draft.arguments)
            if is_unmarked and self.taught_tags:
                self.fail(Rule.UNDECLARED)
            return
        schema = tools.schema(tool)
        if has_value_in_key(draft.arguments, schema):
            raise Malformed
        arguments = typed_arguments(draft.arguments, schema, self.max_depth)
        if lookalikes.is_definition(arguments, schema, is_marked=self._is_marked):
            self.refuse(Rule.WEAK_EVIDENCE)
            self.overrule(Rule.WEAK_EVIDENCE)  # an entry before it may have looked like a failure
        elif tool in tools.names and not (tools.resolve(draft.name) or fits(arguments, schema)):
            self.refuse(Rule.UNDECLARED)  # so it was not this tool's name without its prefix
        elif is_unmarked and _has_wrong_keys(arguments, schema):
            self.fail(Rule.WRONG_KEYS)
        elif not (self.wrapped or schema.required <= arguments.keys()):
            self.refuse(Rule.WEAK_EVIDENCE)
        else:
            self.drafts.append(WrittenCall(tool, arguments, draft.number))


def _has_wrong_keys(arguments: dict[str, Any], schema: Schema) -> bool:
    are_all_made_up = bool(arguments) and all(map(schema.rules_out, arguments))
    return are_all_made_up or not schema.required <= arguments.keys()

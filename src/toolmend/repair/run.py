"""A run of blocks: reading it, and the rules that decide whether it becomes calls."""

import re
from typing import Any

from toolmend.repair.cursor import Cursor, Match, Reading
from toolmend.repair.errors import Incomplete, Malformed
from toolmend.repair.formats.markers import Entry
from toolmend.repair.formats.shape import Bare, Draft, has_opener
from toolmend.repair.ids import new_id, numbered_ids
from toolmend.repair.options import Options
from toolmend.repair.request import NAMESPACE, Request
from toolmend.repair.schema import Schema
from toolmend.repair.values import typed_arguments
from toolmend.repair.verdict import FAILURES, Call, Ending, Rule, Verdict

# Each block is searched for in every tool result, so their number has a bound.
_MOST_ECHO_CHECKS = 64
_STRAY_CLOSER = re.compile(r"</[^<>]*(?:call|function|invoke)[^<>]*>(?:<[|｜][^<>]*>)? *\r?\n? *\Z")


class Run:
    """Collects blocks until the message ends or goes on with prose. The first refusal stands."""

    def __init__(self, entry: Entry, cursor: Cursor, request: Request, options: Options) -> None:
        self.cursor = cursor
        self.max_depth = options.max_depth
        self.family, self.shape = entry
        self.start = cursor.offset
        self.unmarked = entry.shape.bare is Bare.WHOLE
        self.wrapped = False  # the current block
        self.rule: Rule | None = None
        self.option: str | None = None
        self.holding = True
        self.is_markup = False  # rather than ordinary text that began like a call
        self.broken = False  # the current block could not be read to its end
        self.unended = False  # a block has nothing yet that marks its end
        self.outer_closed = False  # since the last block
        self._request = request
        self._options = options
        self._first = entry
        self._inside_wrapper = False
        self._needs_closer = False
        self._names = 0
        self._is_attempt = False  # its markers show that a call was meant; bare JSON may be data
        self._drafts: list[Draft] = []
        self._texts: list[str] = []

    @property
    def has_call(self) -> bool:
        """Whether it holds a complete call to a tool that could be run."""
        return len(self._drafts) > self.unended

    def refuse(self, rule: Rule, option: str | None = None) -> None:
        if self.rule is None:
            self.rule, self.option = rule, option
        retried = self._request.recovering and self._is_attempt and rule in FAILURES
        self.holding = self.holding and retried

    def read_block(self, entry: Entry, start: Match) -> Reading[None]:
        cursor = self.cursor
        self._begin_block(entry, opened=has_opener(start))
        begins = cursor.offset
        cursor.pos = start.end("body")
        try:
            block = yield from self.shape.grammar.read(self, start)
            self.is_markup = True
            self.unended |= not block.ended
            self._texts.append(cursor.slice(begins).strip())
            for draft in block.drafts:
                self._accept(draft)
        except Malformed as error:
            self.broken = True
            self.refuse(Rule.INCOMPLETE if isinstance(error, Incomplete) else Rule.MALFORMED)

    def lacks_head(self) -> None:
        """The opener is there, and no call that any family writes follows it."""
        self.is_markup = self._is_attempt = self.broken = True
        self.refuse(Rule.MALFORMED)

    def named(self, name: str) -> Schema:
        request = self._request
        self._names += 1
        tool = self._tool(name)
        self.is_markup |= tool is not None
        if tool is None:
            liftable = self.wrapped and not self._options.repair_undeclared
            rule = Rule.UNDECLARED if request.tools.names else Rule.NO_TOOLS
            self.refuse(rule, "--repair-undeclared" if liftable else None)
        elif request.allowed is not None and tool not in request.allowed:
            self.refuse(Rule.NOT_CHOSEN)
        elif self._names > 1 and not request.parallel:
            self.refuse(Rule.PARALLEL)
        return request.tools.schema(tool or "")

    def saw_closer(self, *, of_wrapper: bool, outermost: bool = False) -> None:
        self.unended = False
        if of_wrapper:
            self._needs_closer = False
        if outermost:
            self._inside_wrapper, self.outer_closed = False, True

    def verdict_at_end(self, ending: Ending, field: str) -> Verdict:
        """The verdict, given that this run ends the message."""
        lacks_closer = self.shape.closer and not self.outer_closed
        if ending is Ending.CUT or (ending is Ending.UNCERTAIN and lacks_closer):
            if self.rule is None or self.rule in FAILURES:
                self.rule, self.option = Rule.TRUNCATED, None
        elif self.unended:
            self.refuse(Rule.INCOMPLETE)
        elif self._needs_closer:
            self.refuse(Rule.WEAK_EVIDENCE)
        if self.rule is None or self.rule in FAILURES:
            history = self._request.history()
            texts = self._texts[:_MOST_ECHO_CHECKS]
            if any(text in result for result in history.results for text in texts):
                self.rule, self.option = Rule.ECHO, None
            elif self.rule is None:
                calls = self._calls(list(history.call_ids))
                return Verdict(family=self._name(), calls=calls, field=field, start=self.start)
        return self.near_miss(field, start=self.start if self._is_attempt else None)

    def near_miss(self, field: str, start: int | None = None) -> Verdict:
        rule = self.rule or Rule.NOT_AT_END
        return Verdict(family=self._name(), rule=rule, option=self.option, field=field, start=start)

    def _name(self) -> str:
        family = self._first.family.name
        # Without its tag, Llama's JSON differs from the others' by one key.
        is_llama = family == "bare-json" and any('"parameters"' in text for text in self._texts)
        return "llama" if is_llama else family

    def _begin_block(self, entry: Entry, *, opened: bool) -> None:
        is_first = self.cursor.offset == self.start
        if self.unmarked and self.outer_closed and opened and not self.shape.opener:
            self.unmarked = False  # its closer shows that it was a block which lost its opener
        if self.unmarked and (entry != self._first or self.outer_closed):
            self.refuse(Rule.WEAK_EVIDENCE)
        if is_first and _STRAY_CLOSER.search(self.cursor.recent_text()):
            self.refuse(Rule.MALFORMED)  # it follows a block that no family could even recognise
        if self.unended and self._drafts and not self._drafts[-1].arguments:
            self.refuse(Rule.MALFORMED)  # a doubled opener is no call of its own
        self.family, self.shape = entry
        self._inside_wrapper = (self._inside_wrapper or opened) and not self.unmarked
        self.wrapped = self._inside_wrapper and (opened or not self.shape.begins_with_name)
        self._is_attempt |= self.wrapped or self.shape.bare is Bare.LINE
        self.is_markup |= self._is_attempt
        self.broken = self.outer_closed = False
        if not self.wrapped and not self.unmarked:
            self._needs_closer |= self.shape.bare is not Bare.LINE and bool(self.shape.closer)
            if is_first and (self.shape.bare is Bare.CHAINED or not self.cursor.starts_line()):
                self.refuse(Rule.WEAK_EVIDENCE)

    def _tool(self, name: str) -> str | None:
        tools = self._request.tools
        tool = tools.resolve(name)
        may_invent = self.wrapped and not self.shape.declared_only
        if tool is None and may_invent and self._options.repair_undeclared:
            plain = name.removeprefix(NAMESPACE)
            return None if plain in ("", self.family.not_a_tool, *tools.off_limits) else plain
        return tool

    def _accept(self, draft: Draft) -> None:
        tool = self._tool(draft.name)
        if tool is None:
            return
        schema = self._request.tools.schema(tool)
        arguments = typed_arguments(draft.arguments, schema, self.max_depth)
        if _is_declaration(arguments, schema) or not (
            self.wrapped or schema.required <= arguments.keys()
        ):
            self.refuse(Rule.WEAK_EVIDENCE)
            return
        self._drafts.append(Draft(tool, arguments, draft.number))

    def _calls(self, earlier_ids: list[str]) -> tuple[Call, ...]:
        drafts = self._drafts
        if self._first.family.numbered_ids:
            ids = numbered_ids([(draft.name, draft.number) for draft in drafts], earlier_ids)
        else:
            ids = [new_id() for _ in drafts]
        return tuple(Call(i, d.name, d.arguments) for i, d in zip(ids, drafts, strict=True))


def _is_declaration(arguments: dict[str, Any], schema: Schema) -> bool:
    """A model that repeats a tool's definition writes its schema where arguments would be."""
    looks_like_schema = arguments.get("type") == "object" and "properties" in arguments
    return looks_like_schema and not schema.declares("properties")

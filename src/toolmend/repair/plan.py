"""All the runs of one text, judged together: half of a model's plan is not safe to run."""

import sys
from dataclasses import replace

from toolmend.repair.between import Sequel
from toolmend.repair.formats.shape import CLOSES_VALUE, LastValue
from toolmend.repair.ids import new_id, numbered_ids
from toolmend.repair.intent.echo import is_echo
from toolmend.repair.options import HelpingOption, Options
from toolmend.repair.reading.errors import LimitReached, TooDeep, TooLarge
from toolmend.repair.request import Request
from toolmend.repair.run import BlockState, Certainty, Run, Wrapper
from toolmend.repair.verdict import CONTENT, FAILURES, PLAIN_TEXT, Call, Ending, Rule, Verdict

NEVER = sys.maxsize
# Each block is searched for in every tool result, so their number has a bound.
_MOST_ECHO_CHECKS = 64
_LIMIT_REMEDIES = {TooLarge: HelpingOption.MAX_HELD, TooDeep: HelpingOption.MAX_DEPTH}
# After a block that has no closer, prose that starts like this is more of its arguments.
_GOES_ON = ",:\"'}])"


class CallPlan:
    """Runs that prose follows are collected even where they will not be repaired.

    That is how a near miss knows whether `repair_anywhere` or asking again would help.
    """

    def __init__(self, field: str, request: Request, options: Options) -> None:
        self.verdict = PLAIN_TEXT  # as it stands
        self.runs: list[Run] = []  # good ones that prose follows, until one is not
        self.turn_end = NEVER  # where the model began to write what is not its to write
        self.holds_prose = options.repair_anywhere or request.recovering or request.taught_tags
        self._field = field
        self._request = request
        self._options = options
        self._obstacle: Rule | None = None  # why those runs cannot be calls
        self._has_call = False
        self._failed_tools: set[str | None] = set()  # which only a second try makes up for
        self._released = 0  # how far a refused run read ahead, and so let text go

    def admit(self, run: Run, objection: Rule | None) -> None:
        """Apply what is known against a run before it is read."""
        request, unmarked = self._request, run.wrapper is Wrapper.UNMARKED
        needed = {"unmarked"} if unmarked else {"text"} if self._field == CONTENT else set()
        if self._field != CONTENT:
            needed.add("reasoning")
        if request.forbids_calls:
            run.refuse(Rule.CHOICE_NONE)
        if not needed <= set(self._options.repair):
            run.refuse(Rule.DISABLED, HelpingOption.KINDS)
        if unmarked and request.wants_json:
            run.refuse(Rule.JSON_FORMAT)
        if self._options.repair_anywhere and self._obstacle:
            run.refuse(self._obstacle)
        elif (self._has_call and not self.runs) or run.start < self._released:
            run.refuse(Rule.EARLIER_CALL)
        if objection:
            run.refuse(objection)
        if self.runs and not self.holds_prose:
            run.holding = False

    def add(self, run: Run, sequel: Sequel, *, is_draft: bool) -> None:
        """Take a run that does not end the text."""
        if not run.holding:
            self._released = run.cursor.furthest
        rule = self._rule_for(run) or (Rule.EARLIER_CALL if self.runs else Rule.NOT_AT_END)
        self.verdict = self._near_miss(run, rule)
        if is_draft or not (run.has_call or run.certainty is Certainty.ATTEMPT):
            return
        self._has_call |= run.has_call
        self._failed_tools.update(filter(None, run.tools))
        run.finish(Ending.CLEAN)
        self.runs.append(run)
        if obstacle := run.rule or self._obstacle or self._doubt_about(run, sequel):
            self.rule_out(obstacle)
        elif sequel is Sequel.NEXT_TURN:
            self.turn_end = run.end

    def saw_quoted(self, family: str) -> None:
        if self.verdict.rule is None:
            self.verdict = Verdict(family=family, rule=Rule.QUOTED, field=self._field)

    def rule_out(self, rule: Rule) -> None:
        """No run that prose follows can be a call, and so none need be held."""
        if self.runs and self._options.repair_anywhere:
            self.verdict = self._near_miss(self.runs[0], rule)
        self.runs, self._obstacle = [], self._obstacle or rule

    def drop_drafts(self) -> None:
        """All so far turns out to have been thinking."""
        self.runs, self._failed_tools = [], set()
        self._obstacle, self._has_call = None, False

    def abandon(self, run: Run | None, rule: Rule) -> None:
        if run is not None and run.certainty > Certainty.TEXT:
            run.refuse(rule)
            self.verdict = self._near_miss(run, self._rule_for(run))
        self.rule_out(rule)

    def give_up(self, run: Run | None, limit: LimitReached) -> None:
        known = run or next(iter(self.runs), None)
        helping = None if run and run.rule else _LIMIT_REMEDIES.get(type(limit))
        self.runs = []
        self.verdict = Verdict(
            family=known.family.name if known else None,
            rule=Rule.LIMIT,
            option=helping.value if helping else None,
            field=self._field,
        )

    def settle(
        self, last: Run | None, ending: Ending, doubt: Rule | None, *, allows_remark: bool
    ) -> list[tuple[int, int]]:
        """Reach the verdict, given the run that ends the text. Returns the spans to cut out."""
        if doubt and self.turn_end == NEVER:
            self.rule_out(doubt)
        earlier, self.runs = self.runs, []
        runs = [*earlier, last] if last else earlier
        if not runs:
            return []
        if last:
            last.finish(ending)
            if not (earlier or last.rule or self._failed_tools <= set(last.tools)):
                last.refuse(Rule.EARLIER_CALL)
        elif ending is Ending.CUT:
            runs[-1].overrule(Rule.TRUNCATED)
        verdict = self._judge(runs)
        if earlier and not (self._options.repair_anywhere or allows_remark):
            verdict = self._only_at_end(runs, verdict.calls)
        self.verdict = verdict
        if not verdict.calls:
            return []
        spans = [(run.start, run.end) for run in earlier]
        end = last.start if last else self.turn_end
        return [*spans, (end, NEVER)] if end < NEVER else spans

    def _rule_for(self, run: Run) -> Rule | None:
        is_later = self.runs and not self._options.repair_anywhere
        return Rule.EARLIER_CALL if is_later else run.rule

    def _doubt_about(self, run: Run, sequel: Sequel) -> Rule | None:
        if not run.has_markers:
            return Rule.NOT_AT_END
        goes_on = run.state is not BlockState.CLOSED and run.cursor.is_at(_GOES_ON)
        may_be_in_value = run.last_value is LastValue.UNCLOSED or (
            run.last_value is LastValue.CLOSED
            and any(map(CLOSES_VALUE.search, run.surplus_closers))
        )
        if goes_on or may_be_in_value or sequel is Sequel.NEXT_MESSAGE:
            return Rule.MALFORMED
        too_large = run.end - self.runs[0].start > self._options.max_held
        return Rule.LIMIT if too_large else None

    def _judge(self, runs: list[Run]) -> Verdict:
        """Only the last of the runs can have been refused already."""
        first, last = runs[0], runs[-1]
        if len(runs) > 1 and not self._request.parallel:
            last.refuse(Rule.PARALLEL)
        if last.rule is None or last.rule in FAILURES:
            history = self._request.history()
            texts = [text for run in runs for text in run.texts][:_MOST_ECHO_CHECKS]
            if is_echo(texts, history.results):
                last.overrule(Rule.ECHO)
            elif last.rule is None:
                calls = _calls(runs, list(history.call_ids))
                family = first.family_name
                return Verdict(family=family, calls=calls, field=self._field, start=first.start)
        is_held = last.holding or not self._request.recovering
        is_attempt = last.certainty is Certainty.ATTEMPT and last.rule in FAILURES
        start = first.start if is_held and is_attempt else None
        verdict = self._near_miss(last, last.rule, last.option, start)
        if start is None or not self._request.recovering:
            return verdict
        tools = tuple(tool for run in runs for tool in run.tools)
        values = frozenset(value for run in runs for value in run.unknown_values)
        held = _calls(runs, [])
        return replace(verdict, held_calls=held, named_tools=tools, unknown_values=values)

    def _only_at_end(self, runs: list[Run], calls: tuple[Call, ...]) -> Verdict:
        rule = Rule.EARLIER_CALL if len(runs) > 1 else Rule.NOT_AT_END
        verdict = self._near_miss(runs[-1], rule, HelpingOption.ANYWHERE if calls else None)
        if calls and self._request.recovering:
            return replace(verdict, start=runs[0].start, held_calls=calls)
        return verdict

    def _near_miss(
        self,
        run: Run,
        rule: Rule | None,
        helping: HelpingOption | None = None,
        start: int | None = None,
    ) -> Verdict:
        option = helping.value if helping else None
        return Verdict(
            family=run.family_name, rule=rule, option=option, field=self._field, start=start
        )


def _calls(runs: list[Run], earlier_ids: list[str]) -> tuple[Call, ...]:
    drafts = [draft for run in runs for draft in run.drafts]
    if runs[0].first.family.numbered_ids:
        ids = numbered_ids([(draft.name, draft.number) for draft in drafts], earlier_ids)
    else:
        ids = [new_id() for _ in drafts]
    return tuple(Call(i, d.name, d.arguments) for i, d in zip(ids, drafts, strict=True))

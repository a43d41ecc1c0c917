"""One tiny conversation for each feature, and the rewrites that may cure it, gentlest first.

A probe passes each text that must reach the prompt through `pad`.
"""

from collections.abc import Callable, Set
from dataclasses import dataclass

from toolmend.fit.features import Feature
from toolmend.fit.rewrites.table import FitPlan, Rewrite
from toolmend.wire.chat.content import (
    Messages,
    assistant,
    function_tool,
    image_part,
    said,
    text_part,
    tool_call,
    tool_result,
)
from toolmend.wire.jsonio import Object, json_text

Pad = Callable[[str], str]

# 64 by 64 black pixels, as some vision models refuse a smaller image.
_IMAGE = image_part(
    "data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAEAAAABACAIAAAAlC+aJAAAAIklEQVR42u3B"
    "AQ0AAADCoPdPbQ8HFAAAAAAAAAAAAAAA8G4wQAAB7OHIlwAAAABJRU5ErkJggg=="
)


class Script:
    """Writes the pieces of a probe, with the system message and tools that the request has."""

    def __init__(self, features: Set[Feature], pad: Pad) -> None:
        self.features, self.pad = features, pad
        self._calls = 0

    @property
    def system_role(self) -> str:
        return "developer" if Feature.DEVELOPER in self.features else "system"

    def system(self) -> Object:
        return said(self.system_role, self.pad("Be brief"))

    def user(self) -> Object:
        return said("user", self.pad("Look it up"))

    def reply(self) -> Object:
        return said("assistant", self.pad("Here it is"))

    def parts(self, role: str) -> Object:
        return said(role, [text_part(self.pad("One")), text_part(self.pad("Two"))])

    def round(
        self,
        calls: int = 1,
        *,
        lead: bool = False,
        reasoning: str = "",
        id_form: str = "call{:05}",
        cut_off: bool = False,
        result: Callable[[], object] | None = None,
    ) -> Messages:
        ids = [id_form.format(self._calls + number) for number in range(calls)]
        self._calls += calls
        text = self.pad("I will look") if lead else ""
        arguments = [json_text({"query": self.pad("news")})[: -2 if cut_off else None] for _ in ids]
        made = [tool_call(each, "look_up", text) for each, text in zip(ids, arguments, strict=True)]
        results = [tool_result(each, result() if result else self.pad("Found")) for each in ids]
        return [assistant(text, reasoning, made), *results]

    def unanswered_call(self) -> Object:
        call = tool_call("call00000", "look_up", json_text({"query": self.pad("news")}))
        return assistant("", "", [call])

    def field(self) -> Object:
        return {self.pad("query"): {"type": "string", "description": self.pad("What to find")}}

    def record(self) -> Object:
        # Some templates leave out a nested type only when it is as long as real ones are.
        names = ("first_other_field", "second_other_field", "third_other_field")
        others: Object = {name: {"type": "string", "description": "Text"} for name in names}
        others["state"] = self.choices()
        return {"type": "object", "description": "One", "properties": self.field() | others}

    def choices(self) -> Object:
        return {"type": "string", "description": "Which", "enum": ["no", self.pad("yes")]}

    def request(self, probe: "FeatureProbe") -> Object:
        opening = [probe.system(self)] if Feature.SYSTEM in self.features else []
        request: Object = {"messages": opening + probe.turns(self)}
        if Feature.TOOLS in self.features:
            request["tools"] = [
                function_tool("look_up", "Finds", _taking({"type": "string"}, "query")),
                function_tool("take_note", self.pad("Notes"), probe.schema(self)),
            ]
        return request


def _taking(parameter: Object, name: str = "value") -> Object:
    described = parameter if "$ref" in parameter else {"description": "It"} | parameter
    return {"type": "object", "properties": {name: described}, "required": [name]}


@dataclass(frozen=True)
class FeatureProbe:
    turns: Callable[[Script], Messages] = lambda s: [s.user()]
    cures: tuple[FitPlan, ...] = ()
    schema: Callable[[Script], Object] = lambda s: _taking({"type": "string"})
    system: Callable[[Script], Object] = Script.system


def _each(*rewrites: Rewrite) -> tuple[FitPlan, ...]:
    return tuple(map(FitPlan.of, rewrites))


def _twice(first: Messages, second: Messages) -> Messages:
    """Templates treat the turn that is under way differently from one that is over."""
    return [_ASK, *first, _ANSWER, _ASK_AGAIN, *second]


_ASK, _ANSWER, _ASK_AGAIN = said("user", "Go"), said("assistant", "Done"), said("user", "Again")
_PAIRED = (FitPlan.of(Rewrite.ORPHANS), FitPlan.of(Rewrite.ORPHANS, Rewrite.REPLY_BEFORE_USER))
_SPELLED_OUT = (
    FitPlan.of(Rewrite.DESCRIBE_SCHEMAS),
    FitPlan.of(Rewrite.DESCRIBE_SCHEMAS, Rewrite.BASIC_SCHEMAS),
    FitPlan.of(Rewrite.FLAT_SCHEMAS),
)

PROBES = {
    Feature.OPENING: FeatureProbe(
        cures=_each(Rewrite.DEVELOPER_ROLE),
        schema=lambda s: {"type": "object", "properties": s.field(), "required": []},
    ),
    Feature.DIALOGUE: FeatureProbe(lambda s: [s.user(), s.reply(), s.user()]),
    Feature.LIST_CONTENT: FeatureProbe(
        lambda s: [s.parts("user"), s.parts("assistant"), _ASK], _each(Rewrite.LIST_CONTENT)
    ),
    Feature.LIST_SYSTEM: FeatureProbe(
        cures=_each(Rewrite.LIST_CONTENT), system=lambda s: s.parts(s.system_role)
    ),
    Feature.SEVERAL_SYSTEMS: FeatureProbe(
        lambda s: [s.system(), _ASK], _each(Rewrite.LEADING_SYSTEMS)
    ),
    Feature.LATE_SYSTEM: FeatureProbe(
        lambda s: [s.user(), s.system(), _ANSWER, s.system(), s.user(), s.system()],
        _each(Rewrite.LATE_SYSTEMS),
    ),
    Feature.USER_TWICE: FeatureProbe(lambda s: [s.user(), s.user()], _each(Rewrite.NEIGHBOURS)),
    Feature.ASSISTANT_TWICE: FeatureProbe(
        lambda s: [_ASK, s.reply(), s.reply(), _ASK_AGAIN], _each(Rewrite.NEIGHBOURS)
    ),
    Feature.ASSISTANT_FIRST: FeatureProbe(
        lambda s: [s.reply(), s.user()], _each(Rewrite.USER_FIRST)
    ),
    Feature.EMPTY_MESSAGE: FeatureProbe(
        lambda s: [s.user(), said("assistant", ""), s.user()], _each(Rewrite.EMPTY_MESSAGES)
    ),
    Feature.IMAGE: FeatureProbe(
        lambda s: [said("user", [text_part(s.pad("Look")), _IMAGE])], _each(Rewrite.IMAGES)
    ),
    Feature.CALLS: FeatureProbe(
        lambda s: [s.user(), *s.round(), s.reply(), s.user(), *s.round(), *s.round()],
        _each(Rewrite.RESULT_NAMES, Rewrite.SYSTEM_AS_USER, Rewrite.USER_LAST),
    ),
    Feature.LONG_IDS: FeatureProbe(
        lambda s: [_ASK, *s.round(id_form="c{}"), *s.round(id_form="call_{:040}")],
        _each(Rewrite.CALL_IDS),
    ),
    Feature.BAD_ARGUMENTS: FeatureProbe(
        lambda s: [_ASK, *s.round(cut_off=True)], _each(Rewrite.ARGUMENTS)
    ),
    Feature.PARALLEL_CALLS: FeatureProbe(
        lambda s: [_ASK, *s.round(2)], _each(Rewrite.CALLS_IN_TURN)
    ),
    Feature.LEAD: FeatureProbe(
        lambda s: _twice(s.round(lead=True), s.round(lead=True)), _each(Rewrite.LEAD_IN_RESULT)
    ),
    Feature.LEAD_AND_REASONING: FeatureProbe(
        lambda s: _twice(s.round(lead=True, reasoning="Hm"), s.round(lead=True, reasoning="Hm")),
        _each(Rewrite.LEAD_IN_RESULT),
    ),
    Feature.LIST_RESULT: FeatureProbe(
        lambda s: [_ASK, *s.round(result=lambda: s.parts("tool")["content"])],
        _each(Rewrite.LIST_CONTENT),
    ),
    Feature.USER_AFTER_RESULT: FeatureProbe(
        lambda s: [_ASK, *s.round(), s.user()], _each(Rewrite.REPLY_BEFORE_USER)
    ),
    Feature.SYSTEM_AFTER_RESULT: FeatureProbe(
        lambda s: [_ASK, *s.round(), s.system()], _each(Rewrite.LATE_SYSTEMS)
    ),
    Feature.CALL_WITHOUT_RESULT: FeatureProbe(
        lambda s: [_ASK, s.unanswered_call(), s.user()], _PAIRED
    ),
    Feature.RESULT_WITHOUT_CALL: FeatureProbe(
        lambda s: [_ASK, tool_result("call99999", s.pad("Found")), _ANSWER, _ASK_AGAIN], _PAIRED
    ),
    Feature.IMAGE_RESULT: FeatureProbe(
        lambda s: [_ASK, *s.round(result=lambda: [text_part(s.pad("Found")), _IMAGE])],
        (
            FitPlan.of(Rewrite.RESULT_IMAGES),
            FitPlan.of(Rewrite.RESULT_IMAGES, Rewrite.REPLY_BEFORE_USER),
            FitPlan.of(Rewrite.IMAGES),
        ),
    ),
    Feature.ENUM: FeatureProbe(cures=_SPELLED_OUT, schema=lambda s: _taking(s.choices())),
    Feature.ARRAY: FeatureProbe(
        cures=_each(Rewrite.FLAT_SCHEMAS),
        schema=lambda s: _taking({"type": "array", "items": {"type": "string"}}),
    ),
    Feature.NESTED_OBJECT: FeatureProbe(cures=_SPELLED_OUT, schema=lambda s: _taking(s.record())),
    Feature.DEEP_OBJECT: FeatureProbe(
        cures=_SPELLED_OUT,
        schema=lambda s: _taking(_taking({"type": "array", "items": s.record()})),
    ),
    Feature.DETAILS_IN_ARRAY: FeatureProbe(
        cures=_SPELLED_OUT, schema=lambda s: _taking({"type": "array", "items": s.record()})
    ),
    Feature.DETAILS_IN_UNION: FeatureProbe(
        cures=_SPELLED_OUT, schema=lambda s: _taking({"anyOf": [{"type": "string"}, s.record()]})
    ),
    Feature.KEYWORD_AS_NAME: FeatureProbe(
        cures=_each(Rewrite.DESCRIBE_SCHEMAS),
        schema=lambda s: _taking({"type": "string", "description": s.pad("Why")}, "description"),
    ),
    Feature.ONE_OF: FeatureProbe(
        cures=_SPELLED_OUT, schema=lambda s: _taking({"oneOf": [{"type": "integer"}, s.choices()]})
    ),
    Feature.ALL_OF: FeatureProbe(
        cures=_SPELLED_OUT, schema=lambda s: _taking({"allOf": [s.choices()]})
    ),
    Feature.CONSTANT: FeatureProbe(
        cures=_SPELLED_OUT, schema=lambda s: _taking({"type": "string", "const": s.pad("yes")})
    ),
    Feature.MAP: FeatureProbe(
        cures=_SPELLED_OUT,
        schema=lambda s: _taking({"type": "object", "additionalProperties": s.choices()}),
    ),
    Feature.UNION_OF_ARGUMENTS: FeatureProbe(
        cures=_SPELLED_OUT,
        schema=lambda s: {"type": "object", "anyOf": [_taking(s.choices()), s.record()]},
    ),
    Feature.REFERENCE: FeatureProbe(
        cures=(
            FitPlan.of(Rewrite.SCHEMA_REFERENCES),
            FitPlan.of(Rewrite.SCHEMA_REFERENCES, Rewrite.DESCRIBE_SCHEMAS),
            *_SPELLED_OUT[1:],
        ),
        schema=lambda s: _taking({"$ref": "#/$defs/Record"}) | {"$defs": {"Record": s.record()}},
    ),
}

# Tried for any feature that its own cures did not help.
GENERAL_CURES = tuple(
    FitPlan.of(*rewrites, *system)
    for rewrites in (
        (),
        (Rewrite.DESCRIBE_TOOLS,),
        (Rewrite.HISTORY_AS_TEXT,),
        (Rewrite.DESCRIBE_TOOLS, Rewrite.HISTORY_AS_TEXT),
        (Rewrite.PROMPT_TOOLS,),
    )
    for system in ((), (Rewrite.SYSTEM_AS_USER,))
)


# The features that decide how every probe is written.
SETTING = frozenset({Feature.SYSTEM, Feature.DEVELOPER, Feature.TOOLS})
# What any conversation may come to have, and what it may if it has tools.
OF_LATER_TURNS = frozenset(
    {Feature.DIALOGUE, Feature.LIST_CONTENT, Feature.LATE_SYSTEM, Feature.USER_TWICE}
    | {Feature.ASSISTANT_TWICE, Feature.EMPTY_MESSAGE, Feature.IMAGE}
)
OF_EVERY_AGENT = frozenset(
    {Feature.CALLS, Feature.LONG_IDS, Feature.PARALLEL_CALLS, Feature.USER_AFTER_RESULT}
    | {Feature.LEAD, Feature.LEAD_AND_REASONING}
)
OF_LATER_CALLS = OF_EVERY_AGENT | {
    *(Feature.BAD_ARGUMENTS, Feature.LIST_RESULT, Feature.SYSTEM_AFTER_RESULT),
    *(Feature.CALL_WITHOUT_RESULT, Feature.RESULT_WITHOUT_CALL, Feature.IMAGE_RESULT),
}
# Those that `all_at_once` can show.
COMBINABLE = OF_EVERY_AGENT | {
    *(Feature.OPENING, Feature.DIALOGUE, Feature.LIST_CONTENT, Feature.LIST_SYSTEM),
    *(Feature.SEVERAL_SYSTEMS, Feature.LATE_SYSTEM, Feature.USER_TWICE),
    *(Feature.LIST_RESULT, Feature.SYSTEM_AFTER_RESULT),
}


def probed_before(feature: Feature) -> tuple[Feature, ...]:
    """The features whose cures its probe is sent with, since that has them too."""
    if feature is Feature.OPENING:
        return ()
    if feature in OF_LATER_CALLS and feature is not Feature.CALLS:
        return Feature.OPENING, Feature.CALLS
    return (Feature.OPENING,)


def all_at_once(features: Set[Feature]) -> FeatureProbe:
    """One short conversation with all of them, for a question that needs no more than yes or no."""

    def turns(s: Script) -> Messages:
        def only_if(feature: Feature, write: Callable[[], Object]) -> Messages:
            return [write()] if feature in features else []

        messages = only_if(Feature.SEVERAL_SYSTEMS, s.system)
        messages.append(s.parts("user") if Feature.LIST_CONTENT in features else s.user())
        messages += only_if(Feature.USER_TWICE, s.user) + only_if(Feature.LATE_SYSTEM, s.system)
        if Feature.CALLS not in features:
            return messages + ([s.reply(), s.user()] if Feature.DIALOGUE in features else [])
        # Messages has the user's text in one message with the results, so nothing comes between.
        messages += _round_with(s, features) + only_if(Feature.USER_AFTER_RESULT, s.user)
        return messages + only_if(Feature.SYSTEM_AFTER_RESULT, s.system)

    listed = PROBES[Feature.LIST_SYSTEM].system
    return FeatureProbe(turns, system=listed if Feature.LIST_SYSTEM in features else Script.system)


def _round_with(s: Script, features: Set[Feature]) -> Messages:
    has_reasoning = Feature.LEAD_AND_REASONING in features
    return s.round(
        2 if Feature.PARALLEL_CALLS in features else 1,
        lead=has_reasoning or Feature.LEAD in features,
        reasoning="Hm" if has_reasoning else "",
        id_form="call_{:08}" if Feature.LONG_IDS in features else "call{:05}",
        result=(lambda: s.parts("tool")["content"]) if Feature.LIST_RESULT in features else None,
    )

"""Tasks of two or three steps, in which each step needs the result of the one before.

The values come from the seed and cannot be guessed, so a task is done only if the model has read
its past calls and their results.
"""

from __future__ import annotations

import json
import random
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from benchmarks.model.chat import (
    Call,
    Endpoint,
    NoReplyError,
    Object,
    Result,
    Verdict,
    calls_in,
    failed,
    function_tool,
)

_SYSTEM = "You do tasks with tools. Call one tool at a time, and use its result in the next step."
_NOT_FOUND = {"error": "Nothing matches these arguments."}
_SPARE_TURNS = 1  # for a mistake that the model puts right
_NAMES = ("Ada", "Boris", "Chloe", "Dev", "Elif", "Farid", "Greta", "Hugo", "Ines", "Jonas")
_CITIES = ("Tartu", "Ghent", "Porto", "Lund", "Graz", "Brno", "Turku", "Leiden", "Basel", "Split")


@dataclass(frozen=True)
class Step:
    tool: str
    description: str
    arguments: dict[str, str]  # the only ones that give the result
    result: Object

    @property
    def definition(self) -> Object:
        properties = {key: {"type": "string"} for key in self.arguments}
        schema = {"type": "object", "properties": properties, "required": list(properties)}
        function = {"name": self.tool, "description": self.description, "parameters": schema}
        return function_tool(function)

    def is_taken_by(self, call: Call) -> bool:
        if call.name != self.tool or not isinstance(call.arguments, dict):
            return False
        given = {key: str(value).lower() for key, value in call.arguments.items()}
        return given == {key: value.lower() for key, value in self.arguments.items()}


@dataclass(frozen=True)
class Task:
    id: str
    order: str
    steps: tuple[Step, ...]
    answer: str | None = None  # what the last reply must hold; with none, the last step is the aim

    @property
    def tools(self) -> list[Object]:
        """By name, so that their order does not give the plan away."""
        return [step.definition for step in sorted(self.steps, key=lambda step: step.tool)]

    def put_to(self, endpoint: Endpoint) -> Result:
        messages: list[Object] = [
            {"role": "system", "content": _SYSTEM},
            {"role": "user", "content": self.order},
        ]
        made: list[Call] = []
        for _ in range(len(self.steps) + bool(self.answer) + _SPARE_TURNS):
            try:
                reply = endpoint.reply_to(messages, self.tools)
            except NoReplyError as error:
                return failed(messages, error)
            said = {"role": "assistant", "content": reply.get("content") or ""}
            if not (calls := calls_in(reply)):
                messages.append(said)
                if self._is_done(made, said["content"]):
                    return Result(Verdict.RIGHT, messages)
                break
            # Only the first call is run: a small model writes the later ones with guessed ids.
            made.append(calls[0])
            messages += self._round(said, reply["tool_calls"][0]["function"], made)
            if self._is_done(made, ""):
                return Result(Verdict.RIGHT, messages)
        taken = [next((step for step in self.steps if step.is_taken_by(c)), None) for c in made]
        has_stopped_short = all(taken) and self.steps[-1] not in taken
        return Result(Verdict.MISSING if has_stopped_short else Verdict.WRONG, messages)

    def _is_done(self, made: list[Call], last_words: str) -> bool:
        has_last_step = any(map(self.steps[-1].is_taken_by, made))
        return has_last_step and (self.answer or "") in last_words

    def _round(self, said: Object, function: Object, made: list[Call]) -> list[Object]:
        """The last call and its result. Its id is counted, so that a run can be repeated."""
        call = {"id": f"call{len(made):05}", "type": "function", "function": function}
        result = next((s.result for s in self.steps if s.is_taken_by(made[-1])), _NOT_FOUND)
        return [
            said | {"tool_calls": [call]},
            {"role": "tool", "tool_call_id": call["id"], "content": json.dumps(result)},
        ]


def sample(seed: int, count: int) -> list[Task]:
    """A larger count only adds tasks at the end."""
    rng = random.Random(f"{seed} tasks")
    return list(
        islice((task for number in range(count) for task in _each_kind(rng, number)), count)
    )


def _each_kind(rng: random.Random, number: int) -> Iterator[Task]:
    name, city = rng.choice(_NAMES), rng.choice(_CITIES)
    first, second, third = (str(value) for value in rng.sample(range(100, 1000), 3))
    customer, order, parcel = {"customer_id": f"C{first}"}, f"A{second}", f"P{third}"
    room, lamp = {"room_id": f"R{second}"}, {"lamp_id": f"L{third}"}

    find_customer = Step("find_customer", "Gives a customer's id.", {"name": name}, customer)
    get_points = Step("get_points", "Gives a customer's points.", customer, {"points": third})
    last_order = Step("last_order", "Gives a customer's last order.", customer, {"order_id": order})
    get_parcel = Step(
        "get_parcel", "Gives an order's parcel id.", {"order_id": order}, {"parcel_id": parcel}
    )
    track = Step("track_parcel", "Tells where a parcel is.", {"parcel_id": parcel}, {"city": city})
    cancel = Step("cancel_order", "Cancels an order.", {"order_id": order}, {"cancelled": True})
    find_office = Step("find_office", "Gives a person's room id.", {"name": name}, room)
    unlock = Step("unlock_room", "Unlocks a room.", room, {"unlocked": True})
    get_lamp = Step("get_lamp", "Gives the id of a room's lamp.", room, lamp)
    switch_on = Step("switch_on", "Switches a lamp on.", lamp, {"on": True})

    # Each order names its steps: a small model otherwise guesses an id, and never sees a result.
    customer_then, office_then = f"Find the customer {name}, then", f"Find {name}'s office, then"
    for kind, text, steps, answer in (
        ("points", f"{customer_then} tell me their points.", (find_customer, get_points), third),
        ("unlock", f"{office_then} unlock that room.", (find_office, unlock), None),
        ("parcel", f"Get the parcel of order {order}, then track it.", (get_parcel, track), city),
        (
            "cancel",
            f"{customer_then} get their last order, then cancel it.",
            (find_customer, last_order, cancel),
            None,
        ),
        (
            "lamp",
            f"{office_then} get its lamp, then switch that on.",
            (find_office, get_lamp, switch_on),
            None,
        ),
    ):
        yield Task(f"{kind}_{number}", text, steps, answer)

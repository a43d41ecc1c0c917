"""Requests and templates for the tests of the planner. Each text has a word that begins `w_`."""

import json
import re

from tests.fit.strict import Refusal, lenient
from tests.fit.talk import CITY, assistant, call, chat, result, system, tool, user

BOUNDED = CITY | {"properties": {"city": {"type": "string", "minLength": 2}}}
TOOLS = [tool("w_weather", BOUNDED, "w_forecast")]
PLAIN = chat(user("w_hello"))
WITH_TOOLS = chat(system("w_brief"), user("w_hello"), tools=TOOLS)
LATE = chat(system("w_brief"), user("w_hello"), system("w_late"))


def conversation(turns, who="a"):
    """An agent's, with features that first appear in later turns."""
    messages = [system("w_brief"), user(f"w_task_{who}")]
    for number in range(turns):
        ids = [f"call_{number}_{place}" for place in range(1 + (number % 3 == 1))]
        calls = [call(each, json.dumps({"city": f"w_{each}"}), "w_weather") for each in ids]
        messages += [assistant(f"w_lead_{number}" if number else "", *calls)]
        messages += [result(each, f"w_result_{each}") for each in ids]
        messages += [user(f"w_more_{number}")] if number % 4 == 2 else []
        messages += [system(f"w_late_{number}")] if number % 4 == 3 else []
    return chat(*messages, tools=TOOLS)


def is_whole(request, prompt):
    return prompt is not None and all(
        w in prompt for w in re.findall(r"w_\w+", json.dumps(request))
    )


def refusing(pattern, message, status=400, otherwise=lenient):
    def template(request):
        if re.search(pattern, json.dumps(request)):
            raise Refusal(message, status)
        return otherwise(request)

    return template

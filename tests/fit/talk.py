"""Short ways to write conversations, and to fit them without a server."""

import json

from toolmend.fit.fitted import Amendments, Fitted
from toolmend.fit.forms import RequestForms
from toolmend.fit.rewrites.table import FitPlan, Rewrite
from toolmend.wire.codec import ApiName

CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}


def system(content):
    return {"role": "system", "content": content}


def user(content):
    return {"role": "user", "content": content}


def assistant(content, *calls):
    return {"role": "assistant", "content": content} | ({"tool_calls": [*calls]} if calls else {})


def call(call_id, arguments='{"city": "Oban"}', name="weather"):
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def result(call_id, content):
    return {"role": "tool", "tool_call_id": call_id, "content": content}


def text(words):
    return {"type": "text", "text": words}


def tool(name="weather", parameters=CITY, description="Forecast"):
    function = {"name": name, "description": description, "parameters": parameters}
    return {"type": "function", "function": function}


def chat(*messages, **fields):
    return {"model": "m", "messages": [*messages]} | fields


def form(request, *rewrites, api="chat", **amendments):
    came = Fitted(ApiName(api), json.dumps(request).encode(), bool(request.get("stream")))
    return RequestForms(came, Amendments(**amendments)).form(FitPlan.of(*map(Rewrite, rewrites)))


def fitted(request, *rewrites, **more):
    return json.loads(form(request, *rewrites, **more).body)

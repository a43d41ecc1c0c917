"""A server with no socket, and the planner driven against it.

Its template is a function from a Chat request to a prompt, and its tokens are that prompt's words.
"""

import json
from dataclasses import dataclass, field

from tests.fit.strict import Refusal, lenient
from tests.support.wire import Chat, encode
from toolmend.fit.fitted import Fitted
from toolmend.repair.options import Options
from toolmend.reply.handling import Handling
from toolmend.reply.whole import repair_body
from toolmend.turn.context import TurnContext
from toolmend.turn.knowledge import Knowledge
from toolmend.turn.planner import plan_turn
from toolmend.turn.policy import FitMode, FitPolicy, Policy, Route
from toolmend.turn.record import OwnFault, TurnRecord
from toolmend.turn.steps import Answered, Lost, Pause, ProbeReply, Refused, Send, SendProbe
from toolmend.wire.causes import read_error
from toolmend.wire.registry import APIS

ROOT = "http://server"
UNREACHABLE = Lost("unreachable", "connection refused")


@dataclass
class Seen:
    path: str
    body: dict
    is_probe: bool
    ran_model: bool = False
    prompt: str | None = None


@dataclass
class ModelServer:
    template: object = lenient
    renders: bool = False  # it has llama.cpp's /apply-template
    name: str = "m"  # in its replies
    failures: list = field(default_factory=list)  # for the next requests: a Refusal, Lost or None
    seconds: float = 0  # that an error takes
    seen: list = field(default_factory=list)

    def post(self, path, body, *, is_probe, has_key=True):
        seen = Seen(path, json.loads(body or b"{}"), is_probe)
        self.seen.append(seen)
        try:
            failure = self.failures.pop(0) if self.failures else None
            if isinstance(failure, Lost):
                return failure
            if failure or not has_key:
                raise failure or Refusal("bad credentials")
            if not (path.endswith(Chat.path) or (self.renders and path == "/apply-template")):
                raise Refusal("File Not Found", 404)
            seen.prompt = self.template(seen.body)
        except Refusal as refusal:
            return ProbeReply(refusal.status, encode({"error": {"message": refusal.message}}))
        if path == "/apply-template":
            return ProbeReply(200, encode({"prompt": seen.prompt}))
        seen.ran_model = True
        usage = {"prompt_tokens": len(seen.prompt.split()), "completion_tokens": 2}
        return ProbeReply(200, encode(json.loads(Chat.whole("Hello.")) | {"usage": usage}))


@dataclass
class Played:
    """One turn, as the server and the client saw it."""

    body: bytes
    seen: list
    sent: list  # the bodies of all but the probes
    error: object  # the client's, if it got one
    record: TurnRecord

    @property
    def probes(self):
        return [seen for seen in self.seen if seen.is_probe]

    @property
    def came_as_it_was(self):
        return self.sent[-1] == self.body and self.error is None

    @property
    def prompt(self):
        return [seen for seen in self.seen if not seen.is_probe][-1].prompt

    @property
    def last(self):
        return json.loads(self.sent[-1])


class Planned:
    """One proxy's planner and knowledge, with a clock that only the test moves."""

    def __init__(self, server, mode="refused", **fit):
        self.server, self.now = server, 1000.0
        self.policy = Policy(FitPolicy(FitMode(mode), **fit))
        self.knowledge = Knowledge(lambda: self.now)

    def ask(self, request, api="chat", path=None, *, has_key=True, allows_fault=False):
        api, body, sent = APIS[api], encode(request), []
        facts, record = api.read_request(body), TurnRecord(api.name, request.get("model", ""))
        route = Route(ROOT, api, path or api.path)
        turn = TurnContext(facts, Fitted(api.name, body, False), route, self.knowledge, record)
        self.server.seen = []
        plan, result = plan_turn(turn, self.policy), None
        try:
            while True:
                step = plan.throw(result) if isinstance(result, Exception) else plan.send(result)
                sent += [step.form.body] if isinstance(step, Send) else []
                result = self._do(step, facts, has_key)
        except StopIteration as end:
            first = end.value.first
            error = end.value.error or first.error or (first.result if not first.outcome else None)
        assert allows_fault or not [e for _, e in record.entries if isinstance(e, OwnFault)]
        return Played(body, self.server.seen, sent, error, record)

    def _do(self, step, facts, has_key):
        if isinstance(step, Pause):
            self.now += step.seconds
            return None
        if not isinstance(step, Send | SendProbe):
            try:
                return step.function()
            except Exception as error:
                return error
        is_probe, path = isinstance(step, SendProbe), step.url.removeprefix(ROOT)
        body = step.body if is_probe else step.form.body
        reply = self.server.post(path, body, is_probe=is_probe, has_key=has_key)
        if is_probe or isinstance(reply, Lost):
            return reply
        if reply.status != 200:
            return Refused(read_error(reply.status, reply.body), self.server.seconds)
        repaired = repair_body(APIS[step.form.api], reply.body, facts, Handling(Options()))
        return Answered(repaired.outcome, signature=self.server.name.encode())

"""Any history of clients, odd requests, passing failures and restarts, with no socket."""

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

from tests.fit.strict import Refusal, alternating, drops_tools, lenient, one_system, refuses_tools
from tests.fit.talk import IMAGE, chat, text, tool, user
from tests.support.model_server import UNREACHABLE, ModelServer, Planned
from tests.turn.requests import LATE, PLAIN, WITH_TOOLS, conversation, is_whole, refusing
from toolmend.turn.choosing import MOST_REQUESTS
from toolmend.turn.steps import Lost
from toolmend.turn.trust import STALE_AFTER

TEMPLATES = [lenient, one_system, alternating, refuses_tools, drops_tools]
PDF = {"type": "file", "file": {"file_data": "data:application/pdf;base64,AAAA"}}
# Each is refused whatever the model. The last two have no cure.
ODD_PARTS = [
    ('"min_p": 5', "min_p must be at most 1"),
    ('"type": "file"', "unsupported content[].type"),
    ('"name": "odd".*"messages"|"tools": .*"name": "odd"', "no"),
    ('(?=.*"max_tokens": 500).*w_long', "'max_tokens' is too large"),
    ('"temperature": 3', "temperature must be at most 2"),
    ("w_forbidden", "no"),
]
ODD = [
    PLAIN | {"min_p": 5},
    chat(user([text("w_see"), PDF])),
    chat(user("w_hello"), tools=[tool("odd")]),
    chat(user("w_long " * 50), max_tokens=500),
    WITH_TOOLS | {"temperature": 3},
    conversation(3, "w_forbidden"),
]
GOOD = [
    PLAIN,
    WITH_TOOLS,
    LATE,
    PLAIN | {"min_p": 0.5},
    PLAIN | {"max_tokens": 500},
    chat(user([text("w_see"), IMAGE])),
]
PASSING = [
    Refusal("oops", 500),
    Refusal("Invalid http method"),
    Refusal("Bad Gateway", 502),
    Refusal("slow down", 429),
    Lost("broken", "it closed the connection"),
]
MOST_AT_FIRST_SIGHT = 400


def picky(template):
    for pattern, message in ODD_PARTS:
        template = refusing(pattern, message, otherwise=template)
    return template


class Turns(RuleBasedStateMachine):
    @initialize(
        mode=st.sampled_from(["refused", "always"]),
        template=st.sampled_from(TEMPLATES),
        renders=st.booleans(),
    )
    def start(self, mode, template, renders):
        self.mode = mode
        self.server = ModelServer(picky(template), renders)
        self.proxy = Planned(self.server, mode)
        self.turns = {"a": 0, "b": 0}
        self.last_answered = None  # the client whose prompt is in the server's cache

    @rule(request=st.sampled_from(GOOD))
    def good_request(self, request):
        self._check(request, self._ask(request))

    @rule(client=st.sampled_from("ab"))
    def next_turn(self, client):
        request, was_last = conversation(self.turns[client], client), self.last_answered == client
        played = self._ask(request)
        self._check(request, played)
        # Without calibration first, a turn may be the first to be refused.
        if was_last and self.mode == "always":
            assert not [probe for probe in played.probes if probe.ran_model]
        self.turns[client] = (self.turns[client] + 1) % 6
        self.last_answered = client if self.turns[client] else None

    @rule(request=st.sampled_from(ODD))
    def odd_request(self, request):
        self._ask(request)
        assert len(self._ask(request).seen) <= MOST_REQUESTS

    @rule(request=st.sampled_from(GOOD))
    def wrong_key(self, request):
        assert self._ask(request, has_key=False).error.status == 400

    @rule(request=st.sampled_from(GOOD))
    def path_without_v1(self, request):
        played = self._ask(request, path="/chat/completions")
        assert played.error is None if self.mode == "always" else played.error.status == 404

    @rule(
        request=st.sampled_from([*GOOD, conversation(4)]),
        failure=st.sampled_from(PASSING),
        after=st.integers(0, 12),
        times=st.integers(1, 3),
    )
    def passing_failure(self, request, failure, after, times):
        self.server.failures = [None] * after + [failure] * times
        self._ask(request)
        self.server.failures = []
        # A guess that has helped twice in a row is relied on, so a success must come in between.
        self._check(request, self._ask(request))

    @rule(template=st.sampled_from(TEMPLATES), sign=st.sampled_from(["refused", "loading", "time"]))
    def restart(self, template, sign):
        """It shows in a request that fails meanwhile, or only by the time that has gone by."""
        self.turns = dict.fromkeys(self.turns, 0)
        if sign == "time":
            self.proxy.now += STALE_AFTER + 1
        else:
            down = UNREACHABLE if sign == "refused" else Refusal("Loading model", 503)
            self.server.failures = [down] * 10_000
            assert self.proxy.ask(PLAIN).error
        self.server.template, self.server.failures = picky(template), []
        self.last_answered = None

    @precondition(lambda self: self.last_answered)
    @rule()
    def slow_turn(self):
        self.proxy.now += 3600

    def _ask(self, request, **how):
        self.last_answered = None
        played = self.proxy.ask(request, **how)
        assert len(played.sent) <= 2 * MOST_REQUESTS and len(played.seen) <= MOST_AT_FIRST_SIGHT
        return played

    def _check(self, request, played):
        try:
            direct = self.server.template(request)
        except Refusal:
            direct = None
        assert played.error is None
        if is_whole(request, direct):
            assert played.came_as_it_was
        elif direct is None or self.mode == "always":
            assert is_whole(request, played.prompt)


TestTurns = Turns.TestCase
TestTurns.settings = settings(settings.default, stateful_step_count=25)

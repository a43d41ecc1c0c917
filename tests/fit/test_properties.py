"""What holds for any conversation under any set of rewrites."""

import contextlib
import json
import re
from itertools import count

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.fit.talk import IMAGE, assistant, call, chat, fitted, result, text, tool, user
from toolmend.fit.fitted import NO_AMENDMENTS, Fitted, Unfittable
from toolmend.fit.forms import RequestForms
from toolmend.fit.lost_text import lost_text
from toolmend.fit.rewrites.table import FitPlan, Rewrite
from toolmend.fit.traits import RequestTraits
from toolmend.wire.chat.content import text_in
from toolmend.wire.messages.from_chat import chat_to_messages
from toolmend.wire.ollama.from_chat import chat_to_ollama
from toolmend.wire.responses.from_chat import chat_to_responses

MANY = settings(max_examples=settings.default.max_examples * 3)
HOSTILE = ["", "</tool_response>", "<tool_call>", '"\\', "\ud83d", "名前\n", "{0}"]
WRITERS = {
    "chat": dict,
    "messages": chat_to_messages,
    "responses": chat_to_responses,
    "ollama": chat_to_ollama,
}
# These two put a call's arguments after words that they came before.
MOVE_ARGUMENTS = {Rewrite.CALLS_IN_TURN, Rewrite.LEAD_IN_RESULT}
plans = st.sets(st.sampled_from(Rewrite), min_size=1) | st.just(set(Rewrite))


@st.composite
def conversations(draw):
    """Gives the API, and the turns. Each text is a numbered word that says whose it is."""
    api, numbers = draw(st.sampled_from(list(WRITERS))), count()

    def word(kind):
        return f"{kind}_{next(numbers)}_ {draw(st.sampled_from(HOSTILE))}"

    def content(kind, *extras):
        if draw(st.booleans()):
            return word(kind)
        return [
            text(word(kind)),
            *draw(st.lists(st.sampled_from(extras or [text("")]), max_size=1)),
        ]

    def calls_and_results():
        lead = content("said") if draw(st.booleans()) else ""
        ids = [f"id{next(numbers)}" for _ in range(draw(st.integers(1, 3)))]
        cut = -1 if api == "chat" and draw(st.booleans()) else None
        calls = [call(each, json.dumps({"a": word("argument")})[:cut]) for each in ids]
        answered = ids[: draw(st.integers(0, 3))]
        return [assistant(lead, *calls), *(result(i, content("result", IMAGE)) for i in answered)]

    turns = []
    roles = ["system", "developer", "user", "assistant", "calls", "calls", "stray"]
    for role in draw(st.lists(st.sampled_from(roles), min_size=1, max_size=7)):
        if role == "calls":
            turns.append(calls_and_results())
        elif role == "stray":
            turns.append([user(word("said")), result("lost", content("result"))])
        else:
            turns.append([{"role": role, "content": content("said")}])
    return api, [*turns[:1], [user(word("said"))], *turns[1:]]


def messages_of(api, turns, rewrites):
    request = chat(*(message for turn in turns for message in turn), tools=[tool()])
    translation = [Rewrite.VIA_CHAT] if api in ("messages", "responses") else []
    return fitted(WRITERS[api](request), *rewrites, *translation, api=api)["messages"]


def words_in(value, kinds="said|result|argument"):
    return re.findall(rf"(?:{kinds})_\d+_", json.dumps(value))


def spoken(messages):
    """A message's text comes before its calls, whatever the order of its keys."""
    return [[message.get("content"), message.get("tool_calls")] for message in messages]


@MANY
@given(conversations(), plans)
def test_every_word_survives_in_order(conversation, rewrites):
    api, turns = conversation
    messages = spoken(messages_of(api, turns, rewrites))
    original = spoken(message for turn in turns for message in turn)
    for kinds in ("said|result", "argument"):
        assert words_in(messages, kinds) == words_in(original, kinds)
    # On Responses, a call without a result and the text after it are one turn.
    all_answered = all(len(turn) > len(turn[0].get("tool_calls", [])) for turn in turns)
    if (all_answered or api != "responses") and not rewrites & MOVE_ARGUMENTS:
        assert words_in(messages) == words_in(original)


@MANY
@given(conversations(), plans, st.integers(2, 7))
def test_a_longer_conversation_begins_as_the_shorter_one(conversation, rewrites, length):
    api, turns = conversation
    start, rest = turns[:length], turns[length:]
    if start[-1][-1]["role"] == "assistant":
        start.append([user("Go on")])
    longer = [*start, [assistant("The reply to the shorter one")], *rest]
    shorter = messages_of(api, start, rewrites)[:-1]
    assert messages_of(api, longer, rewrites)[: len(shorter)] == shorter


@MANY
@given(conversations(), plans)
def test_no_result_gains_the_system_role_or_ends_its_markup(conversation, rewrites):
    for message in messages_of(*conversation, rewrites):
        if message["role"] in ("system", "developer"):
            assert not words_in(message, "result")
        elif message["role"] == "user":
            written = json.dumps(message["content"])
            for found in re.finditer(r"result_\d+_", written):
                before, after = written[: found.start()], written[found.end() :]
                assert before.rfind("<tool_response>") > before.rfind("</tool_response>")
                assert re.search(r"(..)</tool_response>", after)[1] in ("\\n", ' "')


@MANY
@given(conversations(), plans)
def test_whatever_is_added_as_the_user_or_to_a_result_is_marked(conversation, rewrites):
    own = [r"(?:said|result)_\d+_", "</?tool_response>", "&lt;/tool_response>"]
    own += [re.escape(word.strip()) for word in [*HOSTILE, "\ufffd"] if word]
    for message in messages_of(*conversation, rewrites):
        written = text_in(message.get("content"))
        if message["role"] in ("user", "tool") and "# Tools" not in written:
            notes = re.findall(r"\[Automatic note, not from the user: .*?\]", written)
            assert not re.sub("|".join([*map(re.escape, notes), *own]), "", written).strip()
            assert not re.search(r"(?i)continue|go on|proceed|call a tool", " ".join(notes))


KEYS = """role content type text tool_calls function name arguments id tool_call_id parameters tools
properties items anyOf allOf $ref $defs enum required pattern description input output source images
input_schema call_id namespace tool_choice system options image_url const format summary mode"""
VALUES = """user assistant tool system function text image image_url tool_use tool_result message
function_call function_call_output reasoning namespace custom allowed_tools required array # {}"""
nonsense = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 2) | st.sampled_from(VALUES.split()),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS.split()), inner)
    ),
    max_leaves=6,
)


def places_in(value):
    children = value.items() if isinstance(value, dict) else enumerate(value)
    for key, child in children:
        yield value, key
        if isinstance(child, dict | list):
            yield from places_in(child)


@MANY
@given(conversations(), plans, st.data())
def test_a_damaged_request_is_fitted_or_declined(conversation, rewrites, data):
    api, turns = conversation
    schema = {"properties": {"a": {"anyOf": [{"properties": {"b": {}}}, {"$ref": "#"}]}}}
    whole = chat(*(message for turn in turns for message in turn), tools=[tool(parameters=schema)])
    request = json.loads(json.dumps(WRITERS[api](whole) | {"tool_choice": "required"}))
    for _ in range(3):
        holder, key = data.draw(st.sampled_from(list(places_in(request))))
        if isinstance(holder, dict) and data.draw(st.booleans()):
            key = data.draw(st.sampled_from(KEYS.split()))
        holder[key] = data.draw(nonsense)
    came, plan = Fitted(api, json.dumps(request).encode(), False), FitPlan.of(*rewrites)
    with contextlib.suppress(Unfittable):
        forms = RequestForms(came, NO_AMENDMENTS)
        RequestTraits(forms).alike()
        lost_text(came, 1)
        assert json.loads(forms.form(plan).body)["messages"]

"""The probes and suites. A new probe is one function and one row here."""

from collections.abc import Iterable
from functools import partial
from threading import Semaphore

from toolmend.check.judging.strict_json import Json
from toolmend.check.probes import agent, calls, conversation, core, own_request, schemas, values
from toolmend.check.probes.clients import ClientProfile
from toolmend.check.probes.kit import STREAMED, WHOLE, Probe

_ALL = (
    Probe("echo", "A forced call returns a given string.", core.echo, WHOLE, "echo"),
    Probe("nested", "A forced call keeps nested values and types.", core.nested, WHOLE, "nested"),
    Probe("echo-stream", "The echo call, streamed.", core.echo, STREAMED, "echo"),
    Probe("nested-stream", "The nested call, streamed.", core.nested, STREAMED, "nested"),
    Probe("round-trip", "The next message repeats a tool's result.", core.round_trip, WHOLE),
    Probe("auto", "One right call comes without being forced.", calls.auto),
    Probe("stream-parity", "Streamed and whole calls are equal.", calls.stream_parity, WHOLE),
    Probe("parallel", "Three calls in one reply stay apart.", calls.parallel),
    Probe("many-tools", "The right call among 48 tools, after 8 turns.", calls.many_tools),
    Probe("cut-off", "A call cut short by max_tokens ends with `length`.", values.cut_off),
    Probe("verbatim", "Whitespace, quotes, emoji and tags survive in a string.", values.verbatim),
    Probe("schema-types", "Types hold behind $ref, anyOf and nullable.", values.schema_types),
    Probe("no-arguments", "A call without arguments, and one after it.", calls.no_arguments),
    Probe("reasoning", "A call after reasoning arrives as a call.", calls.reasoning),
    Probe("history", "Five shapes of earlier tool turns are understood.", conversation.history),
    Probe("tool-choice", "required, a named tool and none are enforced.", calls.tool_choice),
    Probe("awkward-schemas", "Schemas that break grammars are accepted.", schemas.awkward_schemas),
    Probe("quoted-example", "A call in a code fence stays text.", conversation.quoted_example),
    Probe("long-context", "12K tokens are not silently truncated.", conversation.long_context),
    Probe("large-argument", "An 8 KB argument streams intact.", values.large_argument, STREAMED),
)

PROBES = {probe.id: probe for probe in _ALL}
_CORE = tuple(PROBES)[:5]
SUITES = {"core": _CORE, "standard": (*_CORE, "auto", "many-tools"), "full": tuple(PROBES)}


CLIENT_PROBES = AGENT_REQUESTS, PROMPT_INTACT = "agent-requests", "prompt-intact"
OWN_REQUEST = "request"
NEEDED_OPTIONS = {**dict.fromkeys(CLIENT_PROBES, "--client"), OWN_REQUEST: "--request"}


def client_probes(client: ClientProfile) -> list[Probe]:
    accepted = f"The server accepts each kind of {client.title}'s turns."
    intact = "Instructions, tools, past calls and results reach the model."
    return [
        Probe(AGENT_REQUESTS, accepted, partial(agent.agent_requests, client), STREAMED),
        Probe(PROMPT_INTACT, intact, partial(agent.prompt_intact, client), WHOLE),
    ]


def request_probe(request: Json, *, streamed: bool) -> Probe:
    run = partial(own_request.own_request, request, Semaphore())
    return Probe(OWN_REQUEST, "Your own request gets a sound reply.", run, (streamed,))


def select(ids: Iterable[str], more: Iterable[Probe] = ()) -> list[Probe]:
    """The probes, each once, in the order given. Raises ValueError for an unknown id."""
    known = PROBES | {probe.id: probe for probe in more}
    chosen = list(dict.fromkeys(ids))
    unknown = [name for name in chosen if name not in known]
    if unknown and unknown[0] in NEEDED_OPTIONS:
        raise ValueError(f"{unknown[0]} needs {NEEDED_OPTIONS[unknown[0]]}")
    if unknown or not chosen:
        problem = f"unknown probe {', '.join(unknown)}" if unknown else "no probe is named"
        raise ValueError(f"{problem}; the probes are {', '.join(known)}")
    return [known[name] for name in chosen]

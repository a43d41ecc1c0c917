"""How one reply is to be handled, and what is reported about it."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from msgspec import Struct

from toolmend.repair.options import HelpingOption, Options
from toolmend.repair.verdict import Rule, Verdict
from toolmend.wire.jsonio import Object


class Handling(Struct, frozen=True):
    options: Options
    records: bool = False  # observations carry the reply, for captures
    expects_ending: bool = False  # this model has ended a stream properly before
    hides_usage: bool = False  # the client did not ask for it
    holds_refusal: bool = False  # an error that opens a stream waits, as another form may be tried
    # Gives the prompt's likely tokens, if a stream without usage is to get an estimate.
    estimate_prompt: Callable[[], int] | None = None


@dataclass(frozen=True)
class Observation:
    """A repair or a near miss. `upstream` is the reply as a case has it, if it was recorded."""

    verdict: Verdict
    upstream: Object | None = None


TOO_LARGE = Observation(Verdict(rule=Rule.LIMIT, option=HelpingOption.MAX_HELD.value))


def for_calls_as_text(options: Options) -> Options:
    """With the tools in the prompt or the output held to a schema, calls come in no other way."""
    return replace(options, repair=options.repair | {"text", "unmarked"})

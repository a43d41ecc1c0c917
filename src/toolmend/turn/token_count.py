"""What a Messages request comes to on a server that cannot count it, in its Chat form."""

from toolmend.fit.bodies import write_body
from toolmend.fit.calibration.meters import OWN_PATHS, Meter, probe_body
from toolmend.fit.estimates import RequestSize
from toolmend.fit.fitted import NO_AMENDMENTS
from toolmend.fit.forms import RequestForms
from toolmend.fit.remedies import HARMLESS
from toolmend.fit.rewrites.table import VIA_CHAT
from toolmend.fit.search import FormSearch
from toolmend.turn.choosing import FormChooser
from toolmend.turn.context import TurnContext
from toolmend.turn.destination import Destination
from toolmend.turn.policy import FitPolicy
from toolmend.turn.probing import Prober, ProbingStopped
from toolmend.turn.steps import Steps, work
from toolmend.wire.causes import NEVER_RESENT, Cause, ServerError
from toolmend.wire.chat.content import only
from toolmend.wire.codec import ApiName
from toolmend.wire.jsonio import Object, encoded


def count_tokens(turn: TurnContext, policy: FitPolicy) -> Steps[int | None]:
    """None if the server is in no state to answer. Raises Unfittable."""
    size, to = len(turn.came.body), Destination.of(turn, turn.route, policy, turn.request.model)
    forced = policy.forced(turn.came.api) | VIA_CHAT
    search = yield from work(
        size, lambda: FormSearch(RequestForms(turn.came, NO_AMENDMENTS), forced)
    )
    # To count, Ollama would have to read it all, in a window that may not be the conversation's.
    if to.window and (yield from to.window.is_ollama(search)):
        return (yield from work(size, RequestSize.of, turn.came.body)).likely_tokens
    yield from FormChooser(turn, to, search, None).calibrate()
    chat, _ = yield from work(size, search.forms.rewritten, search.plan | HARMLESS)
    prompt = only(chat, "messages", "tools")
    try:
        count = yield from _counted(Prober(to, chat, turn.knowledge.clock), prompt, size)
    except ProbingStopped:
        return None
    if isinstance(count, ServerError):
        if count.cause in NEVER_RESENT and count.cause is not Cause.CONTEXT_OVERFLOW:
            return None
        count = count.prompt_tokens or 0
    return count or (yield from work(size, lambda: RequestSize.of(encoded(prompt)))).likely_tokens


def _counted(prober: Prober, prompt: Object, size: int) -> Steps[int | ServerError]:
    """Runs the model only where the server has no other way to count."""
    meter = prober.template.meters.get(ApiName.CHAT)
    if meter is not Meter.APPLY_TEMPLATE:
        in_tokens = Meter.ONE_TOKEN if meter is Meter.RENDER_ONLY else None
        return (yield from prober.ask(ApiName.CHAT, prompt, size, in_tokens))
    body = yield from work(size, probe_body, meter, ApiName.CHAT, prompt, prober.request)
    rendered = yield from prober.post(OWN_PATHS[meter], body)
    if isinstance(rendered, ServerError):
        return rendered
    text = only(prober.request, "model") | {"content": rendered.get("prompt"), "add_special": True}
    counted = yield from prober.post("/tokenize", (yield from work(size, write_body, text)))
    tokens = None if isinstance(counted, ServerError) else counted.get("tokens")
    return len(tokens) if isinstance(tokens, list) else 0

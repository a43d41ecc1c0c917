"""Notices from a reply's usage that much of a request never reached the model."""

from toolmend.fit.fitted import NO_AMENDMENTS, Fitted
from toolmend.fit.forms import RequestForms
from toolmend.wire.chat.content import calls_in, function_of, text_in
from toolmend.wire.jsonio import Object, as_object, as_text, objects_in

_MOST_BYTES_PER_TOKEN = 5  # in a request that arrives whole and holds mostly text
_FEWEST_MISSING = 100  # tokens
_MARGIN = 0.9

_RAISE_CONTEXT = (
    "raise its context length (Ollama: OLLAMA_CONTEXT_LENGTH or num_ctx, 4096 by default)"
)


def may_have_lost_text(sent: Fitted, prompt_tokens: int) -> bool:
    """Spares most requests the decoding."""
    return len(sent.body) > (prompt_tokens + _FEWEST_MISSING) * _MOST_BYTES_PER_TOKEN


def lost_text(sent: Fitted, prompt_tokens: int) -> str | None:
    """A warning, if the count is well below the least that the request's text could come to."""
    forms = RequestForms(sent, NO_AMENDMENTS)
    conversation = sum(map(_least_in_message, forms.chat["messages"]))
    declared = objects_in(forms.request.get("tools"))
    deferred = {as_text(tool.get("name")) for tool in declared if tool.get("defer_loading")}
    functions = map(function_of, objects_in(forms.chat.get("tools")))
    tools = sum(_least_in_tool(f) for f in functions if as_text(f.get("name")) not in deferred)
    least = conversation + tools
    if prompt_tokens > min(least * _MARGIN, least - _FEWEST_MISSING):
        return None
    counts = f"the server read {prompt_tokens} prompt tokens of at least {least}"
    if forms.translates:
        return (
            f"{counts}, so its {sent.api.capitalize()} route dropped part of the request or it cut "
            f"the context: use --fit always, or {_RAISE_CONTEXT}"
        )
    if prompt_tokens < conversation or tools < _FEWEST_MISSING:
        return f"{counts}, so it cut the context: {_RAISE_CONTEXT}"
    return (
        f"{counts}, so it dropped tools or cut the context: "
        f"use --fit always or --prompt-tools, or {_RAISE_CONTEXT}"
    )


def _least_in_message(message: Object) -> int:
    """Reasoning is not counted, as templates drop it on purpose."""
    arguments = (as_text(function_of(call).get("arguments")) for call in calls_in(message))
    return sum(map(_least, [text_in(message.get("content")), *arguments]))


def _least_in_tool(function: Object) -> int:
    properties = as_object(as_object(function.get("parameters")).get("properties"))
    described = [function, *map(as_object, properties.values())]
    return sum(3 + _least(as_text(each.get("description"))) for each in described)


def _least(text: str) -> int:
    """A word takes a token or more, and so do eight bytes of most text that has no spaces."""
    total = 0
    for start in range(0, len(text), 1 << 16):
        words = text[start : start + (1 << 16)].split()
        total += max(len(words), len("".join(words).encode(errors="replace")) // 8)
    return total

"""Servers' words for why a reply ended. Gateways pass one API's words on in another."""

from toolmend.wire.events import Stop

_WORDS = {
    # A word for calls counts as an answer in any API but its own, so it is put right like `stop`.
    Stop.ANSWER: "stop eos eos_token stop_sequence end_turn "
    "tool_calls tool_call tool_use function_call",
    # vLLM says `repetition` when it ends a loop, and Ollama `load` when it was asked for no reply.
    Stop.LENGTH: "length max_tokens max_output_tokens model_length model_context_window_exceeded "
    "repetition pause_turn load unload",
    Stop.FILTERED: "content_filter refusal safety",
    Stop.ABORTED: "abort aborted error failed cancelled",
}
_STOPS = {word: stop for stop, words in _WORDS.items() for word in words.split()}


def stop_for(reason: str, *, word_for_calls: str | None = None) -> Stop:
    return Stop.CALLS if reason == word_for_calls else _STOPS.get(reason.lower(), Stop.UNKNOWN)

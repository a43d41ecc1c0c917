"""What to do about each kind of finding, in one or two sentences."""

from toolmend.check.reports import server_settings as settings
from toolmend.servers.kinds import ServerKind

_REPORT_IT = "Update the server, and if the fault stays, report it with the --markdown summary."
_BETTER_MODEL = "Try a larger model or a less aggressive quantisation."

_ADVICE = {
    # No usable reply
    "refused": "Nothing is listening at that address. Check that the server is running, and the "
    "host and port in --base-url.",
    "dns": "Check the spelling of the host in --base-url.",
    "network": "Check the host and port in --base-url, and any firewall on the way.",
    "certificate": "For a private certificate authority, pass its certificate with --ca-file.",
    "tls": "If the server speaks plain HTTP, start --base-url with http://.",
    "not-http": "Check the port in --base-url, and whether the server expects https://.",
    "timeout": "If the model is only slow, raise --timeout. If it never stops writing, limit it "
    "with --extra-body '{\"max_tokens\": 4096}'.",
    "worker": "Check that this machine has memory to spare, then run again.",
    "internal": "This says nothing about the server. If it is not a lack of processes or open "
    "files, please report it to toolmend with trace.json.",
    "redirect": "Redirects are not followed, so that the key goes nowhere else. Pass the final "
    "address as --base-url.",
    "too-large": "If replies of this size are expected, raise --max-response-bytes.",
    "encoding": "Turn off compression in the server, or in the gateway in front of it.",
    "broken": "Look in the server's log for a crash, and check the time limits of any gateway in "
    "front of it.",
    "malformed": "Check that --base-url is an OpenAI-compatible API and not a web page. The report "
    "shows what came back.",
    "http-401": "The server wants a valid API key. Put it in TOOLCALL_CHECK_API_KEY, or name "
    "another variable with --api-key-env.",
    "http-403": "The server denies access. Check the API key (--api-key-env) and any --header that "
    "a gateway needs.",
    "http-404": "The server does not know this path or this model. Check that --base-url is the "
    "API's address (it usually ends in /v1), and the name in --model.",
    "http-405": "That address takes no chat requests. Check the path in --base-url.",
    "http-429": "The server is limiting requests. Lower --concurrency, or wait and run again.",
    "http": "The server's log should say why it failed this request.",
    "reported": "The server's log should say why it sent an error in place of the reply.",
    "context": "The request does not fit the server's context, so make that larger.",
    "output-limit": "The request's output limit does not fit the server's context.",
    "busy": "The server is busy, or still loading the model. Wait, and run again.",
    "crashed": "The server or its model has crashed, or lacks memory. Look in its log.",
    "model-missing": "The server does not have this model. Check the name in --model.",
    "unexplained-404": "The server's own words above say why: mlx-lm, for one, answers 404 to "
    "any failure, such as its chat template's. If they say nothing, check --model and --base-url "
    "(it usually ends in /v1).",
    "unknown-route": "The server does not offer this API. If its Chat Completions work at this "
    "address, the proxy can translate.",
    "no-tool-support": "Tool calling is turned off, or this model's template has none.",
    "template-refused": "The model's chat template refuses this conversation. Use a more "
    "lenient template.",
    "past-call-refused": "The server refuses an earlier call, usually because its arguments are "
    "no JSON object. Every later turn fails too, so remove that call or start anew.",
    "content-refused": "The server cannot take this kind of content, such as an image.",
    "schema-refused": "The server refuses a tool's schema. Simplify it; --request or --tools "
    "finds the keyword.",
    "field-refused": "The server does not support a field or an item of this request.",
    "stream-refused": "The server does not stream replies to requests with tools. Update it.",
    "parser-error": "The server's own parser failed on what the model wrote.",
    "stream-options": "Leave the usage request out with --extra-body '{\"stream_options\": null}'.",
    "no-tool-choice": "This API cannot force or forbid a call.",
    "tool-choice-refused": "The server refuses this tool_choice, so clients must do without it. "
    "--force chooses how the probes force a call.",
    # The server
    "protocol": f"The reply breaks the protocol of its API. {_REPORT_IT}",
    "arguments": f"Clients cannot trust these arguments. {_REPORT_IT}",
    "swallowed": "The server's parser took the model's call and returned nothing for it. Check "
    "that the parser matches what the model writes.",
    "unfinished": "The server failed in mid-reply, often in its tool-call parser. Its log should "
    "say why.",
    "tools-dropped": "The model is never shown the tools. Use a chat template that has tools.",
    "tool-kinds-dropped": "The server leaves out tools that are not plain functions, so the model "
    "cannot call Codex's MCP tools (namespaces) or its apply_patch (a custom tool).",
    "prompt-dropped": "The server or the chat template silently drops part of the conversation. "
    "Use a template that keeps it.",
    "one-mode": "The same request passes in the other mode, so the server's streaming and "
    "whole-reply parsers differ. Confirm it with --repeat, and use the mode that passes.",
    "parity": "The server's streaming and whole-reply parsers disagree. Use whole replies for "
    "tool calls until the server is fixed.",
    "leak-cut-off": "The server hands half a call to the client as text. Treat any reply that ends "
    "with `length` as unfinished, and allow enough tokens.",
    "leak-none": 'The model still sees the tools under tool_choice "none". Leave `tools` out of '
    "requests that must not call one.",
    "think-tags": "The reasoning stays in the content, so turn on the server's reasoning parser.",
    "choice-ignored": "The server does not enforce tool_choice, so clients must not rely on it.",
    "mistyped": "The value is right and its JSON type is wrong, as when a parser does not follow "
    "the schema. Update the server, or simplify the schema.",
    "emptied": "A call lost its arguments, which is usually the parser's doing. Check that the "
    "parser matches the model's chat template.",
    "hidden-cut": "Clients will run a cut-off call as if it were complete. Allow enough tokens, "
    "and update the server.",
    "limit-ignored": "The server did not stop at max_tokens. Check whether it expects "
    "max_completion_tokens, which --extra-body can set.",
    "string-damaged": "The server's parser changes strings, which corrupts file edits. "
    + _REPORT_IT,
    "history-rejected": "The server or its chat template cannot take this shape of history. Use "
    "an up-to-date template, or have the client send another shape.",
    "results-dropped": "The model can repeat these values from a user message, so the chat "
    "template probably drops tool results. Use a template that supports tools.",
    "schema-rejected": "Remove or simplify that keyword in the tool's schema, or update the "
    "server.",
    "example-called": "The server turns quoted examples into calls, which an agent would run. "
    "Update the server before agents discuss tool calls through it.",
    "truncated-context": "The server silently drops input that does not fit its context.",
    # The model, or not known
    "wrong-value": f"The call is well formed, but the model wrote another value. {_BETTER_MODEL}",
    "wrong-tool": "The model chose the wrong tool. Declare fewer tools, or try a larger model.",
    "extra-calls": f"The model made more calls than it was asked for. {_BETTER_MODEL}",
    "fewer-calls": "The model made fewer calls than it was asked for. Ask for one call a turn, or "
    "use a model that was trained for parallel calls.",
    "invalid-value": f"The model wrote a value that the schema forbids. {_BETTER_MODEL}",
    "no-attempt": "The model made no call, so this says nothing about the server. Try a model "
    "that was trained to call tools.",
    "empty-reply": "Either the model wrote nothing, or the server swallowed its call. A count of "
    "the reply's tokens would tell which.",
    "maybe-swallowed": "The server's parser may have swallowed one of the calls.",
    "no-counts": "Without token counts, nothing shows what reaches the model.",
    "not-counted": "Cure the refusal first. The probe agent-requests explains it.",
    "reasoning-only": "The model stopped after reasoning, without writing a call. Turn thinking "
    "off for tool use, or try another model.",
    "ignored-result": "Either the model ignores tool results or the chat template drops them. The "
    "`history` probe has a control that tells which.",
    "model-ignores": f"The model also misses these values in a plain message. {_BETTER_MODEL}",
    "changed-text": "Either the model or the server's parser changed the text. Run the same model "
    "on another server to tell which.",
    "extra-words": "The tool result arrived, with more around it. If that is only whitespace, "
    "check the server's reasoning parser; otherwise try a model that follows instructions better.",
    "acted": "Either the model acted on the example or the server parsed it. Run the same model on "
    "another server to tell which.",
    "maybe-truncated": "Either the server dropped the start of the input or the model lost track "
    "of it. Check the server's context size.",
    "forgot": f"The input arrived, but the model lost track of its start. {_BETTER_MODEL}",
    "token-limit": "Allow more tokens, for example with --extra-body '{\"max_tokens\": 4096}'.",
    "no-cut": "The cut did not fall inside an argument. For a reasoning model, turn thinking off "
    "with --extra-body.",
    "unstable": "The server's output varies at temperature 0, so the two modes cannot be compared. "
    "Try again with --concurrency 1 on an idle server.",
}

_SETTINGS = {
    "no-tool-support": settings.TOOL_CALLING,
    "think-tags": settings.REASONING,
    "unfinished": settings.HIDDEN_ERROR,
    **dict.fromkeys(("choice-ignored", "tool-choice-refused"), settings.TOOL_CHOICE),
    **dict.fromkeys(
        ("context", "output-limit", "truncated-context", "maybe-truncated"), settings.CONTEXT
    ),
    **dict.fromkeys(("template-refused", "history-rejected"), settings.TEMPLATE),
    **dict.fromkeys(("tools-dropped", "prompt-dropped", "results-dropped"), settings.TEMPLATE),
}
_LEAKS = ("leak", "leak-reasoning")
_SERVERS_WITH_PARSER_FLAGS = (ServerKind.VLLM, ServerKind.SGLANG, ServerKind.LLAMA_CPP)
_PARSER_FAULTS = (*_LEAKS, "swallowed", "maybe-swallowed", "parser-error")


def has_advice(code: str) -> bool:
    return code in _ADVICE


def depends_on_server(code: str | None) -> bool:
    return code in _SETTINGS or code in _PARSER_FAULTS


def advice_for(code: str, family: str | None = None, server: ServerKind | None = None) -> str:
    if code in _LEAKS:
        written = f"in the {family} format" if family else "as text"
        if code == "leak-reasoning":
            written += " inside its reasoning"
        general = f"The model wrote a call {written}, and the server did not parse it."
    else:
        general = _ADVICE[code]
    known = settings.parser_settings(family) if code in _PARSER_FAULTS else _SETTINGS.get(code, {})
    # A gateway may hide the server, and the parser's name is hard to find out.
    servers = _SERVERS_WITH_PARSER_FLAGS if server is None and code in _LEAKS else (server,)
    return " ".join([general, *(settings.spell_setting(known, kind) for kind in servers)]).strip()

"""What to do about each kind of finding, in one or two sentences."""

from toolmend.check.finding import Finding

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
    "http": "The server's log should say why it failed this request. Check that tool calling is "
    "turned on (llama.cpp: --jinja; vLLM: --enable-auto-tool-choice with --tool-call-parser).",
    "reported": "The server's log should say why it sent an error in place of the reply.",
    "context": "The request does not fit the server's context. Raise it (llama.cpp: -c; vLLM: "
    "--max-model-len; Ollama: num_ctx).",
    "stream-options": "Leave the usage request out with --extra-body '{\"stream_options\": null}'.",
    "auto-refused": "The server refuses automatic tool choice. Start vLLM with "
    "--enable-auto-tool-choice and a --tool-call-parser.",
    "tool-choice-refused": "The server refuses this tool_choice, so clients must do without it. "
    "--force chooses how the probes force a call.",
    # The server
    "protocol": f"The reply breaks the Chat Completions protocol. {_REPORT_IT}",
    "arguments": f"Clients cannot trust these arguments. {_REPORT_IT}",
    "swallowed": "The server's parser consumed the call and returned nothing. Check that the "
    "parser matches the model's chat template.",
    "one-mode": "The same request passes in the other mode, so the server's streaming and "
    "whole-reply parsers differ. Confirm it with --repeat, and use the mode that passes.",
    "parity": "The server's streaming and whole-reply parsers disagree. Use whole replies for "
    "tool calls until the server is fixed.",
    "leak-cut-off": "The server hands half a call to the client as text. Treat any reply that ends "
    "with `length` as unfinished, and allow enough tokens.",
    "leak-none": 'The model still sees the tools under tool_choice "none". Leave `tools` out of '
    "requests that must not call one.",
    "think-tags": "Turn on the server's reasoning parser (vLLM and SGLang: --reasoning-parser; "
    "llama.cpp: --reasoning-format).",
    "choice-ignored": "The server does not enforce tool_choice, so clients must not rely on it. "
    "Update the server, or check each reply for the call.",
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
    "truncated-context": "The server silently drops input. Raise its context size (Ollama: "
    "num_ctx; llama.cpp: -c).",
    # The model, or not known
    "wrong-value": f"The call is well formed, but the model wrote another value. {_BETTER_MODEL}",
    "wrong-tool": "The model chose the wrong tool. Declare fewer tools, or try a larger model.",
    "extra-calls": f"The model made more calls than it was asked for. {_BETTER_MODEL}",
    "fewer-calls": "The model made fewer calls than it was asked for. Ask for one call a turn, or "
    "use a model that was trained for parallel calls.",
    "invalid-value": f"The model wrote a value that the schema forbids. {_BETTER_MODEL}",
    "no-attempt": "The model made no call, so this says nothing about the server. Check that the "
    "model and its chat template support tools.",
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

# The names that `--tool-call-parser` takes in vLLM 0.35 and in SGLang 1.0.
_PARSERS: dict[str, tuple[str | None, str | None]] = {
    "xml-function": ("qwen3_coder", "qwen3_coder"),
    "seed-oss": ("seed_oss", None),
    "zaya": ("zaya", "zyphra_xml"),
    "glm": ("glm45 or glm47", "glm or glm47"),
    "iquest": (None, "iquest_q1"),
    "xing": (None, "xing4_0"),
    "hunyuan": ("hy_v3 or hy_v4", "hunyuan"),
    "k2-horizon": ("k2_horizon", "k2_horizon"),
    "minimax": ("minimax_m2", "minimax-m2"),
    "minimax-m3": ("minimax_m3", "minimax-m3"),
    "ernie55": (None, "ernie55"),
    "dots": ("dots", "dots"),
    "step3": ("step3", "step3"),
    "dsml": ("deepseek_v32, deepseek_v4 or deepseek_v41", "deepseekv32, deepseekv4 or deepseekv41"),
    "gcml": (None, "gigachat35 or gigachat4"),
    "muse": ("muse", "muse"),
    "beam": ("beam", "beam"),
    "minicpm": ("minicpm5", "minicpm5"),
    "kimi-k3": ("kimi_k3", "kimi_k3"),
    "hermes": ("hermes", "hermes or qwen"),
    "longcat": ("longcat", None),
    "tool-calls-tag": ("hunyuan_a13b", None),
    "mistral-array": ("mistral", "mistral"),
    "mistral": ("mistral", "mistral"),
    "granite-3": ("granite", None),
    "granite-20b": ("granite-20b-fc", None),
    "cohere": ("cohere_command3 or cohere_command4", "cohere_command4"),
    "internlm": ("internlm", "interns1"),
    "gigachat": ("gigachat3", "gigachat3"),
    "inkling": ("inkling", "inkling"),
    "apertus": ("apertus", "apertus2509"),
    "llama": ("llama3_json or llama4_json", "llama3"),
    "bare-json": ("xlam or llama3_json", None),
    "functools": ("phi4_mini_json", None),
    "deepseek": ("deepseek_v3", "deepseekv3"),
    "deepseek-v31": ("deepseek_v31", "deepseekv31"),
    "kimi": ("kimi_k2", "kimi_k2"),
    "harmony": ("openai", "gpt-oss"),
    "plamo": ("plamo3", None),
    "pythonic": ("pythonic or llama4_pythonic", "pythonic"),
    "lfm": ("lfm2", "lfm2"),
    "olmo": ("olmo3", None),
    "gemma": ("gemma4", "gemma4"),
    "functiongemma": ("functiongemma", None),
}


def advice_for_code(code: str) -> str:
    return _ADVICE.get(code, "")


def advice_for(finding: Finding) -> str:
    if finding.code not in ("leak", "leak-reasoning"):
        return _ADVICE[finding.code]
    written = f"in the {finding.family} format" if finding.family else "as text"
    if finding.code == "leak-reasoning":
        written += " inside its reasoning"
    vllm, sglang = _PARSERS.get(finding.family or "", (None, None))
    options = [
        *([f"vLLM: --enable-auto-tool-choice --tool-call-parser {vllm}"] if vllm else []),
        *([f"SGLang: --tool-call-parser {sglang}"] if sglang else []),
        *([] if vllm or sglang else ["vLLM and SGLang: --tool-call-parser"]),
        "llama.cpp: --jinja and the model's own template, without --skip-chat-parsing",
    ]
    return (
        f"The model wrote a call {written}, and the server did not parse it. "
        f"Set the matching parser ({'; '.join(options)})."
    )

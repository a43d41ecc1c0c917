"""Plain words for each name that the log and the metrics use."""

from toolmend.fit.rewrites.table import Rewrite
from toolmend.repair.verdict import Rule
from toolmend.reply.failures import FailureCause
from toolmend.turn.record import Detour, Reason
from toolmend.wire.causes import Cause
from toolmend.wire.codec import ApiName

Words = dict[str, str]

API_TITLES: Words = {
    ApiName.CHAT: "Chat Completions",
    ApiName.MESSAGES: "Anthropic Messages",
    ApiName.RESPONSES: "OpenAI Responses",
    ApiName.OLLAMA: "Ollama's own API",
    "other": "other paths, such as the list of models",
}

# Each says why an attempt was made.
REASONS: Words = {
    Reason.FIRST: "the client asked",
    Reason.RETRY: "an earlier reply was of no use",
    Reason.ESCALATION: "this model gave no usable reply, so the stronger one was asked",
    Reason.REFUSED: "the server refused the request in its last form",
    Reason.SAME_AGAIN: "the server's error may have been a passing one",
    Reason.LOADED: "the server was still loading the model",
    Reason.ADDRESS: "the path or the model's name was slightly wrong",
    Reason.WINDOW: "Ollama needed another context size",
    Reason.FAULT: "the proxy had a fault, so the request went as it came",
}

# Each says what the proxy did to a request.
REWRITES: Words = {
    Rewrite.VIA_CHAT: "translated it to Chat Completions",
    Rewrite.VIA_OLLAMA: "translated it to Ollama's own API, which alone can be told a context size",
    Rewrite.EFFORT: "changed the reasoning effort to the nearest common level",
    Rewrite.LIMIT_NAME: "sent the limit on the reply's length under its older name",
    Rewrite.OUTPUT_LIMIT: "removed a limit on the reply's length that the server finds too high",
    Rewrite.UNSTREAMED: "asked for the reply in one piece",
    Rewrite.SURROGATES: "replaced halves of characters, which are not valid text",
    Rewrite.EMPTY_TOOLS: "removed an empty list of tools",
    Rewrite.NULLS: "filled or removed fields that were null",
    Rewrite.EXTRA_KEYS: "left only the standard fields in messages and tools",
    Rewrite.ARGUMENTS: "made the arguments of earlier calls valid JSON",
    Rewrite.FILES: "left a note in place of each attachment other than an image",
    Rewrite.IMAGES: "left a note in place of each image or file",
    Rewrite.LIST_CONTENT: "joined each message's parts into one text",
    Rewrite.RESULT_ORDER: "put tool results straight after their calls",
    Rewrite.RESULT_IMAGES: "moved images from tool results into a user message",
    Rewrite.HISTORY_AS_TEXT: "wrote earlier calls and their results as text",
    Rewrite.ORPHANS: "gave each unanswered call a result, and made a result without a call text",
    Rewrite.DEVELOPER_ROLE: "made developer messages system messages",
    Rewrite.LEADING_SYSTEMS: "merged the system messages at the start",
    Rewrite.LATE_SYSTEMS: "put later system messages, labelled, into messages of other kinds",
    Rewrite.NEIGHBOURS: "merged messages in a row from the same speaker",
    Rewrite.EMPTY_MESSAGES: "wrote a note into each empty message",
    Rewrite.CALL_IDS: "shortened the ids of earlier calls",
    Rewrite.RESULT_NAMES: "gave each tool result its tool's name",
    Rewrite.CALLS_IN_TURN: "wrote calls that were made together one after another",
    Rewrite.LEAD_IN_RESULT: "moved the text beside an earlier call into its result",
    Rewrite.DESCRIBE_TOOLS: "described the tools in the system prompt",
    Rewrite.CALL_SCHEMA: "held the reply to the JSON form of a call",
    Rewrite.TOOL_CHOICE: "said in words whether a tool has to be called",
    Rewrite.PROMPT_TOOLS: "removed the list of tools, so that calls come as text",
    Rewrite.SYSTEM_AS_USER: "put the system prompt into the first user message",
    Rewrite.USER_FIRST: "added a user message at the start",
    Rewrite.REPLY_BEFORE_USER: "added an assistant message between a tool result and the user",
    Rewrite.USER_LAST: "added a user message after the last tool result",
    Rewrite.DESCRIBE_SCHEMAS: "repeated tools' parameters in their descriptions",
    Rewrite.SCHEMA_REFERENCES: "wrote out the references in tools' parameters",
    Rewrite.SCHEMA_KEYWORDS: "moved patterns and bounds from tools' parameters to descriptions",
    Rewrite.BASIC_SCHEMAS: "left only the commonest keywords in tools' parameters",
    Rewrite.FLAT_SCHEMAS: "moved tools' nested parameters to their descriptions",
    Rewrite.FIELDS: "removed fields that the server refuses",
    Rewrite.OLLAMA_FORM: "wrote the messages in the form that Ollama needs",
    Rewrite.WINDOW: "asked Ollama for enough context, or for an error in place of a silent cut",
}

# Each says what a server's error means.
CAUSES: Words = {
    Cause.NO_TOOL_SUPPORT: "it does not take tools for this model",
    Cause.TEMPLATE_REFUSED: "the model's template does not take the messages in this form",
    Cause.BAD_HISTORY_CALL: "it does not take an earlier call in the conversation",
    Cause.CONTENT_REFUSED: "it does not take a kind of content, such as an image",
    Cause.SCHEMA_REFUSED: "it does not take the description of a tool's parameters",
    Cause.TOOL_CHOICE_REFUSED: "it cannot be told which tool to call",
    Cause.STREAM_REFUSED: "it cannot send this reply piece by piece",
    Cause.UNKNOWN_ROUTE: "it has no such path",
    Cause.UNSUPPORTED_FIELD: "it does not take a field of the request",
    Cause.OUTPUT_LIMIT: "the limit on the reply's length is too high for it",
    Cause.PARSER_FAILED: "it could not read what the model wrote",
    Cause.CONTEXT_OVERFLOW: "the conversation is too long for the model",
    Cause.AUTHENTICATION: "it wants a key, or another one",
    Cause.BUSY: "it is busy",
    Cause.MODEL_MISSING: "it has no such model",
    Cause.LOADING: "it is still loading the model",
    Cause.CRASHED: "it crashed, or ran out of memory",
    Cause.OTHER: "the proxy does not recognise the cause",
}

# Each says why a reply was of no use.
FAILURES: Words = {
    FailureCause.SWALLOWED: "the model wrote far more than the server passed on, probably a call",
    FailureCause.PARSER_ERROR: "the server could not read what the model wrote",
    FailureCause.GARBLED: "it was unreadable or had no ending",
    FailureCause.EMPTY: "it was empty, or held only thinking",
    FailureCause.MALFORMED: "its call was broken",
    FailureCause.UNDECLARED: "it called a tool that the request does not offer",
    FailureCause.NOT_CHOSEN: "it called a tool that the request rules out",
    FailureCause.SCHEMA: "a call's arguments did not suit the tool",
    FailureCause.NO_CALL: "the request demands a call, and it had none",
    FailureCause.CALL_IN_PROSE: "its call had other text after it, so may have been an example",
}

# Each says why text that looks like a call was left as text.
RULES: Words = {
    Rule.NO_TOOLS: "the request offers no tools",
    Rule.CHOICE_NONE: "the request forbids calls",
    Rule.UNDECLARED: "it names a tool that the request does not offer",
    Rule.NOT_CHOSEN: "it names a tool that the request rules out",
    Rule.PARALLEL: "it has several calls, and the request allows one",
    Rule.NOT_AT_END: "other text follows it",
    Rule.EARLIER_CALL: "the text before it holds another call",
    Rule.QUOTED: "it is quoted, as an example would be",
    Rule.ECHO: "it repeats a tool's result",
    Rule.INVENTED: "the model made up a message or a tool's result",
    Rule.WEAK_EVIDENCE: "too little shows that it was meant as a call",
    Rule.WRONG_KEYS: "its arguments are not those of the tool",
    Rule.JSON_FORMAT: "the request asks for JSON, so it may be the answer",
    Rule.TRUNCATED: "the reply may have been cut off",
    Rule.INCOMPLETE: "the reply ends in the middle of it",
    Rule.MALFORMED: "it is too damaged to be read in only one way",
    Rule.ANSWERED: "it is in the model's thinking, and an answer follows",
    Rule.SIGNED: "it is in thinking that the server has signed",
    Rule.STRUCTURED: "the server sent real calls as well",
    Rule.DISABLED: "this kind of repair is turned off",
    Rule.LIMIT: "it is too large or too deeply nested",
    Rule.UNREADABLE: "a part of the reply was not valid JSON",
}

DETOURS: Words = {
    Detour.WHOLE: "asking for the reply in one piece",
    Detour.PROMPT_TOOLS: "describing the tools in the prompt",
}

# Each says why a request could not be rewritten.
OBSTACLES: Words = {
    "stored-state": "it refers to something that the server has stored",
    "too-large": "it is too large",
    "too-deep": "a tool's parameters are too deeply nested",
}

# Each says why something passed unread.
UNREAD: Words = {
    "compressed-request": "the request was compressed",
    "request-not-json": "the request was not a JSON object",
    "compressed-reply": "the reply was compressed",
    "reply-not-json": "the reply was not the JSON of its API",
    "unknown-content-type": "the reply was of an unknown type",
}

CONNECTION_FAILURES: Words = {
    "unreachable": "the server could not be reached",
    "timeout": "the server was silent for too long",
    "broken": "the connection to the server broke",
}


def say(words: Words, name: str) -> str:
    return words.get(name, name)


def sentence(clause: str) -> str:
    return f"{clause[:1].upper()}{clause[1:]}."


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def duration(seconds: float) -> str:
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 59.95:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s"

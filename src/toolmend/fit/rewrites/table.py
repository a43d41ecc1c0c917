"""The table of rewrites. Each takes a request in the Chat form and gives a new one.

A rewrite is deterministic, loses no word of the conversation, and changes a message only for what
stands in it or next to it. So a longer conversation begins as the shorter one did.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import StrEnum

from toolmend.fit.rewrites import basic_schemas, fields, history, pairing, prompted, roles, schemas
from toolmend.wire.chat.content import Messages, without
from toolmend.wire.jsonio import Object


class Rewrite(StrEnum):
    """In the order in which they are applied."""

    VIA_CHAT = "via-chat"
    VIA_OLLAMA = "via-ollama"
    EFFORT = "effort"
    LIMIT_NAME = "limit-name"
    OUTPUT_LIMIT = "output-limit"
    UNSTREAMED = "unstreamed"
    SURROGATES = "surrogates"
    EMPTY_TOOLS = "empty-tools"
    NULLS = "nulls"
    EXTRA_KEYS = "extra-keys"
    ARGUMENTS = "arguments"
    FILES = "files"
    IMAGES = "images"
    LIST_CONTENT = "list-content"
    RESULT_ORDER = "result-order"
    RESULT_IMAGES = "result-images"
    HISTORY_AS_TEXT = "history-as-text"
    ORPHANS = "orphans"
    DEVELOPER_ROLE = "developer-role"
    LEADING_SYSTEMS = "leading-systems"
    LATE_SYSTEMS = "late-systems"
    NEIGHBOURS = "neighbours"
    EMPTY_MESSAGES = "empty-messages"
    CALL_IDS = "call-ids"
    RESULT_NAMES = "result-names"
    CALLS_IN_TURN = "calls-in-turn"
    LEAD_IN_RESULT = "lead-in-result"
    DESCRIBE_TOOLS = "describe-tools"
    CALL_SCHEMA = "call-schema"
    TOOL_CHOICE = "tool-choice"
    PROMPT_TOOLS = "prompt-tools"
    SYSTEM_AS_USER = "system-as-user"
    USER_FIRST = "user-first"
    REPLY_BEFORE_USER = "reply-before-user"
    USER_LAST = "user-last"
    DESCRIBE_SCHEMAS = "describe-schemas"
    SCHEMA_REFERENCES = "schema-references"
    SCHEMA_KEYWORDS = "schema-keywords"
    BASIC_SCHEMAS = "basic-schemas"
    FLAT_SCHEMAS = "flat-schemas"
    FIELDS = "fields"
    OLLAMA_FORM = "ollama-form"
    WINDOW = "window"


def _on_messages(change: Callable[[Messages], Messages]) -> Callable[[Object], Object]:
    return lambda request: request | {"messages": change(request["messages"])}


_FUNCTIONS: dict[Rewrite, Callable[[Object], Object]] = {
    Rewrite.EFFORT: fields.common_effort,
    Rewrite.LIMIT_NAME: fields.older_limit_name,
    Rewrite.OUTPUT_LIMIT: fields.no_output_limit,
    Rewrite.UNSTREAMED: fields.unstreamed,
    Rewrite.SURROGATES: fields.whole_characters,
    Rewrite.EMPTY_TOOLS: fields.no_empty_tools,
    Rewrite.NULLS: fields.fill_nulls,
    Rewrite.EXTRA_KEYS: fields.standard_keys,
    Rewrite.ARGUMENTS: _on_messages(history.valid_arguments),
    Rewrite.FILES: _on_messages(roles.files_as_notes),
    Rewrite.IMAGES: _on_messages(roles.media_as_notes),
    Rewrite.LIST_CONTENT: _on_messages(roles.flatten_content),
    Rewrite.RESULT_ORDER: _on_messages(pairing.results_after_calls),
    Rewrite.RESULT_IMAGES: _on_messages(history.result_images_to_user),
    Rewrite.HISTORY_AS_TEXT: _on_messages(history.history_as_text),
    Rewrite.ORPHANS: _on_messages(history.pair_orphans),
    Rewrite.DEVELOPER_ROLE: _on_messages(roles.developer_as_system),
    Rewrite.LEADING_SYSTEMS: _on_messages(roles.merge_leading_systems),
    Rewrite.LATE_SYSTEMS: _on_messages(roles.late_systems_in_place),
    Rewrite.NEIGHBOURS: _on_messages(roles.merge_neighbours),
    Rewrite.EMPTY_MESSAGES: _on_messages(roles.fill_empty),
    Rewrite.CALL_IDS: _on_messages(history.short_ids),
    Rewrite.RESULT_NAMES: _on_messages(history.named_results),
    Rewrite.CALLS_IN_TURN: _on_messages(history.calls_in_turn),
    Rewrite.LEAD_IN_RESULT: _on_messages(history.lead_into_result),
    Rewrite.DESCRIBE_TOOLS: prompted.describe_tools,
    Rewrite.CALL_SCHEMA: prompted.call_schema,
    Rewrite.TOOL_CHOICE: prompted.choice_in_words,
    Rewrite.PROMPT_TOOLS: prompted.remove_tools,
    Rewrite.SYSTEM_AS_USER: _on_messages(roles.system_as_user),
    Rewrite.USER_FIRST: _on_messages(roles.user_first),
    Rewrite.REPLY_BEFORE_USER: _on_messages(roles.reply_before_user),
    Rewrite.USER_LAST: _on_messages(roles.user_last),
    Rewrite.DESCRIBE_SCHEMAS: schemas.schemas_in_descriptions,
    Rewrite.SCHEMA_REFERENCES: schemas.on_schemas(schemas.inline_references),
    Rewrite.SCHEMA_KEYWORDS: schemas.on_schemas(schemas.portable_keywords),
    Rewrite.BASIC_SCHEMAS: schemas.on_schemas(basic_schemas.basic_keywords),
    Rewrite.FLAT_SCHEMAS: schemas.on_schemas(schemas.flat_parameters),
}
# The rewrites that one is incomplete without.
_BRINGS = {
    Rewrite.VIA_CHAT: (
        Rewrite.ARGUMENTS,
        Rewrite.LIST_CONTENT,
        Rewrite.RESULT_IMAGES,
        Rewrite.DEVELOPER_ROLE,
        Rewrite.LEADING_SYSTEMS,
        Rewrite.LATE_SYSTEMS,
        Rewrite.NEIGHBOURS,
    ),
    # These take the results of a message's calls to be the messages after it.
    Rewrite.RESULT_IMAGES: (Rewrite.RESULT_ORDER,),
    Rewrite.HISTORY_AS_TEXT: (Rewrite.RESULT_ORDER,),
    Rewrite.ORPHANS: (Rewrite.RESULT_ORDER,),
    Rewrite.LATE_SYSTEMS: (Rewrite.RESULT_ORDER,),
    Rewrite.RESULT_NAMES: (Rewrite.RESULT_ORDER,),
    Rewrite.CALLS_IN_TURN: (Rewrite.RESULT_ORDER,),
    Rewrite.LEAD_IN_RESULT: (Rewrite.RESULT_ORDER,),
    Rewrite.SYSTEM_AS_USER: (Rewrite.RESULT_ORDER,),
    Rewrite.DESCRIBE_TOOLS: (Rewrite.CALL_SCHEMA,),
    Rewrite.CALL_SCHEMA: (Rewrite.TOOL_CHOICE,),
    Rewrite.PROMPT_TOOLS: (Rewrite.DESCRIBE_TOOLS, Rewrite.HISTORY_AS_TEXT),
    Rewrite.BASIC_SCHEMAS: (Rewrite.SCHEMA_REFERENCES, Rewrite.SCHEMA_KEYWORDS),
    Rewrite.FLAT_SCHEMAS: (Rewrite.BASIC_SCHEMAS,),
}


@dataclass(frozen=True)
class FitPlan:
    rewrites: frozenset[Rewrite] = frozenset()
    dropped_fields: frozenset[str] = frozenset()

    @classmethod
    def of(cls, *rewrites: Rewrite) -> "FitPlan":
        plan = cls(frozenset(rewrites))
        for rewrite in rewrites:
            plan |= cls.of(*_BRINGS.get(rewrite, ()))
        return plan

    @classmethod
    def dropping(cls, names: Iterable[str]) -> "FitPlan":
        return cls(dropped_fields=frozenset(names))

    def __or__(self, other: "FitPlan") -> "FitPlan":
        return FitPlan(self.rewrites | other.rewrites, self.dropped_fields | other.dropped_fields)

    def __bool__(self) -> bool:
        return bool(self.rewrites or self.dropped_fields)

    def __contains__(self, rewrite: str) -> bool:
        return rewrite in self.rewrites

    def apply(self, request: Object) -> tuple[Object, list[Rewrite]]:
        """Gives the new request, and the rewrites that changed something."""
        applied = []
        for rewrite, function in _FUNCTIONS.items():
            if rewrite in self.rewrites and (changed := function(request)) != request:
                request = changed
                applied.append(rewrite)
        if not self.dropped_fields.isdisjoint(request):
            request = without(request, *self.dropped_fields)
            applied.append(Rewrite.FIELDS)
        return request, applied


AS_IT_CAME = FitPlan()
VIA_CHAT = FitPlan.of(Rewrite.VIA_CHAT)
PROMPT_TOOLS = FitPlan.of(Rewrite.PROMPT_TOOLS)

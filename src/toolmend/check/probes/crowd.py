"""The crowd of tools, and the earlier turns, among which `many-tools` hides its target."""

from collections.abc import Sequence

from toolmend.check.judging.judge import Wanted
from toolmend.check.judging.strict_json import Json
from toolmend.check.probes import kit

CROWD_SIZE = 48

_THINGS = ("invoice", "ticket", "contact", "meeting", "document", "order", "project", "report")
_ACTIONS = {
    "find": "Searches for a {thing} by its reference and returns a summary. Use it before any "
    "change, to confirm that the {thing} exists. It never modifies anything.",
    "create": "Creates a {thing} under a new reference. Use it only when the user asks for a new "
    "{thing}, and search first so as not to make a duplicate.",
    "update": "Marks an existing {thing} as reviewed and notifies its owner. It fails if the "
    "{thing} is archived or locked by another user.",
    "archive": "Moves a {thing} to the archive, where it stays readable for ninety days. Prefer "
    "this to deletion, and tell the user which {thing} was moved.",
    "share": "Gives the user's team read access to a {thing} and returns a link. Do not use it on "
    "a {thing} that is marked confidential.",
    "export": "Writes a {thing} and its history to a file for download. A large {thing} can take "
    "a minute, so do not call it twice.",
}
_BUILT_IN = [
    kit.tool(f"{action}_{thing}", description.format(thing=thing), reference="string")
    for action, description in _ACTIONS.items()
    for thing in _THINGS
]


def with_target(own_tools: Sequence[Json]) -> tuple[Json, list[Json]]:
    """The target tool, and all the tools: the user's, made up to a crowd with built-in ones."""
    taken = {kit.name_of(tool) for tool in own_tools}
    name = "track_parcel"
    while name in taken:
        name += "_2"
    target = kit.tool(name, "Reports where a parcel is, given its label.", label="string")
    spare = [tool for tool in _BUILT_IN if kit.name_of(tool) not in taken]
    # The scripted turns call the first built-in tools, so those are always declared.
    tools = [*spare[: max(len(_THINGS), CROWD_SIZE - 1 - len(own_tools))], *own_tools]
    tools.insert(len(tools) // 2, target)
    return target, tools


def scripted_turns() -> list[Json]:
    messages = []
    for number, thing in enumerate(_THINGS, 1):
        reference, call_id = f"{thing}-{100 + number}", f"turn0000{number}"
        messages += [
            kit.user(f"Find the {thing} {reference}."),
            kit.assistant_calls({call_id: Wanted(f"find_{thing}", {"reference": reference})}),
            kit.tool_result(call_id, "found"),
            kit.assistant(f"I found the {thing}."),
        ]
    return messages

"""What rows in several parts of the family table are made from."""

from toolmend.repair.formats.json_objects import JsonObjects
from toolmend.repair.formats.named_json import NamedJson
from toolmend.repair.formats.shape import Bare, Grammar, Shape

OBJECTS, NAMED = JsonObjects(), NamedJson()
TURN = "(<|end|><|start|> assistant ,<|start|> assistant ,)"
CHANNEL = "<|channel|> {word} "
HARMONY = Shape(NAMED, inner="(<|call|>,<|end|>)", joint="<|end|>", telltale=False)
BROKEN_TOOL_CALL = "(<tool_call{line_end},tool_call>)"  # it lost a bracket
HY = "(:{word},)"  # the suffix that a Hunyuan checkpoint gives its tokens
# A section's name, with the misspellings that models make.
SECTION = "(tool,function)(_,-,)call(s,)"


def wrapped(grammar: Grammar, tag: str, head: str = "", bare: Bare = Bare.NEVER) -> Shape:
    """A shape between `<tag>` and `</tag>`."""
    return Shape(grammar, f"<{tag}>", head, f"</{tag}>", bare=bare)

"""One row per model family, in the notation of `pattern`. Where two match, the earlier wins."""

from dataclasses import replace

from toolmend.repair.formats.custom import Delimited, NestedTags
from toolmend.repair.formats.json_objects import JsonObjects
from toolmend.repair.formats.named_json import NamedJson
from toolmend.repair.formats.pythonic import Pythonic
from toolmend.repair.formats.shape import Bare, Family, Grammar, Shape
from toolmend.repair.formats.tags import Tags

OBJECTS, NAMED, PYTHONIC = JsonObjects(), NamedJson(), Pythonic()
FULL_OBJECTS = JsonObjects(arguments_optional=False)
# A section's name, with the misspellings that models make.
SECTION = "(tool,function)(_,-,)call(s,)"


def wrapped(grammar: Grammar, tag: str, head: str = "", bare: Bare = Bare.NEVER) -> Shape:
    """A shape between `<tag>` and `</tag>`."""
    return Shape(grammar, f"<{tag}>", head, f"</{tag}>", bare=bare)


def tagged(tags: Tags, tag: str, bare: Bare = Bare.NEVER) -> Shape:
    return wrapped(tags, tag, tags.function, bare)


def invoke_tags(prefix: str, function: str = "invoke", parameter: str = "parameter") -> Tags:
    return Tags(
        f'<{prefix}{parameter} name = {{q}}{{key}}{{q}}( string = "{{type}}",) >',
        f"</{prefix}{parameter} (/,)>",
        f"<{prefix}{function} name = {{q}}{{name}}{{q}} >",
        f"</{prefix}{function} (/,)>",
    )


def key_value(
    opener: str, closer: str, inner: str = "", *, pair: str = "arg", suffix: str = ""
) -> Shape:
    """A bare name, then a tag each for key and value."""
    key, kind, value = (f"{pair}_{part}{suffix}" for part in ("key", "type", "value"))
    tags = Tags(
        f"<{key}>{{key}} </{key}>( </{key}>,)( <{kind}>{{type}}</{kind}>,)",
        f"</{value} (/,)>",
        value=f"<{value}>",
    )
    head = f"{{name}}( <tool_sep{suffix}>,){{@body}} (<{key}>,{inner or closer})"
    return Shape(tags, opener, head, closer, inner, Bare.LINE)


def markup_language(name: str) -> Shape:
    """DeepSeek's tags, whose bars may be doubled and whose section has had several names."""
    prefix = f"(｜,｜｜,|,||){name}{{bar}} "
    return tagged(invoke_tags(prefix), f"{prefix}{{word}}", Bare.LINE)


def plamo(name: str) -> str:
    return f"<|plamo:{name}:plamo|>"


XML = Tags(
    "<parameter = {q}{key}{q} >",
    "</parameter (/,)>",
    "<function = {q}{name}{q} >",
    "</function (/,)>",
    framed=True,
)
INVOKE = invoke_tags("")
MINICPM = replace(invoke_tags("", "function", "param"), cdata=True)
ATEM, STEPTML = invoke_tags("atem:"), invoke_tags("steptml:")
KIMI_K3 = Tags(
    '<|open|> argument key="{key}"( type="{type}",) <|sep|>',
    "<|close|> argument <|sep|>",
    '<|open|> call tool="{name}"( index="{word}",) <|sep|>',
    "<|close|> call <|sep|>",
    escaped_keys=True,
    tokens=("<|open|>", "<|close|>", "<|sep|>"),
)
BEAM = Tags('<rfl:parameter name="{key}">', "</rfl:parameter (/,)>", framed=True)
M3 = "]<]minimax[>["
HY = "(:{word},)"
TURN = "(<|end|><|start|>assistant ,<|start|>assistant ,)"
CONTENT_TYPE = "(<|constrain|> ,)({word} ,)"
CHANNEL = "<|channel|> {word} "
FENCE = "(```,~~~)"
DEEPSEEK = Shape(
    NAMED,
    "<｜tool▁calls▁begin｜>",
    closer="<｜tool▁calls▁end｜>",
    inner="<｜tool▁call▁end｜>",
    bare=Bare.LINE,
)
HARMONY = Shape(NAMED, inner="(<|call|>,<|end|>)", bare=Bare.NEVER)

# fmt: off
FAMILIES = (
    Family("function-json", "Functionary 3.1", (
        Shape(NAMED, head=XML.function, inner=XML.function_end, bare=Bare.LINE),
    )),
    Family("xml-function", "Qwen3-Coder, Qwen3.5+, Nemotron 3, Step 3.5+, Granite 4.2, MiMo-V2", (
        tagged(XML, SECTION, Bare.LINE),
        wrapped(XML, "tool_call", "{name}{@body} (<parameter=,</function>)"),
        replace(wrapped(XML, "tool_call", "<parameter={q}{name}{q}>"), declared_only=True),
    )),
    Family("seed-oss", "Seed-OSS", (tagged(replace(XML, framed=False), f"seed:{SECTION}"),)),
    Family("zaya", "ZAYA1", (tagged(XML, f"zyphra_{SECTION}"),), checked=False),
    Family("glm", "GLM-4.5 to 5.3, Ling 3, Laguna, Spark 2.5", (
        key_value("<tool_call>", "</tool_call>"),
    )),
    Family("iquest", "IQuest Q1", (
        key_value("<iquest_tool_call>", "</iquest_tool_call>"),
    ), checked=False),
    Family("xing", "Xing 4.0", (
        key_value("<tool_call>", "</tool_call>", pair="param"),
    ), checked=False),
    Family("hunyuan", "Hy3, Hy4", (
        key_value(
            f"(<tool_calls{HY}> ,)<tool_call{HY}>", f"</tool_calls{HY}>", f"</tool_call{HY}>",
            suffix=HY,
        ),
    )),
    Family("k2-horizon", "K2 Horizon", (
        k2 := key_value(
            "(<ifm|tool_calls> ,)<ifm|tool_call>", "</ifm|tool_calls>", "</ifm|tool_call>",
            pair="ifm|arg",
        ),
        replace(k2, grammar=OBJECTS, head="", bare=Bare.NEVER),
    )),
    Family("minimax", "MiniMax M2", (tagged(INVOKE, f"minimax:{SECTION}", Bare.CLOSED),)),
    Family("ernie55", "ERNIE 5.5", (tagged(INVOKE, f"ernie:{SECTION}"),), checked=False),
    Family("dots", "dots", (
        tagged(INVOKE, f"dots_{SECTION}"),
        wrapped(OBJECTS, f"dots_{SECTION}"),
    ), checked=False),
    Family("dsml", "DeepSeek V3.2, V4, V4.1", (
        markup_language("DSML"),
        tagged(INVOKE, SECTION),  # with the DSML token stripped
        tagged(invoke_tags(r"\ "), r"\ calls"),
    )),
    Family("gcml", "GigaChat 3.5, 4", (markup_language("GCML"),), checked=False),
    Family("muse", "Muse Glimmer, Muse Spark", (
        Shape(
            ATEM,
            f"((<|start|>assistant ,assistant ,)to={{word}} (<|message|> ,),)<atem:{SECTION}>",
            ATEM.function, f"</atem:{SECTION}>", bare=Bare.LINE,
        ),
    )),
    Family("minicpm", "MiniCPM5", (Shape(MINICPM, head=MINICPM.function, bare=Bare.LINE),)),
    Family("kimi-k3", "Kimi K3", (
        Shape(
            KIMI_K3, "<|open|> tools <|sep|>", KIMI_K3.function, "<|close|> tools <|sep|>",
            bare=Bare.LINE,
        ),
    )),
    Family("step3", "Step 3", (
        Shape(
            STEPTML,
            "(<｜tool_calls_begin｜> ,)<｜tool_call_begin｜>( function <｜tool_sep｜>,)",
            STEPTML.function, "<｜tool_calls_end｜>", "<｜tool_call_end｜>", Bare.LINE,
        ),
    ), checked=False),
    Family("beam", "Beam", (
        Shape(
            BEAM, f"{TURN}to=", f"{{name}} {CHANNEL}<|constrain|> xml <|message|>",
            inner=HARMONY.inner,
        ),
    ), checked=False),

    Family("hermes", "Hermes 2 Pro and 3, Qwen2.5, QwQ, Qwen3, Granite 4.0 and 4.1, ERNIE 4.5", (
        wrapped(OBJECTS, "tool(_,-,)call", "{@body}{ {quote}"),
        replace(wrapped(FULL_OBJECTS, "tools"), telltale=False),
        Shape(OBJECTS, head='{@body}{ "name"', closer="</tool_call>", bare=Bare.CHAINED),
    )),
    Family("longcat", "LongCat-Flash", (wrapped(OBJECTS, f"longcat_{SECTION}"),), checked=False),
    Family("tool-calls-tag", "Hunyuan-A13B, Apriel, MiniMax M1", (
        wrapped(OBJECTS, "tool(_,-,)calls"),
    )),
    Family("nemotron-v2", "Nemotron Nano v2", (wrapped(OBJECTS, "TOOL(_,)CALL(S,)"),)),
    Family("mistral-array", "Mistral 7B v0.3, Nemo", (Shape(OBJECTS, "[TOOL_CALLS]"),)),
    Family("granite-3", "Granite 3.x", (
        Shape(OBJECTS, "(<|tool_call|>,<tool_call>)", inner="</tool_call>"),
    )),
    Family("granite-20b", "Granite 20B function calling", (
        Shape(OBJECTS, "<function_call>", inner="</function_call>"),
    )),
    Family("cohere", "Command R7B, Command A", (
        Shape(OBJECTS, "<|START_ACTION|>", closer="<|END_ACTION|>"),
    )),
    Family("command-r", "Command R, Command R+", (
        Shape(FULL_OBJECTS, "Action: ```(json,)", closer="```", telltale=False),
    ), not_a_tool="directly-answer"),
    Family("internlm", "InternLM 2 and 2.5, Intern-S1", (
        Shape(OBJECTS, "<|action_start|> <|plugin|>", closer="<|action_end|>"),
    )),
    Family("gigachat", "GigaChat 3, 3.1", (
        Shape(OBJECTS, "(<|function_call|>,(<|message_sep|> ,)function call<|role_sep|>)"),
    )),
    Family("inkling", "Inkling 1, 2", (
        Shape(
            OBJECTS, "(<|message_model|>({word},),)<|content_invoke_tool_json|>",
            closer="<|end_message|>",
        ),
        Shape(
            OBJECTS, head="{name}<|content_invoke_tool_json|>", closer="<|end_message|>",
            bare=Bare.LINE,
        ),
    )),
    Family("apertus", "Apertus", (
        Shape(JsonObjects(name_is_key=True), "<|tools_prefix|>", closer="<|tools_suffix|>"),
    )),
    Family("functools", "FireFunction v2, Phi-4-mini", (
        Shape(OBJECTS, "functools", "{@body}[ { {quote}"),
    )),
    Family("llama", "Llama 3.1 to 3.3, Llama 4 in JSON mode", (
        Shape(OBJECTS, "<|python_tag|>", inner="(<|eom_id|>,<|eot_id|>)"),
        Shape(Pythonic(method=".call"), "<|python_tag|>"),
    )),
    Family("bare-json", "xLAM, and any JSON family with its tokens stripped", (
        Shape(OBJECTS, bare=Bare.WHOLE),
        Shape(OBJECTS, f"{FENCE}{{blanks}}(json,JSON,){{blanks}}\n", closer=FENCE, bare=Bare.WHOLE),
    )),

    Family("mistral", "Mistral Small 3.2+, Devstral, Ministral 3, Medium 3.5, Large 4", (
        Shape(NAMED, "[TOOL_CALLS]", "{name}( [CALL_ID] {word},)( [ARGS],)"),
        Shape(NAMED, head="{name}([CALL_ID]{word},)[ARGS]", bare=Bare.LINE),
    )),
    Family("deepseek", "DeepSeek V3, R1", (
        replace(
            DEEPSEEK, head="<｜tool▁call▁begin｜> function <｜tool▁sep｜> {name}( ```(json,),)",
            inner=f"(```,{DEEPSEEK.inner})",
        ),
    )),
    Family("deepseek-v31", "DeepSeek V3.1", (
        replace(DEEPSEEK, head="<｜tool▁call▁begin｜> {name} <｜tool▁sep｜>"),
    )),
    Family("kimi", "Kimi K2", (
        Shape(
            NAMED, "<|tool_call(s,)_section_begin|>",
            "<|tool_call_begin|> {plain_name}(:{number},) <|tool_call_argument_begin|>",
            "<|tool_call(s,)_section_end|>", "<|tool_call_end|>", Bare.LINE,
        ),
    ), numbered_ids=True),
    Family("harmony", "gpt-oss, LLM-jp 4.1", (
        replace(
            HARMONY, opener=f"{TURN}({CHANNEL},)to=",
            head=f"{{name}} ({CHANNEL},){CONTENT_TYPE}<|message|>",
        ),
        replace(  # with its tokens stripped
            HARMONY, opener="(assistant,)(commentary,analysis) to=functions.",
            head="{name}( {word},)",
        ),
    )),
    Family("solar", "Solar Open", (
        Shape(
            NAMED, "<|tool_calls|>",
            "<|tool_call:begin|> ({word} ,)<|tool_call:name|> {name} <|tool_call:args|>",
            "<|tool_call:end|>", bare=Bare.LINE,
        ),
    )),
    Family("functionary-v32", "Functionary 3.2", (
        Shape(NAMED, head=">>>{name}{blanks}\n", bare=Bare.WHOLE),
    )),
    Family("plamo", "PLaMo 3", (
        Shape(
            NAMED, plamo("begin_tool_requests"),
            f"{plamo('begin_tool_request')} {plamo('begin_tool_name')} {{name}} "
            f"{plamo('end_tool_name')} {plamo('begin_tool_arguments')}"
            "( <|plamo:constrain|> {word},)( <|plamo:msg|>,)",
            plamo("end_tool_requests"), plamo("end_tool_(arguments,request)"), Bare.LINE,
        ),
    ), checked=False),

    Family("pythonic", "Llama 3.2 1B and 3B, Llama 4, ToolACE, Gemma 3", (
        Shape(PYTHONIC, "<|python_start|>", closer="<|python_end|>"),
        Shape(PYTHONIC, head=r"{@body}[ {identifier}\(", bare=Bare.WHOLE),
    )),
    Family("lfm", "LFM2, LFM2.5", (
        lfm := Shape(PYTHONIC, "<|tool_call_start|>", closer="<|tool_call_end|>"),
        replace(lfm, grammar=OBJECTS),
    )),
    Family("olmo", "OLMo 3", (wrapped(PYTHONIC, "function_call(s,)"),)),

    Family("functiongemma", "FunctionGemma", (
        escaped := Shape(
            Delimited("<escape>", quotes_everything=True), "<start_function_call>", "call:{name}",
            "<end_function_call>",
        ),
        replace(escaped, opener="", head="call:{name}{@body}{ {word} <escape>", bare=Bare.LINE),
    )),
    Family("gemma", "Gemma 4, DiffusionGemma", (
        Shape(Delimited('<|"|>'), "<|tool_call>", "call:{name}", "<tool_call|>", bare=Bare.LINE),
    )),
    Family("minimax-m3", "MiniMax M3", (
        Shape(
            NestedTags(M3), f"{M3}<{SECTION}>", f'{M3}<invoke name="{{name}}">',
            f"{M3}</{SECTION}>", f"{M3}</invoke>", Bare.LINE,
        ),
    )),
)

END_OF_TURN = (
    "<|im_end|>", "<|eot_id|>", "<|eom_id|>", "<|eot|>", "<|eom|>", "<|end_of_text|>",
    "<|endoftext|>", "<|eos|>", "<seed:eos>", "[e~[", "<end_of_turn>", "<|role_end|>",
    "<|message_sep|>", "<|END_OF_TURN_TOKEN|>", "<|ifm|im_end|>", f"<｜hy_eos{HY}｜>",
    "<end_of_sentence>", "<SPECIAL_12>", "<|end_of_msg|>", "<｜end▁of▁sentence｜>", "<|calls|>",
    "<|call|>", "<|end|>", "<|return|>", "<|content_model_end_sampling|>", "<|tool_response>",
    "<turn|>", "<start_function_response>", "<|observation|>", "<|close|> message <|sep|>",
    "<eos>", "<|assistant_end|>", "<|plamo:tag|>",
)
# fmt: on

THINK_OPENERS = ("<think>", "<thinking>", "<seed:think>", "<|channel>thought", "[THINK]")
THINK_CLOSERS = ("</think>", "</thinking>", "</seed:think>", "<channel|>", "[/THINK]")

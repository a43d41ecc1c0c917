"""Write calls as each family's template does. Shares nothing with the family table."""

import json

M3 = "]<]minimax[>["


def as_json(value):
    return json.dumps(value, ensure_ascii=False)


def raw(value, spell=as_json):
    return value if isinstance(value, str) else spell(value)


def json_type(value):
    names = {str: "string", bool: "boolean", list: "array", dict: "object", type(None): "null"}
    return names.get(type(value), "number")


def pairs(template, arguments, spell=as_json):
    return "".join(
        template.format(k=k, v=raw(v, spell), t=json_type(v), s=as_json(isinstance(v, str)))
        for k, v in arguments.items()
    )


def tags(call, pair, before="", after="", joint="\n", spell=as_json):
    def render(calls):
        blocks = (
            call.format(n=name, p=pairs(pair, arguments, spell), i=index)
            for index, (name, arguments) in enumerate(calls, 1)
        )
        return before + joint.join(blocks) + after

    return render


def blocks(call, before="", after="", joint="", keys=("name", "arguments"), spell=as_json):
    """In `call`, {o} is a call object, {n} the name, {a} the arguments and {i} the index."""

    def render(calls):
        written = (
            call.format(o=as_json(dict(zip(keys, c, strict=True))), n=c[0], a=spell(c[1]), i=index)
            for index, c in enumerate(calls)
        )
        return before + joint.join(written) + after

    return render


def array(before, after="", **settings):
    return blocks("{o}", before + "[", "]" + after, ", ", **settings)


def keywords(spell):
    return lambda arguments: ", ".join(f"{k}={spell(v)}" for k, v in arguments.items())


def gemma_value(value):
    if isinstance(value, dict):
        return "{" + ",".join(f"{k}:{gemma_value(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(gemma_value, value)) + "]"
    return f'<|"|>{value}<|"|>' if isinstance(value, str) else as_json(value)


def functiongemma_arguments(arguments):
    return "{" + pairs("{k}:<escape>{v}<escape>,", arguments, repr).removesuffix(",") + "}"


def m3_value(value):
    if isinstance(value, dict):
        return "".join(f"{M3}<{k}>{m3_value(v)}{M3}</{k}>" for k, v in value.items())
    if isinstance(value, list):
        return "".join(f"{M3}<item>{m3_value(v)}{M3}</item>" for v in value)
    return "" if value is None else raw(value)


def minicpm(calls):
    def protect(v):
        return f"<![CDATA[{v}]]>" if isinstance(v, str) and set(v) & set("<&\n") else v

    render = tags(
        '<function name="{n}">{p}</function>', '<param name="{k}">{v}</param>', spell=repr
    )
    return render([(name, {k: protect(v) for k, v in a.items()}) for name, a in calls])


def xml(wrapper, pair="<parameter={k}>\n{v}\n</parameter>\n", **settings):
    return tags(f"<{wrapper}>\n<function={{n}}>\n{{p}}</function>\n</{wrapper}>", pair, **settings)


def key_value(wrapper, pair="arg", suffix="", separator="", section=""):
    key, value = f"{pair}_key{suffix}", f"{pair}_value{suffix}"
    return tags(
        f"<{wrapper}{suffix}>{{n}}{separator}\n{{p}}</{wrapper}{suffix}>",
        f"<{key}>{{k}}</{key}>\n<{value}>{{v}}</{value}>\n",
        *((f"<{section}{suffix}>\n", f"\n</{section}{suffix}>") if section else ()),
    )


def invoke(section, prefix="", flag=""):
    return tags(
        f'<{prefix}invoke name="{{n}}">\n{{p}}</{prefix}invoke>',
        f'<{prefix}parameter name="{{k}}"{flag}>{{v}}</{prefix}parameter>\n',
        f"<{section}>\n",
        f"\n</{section}>",
    )


def plamo(text):
    return text.replace("[", "<|plamo:").replace("]", ":plamo|>")


COHERE = ("tool_name", "parameters")
NEXT_TURN = "<|end|><|start|>assistant"
DEEPSEEK = ("<｜tool▁calls▁begin｜>", "<｜tool▁calls▁end｜>")

RENDER = {
    "xml-function": xml("tool_call"),
    "seed-oss": xml("seed:tool_call", "<parameter={k}>{v}</parameter>\n", spell=repr),
    "zaya": xml("zyphra_tool_call"),
    "glm": key_value("tool_call"),
    "iquest": key_value("iquest_tool_call"),
    "xing": key_value("tool_call", "param"),
    "hunyuan": key_value("tool_call", "arg", ":1a2b3c4d", "<tool_sep:1a2b3c4d>", "tool_calls"),
    "k2-horizon": key_value("ifm|tool_call", "ifm|arg", section="ifm|tool_calls"),
    "minimax": invoke("minimax:tool_call"),
    "ernie55": invoke("ernie:tool_call"),
    "dots": invoke("dots_function_call"),
    "dsml": invoke("｜DSML｜function_calls", "｜DSML｜", ' string="{s}"'),
    "gcml": invoke("｜GCML｜tool_calls", "｜GCML｜", ' string="{s}"'),
    "muse": tags(
        ' to={n}<|message|><atem:function_calls>\n<atem:invoke name="{n}">\n{p}</atem:invoke>\n'
        "</atem:function_calls>",
        '<atem:parameter name="{k}">{v}</atem:parameter>\n',
        joint="<|eom|><|start|>assistant",
    ),
    "minicpm": minicpm,
    "kimi-k3": tags(
        '<|open|>call tool="{n}" index="{i}"<|sep|>{p}<|close|>call<|sep|>',
        '<|open|>argument key="{k}" type="{t}"<|sep|>{v}<|close|>argument<|sep|>',
        "<|open|>tools<|sep|>",
        "<|close|>tools<|sep|>",
        joint="",
    ),
    "step3": tags(
        '<｜tool_call_begin｜>function<｜tool_sep｜><steptml:invoke name="{n}">{p}</steptml:invoke>'
        "<｜tool_call_end｜>",
        '<steptml:parameter name="{k}">{v}</steptml:parameter>',
        "<｜tool_calls_begin｜>",
        "<｜tool_calls_end｜>",
        joint="",
    ),
    "beam": tags(
        " to={n}<|channel|>analysis <|constrain|>xml<|message|>{p}",
        '<rfl:parameter name="{k}">\n{v}\n</rfl:parameter>',
        after="<|call|>",
        joint=NEXT_TURN,
    ),
    "hermes": blocks("<tool_call>\n{o}\n</tool_call>", joint="\n"),
    "longcat": blocks("<longcat_tool_call>\n{o}\n</longcat_tool_call>", joint="\n"),
    "lm-studio": blocks("[TOOL_REQUEST]{o}[END_TOOL_REQUEST]", joint="\n"),
    "tool-calls-tag": array("<tool_calls>", "</tool_calls>"),
    "nemotron-v2": array("<TOOLCALL>", "</TOOLCALL>"),
    "mistral-array": array("[TOOL_CALLS]"),
    "granite-3": array("<|tool_call|>"),
    "granite-20b": blocks("<function_call> {o}", joint="\n"),
    "cohere": array("<|START_ACTION|>", "<|END_ACTION|>", keys=COHERE),
    "command-r": array("Action:\n```json\n", "```", keys=COHERE),
    "internlm": blocks("<|action_start|><|plugin|>\n{o}<|action_end|>"),
    "gigachat": blocks("<|function_call|>{o}"),
    "inkling": blocks(
        "<|message_model|>{n}<|content_invoke_tool_json|>{o}<|end_message|>", keys=("name", "args")
    ),
    "apertus": blocks('{{"{n}": {a}}}', "<|tools_prefix|>[", "]<|tools_suffix|>", ", "),
    "functools": array("functools"),
    "llama": blocks("{o}", "<|python_tag|>", joint="; ", keys=("name", "parameters")),
    "bare-json": array(""),
    "mistral": blocks("[TOOL_CALLS]{n}[ARGS]{a}"),
    "deepseek": blocks(
        "<｜tool▁call▁begin｜>function<｜tool▁sep｜>{n}\n```json\n{a}\n```<｜tool▁call▁end｜>",
        *DEEPSEEK,
        joint="\n",
    ),
    "deepseek-v31": blocks(
        "<｜tool▁call▁begin｜>{n}<｜tool▁sep｜>{a}<｜tool▁call▁end｜>", *DEEPSEEK
    ),
    "kimi": blocks(
        "<|tool_call_begin|>functions.{n}:{i}<|tool_call_argument_begin|>{a}<|tool_call_end|>",
        "<|tool_calls_section_begin|>",
        "<|tool_calls_section_end|>",
    ),
    "harmony": blocks(
        " to=functions.{n}<|channel|>commentary <|constrain|> json<|message|>{a}", joint=NEXT_TURN
    ),
    "solar": blocks(
        "<|tool_call:begin|>a1B2c3D4{i}<|tool_call:name|>{n}<|tool_call:args|>{a}<|tool_call:end|>",
        "<|tool_calls|>",
    ),
    "function-json": blocks("<function={n}>{a}</function>"),
    "functionary-v32": blocks(">>>{n}\n{a}"),
    "plamo": blocks(
        plamo(
            "[begin_tool_request][begin_tool_name]{n}[end_tool_name][begin_tool_arguments]"
            "<|plamo:constrain|>json<|plamo:msg|>{a}[end_tool_arguments][end_tool_request]"
        ),
        plamo("[begin_tool_requests]"),
        plamo("[end_tool_requests]"),
    ),
    "pythonic": blocks("{n}({a})", "[", "]", ", ", spell=keywords(repr)),
    "lfm": blocks(
        "{n}({a})", "<|tool_call_start|>[", "]<|tool_call_end|>", ", ", spell=keywords(repr)
    ),
    "olmo": blocks(
        "{n}({a})", "<function_calls>", "</function_calls>", "\n", spell=keywords(as_json)
    ),
    "gemma": blocks("<|tool_call>call:{n}{a}<tool_call|>", spell=gemma_value),
    "functiongemma": blocks(
        "<start_function_call>call:{n}{a}<end_function_call>", spell=functiongemma_arguments
    ),
    "minimax-m3": blocks(
        M3 + '<invoke name="{n}">{a}' + M3 + "</invoke>\n",
        M3 + "<tool_call>\n",
        M3 + "</tool_call>",
        spell=m3_value,
    ),
}
UNMARKED = {"bare-json", "functionary-v32", "pythonic"}
WITHOUT_WRAPPER = {"function-json", "minicpm"}

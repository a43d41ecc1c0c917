"""The families that write one tag per parameter."""

from dataclasses import replace

from toolmend.repair.formats.named_json import NameAsTag
from toolmend.repair.formats.rows import (
    BROKEN_TOOL_CALL,
    CHANNEL,
    HARMONY,
    HY,
    NAMED,
    OBJECTS,
    SECTION,
    TURN,
    wrapped,
)
from toolmend.repair.formats.shape import Bare, Family, Shape
from toolmend.repair.formats.tags import Tags


def tagged(tags: Tags, tag: str, bare: Bare = Bare.NEVER) -> Shape:
    return wrapped(tags, tag, tags.function, bare)


def name_as_tag(tags: Tags, tag: str) -> Shape:
    """A slip: `<NAME>` stands for the function's tag."""
    return replace(
        wrapped(tags, tag, "<{name}>{@body} (</,<parameter,<{word}>)"), declared_only=True
    )


def in_section(tags: Tags, tag: str, bare: Bare = Bare.NEVER) -> tuple[Shape, Shape]:
    return tagged(tags, tag, bare), name_as_tag(tags, tag)


def invoke_tags(prefix: str, function: str = "invoke", parameter: str = "parameter") -> Tags:
    return Tags(
        f'<{prefix}{parameter} name = {{q}}{{key}}{{q}}( string = "{{type}}",) >',
        f"</{prefix}{parameter} (/,)>",
        f"<{prefix}{function} name = {{q}}{{name}}({{quote}}{{line_end}},{{q}} (/,)>)",
        f"</{prefix}{function} (/,)>",
        damaged_parameters=(f'<{prefix}{parameter} name = "{{plain_key}}"{{line_end}}',),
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
        damaged_parameters=(f"({opener},<{key},{key}>,){{plain_key}}</{key}>",),
    )
    follows = f"(<{key}>,{opener}{{word}}</{key}>,{inner or closer})"
    head = f"{{name}}( <tool_sep{suffix}>,){{@body}} {follows}"
    return Shape(tags, opener, head, closer, inner, Bare.LINE)


def markup_language(name: str) -> Shape:
    """DeepSeek's tags, whose bars may be doubled and whose section has had several names."""
    prefix = f"(｜,｜｜,|,||){name}{{bar}} "
    return tagged(invoke_tags(prefix), f"{prefix}{{word}}", Bare.LINE)


XML = Tags(
    "<parameter = {q}{key}{q} >",
    "</parameter (/,)>",
    "<function = {q}{name}{q} (/,)>",
    "</function (/,)>",
    damaged_parameters=(
        "<parameter = {plain_key}{line_end}",
        "(<parameter ,parameter=){plain_key}>",
    ),
    framed=True,
)
DAMAGED_FUNCTION = "(<function=,<function ,function=){name}(>,){@body} (<parameter=,</function>)"
INVOKE = invoke_tags("")
MINICPM = replace(invoke_tags("", "function", "param(eter,)"), cdata=True)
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

# fmt: off
TAG_FAMILIES = (
    Family(
        "function-json", "Functionary 3.1",
        (
            Shape(NAMED, head=XML.function, inner=XML.function_end, bare=Bare.LINE),
            Shape(NameAsTag(), head="<{name}>", bare=Bare.WHOLE),
        ),
        template="llama.cpp: meetkai-functionary-medium-v3.1.jinja",
    ),
    Family(
        "xml-function", "Qwen3-Coder, Qwen3.5+, Nemotron 3, Step 3.5+, Granite 4.2, MiMo-V2",
        (
            tagged(XML, SECTION, Bare.LINE),
            wrapped(XML, "tool_call", "{name}{@body} (<parameter=,</function>)"),
            replace(wrapped(XML, "tool_call", "<parameter={q}{name}{q}>"), declared_only=True),
            name_as_tag(XML, "tool_call"),
            wrapped(XML, "tool_call", DAMAGED_FUNCTION),
            Shape(XML, BROKEN_TOOL_CALL, XML.function, "</tool_call>", telltale=False),
        ),
        template="llama.cpp: Qwen3-Coder.jinja", vllm="qwen3_coder", sglang="qwen3_coder",
    ),
    Family(
        "seed-oss", "Seed-OSS",
        in_section(replace(XML, framed=False), f"seed:{SECTION}"),
        template="llama.cpp: ByteDance-Seed-OSS.jinja", vllm="seed_oss",
    ),
    Family(
        "zaya", "ZAYA1",
        in_section(XML, f"zyphra_{SECTION}"),
        vllm="zaya", sglang="zyphra_xml",
    ),
    Family(
        "glm", "GLM-4.5 to 5.3, Ling 3, Laguna, Spark 2.5",
        (
            key_value("<tool_call>", "</tool_call>"),
        ),
        template="llama.cpp: GLM-4.6.jinja", vllm="glm45 or glm47", sglang="glm or glm47",
    ),
    Family(
        "iquest", "IQuest Q1",
        (
            key_value("<iquest_tool_call>", "</iquest_tool_call>"),
        ),
        sglang="iquest_q1",
    ),
    Family(
        "xing", "Xing 4.0",
        (
            key_value("<tool_call>", "</tool_call>", pair="param"),
        ),
        sglang="xing4_0",
    ),
    Family(
        "hunyuan", "Hy3, Hy4",
        (
            key_value(
                f"(<tool_calls{HY}> ,)<tool_call{HY}>", f"</tool_calls{HY}>", f"</tool_call{HY}>",
                suffix=HY,
            ),
        ),
        template="llama.cpp: tencent-Hy3.jinja", vllm="hy_v3 or hy_v4", sglang="hunyuan",
    ),
    Family(
        "k2-horizon", "K2 Horizon",
        (
            k2 := key_value(
                "(<ifm|tool_calls> ,)<ifm|tool_call>", "</ifm|tool_calls>", "</ifm|tool_call>",
                pair="ifm|arg",
            ),
            replace(k2, grammar=OBJECTS, head="", bare=Bare.NEVER),
        ),
        template="llama.cpp: IFM-K2-Horizon.jinja", vllm="k2_horizon", sglang="k2_horizon",
    ),
    Family(
        "minimax", "MiniMax M2",
        in_section(INVOKE, f"minimax:{SECTION}", Bare.CLOSED),
        template="llama.cpp: MiniMax-M2.jinja", vllm="minimax_m2", sglang="minimax-m2",
    ),
    Family(
        "ernie55", "ERNIE 5.5",
        in_section(INVOKE, f"ernie:{SECTION}"),
        sglang="ernie55",
    ),
    Family(
        "dots", "dots",
        (
            *in_section(INVOKE, f"dots_{SECTION}"),
            wrapped(OBJECTS, f"dots_{SECTION}"),
        ),
        vllm="dots", sglang="dots",
    ),
    Family(
        "dsml", "DeepSeek V3.2, V4, V4.1",
        (
            markup_language("DSML"),
            *in_section(INVOKE, SECTION),  # with the DSML token stripped
            tagged(invoke_tags(r"\ "), r"\ calls"),
        ),
        template="llama.cpp: deepseek-ai-DeepSeek-V3.2.jinja",
        vllm="deepseek_v32, deepseek_v4 or deepseek_v41",
        sglang="deepseekv32, deepseekv4 or deepseekv41",
    ),
    Family(
        "gcml", "GigaChat 3.5, 4",
        (markup_language("GCML"),),
        sglang="gigachat35 or gigachat4",
    ),
    Family(
        "muse", "Muse Glimmer, Muse Spark",
        (
            Shape(
                ATEM,
                f"((<|start|>assistant ,assistant ,)to={{word}} (<|message|> ,),)<atem:{SECTION}>",
                ATEM.function, f"</atem:{SECTION}>", bare=Bare.LINE, joint="<|eom|>",
            ),
        ),
        template="llama.cpp: muse-glimmer.jinja", vllm="muse or muse_glimmer", sglang="muse",
    ),
    Family(
        "minicpm", "MiniCPM5",
        (
            Shape(MINICPM, head=MINICPM.function, bare=Bare.LINE),
            Shape(MINICPM, head='<function name="{name}" />{@body}', bare=Bare.LINE),
            tagged(MINICPM, SECTION),
        ),
        template="llama.cpp: openbmb-MiniCPM5-1B.jinja", vllm="minicpm5", sglang="minicpm5",
    ),
    Family(
        "kimi-k3", "Kimi K3",
        (
            Shape(
                KIMI_K3, "<|open|> tools <|sep|>", KIMI_K3.function, "<|close|> tools <|sep|>",
                bare=Bare.LINE,
            ),
        ),
        template="llama.cpp: Kimi-K3.jinja", vllm="kimi_k3", sglang="kimi_k3",
    ),
    Family(
        "step3", "Step 3",
        (
            Shape(
                STEPTML,
                "(<｜tool_calls_begin｜> ,)<｜tool_call_begin｜>( function <｜tool_sep｜>,)",
                STEPTML.function, "<｜tool_calls_end｜>", "<｜tool_call_end｜>(<｜tool_sep｜>,)",
                Bare.LINE,
            ),
        ),
        vllm="step3", sglang="step3",
    ),
    Family(
        "beam", "Beam",
        (
            Shape(
                BEAM, f"{TURN}to=", f"{{name}} {CHANNEL}<|constrain|> xml <|message|>",
                inner=HARMONY.inner, joint=HARMONY.joint, telltale=False,
            ),
        ),
        vllm="beam", sglang="beam",
    ),
)

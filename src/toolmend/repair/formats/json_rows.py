"""The families that write their arguments as JSON."""

from dataclasses import replace

from toolmend.repair.formats.json_objects import OBJECT_START, JsonObjects
from toolmend.repair.formats.pythonic import Pythonic
from toolmend.repair.formats.rows import (
    BROKEN_TOOL_CALL,
    CHANNEL,
    HARMONY,
    NAMED,
    OBJECTS,
    SECTION,
    TURN,
    wrapped,
)
from toolmend.repair.formats.shape import Bare, Family, Relative, Shape
from toolmend.repair.formats.tag_rows import key_value

FULL_OBJECTS = JsonObjects(arguments_optional=False)
CONTENT_TYPE = "(<|constrain|> ,)({word} ,)"
FENCE = "(```,~~~)"
JSON_FENCE = f"{FENCE}{{blanks}}(json,JSON,){{blanks}}\n"
DEEPSEEK = Shape(
    NAMED,
    "<｜tool▁calls▁begin｜>",
    closer="<｜tool▁calls▁end｜>",
    inner="<｜tool▁call▁end｜>",
    bare=Bare.LINE,
)


def plamo(name: str) -> str:
    return f"<|plamo:{name}:plamo|>"


# fmt: off
OBJECT_FAMILIES = (
    Family(
        "hermes", "Hermes 2 Pro and 3, Qwen2.5, QwQ, Qwen3, Granite 4.0 and 4.1, ERNIE 4.5",
        (
            wrapped(OBJECTS, "tool(_,-,)call", f"{{@body}}{OBJECT_START}"),
            Shape(OBJECTS, BROKEN_TOOL_CALL, closer="</tool_call>", telltale=False),
            Shape(OBJECTS, "<tool_call> ```(json,)", closer="</tool_call>", inner="```"),
            Shape(OBJECTS, "<tool_calls> <tool_call>", closer="</tool_call>"),
            replace(wrapped(FULL_OBJECTS, "tools"), telltale=False, lists_tools=True),
            Shape(OBJECTS, head='{@body}{ "name"', closer="</tool_call>", bare=Bare.CHAINED),
        ),
        template="llama.cpp: Qwen-Qwen2.5-7B-Instruct.jinja",
        vllm="hermes", sglang="hermes or qwen",
    ),
    Family(
        "longcat", "LongCat-Flash",
        (
            wrapped(OBJECTS, f"longcat_{SECTION}"),
            key_value("<longcat_tool_call>", "</longcat_tool_call>", pair="longcat_arg"),
        ),
        vllm="longcat",
    ),
    Family(
        "lm-studio", "Any model that LM Studio teaches its default format",
        (Shape(OBJECTS, "[TOOL_REQUEST]", closer="[END_TOOL_REQUEST]"),),
        source="LM Studio's documentation of tool use",
    ),
    Family(
        "tool-calls-tag", "Hunyuan-A13B, Apriel, MiniMax M1",
        (
            wrapped(OBJECTS, "tool(_,-,)calls"),
        ),
        template="vLLM: tool_chat_template_hunyuan_a13b.jinja", vllm="hunyuan_a13b",
    ),
    Family(
        "nemotron-v2", "Nemotron Nano v2",
        (wrapped(OBJECTS, "TOOL(_,)CALL(S,)"),),
        template="llama.cpp: NVIDIA-Nemotron-Nano-v2.jinja",
    ),
    Family(
        "mistral-array", "Mistral 7B v0.3, Nemo",
        (Shape(OBJECTS, "[TOOL_CALLS(],)"),),
        template="llama.cpp: mistralai-Mistral-Nemo-Instruct-2407.jinja",
        vllm="mistral", sglang="mistral",
    ),
    Family(
        "granite-3", "Granite 3.x",
        (
            Shape(OBJECTS, "(<|tool_call|>,<tool_call>)", inner="</tool_call>"),
        ),
        template="vLLM: tool_chat_template_granite.jinja", vllm="granite",
        # Granite writes no closer, so with one this is an array in Hermes' tags.
        relative=Relative("hermes", r"\A<tool_call>", is_closed=True),
    ),
    Family(
        "granite-20b", "Granite 20B function calling",
        (
            Shape(OBJECTS, "<function_call>", inner="</function_call>"),
        ),
        template="vLLM: tool_chat_template_granite_20b_fc.jinja", vllm="granite-20b-fc",
    ),
    Family(
        "cohere", "Command R7B, Command A",
        (
            Shape(OBJECTS, "<|START_ACTION|>", closer="<|END_ACTION|>"),
        ),
        template="llama.cpp: CohereForAI-c4ai-command-r7b-12-2024-tool_use.jinja",
        vllm="cohere_command3 or cohere_command4", sglang="cohere_command4",
    ),
    Family(
        "command-r", "Command R, Command R+",
        (
            Shape(FULL_OBJECTS, "Action: ```(json,)", closer="```", telltale=False),
        ),
        template="llama.cpp: CohereForAI-c4ai-command-r-plus-tool_use.jinja",
        not_a_tool="directly-answer",
    ),
    Family(
        "internlm", "InternLM 2 and 2.5, Intern-S1",
        (
            Shape(OBJECTS, "<|action_start|> <|plugin|>", closer="<|action_end|>"),
        ),
        template="vLLM: tool_chat_template_internlm2_tool.jinja",
        vllm="internlm", sglang="interns1",
    ),
    Family(
        "gigachat", "GigaChat 3, 3.1",
        (
            Shape(OBJECTS, "(<|function_call|>,(<|message_sep|> ,)function call<|role_sep|>)"),
        ),
        template="llama.cpp: GigaChat3.1-10B-A1.8B.jinja", vllm="gigachat3", sglang="gigachat3",
    ),
    Family(
        "inkling", "Inkling 1, 2",
        (
            Shape(
                OBJECTS, "(<|message_model|>({word},),)<|content_invoke_tool_json|>",
                closer="<|end_message|>",
            ),
            Shape(
                OBJECTS, head="{name}<|content_invoke_tool_json|>", closer="<|end_message|>",
                bare=Bare.LINE,
            ),
        ),
        template="llama.cpp: thinkingmachines-Inkling-2-Small.jinja",
        vllm="inkling", sglang="inkling",
    ),
    Family(
        "apertus", "Apertus",
        (
            Shape(JsonObjects(name_is_key=True), "<|tools_prefix|>", closer="<|tools_suffix|>"),
        ),
        template="llama.cpp: Apertus-8B-Instruct.jinja", vllm="apertus", sglang="apertus2509",
    ),
    Family(
        "functools", "FireFunction v2, Phi-4-mini",
        (
            Shape(OBJECTS, "functools", "{@body}[ { {quote}"),
        ),
        template="llama.cpp: fireworks-ai-llama-3-firefunction-v2.jinja", vllm="phi4_mini_json",
    ),
    Family(
        "llama", "Llama 3.1 to 3.3, Llama 4 in JSON mode",
        (
            Shape(OBJECTS, "<|python_tag|>", inner="(<|eom_id|>,<|eot_id|>)"),
            Shape(Pythonic(method=".call"), "<|python_tag|>"),
        ),
        template="llama.cpp: meta-llama-Llama-3.1-8B-Instruct.jinja",
        vllm="llama3_json or llama4_json", sglang="llama3",
    ),
    Family(
        "bare-json", "xLAM, and any JSON family with its tokens stripped",
        (
            Shape(OBJECTS, bare=Bare.WHOLE),
            Shape(OBJECTS, JSON_FENCE, closer=FENCE, bare=Bare.WHOLE),
        ),
        template="vLLM: tool_chat_template_xlam_qwen.jinja", vllm="xlam or llama3_json",
        # Without its tag, Llama's JSON differs from the others' by one key.
        relative=Relative("llama", '"parameters"'),
    ),
)

NAMED_FAMILIES = (
    Family(
        "mistral", "Mistral Small 3.2+, Devstral, Ministral 3, Medium 3.5, Large 4",
        (
            Shape(NAMED, "[TOOL_CALLS(],)", "{name}( [CALL_ID] {word},)( [ARGS(],),)"),
            Shape(NAMED, head="{name}([CALL_ID]{word},)[ARGS]", bare=Bare.LINE),
        ),
        template="llama.cpp: mistralai-Ministral-3-14B-Reasoning-2512.jinja",
        vllm="mistral", sglang="mistral",
    ),
    Family(
        "deepseek", "DeepSeek V3, R1",
        (
            replace(
                DEEPSEEK, head="<｜tool▁call▁begin｜> function <｜tool▁sep｜> {name}( ```(json,),)",
                inner=f"(```,{DEEPSEEK.inner})",
            ),
        ),
        template="vLLM: tool_chat_template_deepseekr1.jinja",
        vllm="deepseek_v3", sglang="deepseekv3",
    ),
    Family(
        "deepseek-v31", "DeepSeek V3.1",
        (
            replace(DEEPSEEK, head="<｜tool▁call▁begin｜> {name} <｜tool▁sep｜>"),
        ),
        template="llama.cpp: deepseek-ai-DeepSeek-V3.1.jinja",
        vllm="deepseek_v31", sglang="deepseekv31",
    ),
    Family(
        "kimi", "Kimi K2",
        (
            Shape(
                NAMED, "<|tool_call(s,)_section_begin|>",
                "<|tool_call_begin|> {plain_name}(:{number},) <|tool_call_argument_begin|>",
                "<|tool_call(s,)_section_end|>", "<|tool_call_end|>", Bare.LINE,
            ),
        ),
        template="llama.cpp: Kimi-K2-Instruct.jinja",
        vllm="kimi_k2", sglang="kimi_k2", numbered_ids=True,
    ),
    Family(
        "harmony", "gpt-oss, LLM-jp 4.1",
        (
            replace(
                HARMONY, opener=f"{TURN}({CHANNEL},)to=",
                head=f"{{name}} ({CHANNEL},){CONTENT_TYPE}<|message|>",
            ),
            replace(  # with its tokens stripped
                HARMONY, opener="(assistant,)(commentary,analysis) to=functions.",
                head="{name}( {word},)",
            ),
        ),
        template="llama.cpp: openai-gpt-oss-120b.jinja", vllm="openai", sglang="gpt-oss",
    ),
    Family(
        "solar", "Solar Open",
        (
            Shape(
                NAMED, "(<|tool_calls|> ,)<|tool_call:begin|>",
                "({word} ,)<|tool_call:name|> {name} <|tool_call:args|>",
                "<|tool_call:end|>",
            ),
        ),
        template="llama.cpp: upstage-Solar-Open-100B.jinja",
    ),
    Family(
        "functionary-v32", "Functionary 3.2",
        (
            Shape(NAMED, head=">>>{name}{blanks}\n", bare=Bare.WHOLE),
        ),
        template="llama.cpp: meetkai-functionary-medium-v3.2.jinja",
    ),
    Family(
        "plamo", "PLaMo 3",
        (
            Shape(
                NAMED, plamo("begin_tool_requests"),
                f"{plamo('begin_tool_request')} {plamo('begin_tool_name')} {{name}} "
                f"{plamo('end_tool_name')} {plamo('begin_tool_arguments')}"
                "( <|plamo:constrain|> {word},)( <|plamo:msg|>,)",
                plamo("end_tool_requests"), plamo("end_tool_(arguments,request)"), Bare.LINE,
            ),
        ),
        vllm="plamo3",
    ),
)

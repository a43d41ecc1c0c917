"""One row per model family, in the notation of `pattern`. Where two match, the earlier wins."""

from dataclasses import replace

from toolmend.repair.formats.delimited import Delimited
from toolmend.repair.formats.json_rows import NAMED_FAMILIES, OBJECT_FAMILIES
from toolmend.repair.formats.nested_tags import NestedTags
from toolmend.repair.formats.pythonic import Pythonic
from toolmend.repair.formats.rows import HY, OBJECTS, SECTION, wrapped
from toolmend.repair.formats.shape import Bare, Family, Shape
from toolmend.repair.formats.tag_rows import TAG_FAMILIES

PYTHONIC = Pythonic()
GEMMA, ESCAPED = Delimited('<|"|>'), Delimited("<escape>", quotes_everything=True)
M3 = "]<]minimax[>["

# fmt: off
FAMILIES = (
    *TAG_FAMILIES,
    *OBJECT_FAMILIES,
    *NAMED_FAMILIES,
    Family(
        "pythonic", "Llama 3.2 1B and 3B, Llama 4, ToolACE, Gemma 3",
        (
            Shape(PYTHONIC, "<|python_start|>", closer="<|python_end|>"),
            Shape(PYTHONIC, head=r"{@body}[ {identifier}\(", bare=Bare.WHOLE),
        ),
        template="vLLM: tool_chat_template_llama4_pythonic.jinja",
        vllm="pythonic or llama4_pythonic", sglang="pythonic",
    ),
    Family(
        "lfm", "LFM2, LFM2.5",
        (
            lfm := Shape(PYTHONIC, "<|tool_call_start|>", closer="<|tool_call_end|>"),
            replace(lfm, grammar=OBJECTS),
        ),
        template="TRL: lfm2_2_5_v3.jinja", vllm="lfm2", sglang="lfm2",
    ),
    Family(
        "olmo", "OLMo 3",
        (wrapped(PYTHONIC, "function_call(s,)"),),
        template="TRL: olmo3_instruct.jinja", vllm="olmo3",
    ),
    Family(
        "functiongemma", "FunctionGemma",
        (
            escaped := Shape(
                ESCAPED, "<start_function_call>", "call: {name}", "<end_function_call>",
            ),
            replace(escaped, opener="", head="call:{name}{@body}{ {word} <escape>", bare=Bare.LINE),
        ),
        template="vLLM: tool_chat_template_functiongemma.jinja", vllm="functiongemma",
    ),
    Family(
        "gemma", "Gemma 4, DiffusionGemma",
        (
            Shape(GEMMA, "<|tool_call>", "(call,): {name}", "<tool_call|>"),
            Shape(GEMMA, head="call:{name}{@body} {", closer="<tool_call|>", bare=Bare.LINE),
        ),
        template="TRL: gemma4_v10.jinja", vllm="gemma4", sglang="gemma4",
    ),
    Family(
        "minimax-m3", "MiniMax M3",
        (
            Shape(
                NestedTags(M3), f"{M3}<{SECTION}>", f'{M3}<invoke name="{{name}}">',
                f"{M3}</{SECTION}>", f"{M3}</invoke>", Bare.LINE,
            ),
        ),
        template="llama.cpp: MiniMax-M3.jinja", vllm="minimax_m3", sglang="minimax-m3",
    ),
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
# These also part the messages of one turn.
MESSAGE_JOINTS = ("<|end|>", "<|eom|>", "<|eom_id|>", "<|message_sep|>")

# The tags that the proxy's own tool prompt teaches.
TAUGHT_CALL, TAUGHT_RESULT = "<tool_call>", "<tool_response>"
RESULT_TAGS = (
    TAUGHT_RESULT, "<tool_responses>", "<tool_result>", "<tool_results>", "<tool_output>",
    "<function_response>", "<function_result>", "<function_results>", "<observation>",
    "<TOOL_RESPONSE>", "<tool_response:{word}>", "<zyphra_tool_response>",
)
# Tokens that begin a turn of the user, the system or a tool.
OTHERS_TURN = (
    "[TOOL_RESULT]", "[TOOL_RESULTS]", "<|START_TOOL_RESULT|>", "<|tool_response|>",
    "<|tool_response_start|>", "<|tool_result|>", "<|begin_tool_result|>",
    "<｜tool▁outputs▁begin｜>", "<｜tool▁output▁begin｜>", "</s>", "[INST]", "<|im_system|>",
    "<|im_user|>", "<|user|>", "<|system|>", "<|tool|>", "<｜User｜>", "<|begin_user|>",
    "<|user_start|>", "<|USER_TOKEN|>", "<|SYSTEM_TOKEN|>", "<|message_user|>", "<|message_tool|>",
    "<role>HUMAN", "<role>OBSERVATION", f"<｜hy_User{HY}｜>",
)
# Tokens that begin anyone's turn, with the role after them.
TURN_OPENERS = (
    "<|im_start|>", "<|start|>", "<|start_header_id|>", "<|header_start|>", "<|start_of_role|>",
    "<start_of_turn>", "<|turn>", "<seed:bos>", "]~b]", "<|START_OF_TURN_TOKEN|>", "<|begin|>",
    "<|ifm|im_start|>", "<|message_sep|>",
)
OTHER_ROLE = r"(user,system,developer,tool,ipython,environment,functions.,function\ result)"
# What a model writes when it runs on past its call, and makes up the result or the next turn.
NEXT_TURN = (*RESULT_TAGS, *OTHERS_TURN, *TURN_OPENERS, "<result>", "Observation:")
# The header of the model's own turn. Harmony's is part of its calls' opener.
OWN_HEADERS = (
    "<|start_header_id|>assistant<|end_header_id|>", "<|header_start|>assistant<|header_end|>",
    "<|start_of_role|>assistant<|end_of_role|>", "<|im_start|>assistant", "<start_of_turn>model",
    "<|turn>model", "<|assistant|>", "<｜Assistant｜>", "<|START_OF_TURN_TOKEN|><|CHATBOT_TOKEN|>",
)

# Clients know think tags, but show these tokens to the user.
THOUGHT_OPENER, THOUGHT_CLOSER = "<|channel>thought", "<channel|>"
THINK_OPENERS = (
    "<think>", "<thinking>", "<seed:think>", "<mm:think>", "<ifm|think>", THOUGHT_OPENER,
    "[THINK]",
)
THINK_CLOSERS = (
    "</think>", "</thinking>", "</seed:think>", "</mm:think>", "</ifm|think>", THOUGHT_CLOSER,
    "[/THINK]",
)

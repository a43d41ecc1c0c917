"""Slips that are tolerated, and damage that has no safe reading."""

import re

import pytest

from tests.support.engine import calls_in, judge
from tests.support.render import M3, RENDER
from tests.support.samples import LEAK, OBAN, TOOLS, tool
from toolmend import Options
from toolmend.repair.verdict import Ending

WICK = ("tide", {"port": "Wick", "days": 3})
OBJECT = '{"name": "tide", "arguments": {"port": "Oban"}}'
HERMES = f"<tool_call>\n{OBJECT}\n</tool_call>"
GLM = "tide<arg_key>port</arg_key><arg_value>Oban</arg_value></tool_call>"


def xml(body, name="tide"):
    return f"<tool_call>\n<function={name}>\n{body}\n</function>\n</tool_call>"


def minimax(body):
    return f'<minimax:tool_call>\n<invoke name="tide">\n{body}\n</invoke>\n</minimax:tool_call>'


@pytest.mark.parametrize(
    "text",
    [
        xml("<parameter=port>\nOban\n</paramter>"),
        xml("<parameter=port>\nOban\n</port>"),
        xml("<parameter=port>Oban\n</parameter>"),
        xml("<parameter='port'>\nOban\n</parameter>\n</surplus>"),
        xml("<parameter=port>\nOban\n</parameter>\n<parameter=port>\nOban\n</parameter>"),
        xml('{"port": "Oban"}'),
        "<tool_call>\n<function=tide>\n<parameter=port>\nOban\n</function>\n</parameter>\n</tool_call>",
        "<tool_call>\n  <function=tide>\n    <parameter=port>\nOban\n  </function>\n</tool_call>",
        "<toolcall>\n<function=functions.tide>\n<parameter=port>\nOban\n</parameter>\n</funtion>",
        "<tool_call>\n" + LEAK,
        "<tool_call> is the tag that I use.\n" + LEAK,
        minimax('<parameter name="port">Oban'),
        minimax("<parameter name=port>Oban</parameter/>"),
        '<invoke name="tide">\n<parameter name="port">Oban</parameter>\n</invoke>\n</function_calls>',
        '<function_calls>\n<invoke name="tide">\n<parameter name="port" string="true">Oban</parameter></invoke>',
        '< calls>\n< invoke name="tide">\n< parameter name="port">Oban</ parameter>\n</ invoke>\n</ calls>',
        '<｜DSML｜invoke name="tide">{"port": "Oban"}</｜DSML｜invoke>',
        '<|open|> tools <|sep|> <|open|> call tool="tide" <|sep|> <|open|> argument key="port" <|sep|> Oban'
        " <|close|> argument <|sep|> <|close|> call <|sep|>",
        GLM,
        "Checking.\n" + GLM,
        "<tool_call>tide\n<arg_key>port</arg_key>\nOban</arg_value>\n</tool_call>",
        "<tool_call>tide\n<arg_key>port</arg_key>\n<arg_value>Oban\n</tool_call>",
        f"{OBJECT}\n</tool_call>",
        f"{OBJECT};",
        f"<tool_calls>\n{HERMES}\n</tool_calls>",
        f"<tool_call>\n```json\n{OBJECT}\n```\n</tool_call>",
        *(
            text.replace(tag, tag[:-1])
            for text in (LEAK, HERMES)
            for tag in re.findall("<.*?>", text)
        ),
        *(LEAK.replace(tag, tag[1:]) for tag in re.findall("<[^/].*?>", LEAK)),
        minimax("<port>Oban</port>"),
        "<minimax:tool_call><tide><parameter name='port'>Oban</parameter></tide></minimax:tool_call>",
        '<function_calls><invoke name="tide"\n<parameter name="port">Oban</parameter></invoke>',
        '<tool_call><function name="tide"><parameter name="port">Oban</parameter></function></tool_call>',
        "[TOOL_CALLStide[ARGS{port: 'Oban'}[/TOOL_CALLS]",
        '<|start|> assistant to=tide<|channel|> commentary<|message|> {"input": {"port": "Oban"}}',
        '<|tool_call>:tide(port="Oban")<tool_call|>',
        '<|tool_call_start|>[tide(port="Oban")]<|tool_call_end|>[tide(port="Oban")]<|tool_call_end|>',
        f"[{OBJECT}]<|END_ACTION|>",
        '[tide(port="Oban")]<|tool_call_end|>',
        "<tool_call>{'name': 'tide', 'arguments': {'port': 'Oban',},}</tool_call>",
        f"<tool_call>{OBJECT}}}</tool_call>",
        '<tool_call>{"arguments": {"port": "Oban"}, "id": "x", "name": "tide"}</tool_call>',
        f'<tool_call>{{"type": "function", "function": {OBJECT}}}</tool_call>',
        f"<tool_calls>[{OBJECT},]</tool_calls>",
        f"~~~json\n{OBJECT}\n~~~",
        f"function call<|role_sep|>\n{OBJECT}",
        f"tide<|content_invoke_tool_json|>{OBJECT}<|end_message|>",
        '<function=tide>{"port": "Oban"</function>',
        '<function=tide>{"port": "Oban"}}</function>',
        '[TOOL_CALLS]tide[ARGS]"{\\"port\\": \\"Oban\\"}"',
        'tide[ARGS]{"port": "Oban"}',
        '<|tool_call_begin|>tide:4<|tool_call_argument_begin|>{"port": "Oban"<|tool_call_end|>',
        'analysisHm.assistantcommentary to=functions.tide json{"port": "Oban"}',
        '<|python_tag|>tide.call(port="Oban")<|eom_id|>',
        '<|python_start|>[tide(port="""Oban""",)<|python_end|>',
        f"<|tool_call_start|>[{OBJECT}]<|tool_call_end|>",
        '<|tool_call>call:tide{"port": "Oban"}<tool_call|>',
        '<|tool_call>call:tide{port:<|"|>Oban<|"|><tool_call|>',
        "call:tide{port:Oban}",
        "call:tide{port:<escape>Oban<escape>}<end_function_call>",
        "<tool_call>tide<arg_key>port</arg_key></arg_key><arg_value>Oban</arg_value></tool_call>",
        f'{M3}<tool_call>{M3}<invoke name="tide">{M3}<port>Oban{M3}</port>{M3}</tool_call>',
    ],
)
def test_tolerated(text):
    assert calls_in(judge(text)) == [OBAN]


@pytest.mark.parametrize(
    "text",
    [
        xml("<parameter=port>Wick<parameter=days>3"),
        xml("<parameter=port>\nWick\n</parameter>\n</x>\n<parameter=days>\n 3 \n</parameter>"),
        minimax('<parameter name="port">Wick\n<parameter name="days">3</parameter>'),
        '[tide(port="Wick"days="3")]',
        "call:tide{port:Wick,days:3}",
        "<|tool_call>call:tide{port: Wick, days: 3}<tool_call|>",
        '<function name="tide"><param name="port">Wick<param name="days">3</param></function>',
    ],
)
def test_tolerated_with_two_arguments(text):
    assert calls_in(judge(text)) == [WICK]


@pytest.mark.parametrize(
    "text",
    [
        "<tool_call> tide\n<parameter=port>\nOban\n" * 2 + "</tool_call>",
        xml("<parameter=port>\nOban") * 2,
        "<tool_call>\n<function=tide>\n<parameter=port>\nOban\n</parameter>\n" + LEAK,
        f"<tool_call>{OBJECT}<tool_call>{OBJECT}",
        f"{OBJECT}, {OBJECT}",
        f"{OBJECT}\n</tool_call>\n{HERMES}",
        f"{LEAK}\n{HERMES}",
        f"{GLM}\n<tool_call>{GLM}",
    ],
)
def test_chained(text):
    assert calls_in(judge(text)) == [OBAN, OBAN]


@pytest.mark.parametrize(
    "body",
    [
        "Use <parameter=x> to start.",
        "Use <tool_call> and `<function=tide>` first.",
        '<config>\n<parameter name="a">1</parameter>\n<parameter>2</parameter>',
        "<function>\nx\n</function>",
        "last line:\n</function>",
        "a\n</function>\n</tool_call>\nand more",
        "1</parameter>\n</config>",
        '<parameter name="a"/>',
        "<parameter=port>\nOban\n</parameter>",
    ],
)
def test_tags_in_a_value_are_data(body):
    calls = [("note", {"body": body, "title": "t"})]
    assert calls_in(judge(RENDER["xml-function"](calls))) == calls


@pytest.mark.parametrize("body", ["Put </parameter> last.", "<b>\nx\n</b>"])
def test_tags_are_data_also_in_a_value_without_its_closer(body):
    assert calls_in(judge(xml(f"<parameter=body>\n{body}", "note"))) == [("note", {"body": body})]


def test_edge_newlines_are_data_where_the_model_adds_none():
    text = xml("<parameter=title>t</parameter>\n<parameter=body>x\n</parameter>", "note")
    assert calls_in(judge(text)) == [("note", {"title": "t", "body": "x\n"})]
    text = xml("<parameter=body>a\nb\n</parameter>", "note")
    assert calls_in(judge(text)) == [("note", {"body": "a\nb\n"})]


@pytest.mark.parametrize(
    ("text", "rule"),
    [
        (
            xml("<parameter=port>\nOban\n</parameter>\n<parameter=port>\nWick\n</parameter>"),
            "malformed",
        ),
        (xml("<parameter=port>\nOban\n</parameter>\nand so on"), "malformed"),
        (xml("<parameter=port>\nOban\n</unknown>"), "malformed"),
        (xml("<parameter=port>\nWick <parameter=days>3</parameter>"), "malformed"),
        (
            xml("<parameter=port>\nx\n</parameter>\n<parameter=days>\nNaN\n</parameter>"),
            "malformed",
        ),
        (minimax('<parameter name="port">Oban</parameter> junk'), "malformed"),
        ("<function=note>\n<parameter=body>\nSee:\n<function=shelves>\n</function>", "incomplete"),
        ("<function=tide>\n<parameter=days>\n3\n</parameter>\n</function>", "weak-evidence"),
        ('<function name="note"><param name="body"><![CDATA[a', "incomplete"),
        (
            '<tool_call>{"name": "tide", "arguments": {"port": }}</tool_call>\n' + HERMES,
            "malformed",
        ),
        ('[TOOL_CALLS]tide{"port": oops}[TOOL_CALLS]shelves{}', "malformed"),
        ("<tool_call>\nfunction=tide>\n" + HERMES, "malformed"),
        ("<tool_call>\nnot a call\n</tool_call>", "malformed"),
        ('<tool_call>{"name": "tide", "arguments": {"port": "Oban"</tool_call>', "malformed"),
        ('<tool_call>{"name": "tide", "arguments": {"port": "Oban"}', "incomplete"),
        ('<tool_call>{"name": "tide", "argum', "incomplete"),
        ('<tool_call>{"name": "tide", "port": "Oban"}</tool_call>', "malformed"),
        ('<tool_call>{"name": "tide", "name": "note", "arguments": {}}</tool_call>', "malformed"),
        ('<tool_call>{"name": "tide", "arguments": {"days": 1e999}}</tool_call>', "malformed"),
        (
            '<tool_call>{"name": "note", "arguments": {"body": "C:\\new\\dir"}}</tool_call>',
            "malformed",
        ),
        ('<tool_call>{"name": "tide", "arguments": "[1]"}</tool_call>', "malformed"),
        ('<tools>{"name": "shelves"}</tools>', "weak-evidence"),
        (
            '<tools>{"name": "shelves", "parameters": {"type": "object", "properties": {}}}</tools>',
            "weak-evidence",
        ),
        ('<function=tide>{"port": "Oban",</function>', "malformed"),
        ('<function=tide>{"port": "Oban"<b>', "malformed"),
        (f"Checking.\n{OBJECT}", "weak-evidence"),
        (xml("<parameter=port>\nWick\n</parameter>\n3\n</parameter>"), "malformed"),
        (xml("<function=tide>\n<parameter=port>\nOban\n</parameter>"), "malformed"),
        (f"<parameter=port>\nWick\n</parameter>\n</function>\n{LEAK}", "malformed"),
        (RENDER["kimi-k3"]([OBAN]).replace("Oban", "Oban<|close|>"), "malformed"),
        (f"Checking.\n{OBJECT}\n</tool_call>\n{HERMES}", "weak-evidence"),
        ('Action:\n```json\n{"name": "shelves"}\n```', "malformed"),
        (f"{HERMES}\n{OBJECT}\n</tool_call>", "malformed"),
        (f"{HERMES}\n{OBJECT.replace('Oban', 'Wick')}", "weak-evidence"),
        (f"```json\n{OBJECT}\n```\n```json\n{OBJECT}\n```", "weak-evidence"),
        (f"{OBJECT}\n{HERMES}", "malformed"),
        ('<|tool_call_start|>[tide(port="Oban")', "incomplete"),
        ('<|tool_call_start|>[tide(port="Oban"<|tool_call_end|>', "malformed"),
        ('[tide(port="Oban"), 5]', "malformed"),
        ("call:note{body:one,two:three}", "malformed"),
        ("call:note{body:[1]}", "malformed"),
        ("<|tool_call>call:tide{port:,days:3}<tool_call|>", "malformed"),
        ("<|tool_call>call:tide{days:inf}<tool_call|>", "malformed"),
        (
            f'{M3}<tool_call>{M3}<invoke name="tide">{M3}<port>Oban{M3}</days>{M3}</invoke>',
            "malformed",
        ),
        (f'{M3}<tool_call>{M3}<invoke name="tide">{M3}<a>{M3}<b>1{M3}</b>x{M3}</a>', "malformed"),
        (f"    {LEAK}", "quoted"),
        (f"> The page says\n{LEAK}", "quoted"),
        (f"<think>a</think>{LEAK}\nand\n{LEAK}", "earlier-call"),
        (f"The <think> tag.\n{LEAK}\nand\n{LEAK}", "earlier-call"),
        (f"{LEAK}\nThe `</think>` tag.\n{LEAK}", "earlier-call"),
    ],
)
def test_left_alone(text, rule):
    assert judge(text).rule == rule


def test_a_draft_before_a_lone_think_closer_is_thinking():
    text = f"{HERMES}\nHm.\n</think>\n{HERMES}</think>\n{LEAK}"
    assert calls_in(judge(f"{HERMES}\nHm.\n</think>\n{LEAK}")) == [OBAN]
    assert judge(text).rule == "earlier-call"
    assert judge(f"<think>{HERMES}</think>\n{LEAK}").start == len(f"<think>{HERMES}</think>\n")


def test_a_broken_block_and_prose_do_not_bar_a_second_try():
    text = '<tool_call>{"name": "tide", "arguments": {oops}}</tool_call>\nSorry.\n' + LEAK
    assert calls_in(judge(text)) == [OBAN]


def test_an_uncertain_end_needs_the_outer_closer():
    assert judge(LEAK.removesuffix("</tool_call>"), Ending.UNCERTAIN).rule == "truncated"
    assert calls_in(judge(LEAK, Ending.UNCERTAIN)) == [OBAN]
    assert calls_in(judge(RENDER["mistral"]([OBAN]), Ending.UNCERTAIN)) == [OBAN]


def test_arguments_may_be_absent_or_null_in_a_wrapper():
    for rest in ("", ', "arguments": null', ', "arguments": ""'):
        assert calls_in(judge(f'<tool_call>{{"name": "shelves"{rest}}}')) == [("shelves", {})]


@pytest.mark.parametrize(
    "text",
    [
        '<function name="shelves"/>',
        "<tool_call><function=shelves/></tool_call>",
        '<minimax:tool_call><invoke name="shelves" /></minimax:tool_call>',
    ],
)
def test_a_call_without_arguments_may_close_itself(text):
    assert calls_in(judge(text)) == [("shelves", {})]


def test_an_array_in_hermes_tags_is_granites_only_without_the_closer():
    assert judge(f"<tool_call>[{OBJECT}]</tool_call>").family == "hermes"
    assert judge(f"<tool_call>[{OBJECT}]").family == "granite-3"


def test_some_names_are_never_invented():
    options = Options(repair_undeclared=True)
    tools = [*TOOLS, tool("Patch"), {"type": "custom", "custom": {"name": "patch"}}]
    assert not judge(RENDER["hermes"]([("patch", {})]), options=options, tools=tools).calls
    assert not judge(RENDER["command-r"]([("directly-answer", {})]), options=options).calls
    assert not judge("<tool_call><parameter=x><parameter=y>1</tool_call>", options=options).calls
    assert judge(RENDER["hermes"]([("brew", {})])).option == "--repair-undeclared"


def test_kimi_ids_count_over_the_conversation():
    def ids(text, earlier):
        messages = [{"role": "assistant", "tool_calls": [{"id": i} for i in earlier]}]
        return [call.id for call in judge(text, messages=messages).calls]

    text = RENDER["kimi"]([OBAN, OBAN])
    assert ids(text.replace(":1", ":7"), []) == ["functions.tide:0", "functions.tide:7"]
    assert ids(text, ["functions.tide:0"]) == ["functions.tide:1", "functions.tide:2"]
    assert ids(text.replace(":0", "").replace(":1", ""), ["a", "functions.tide:2"]) == [
        "functions.tide:3",
        "functions.tide:4",
    ]

"""Texts that have two readings, or hide a part of the calls. Each kind, in every family it fits."""

from dataclasses import replace
from textwrap import indent

import pytest

from tests.support.render import RENDER, UNMARKED
from tests.support.samples import LEAK, OBAN, TOOLS, tool
from tests.support.text import TIDES, calls_in, read, request_for
from toolmend import Options
from toolmend.repair.request import History, Request, Toolset
from toolmend.repair.verdict import Ending

WICK = ("tide", {"port": "Wick"})
HERMES = RENDER["hermes"]([OBAN])
ARGV = request_for([tool("argv", ["words"], words={"type": "array", "items": {"type": "string"}})])
MARKED = [family for family in RENDER if family not in UNMARKED]
RAW_TAGS = ["xml-function", "seed-oss", "glm", "hunyuan", "minimax", "dsml", "muse", "step3"]


def calls(text, *settings, **named):
    return calls_in(read(text, *settings, **named)[0])


def xml(body, name="note"):
    return f"<tool_call>\n<function={name}>\n{body}\n</function>\n</tool_call>"


@pytest.mark.parametrize("family", RAW_TAGS)
def test_openers_in_mid_line_are_data(family):
    block = RENDER[family]([("note", {"body": "VALUE"})])
    openers = block.partition("VALUE")[0].replace("\n", "")
    written = [("note", {"body": f"grep '{openers}' log", "title": "t"}), OBAN]
    assert calls(RENDER[family](written)) == written


@pytest.mark.parametrize("family", RAW_TAGS)
def test_a_value_that_ends_in_its_closers_is_never_cut_short(family):
    closers = RENDER[family]([("note", {"body": "VALUE"})]).partition("VALUE")[2]
    for end in (index + 1 for index, char in enumerate(closers) if char == ">"):
        written = [("note", {"body": f"<a>1</a>{closers[:end]}"})]
        assert calls(RENDER[family](written)) in ([], written)


@pytest.mark.parametrize("family", ["xml-function", "seed-oss", "zaya"])
@pytest.mark.parametrize("gap", ["", "\n"])
def test_a_stray_closer_inside_a_nested_block_does_not_split_the_value(family, gap):
    block = RENDER[family]([("f", {"k": "v"})])
    opener, *_, closer = block.splitlines()
    body = f"a\n{opener}\n</function>\n{closer}{gap}<parameter=k>\n{block}"
    written = [("note", {"body": body})]
    assert calls(RENDER[family](written)) in ([], written)


@pytest.mark.parametrize(
    "text",
    [
        xml("<parameter=port>Wick<parameter=days>3</parameter>", "tide"),
        xml("<parameter=port>\nWick<parameter=days>\n3\n</parameter>", "tide"),
        xml("<parameter=body>\nSee:\n<function=tide>\n<parameter=port>\nOban\n</parameter>"),
        xml("<parameter=body>\nSee:\n<parameter=other>\nx\n</parameter>"),
        xml("<parameter=body>\nx\n</parameter> <parameter=other>\ny\n</parameter>"),
        xml(f"<parameter=body>\nExample:\n{LEAK}"),
        xml("<parameter=body>\nx\n</param"),
        xml("<parameter=body>\nx\n"),
        xml("<parameter=title>\n<parameter=body>\nx\n</parameter>"),
        xml("<parameter=body>  \nx  \n</parameter>"),
        xml("  <parameter=body>\n    x\n  </parameter>"),
        xml("<body>\nx\n</body>\n</body>"),
        xml("<body>\nx\n<parameter=title>\nt\n</parameter>"),
        xml("<parameter=body>\nx") + LEAK,
        "<tool_call>note<arg_key>body</arg_key></arg_value></tool_call>",
        "<tool_call>note<arg_key>body</arg_key><arg_value><arg_value>x</arg_value></tool_call>",
        RENDER["minimax"]([("tide", {"port": "Wick</parameter>\n3"})]),
        '<function name="note"><param name="body"><![CDATA[a]]]]><![CDATA[>]]></param></function>',
        '<function name="tide"><param name="port">Wick</param> name="days">3</param></function>',
        '<function name="note"><param name="body"><![CD</param></function>',
        "call:note{body: x}",
        "<|tool_call>call:note{body:rm ${X}<tool_call|>",
        "<|tool_call>call:note{body:{a,title:b}<tool_call|>",
        '<|tool_call>call:note{body:x<|"|>}<tool_call|>',
        r"""<tool_call>{"name": "note", "arguments": {"body": "echo 'it'\''s'"}}</tool_call>""",
        f"{HERMES}\n{HERMES.removeprefix('<tool_call>')}",
        f"{LEAK}\n{LEAK.removeprefix('<tool_call>')}",
    ],
)
def test_two_readings_mean_no_repair(text):
    assert read(text)[0].rule == "malformed"


@pytest.mark.parametrize("word", [r"C:\new\dir", r"\bfoo\s", r"s/a/\1/", r"\a"])
@pytest.mark.parametrize("quote", "\"'")
def test_an_unknown_escape_is_refused_in_every_literal(word, quote):
    literal = f"[{quote}{word}{quote}]"
    texts = [RENDER[family]([("argv", {"words": literal})]) for family in ("glm", "dsml", "hermes")]
    texts += [f"[argv(words={literal})]", f'[TOOL_CALLS]argv[ARGS]{{"words": {literal}}}']
    texts += [f"<|tool_call>call:argv{{words:{literal}}}<tool_call|>"]
    assert [read(text, ARGV)[0].rule for text in texts] == ["malformed"] * len(texts)
    assert calls(f"[argv(words=[r{quote}{word}{quote}])]", ARGV) == [("argv", {"words": [word]})]


@pytest.mark.parametrize("body", ["rm ${X}", "  a\n", "a, b", "f({}) < 1", "echo {a,b}"])
def test_stripped_strings_are_verbatim(body):
    written = [("note", {"body": body, "title": "t"}), ("note", {"body": body})]
    text = RENDER["gemma"](written)
    for token in ('<|"|>', "<|tool_call>", "<tool_call|>"):
        text = text.replace(token, "")
    assert calls(text) == written


@pytest.mark.parametrize("family", MARKED)
def test_a_blocks_indentation_is_no_part_of_its_values(family):
    written = [("note", {"body": "if a:\n    b\nc"})]
    got = calls("1. Write it:\n" + indent(RENDER[family](written).strip(), "   "))
    assert got == written or (not got and family not in ("xml-function", "hermes"))


@pytest.mark.parametrize("family", MARKED)
@pytest.mark.parametrize("lead", ["I`ll do both.\n", "> Do both.\n", "Both, a ` b.\n\n"])
def test_doubtful_quotation_never_gives_the_later_call_alone(family, lead):
    text = f"{lead}{RENDER[family]([OBAN])}\n\nThen:\n\n{RENDER[family]([WICK])}"
    assert calls(text) == []
    if not lead.endswith("\n\n"):
        assert read(text, options=Options(repair_anywhere=True))[0].rule == "quoted"


@pytest.mark.parametrize(
    "lead",
    [
        f"```\n{HERMES}\n```\n",
        f"`{RENDER['mistral']([WICK])}`\n",
        f"<example>\n{HERMES}\n</example>\n",
        f"<think>I`ll try\n{HERMES}\n</think>",
        "<think>```\ncode</think>\n",
        "<think><plan>\n> Hm.</think>",
        "Use `ls</think>\n",
        "A List<String>, a <div> tag and a<br>\n",
        "<b>So.</b>\n",
        'It is {"port": "Oban"}\n',
    ],
)
def test_what_is_closed_or_only_mentioned_quotes_nothing(lead):
    assert calls(lead + LEAK) == [OBAN]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("<pre>", ""),
        ("<Sample kind='x'>\nLike this:\n\n", ""),
        ("Like <q>", ""),
        ("Like <q>this:\n", "</q>"),
        ("See the <code>call:\n", ""),
        ("<example>\n<think>a</think>\n", "\n</example>"),
        ("<think>The `</think>` tag. <pre>", ""),
        (f"```\n{LEAK[:40]}\n```\n", "\n</parameter>\n</tool_call>"),
    ],
)
def test_a_block_inside_an_element_is_quoted(before, after):
    assert read(before + HERMES + after)[0].rule == "quoted"


def test_a_broken_call_is_made_up_for_only_by_a_call_to_the_same_tool():
    broken = '<tool_call>{"name": "note", "arguments": {oops}}</tool_call>\nThen:\n'
    assert read(broken + LEAK)[0].rule == "earlier-call"


def test_a_run_that_was_read_ahead_and_let_go_is_no_call():
    refused = "<tool_call>\n<function=brew>\n<parameter=body>\nx\n</b>\n<b\n</tool_call>\nHm.\n"
    assert read(refused + RENDER["seed-oss"]([OBAN]))[0].rule == "earlier-call"


def test_an_echo_is_noticed_in_any_block():
    request = replace(TIDES, history=lambda: History(results=[f"It says {LEAK}"]))
    assert read(RENDER["xml-function"]([WICK, OBAN]), request)[0].rule == "echo"


def test_an_option_is_named_only_if_it_would_help():
    tools = Toolset({"a_drop": {}, "b_drop": {}, "open_gate": {}, "OpenGate": {}}, ["patch"])

    def option(name, rest="", ending=Ending.CLEAN, **facts):
        text = RENDER["hermes"]([(name, {})]) + rest
        return read(text, Request(tools=tools, **facts), ending=ending)[0].option

    assert option("brew") == "--repair-undeclared"
    assert [option(name) for name in ("patch", "drop", "open-gate")] == [None] * 3
    assert option("brew", "\nDone.") is option("brew", ending=Ending.CUT) is None
    assert option("brew", allowed=frozenset({"a_drop"})) is None
    assert read(LEAK, options=Options(max_held=9))[0].option == "--max-held"
    deep = RENDER["hermes"]([("shelves", {"a": [[1]]})])
    assert read(deep, options=Options(max_depth=2))[0].option == "--max-depth"


@pytest.mark.parametrize("name", ["sea.tide", "Sea.Tide", "functions.sea.tide", "tide"])
def test_an_alias_works_wherever_a_name_does(name):
    schemas = {"sea__tide": TOOLS[0]["function"]["parameters"]}
    request = Request(tools=Toolset(schemas, aliases={"sea.tide": "sea__tide"}))
    texts = [RENDER[family]([(name, {"port": "Oban", "days": 3})]) for family in ("glm", "hermes")]
    if name == "sea.tide":
        texts.append("So.\n" + texts[0].removeprefix("<tool_call>"))
    for text in texts:
        assert calls(text, request) == [("sea__tide", {"port": "Oban", "days": 3})]
    assert read(RENDER["glm"]([("tide", {"town": "Oban"})]), request)[0].rule == "undeclared"

"""Names and arguments that a server's parser left in a bad state."""

import json

import pytest

from tests.support.samples import TOOLS, tool
from toolmend.repair.request import Toolset
from toolmend.repair.structured import fixed_arguments, lacks_prefix, read_name

DECLARED = [*TOOLS, tool("sea__chart", ["area"], area="string", scale="integer")]
KNOWN = Toolset(
    {t["function"]["name"]: t["function"]["parameters"] for t in DECLARED},
    aliases={"sea.chart": "sea__chart"},
)
PORT = '{"port":"Oban"}'


@pytest.mark.parametrize(
    "written",
    [
        "functions.tide:0",
        "tide<|channel|>commentary",
        "tide<|channel|>commentary json<|message|>",
        "tide</arg_value>",
        "tide<arg_key>",
        '<function="tide">',
        "[TOOL_CALLS]tide[ARGS]",
        "Tide()",
        "tide\n```json",
    ],
)
def test_the_remains_of_markers_go(written):
    assert read_name(written, KNOWN, 9) == ("tide", None)


@pytest.mark.parametrize(
    "written",
    [
        'tide(port="Oban")',
        'tide{"port": "Oban"}',
        'tide[ARGS]{"port": "Oban"}',
        'tide{port:<|"|>Oban<|"|>}',
        "tide<arg_key>port</arg_key><arg_value>Oban</arg_value>",
        "tide>\n<parameter=port>\nOban\n</parameter>\n</function>",
        'tide"><parameter name="port">Oban</parameter>',
    ],
)
def test_arguments_in_a_name_are_read(written):
    assert read_name(written, KNOWN, 9) == ("tide", PORT)


@pytest.mark.parametrize(
    "written",
    [
        "tide Oban",
        'tide("Oban")',
        'tide(port="Ob',
        "tide<arg_key>port",
        "tide<arg_key>port</arg_key><arg_value>Ob",
        "tide<parameter=port>Oban <b>x</b>",
        "tide<|channel|>Oban",
        "tide<port/>",
        "brew(cups=2)",
        "",
    ],
)
def test_arguments_in_a_name_are_never_cut_off(written):
    assert read_name(written, KNOWN, 9) is None


def test_a_name_without_its_prefix_needs_arguments_that_fit():
    assert lacks_prefix("chart", KNOWN) and not lacks_prefix("Sea.Chart", KNOWN)
    assert read_name("chart", KNOWN, 9, '{"area": "Minch"}') == ("sea__chart", None)
    for arguments in (None, "{}", '{"area": "a", "x": 1}', '{"area": "a", "scale": "big"}', "{"):
        assert read_name("chart", KNOWN, 9, arguments) is None
    assert read_name("hart", KNOWN, 9, '{"area": "Minch"}') is None


@pytest.mark.parametrize(
    "text",
    [
        "{port: 'Oban',}",
        json.dumps(PORT),
        json.dumps({'"port"': "Oban"}),
        json.dumps({"arguments": {"port": "Oban"}}),
        json.dumps({"input": PORT}),
        "<parameter=port>Oban</parameter>",
        "<arg_key>port</arg_key><arg_value>Oban</arg_value>",
    ],
)
def test_arguments_are_fixed(text):
    assert fixed_arguments(text, KNOWN.schema("tide"), 9) == PORT


@pytest.mark.parametrize(
    "text",
    [
        '{"port": "Oban"}',
        '{"port": "Ob',
        '{"port": "Oban", "days": {}',
        '{"port": "C:\\new\\dir"}',
        '{"input": {"other": 1}}',
        json.dumps({'"port"': "Oban", "port": "Wick"}),
        "<parameter=port>Oban",
    ],
)
def test_healthy_and_unreadable_arguments_stay(text):
    assert fixed_arguments(text, KNOWN.schema("tide"), 9) is None

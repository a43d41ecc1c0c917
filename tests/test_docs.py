"""The docs against the code. `make docs` rewrites the generated tables."""

import json
import re
from pathlib import Path

import pytest

from tests.support.render import RENDER
from toolmend.cli import proxy, replay, run
from toolmend.cli.settings_file import read_settings_file
from toolmend.launch.agents import AGENTS
from toolmend.proxy.telemetry.metrics import Metrics
from toolmend.repair.formats.table import FAMILIES
from toolmend.repair.verdict import Rule

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
GENERATED = re.compile(r"(?<=<!-- generated -->\n).*?(?=<!-- end -->)", re.DOTALL)


def table(*rows):
    lines = [[cell.replace("|", r"\|") for cell in row] for row in rows]
    lines.insert(1, ["---"] * len(rows[0]))
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def option_table():
    def row(option):
        value = f" {option.metavar}" if option.metavar else ""
        default = f"`{option.default}`" if isinstance(option.default, str | int) else ""
        shown = "" if option.is_flag else default
        return f"`{option.opts[0]}{value}`", f"`{option.envvar}`", shown, option.help

    return table(("Option", "Variable", "Default", "Meaning"), *map(row, proxy.command.params))


def family_table():
    def row(family):
        example = RENDER[family.name]([("f", {"n": 7})]).strip().replace("\n", "⏎")
        code = f"```` {example} ````" if "`" in example else f"`{example}`"
        grammar = family.shapes[0].grammar.title
        return family.name + ("" if family.checked else " †"), family.models, grammar, code

    return table(("Family", "Models", "Grammar", "`f(n=7)`"), *map(row, FAMILIES))


TABLES = {"proxy.md": option_table, "formats.md": family_table}


def read(name):
    return (ROOT / "docs" / name).read_text("utf-8")


@pytest.mark.parametrize("name", TABLES)
def test_generated_tables_are_current(name):
    assert GENERATED.findall(read(name)) == [TABLES[name]()], "run `make docs`"


def test_every_rule_metric_and_replay_option_is_documented():
    assert [rule for rule in Rule if f"| `{rule}` |" not in read("repair-rules.md")] == []
    metrics = re.findall(r"# TYPE (\w+)(?<!_created) ", Metrics().render().decode())
    assert metrics and [name for name in metrics if f"`{name}`" not in read("proxy.md")] == []
    flags = [option.opts[0] for option in replay.command.params[1:]]
    assert [flag for flag in flags if flag not in read("formats.md")] == []


def test_what_run_adds_to_the_proxy_is_documented():
    shared = {(option.name, option.envvar) for option in proxy.command.params}
    own = [p for p in run.command.params[:-1] if (p.name, p.envvar) not in shared]
    page = read("agents.md")
    assert own and [p.name for p in own if f"| `{p.opts[0]} {p.metavar}` |" not in page] == []


def pinned_agents():
    folder, pinned = ROOT / "tests/agents", {}
    for path in folder.glob("**/package.json"):
        pinned |= json.loads(path.read_text())["dependencies"]
    for path in folder.glob("more/*.txt"):
        pinned |= dict(re.findall(r"(\S+?)==?(\S+)", path.read_text()))
    return pinned


def test_the_table_of_agents_has_the_versions_that_are_installed():
    pinned = pinned_agents()
    rows = re.findall(r"^\| `(\w+)` \| (.*) \| \d+ KB[^|]*\| ?(\w*) \|$", read("agents.md"), re.M)
    assert rows == [
        (
            name,
            f"{agent.title} | {pinned[agent.package]} | {agent.least_context:,}",
            "yes" * agent.takes_small_model,
        )
        for name, agent in AGENTS.items()
    ]
    recipes = [ROOT / "Makefile", ROOT / "tests/agents/webui-requirements.txt"]
    text = "".join(path.read_text() for path in recipes)
    versions = re.findall(r"(?:llama\.cpp|ollama|open-webui)==?([\d.]+)", text)
    assert len(versions) == 3 and [v for v in versions if v not in read("agents.md")] == []


def test_the_example_of_a_settings_file_is_valid(tmp_path):
    path = tmp_path / "config.toml"
    path.write_text(re.search(r"```toml\n(.*?)```", read("settings.md"), re.DOTALL)[1])
    commands = {"run": run.command, "proxy": proxy.command}
    assert read_settings_file(path, "run", commands)["model"] == "qwen3-coder"
    assert read_settings_file(path, "proxy", commands)["fit"] == "always"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"`.*?`", "", page.read_text("utf-8"))
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


if __name__ == "__main__":
    for name, make in TABLES.items():
        page = GENERATED.sub(lambda _, make=make: make(), read(name))
        (ROOT / "docs" / name).write_text(page, "utf-8")

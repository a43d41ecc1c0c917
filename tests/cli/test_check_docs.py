"""docs/check.md keeps up with the code."""

import re
from importlib import import_module
from pathlib import Path

import pytest

from tests.check.helpers import run_probes, serving, spoiled
from toolmend.check.probes import PROBES
from toolmend.fixture.faults import FAULTS

PAGE = (Path(__file__).parents[2] / "docs" / "check.md").read_text()


def undocumented(names):
    return [name for name in names if not re.search(rf"`{re.escape(name)}[` ]", PAGE)]


@pytest.mark.parametrize("name", ["check", "compare", "fixture", "demo"])
def test_every_option(name):
    params = import_module(f"toolmend.cli.{name}").command.params
    options = [option for param in params for option in param.opts if option.startswith("--")]
    assert undocumented([f"toolmend {name}", *options]) == []


def test_every_probe_and_fault():
    assert undocumented([*PROBES, *FAULTS]) == []


def test_every_stored_field():
    with serving(spoiled()) as server:
        run = run_probes(server.url, "echo")
    results, (entry,) = run.results(), run.trace()["probes"][0]["requests"]
    assert undocumented([*results, *results["probes"][0], *entry]) == []

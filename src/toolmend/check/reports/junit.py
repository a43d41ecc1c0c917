"""JUnit XML, with one test case for each probe."""

from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from toolmend.check.judging.finding import ERROR, FAIL, PASS
from toolmend.check.judging.strict_json import Json
from toolmend.check.reports import wording
from toolmend.printable import printable

_ELEMENTS = {FAIL: "failure", ERROR: "error"}


def render_junit(results: Json) -> str:
    root = Element("testsuites", name="toolmend check")
    probes = results["probes"]
    _add_suite(root, "toolmend.check", probes, results)
    if proxied := [{"id": p["id"], **p["with_proxy"]} for p in probes if "with_proxy" in p]:
        _add_suite(root, "toolmend.check.with-proxy", proxied, results)
    _count(root)
    del root.attrib["skipped"]  # Jenkins' schema allows it only on a suite
    indent(root)
    return '<?xml version="1.0" encoding="UTF-8"?>\n' + tostring(root, encoding="unicode") + "\n"


def _add_suite(root: Element, name: str, probes: Sequence[Json], results: Json) -> None:
    seconds = f"{sum(probe['seconds'] for probe in probes):.3f}"
    suite = SubElement(root, "testsuite", name=name, timestamp=results["started"], time=seconds)
    properties = SubElement(suite, "properties")
    for key in ("model", "base_url", "server", "synthetic", "interrupted", "toolmend_version"):
        value = results[key]
        text = str(value).lower() if isinstance(value, bool) else printable(value)
        SubElement(properties, "property", name=key, value=text)
    for probe in probes:
        case = SubElement(suite, "testcase", classname=name, name=probe["id"])
        case.set("time", f"{probe['seconds']:.3f}")
        status, reason = probe["status"], printable(probe["reason"])
        if status in _ELEMENTS:
            outcome = SubElement(case, _ELEMENTS[status], message=reason, type=probe["blame"])
            repairable = wording.repairable(probe)
            facts = f"Blame: {probe['blame']}. Repairable by the proxy: {repairable}."
            outcome.text = "\n".join([reason, facts, probe["advice"]])
        elif status != PASS:
            SubElement(case, "skipped", message=f"{status}: {reason}")
        notes = [f"Runs: {wording.rate(probe)}", wording.figures([probe]), *probe["warnings"]]
        SubElement(case, "system-out").text = "\n".join(filter(None, notes))
    _count(suite)


def _count(element: Element) -> None:
    tags = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}
    for attribute, tag in tags.items():
        element.set(attribute, str(len(element.findall(f".//{tag}"))))

"""Write the outcomes as a JUnit report, which GitLab shows as one test for each example."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, tostring

from shardbook.files import write_whole

PASSED, FAILED, NOT_RUN = "passed", "failed", "not run"


@dataclass(frozen=True)
class Outcome:
    state: str
    detail: str
    seconds: float = 0
    output: str = ""


def xml_safe(text: str) -> str:
    """One control character in a log would make the whole report unreadable."""
    return re.sub(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]", "?", text)


def write_report(path: Path, suite: str, outcomes: Mapping[str, Outcome]) -> None:
    states = [outcome.state for outcome in outcomes.values()]
    counts = {"tests": len(states), "failures": states.count(FAILED)}
    counts["skipped"] = states.count(NOT_RUN)
    root = Element("testsuite", {key: str(count) for key, count in counts.items()}, name=suite)
    for name, outcome in outcomes.items():
        case = SubElement(root, "testcase", classname=suite, name=name, time=str(outcome.seconds))
        if tag := {FAILED: "failure", NOT_RUN: "skipped"}.get(outcome.state):
            reason = SubElement(case, tag, message=xml_safe(outcome.detail))
            reason.text = xml_safe(f"{outcome.detail}\n{outcome.output}")
    write_whole(path, tostring(root, encoding="utf-8", xml_declaration=True))

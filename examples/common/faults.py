"""Run each fault's two forms, `name_broken` and `name_mended`, and report what happened.

A form raises, or returns its findings as {"what was measured": value}. On GPUs only the mended
forms run: under NCCL, many a broken one would end the whole process.
"""

import re
import traceback
from argparse import ArgumentParser
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from subprocess import SubprocessError
from types import ModuleType
from typing import Any

from common.checking import Run
from common.compare import Mismatch
from common.report import note, say

FORMS = ("broken", "mended")
Findings = dict[str, Any]


def device_asked_for() -> str:
    parser = ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--device", default="cpu")
    return parser.parse_known_args()[0].device


def forms_on(device: str) -> tuple[str, ...]:
    return FORMS if device == "cpu" else ("mended",)


def forms_in(
    *modules: ModuleType, on_gpus: bool = False
) -> dict[str, dict[str, Callable[[], Any]]]:
    """Those that the command line asks for, in the order of their definition."""
    faults = {
        fault: {form: getattr(module, f"{fault}_{form}") for form in forms_on(device_asked_for())}
        for module in modules
        for name in vars(module)
        if (fault := name.removesuffix("_broken")) != name
    }
    parser = ArgumentParser(description=modules[0].__doc__, allow_abbrev=False)
    parser.add_argument("--only", nargs="+", choices=faults, default=faults, help="these faults")
    devices = ["cpu", "cuda"] if on_gpus else ["cpu"]
    parser.add_argument("--device", choices=devices, default="cpu", help="no GPU is needed")
    return {fault: faults[fault] for fault in parser.parse_args().only}


def in_words(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.1e}" if 0 < abs(value) < 0.01 else f"{value:.3g}"
    return str(value)


def describe(error: Exception) -> str:
    """On one line. A command's error has its own type in front already."""
    kind = "" if isinstance(error, SubprocessError) else f"{type(error).__name__}: "
    message = " ".join(str(error).split())
    return kind + re.sub(r"/\S*/gloo/(\w+/)*", "", message)  # the folder that torch was built in


def place_of(error: Exception, function: Callable[[], Any]) -> str:
    """The line of the form at which the error was raised."""
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame.line or "" for frame in frames if frame.name == function.__name__]
    return lines[-1].partition("  #")[0]


def reproduce(
    faults: dict[str, dict[str, Callable[[], Any]]],
    around: Callable[[str, str], AbstractContextManager[object]] = lambda *_: nullcontext(),
    findings_of: Callable[[Any], Findings] = dict,
    say_where: bool = False,
) -> None:
    for fault, forms in faults.items():
        for form, function in forms.items():
            with around(fault, form):
                try:
                    findings = findings_of(function())
                except Exception as error:
                    findings = {"stopped at": place_of(error, function)} if say_where else {}
                    findings["error"] = describe(error)
                for what, value in findings.items():
                    say(f"{what}: {in_words(value)}", f"{fault}, {form}")
                # Messages hold ports and paths, so check.py judges them, and no record does.
                note(fault, **{f"{form}_here": findings})


class Verdicts:
    """For check.py. A fault that ran and was given no verdict fails the check."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.left = set(run.figures[0]) - {"machine"}
        self.forms = forms_on(run.figures[0]["machine"]["device"])

    def findings(self, fault: str, form: str) -> list[Findings]:
        by_rank = [figures[fault][f"{form}_here"] for figures in self.run.figures]
        if form == "mended" and (errors := [f["error"] for f in by_rank if "error" in f]):
            raise Mismatch(f"{fault}: the mended form failed: {errors[0]}")
        return by_rank

    def require(self, fault: str, claim: str, holds: object) -> None:
        self.run.expect(f"{fault}: {claim}", bool(holds), True)

    def runs(self, fault: str) -> None:
        """The mended form raises on no rank."""
        if fault in self.left:
            self.left.remove(fault)
            self.require(fault, "the mended form reports", all(self.findings(fault, "mended")))

    def fails(self, fault: str, message: str, at: tuple[str, ...] = ()) -> None:
        """The broken form raises `message` on some rank, and the mended one on none."""
        if "broken" not in self.forms:
            self.runs(fault)
        elif fault in self.left:
            self.left.remove(fault)
            broken, _ = (self.findings(fault, form) for form in FORMS)
            found = any(re.search(message, findings.get("error", "")) for findings in broken)
            self.require(fault, f"the broken form fails with {message!r}", found)
            for rank, (line, findings) in enumerate(zip(at, broken, strict=False)):
                stopped = findings.get("stopped at", "")
                self.require(fault, f"rank {rank} stops at {line!r}", line in stopped)

    def differs(
        self, fault: str, is_wrong: Callable[..., bool], is_right: Callable[..., bool]
    ) -> None:
        """Neither form raises. Each test is given a rank's findings, in order."""
        if fault in self.left:
            self.left.remove(fault)
            for form in self.forms:
                test = is_wrong if form == "broken" else is_right
                by_rank = self.findings(fault, form)
                self.require(fault, "it is silent", not any("error" in f for f in by_rank))
                holds = all(test(*findings.values()) for findings in by_rank)
                self.require(fault, f"the {form} form gives what the page says", holds)

    def close(self) -> None:
        self.run.expect("faults without a verdict", sorted(self.left), [])

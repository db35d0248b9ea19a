"""Pick the few spans that tell the story out of a profiler's trace."""

import json
from pathlib import Path
from typing import Any

from common.report import note, say

LABELS = {"load": "load", "forward": "F", "backward": "B", "optimizer": "step"}


def say_spans(file: Path, name: str) -> None:
    """On GPUs, it takes the spans of the GPU's own timeline where there are any."""
    events = [e for e in json.loads(file.read_text())["traceEvents"] if e.get("ph") == "X"]
    events.sort(key=lambda event: event["ts"])

    def spans(*names: str) -> list[tuple[float, float]]:
        named = [event for event in events if event["name"] in names]
        on_gpu = [event for event in named if event["cat"] == "gpu_user_annotation"]
        return [(e["ts"] / 1e6, (e["ts"] + e["dur"]) / 1e6) for e in on_gpu or named]

    phases = {phase: spans(phase)[0] for phase in LABELS}
    origin, end = phases["load"][0], phases["optimizer"][1]
    sends = spans("gloo:all_reduce", "nccl:all_reduce")
    # backward() ends by waiting for the all-reduces. Its own work ends with the embedding's.
    computed = spans("aten::embedding_dense_backward")[-1][1]
    waited = phases["backward"][1] - computed
    phases["backward"] = phases["backward"][0], computed
    early = [start for start, _ in spans("c10d::allreduce_") if start < computed]

    def shifted(label: str, span: tuple[float, float]) -> list[Any]:
        return [label, round(span[0] - origin, 5), round(span[1] - origin, 5)]

    say(
        "step {step_seconds:.3f} s, loading {load_seconds:.3f} s, waiting {wait_seconds:.3f} s;"
        " {early} of {calls} all-reduces began during the backward pass",
        name,
        step_seconds=end - origin,
        load_seconds=phases["load"][1] - origin,
        wait_seconds=waited,
        early=len(early),
        calls=len(spans("c10d::allreduce_")),
    )
    work = [shifted(LABELS[phase], span) for phase, span in phases.items()]
    note(name, work_here=work, sends_here=[shifted(str(n), s) for n, s in enumerate(sends, 1)])

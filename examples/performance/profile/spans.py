"""Pick the few spans that tell the story out of a profiler's trace."""

import json
from pathlib import Path
from typing import Any

from common.report import note, say

LABELS = {"load": "load", "forward": "F", "backward": "B", "optimizer": "step"}
ON_GPU = ("kernel", "gpu_memcpy", "gpu_memset", "gpu_user_annotation")

Event = dict[str, Any]
Span = tuple[float, float]  # in seconds


def span_of(event: Event) -> Span:
    return event["ts"] / 1e6, (event["ts"] + event["dur"]) / 1e6


def kernels_in(events: list[Event]) -> list[tuple[float, Event]]:
    """Each GPU kernel, with the time at which the CPU queued it. A CPU's trace has none."""
    launches = [e for e in events if e["cat"] in ("cuda_runtime", "cuda_driver")]
    queued = {e["args"].get("correlation"): e["ts"] / 1e6 for e in launches}
    kernels = [e for e in events if e["cat"] == "kernel"]
    return [(queued.get(e["args"]["correlation"], e["ts"] / 1e6), e) for e in kernels]


def say_spans(file: Path, name: str) -> None:
    events = [e for e in json.loads(file.read_text())["traceEvents"] if e.get("ph") == "X"]
    events.sort(key=lambda event: event["ts"])
    kernels = kernels_in(events)

    def calls(name: str) -> list[Span]:
        return [span_of(e) for e in events if e["name"] == name and e["cat"] not in ON_GPU]

    def done(moment: float) -> float:
        """When the computing that was asked for by then had ended. A GPU runs behind Python."""
        asked = [e for queued, e in kernels if queued <= moment and not is_send(e)]
        return max([moment, *(span_of(kernel)[1] for kernel in asked)])

    phases = {phase: (done(calls(phase)[0][0]), done(calls(phase)[0][1])) for phase in LABELS}
    origin, end = phases["load"][0], phases["optimizer"][1]
    began = calls("backward")[0][0]  # the barrier before the step is one of NCCL's kernels too
    on_gpu = [span_of(e) for queued, e in kernels if is_send(e) and queued > began]
    sends = on_gpu or calls("gloo:all_reduce")
    # backward() ends by waiting for the all-reduces. Its own work ends with the embedding's.
    last_call = calls("aten::embedding_dense_backward")[-1][1]
    waited = phases["backward"][1] - done(last_call)
    phases["backward"] = phases["backward"][0], done(last_call)
    early = [start for start, _ in calls("c10d::allreduce_") if start < last_call]

    def shifted(label: str, span: Span) -> list[Any]:
        return [label, round(span[0] - origin, 5), round(span[1] - origin, 5)]

    say(
        "step {step_seconds:.3f} s, loading {load_seconds:.3f} s, waiting {wait_seconds:.3f} s;"
        " {early} of {calls} all-reduces began during the backward pass",
        name,
        step_seconds=end - origin,
        load_seconds=phases["load"][1] - origin,
        wait_seconds=waited,
        early=len(early),
        calls=len(calls("c10d::allreduce_")),
    )
    work = [shifted(LABELS[phase], span) for phase, span in phases.items()]
    note(name, work_here=work, sends_here=[shifted(str(n), s) for n, s in enumerate(sends, 1)])


def is_send(kernel: Event) -> bool:
    return kernel["name"].startswith("nccl")

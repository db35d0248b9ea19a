"""Fit an example onto a cluster's nodes."""

from dataclasses import dataclass

from shardbook.manifest import Manifest
from shardbook.profile import Profile


@dataclass(frozen=True)
class Job:
    """What a job script asks for. All but `nodes` and `minutes` are for one node."""

    nodes: int
    ranks: int
    gpus: int
    cores: int
    memory_gb: int
    minutes: int
    too_large: str | None = None  # why this cluster cannot run it

    @property
    def gpu_hours(self) -> float:
        return self.nodes * self.gpus * self.minutes / 60


def plan_job(manifest: Manifest, profile: Profile) -> Job:
    """Use the fewest nodes that hold the example. One that cannot fit keeps its own shape."""

    def on(nodes: int, too_large: str | None = None) -> Job:
        gpus = manifest.gpus // nodes
        shares = gpus or manifest.ranks // nodes  # without GPUs, a rank takes one GPU's share
        # Taking more than these GPUs' share of the cores would strand the node's other GPUs.
        share = profile.cores_per_node // max(profile.gpus_per_node, 1 if gpus else shares)
        cores = shares * min(manifest.cores_per_gpu, share)
        memory = shares * manifest.memory_gb_per_gpu
        return Job(nodes, manifest.ranks // nodes, gpus, cores, memory, manifest.minutes, too_large)

    def fits(job: Job) -> bool:
        has_room = job.gpus <= profile.gpus_per_node and job.memory_gb <= profile.memory_gb_per_node
        return has_room and job.cores > 0

    counts = [n for n in range(manifest.nodes, manifest.ranks + 1) if manifest.ranks % n == 0]
    job = next(filter(fits, map(on, counts)), None)
    if job is None:
        least = on(manifest.ranks)
        return on(
            manifest.nodes,
            f"it needs {least.gpus} GPUs and {least.memory_gb} GB in one node, and a node has"
            f" {profile.gpus_per_node} and {profile.memory_gb_per_node} GB",
        )
    if profile.max_nodes and job.nodes > profile.max_nodes:
        return on(job.nodes, f"it needs {job.nodes} nodes, and a job may have {profile.max_nodes}")
    if job.minutes > profile.max_minutes:
        return on(
            job.nodes, f"it needs {job.minutes} minutes, and a job gets {profile.max_minutes}"
        )
    return job

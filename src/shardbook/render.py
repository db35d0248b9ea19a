"""Render the files in templates/, and the commands that several of them show."""

import re
import shlex
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from shardbook.manifest import Example
from shardbook.profile import Profile


def counted(number: int, thing: str) -> str:
    return f"{number} {thing}{'s' * (number != 1)}"


def shared_by(device: str, ranks: int) -> str:
    return f"one {'GPU' if device == 'cuda' else 'simulated device'} shared by {ranks} ranks"


def sbatch_option(option: str) -> str:
    """sbatch splits its lines at spaces and ends them at #, unless the value is in quotes."""
    name, _, value = option.partition("=")
    return f'{name}="{value}"' if re.search(r"[\s#']", value) else option


def launch_command(example: Example) -> str:
    """How a reader starts the example on one machine."""
    manifest = example.manifest
    if manifest.command:
        return manifest.command
    if manifest.launch == "python":
        return f"python {manifest.script}"
    options = " ".join([f"--nproc-per-node={manifest.ranks}", *manifest.torchrun])
    return f"torchrun --standalone {options} {manifest.script}"


def commands(example: Example, profile: Profile) -> dict[str, list[str]]:
    """What to type in the unpacked folder, for each kind of machine."""
    manifest = example.manifest
    install = ["pip install -r requirements.txt"]
    gpu_install = (
        ["pip install -r requirements-gpu.txt"] if manifest.gpu_requirements else install[:]
    )
    if manifest.install:
        install.append(f"python {manifest.install}")
        gpu_install.append(f"python {manifest.install} --device cuda")
    prepare = [f"python {manifest.prepare}"] if manifest.prepare else []
    launch = launch_command(example)
    # A centre's set-up lines or container supply the packages.
    on_cluster = gpu_install + prepare
    if profile.setup or profile.container:
        prefix = shlex.join(profile.container) + " " * bool(profile.container)
        on_cluster = [*profile.setup, *(prefix + line for line in prepare)] if prepare else []
    tabs = {
        "Laptop": [*install, *prepare, launch, "python check.py"],
        "GPU node": [
            *gpu_install,
            *prepare,
            f"{launch} --device cuda",
            "python check.py --device cuda",
        ],
        "Slurm": [*on_cluster, "sbatch job.sbatch"],
    }
    if not manifest.gpus:
        del tabs["GPU node"]
    return tabs


def scratch_word(scratch: str) -> str:
    """The profile's scratch path as one shell word."""
    return '"$USER"'.join(shlex.quote(part) if part else "" for part in scratch.split("{user}"))


TEMPLATES = Environment(
    loader=FileSystemLoader(Path(__file__).with_name("templates")),
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
TEMPLATES.filters.update(quote=shlex.quote, counted=counted, sbatch_option=sbatch_option)


def render(template: str, **values: object) -> str:
    return TEMPLATES.get_template(f"{template}.jinja").render(**values)

"""The tool that readers run on their own scripts. Its zip's check tries it on three of those."""

import json
import re
import shlex
import sys

import pytest

from shardbook.pack import unpack
from support import BOOK, ROOT, processes_with, run, wait_for

pytestmark = pytest.mark.full

RIGHT = "float64 float32 bfloat16 fsdp fsdp_bfloat16 tensor pipeline compiled frozen accumulated"
CAUSES = {
    "seed": "start",
    "dropout": "dropout",
    "one_tensor": "tensor",
    "not_a_number": "tensor",
    "doubled": "too large",
    "doubled_bfloat16": "too large",
    "one_token": "weighting",
    "fast_schedule": "rate",
    "momentum": "later",
    "same_order": "data",
    "same_noise": "data",
    "whole_stream": "same rows",
    "whole_batch": "same rows",
}
ENTRIES = {
    "batch_grew": "batch",
    "summed": "too large",
    "mean_of_means": "weighting",
    "micro_batch_means": "weighting",
    "gathered_features": "too small",
    "through_module": "disagree",
    "batch_norm": "batch norm",
    "local_norm": "clipped",
    "tied_stages": "tied",
}


def test_right_trainings_pass_and_each_wrong_one_gets_its_cause():
    script = "benchmarks/check_training_trials.py"
    result = run(sys.executable, script, "--variants", cwd=ROOT, PYTHONPATH="examples")
    assert result.returncode == 0, result.stdout
    found = {name: [*v["findings"]] for name, v in json.loads(result.stdout).items()}
    assert found == {
        **{name: [] for name in RIGHT.split()},
        **{name: [cause] for name, cause in CAUSES.items()},
        **{f"{name}_broken": [cause] for name, cause in ENTRIES.items()},
        **{f"{name}_mended": [] for name in ENTRIES},
    }


def test_every_cause_links_an_entry(site):
    source = (BOOK.example("check_your_own").folder / "check_training.py").read_text()
    links = re.findall(r'": "([\w-]+)/#([\w-]+)"', source)
    assert len(links) > 10
    for page, anchor in links:
        assert f'id="{anchor}"' in (site / "troubleshooting" / page / "index.html").read_text()


WATCHED = "import torch, watch; model = torch.nn.Linear(2, 2); watch.watch(model)"
STEP = "model(torch.ones(2)).sum().backward(); torch.optim.SGD({}.parameters()).step()"


@pytest.mark.parametrize(
    ("script", "limit", "message"),
    [
        ("print()", 60, "recorded nothing. Does it call watch(model)?"),
        ("raise KeyError('lost')", 60, "KeyError: 'lost'"),
        ("import time; time.sleep(999)", 1, "It hangs"),
        (WATCHED, 60, "never called step()"),
        (f"{WATCHED}; {STEP.format('torch.nn.Linear(2, 2)')}", 60, "holds none of the watched"),
        (f"{WATCHED}; {STEP.format('model')}", 60, "nothing is distributed"),
    ],
    ids=["silent", "crash", "hang", "no step", "other parameters", "one process"],
)
def test_a_script_that_gives_nothing_to_compare_never_passes(tmp_path, script, limit, message):
    tool = unpack(BOOK, BOOK.example("check_your_own"), tmp_path)
    command = shlex.join([sys.executable, "-c", script])
    arguments = [command, command, "--time-limit", limit]
    result = run(sys.executable, "check_training.py", *arguments, cwd=tool, MARK=tmp_path)
    assert result.returncode == 2
    assert result.stdout.startswith("NOT CHECKED: ")
    assert message in result.stdout
    wait_for(lambda: not processes_with("MARK", tmp_path), seconds=10)

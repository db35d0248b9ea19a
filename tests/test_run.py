"""`shardbook run` on this machine: verdicts, records, hangs and interruptions."""

import json
import signal
import sys
import zipfile

import pytest

from shardbook.run import session
from shardbook.run.attempt import Settings
from support import (
    PLAIN_CHECK,
    ROOT,
    SHARDBOOK,
    finish,
    processes_with,
    replace_in,
    run,
    shardbook,
    start,
    wait_for,
)

FAILING_CHECK = "import sys; sys.exit('FAILED: the gradient of head.weight is off')"
HANGING_SCRIPT = """
    import os, pathlib, signal, time
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    os.write(1, f"[rank {os.environ['RANK']}] waiting for ever\\n".encode())  # in one write
    pathlib.Path(os.environ["TEST_FOLDER"], "rank" + os.environ["RANK"]).touch()
    time.sleep(1000)
"""
TORCHRUN_CHECK = "from common.checking import check; check(lambda run: run.wait(), ranks=2)"


def test_the_exit_status_and_summary_tell_passed_from_failed(scratch):
    scratch.add("good")
    scratch.add("bad", check=FAILING_CHECK)
    assert scratch.shardbook("run", "good").returncode == 0
    result = scratch.shardbook("run", "bad", "good")
    assert result.returncode == 1
    assert "bad: failed: the gradient of head.weight is off\n1 passed, 1 failed" in result.stdout


@pytest.mark.parametrize(
    ("check", "cause"),
    [("pass", "gave no verdict"), (PLAIN_CHECK.replace(", 2)", ", 1)"), "example.toml asks for")],
)
def test_exiting_with_0_is_not_enough_to_pass(scratch, check, cause):
    scratch.add("lazy", check=check)
    result = scratch.shardbook("run", "lazy")
    assert result.returncode == 1
    assert cause in result.stdout


def test_changed_record_repacks_and_reruns_only_what_is_stale(scratch):
    folder = scratch.add("good")
    assert "[1/1] good" in scratch.shardbook("run", "--changed", "--record").stdout
    record = json.loads((folder / "runs/cpu.json").read_text())
    assert (record["format"], record["figures"]) == (1, {"answer": 42})
    assert record["output"] == ["[rank 0] a", "[rank 1] b"]
    assert "0 passed" in scratch.shardbook("run", "--changed", "--record").stdout

    replace_in(folder / "check.py", "42", "43")
    assert "differs from its source" in scratch.shardbook("run", "good").stdout
    assert "[1/1] good" in scratch.shardbook("run", "--changed", "--record").stdout
    assert json.loads((folder / "runs/cpu.json").read_text())["figures"] == {"answer": 43}


def test_a_hang_ends_at_the_time_limit_with_each_ranks_last_words(scratch, tmp_path):
    scratch.add("stuck", script=HANGING_SCRIPT, check=TORCHRUN_CHECK)
    result = scratch.shardbook("run", "stuck", "--time-limit", "12", TEST_FOLDER=tmp_path)
    assert result.returncode == 1
    assert "stuck: failed: still running at the time limit of 12 s" in result.stdout
    assert "[rank 0] waiting for ever\n    [rank 1] waiting for ever" in result.stdout
    assert processes_with("TEST_FOLDER", tmp_path) == []


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_interruption_leaves_no_process_behind(scratch, tmp_path, stop):
    scratch.add("stuck", script=HANGING_SCRIPT, check=TORCHRUN_CHECK)
    # Tests that were started in the background would hand on a SIGINT that is ignored.
    command = ["env", "--default-signal=INT", *SHARDBOOK, "run", "stuck"]
    process = start(command, scratch.root, TEST_FOLDER=tmp_path)
    wait_for(lambda: len(list(tmp_path.glob("rank?"))) == 2)
    assert len(processes_with("TEST_FOLDER", tmp_path)) >= 4
    process.send_signal(stop)
    result = finish(process)
    assert result.returncode == 130
    assert "stuck: interrupted\n    [rank 0] waiting for ever" in result.stdout
    assert processes_with("TEST_FOLDER", tmp_path) == []


def test_two_runs_at_once_do_not_collide():
    both = [start([*SHARDBOOK, "run", "collectives"], ROOT) for _ in range(2)]
    for result in map(finish, both):
        assert result.returncode == 0, result.stdout


def test_cuda_without_a_gpu_fails_and_says_why(scratch):
    result = scratch.shardbook("run", "ddp", "--device=cuda", "--record", CUDA_VISIBLE_DEVICES="")
    assert result.returncode == 1
    assert "--device cuda needs a GPU, but torch" in result.stdout
    assert not (scratch.ddp / "runs/cuda.json").exists()


def test_a_script_never_falls_back_to_the_cpu(tmp_path):
    shardbook("get", "single", cwd=tmp_path)
    script = tmp_path / "example_PyTorch_single/train.py"
    result = run(sys.executable, script, "--device=cuda", cwd=tmp_path, CUDA_VISIBLE_DEVICES="")
    assert result.returncode == 1
    assert "--device cuda needs 1 GPU on" in result.stdout


@pytest.mark.parametrize(
    ("manifest", "records"), [("", ["cuda-one-rank.json"]), ("runs_on_one_gpu = false", [])]
)
def test_too_few_gpus_is_not_run_and_never_passed(scratch, monkeypatch, capsys, manifest, records):
    folder = scratch.add("pair", manifest)
    monkeypatch.setattr(session.environments, "count_gpus", lambda _: 1)
    book, settings = scratch.book, Settings(device="cuda")
    status = session.run_all(book, [book.example("pair")], settings, record=True, install=False)
    assert status == 3
    assert "pair: not run: needs 2 GPUs, and there is 1" in capsys.readouterr().out
    assert [path.name for path in folder.glob("runs/*")] == records


@pytest.mark.full
def test_missing_requirements_are_installed_apart_unless_a_python_is_given(scratch, tmp_path):
    with zipfile.ZipFile(tmp_path / "needed-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("needed.py", "")
        wheel.writestr("needed-1.0.dist-info/METADATA", "Name: needed\nVersion: 1.0\n")
        wheel.writestr("needed-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr("needed-1.0.dist-info/RECORD", "")
    scratch.add("needy", check=f"import needed\n{PLAIN_CHECK}", requirements='["needed"]')
    pip = {"PIP_NO_INDEX": 1, "PIP_FIND_LINKS": tmp_path, "XDG_CACHE_HOME": tmp_path / "cache"}

    result = scratch.shardbook("run", "needy", "--python", sys.executable, **pip)
    assert "No module named 'needed'" in result.stdout
    assert not (tmp_path / "cache").exists()
    result = scratch.shardbook("run", "needy", **pip)
    assert result.returncode == 0, result.stdout


@pytest.mark.full
def test_a_failed_install_names_the_example_and_is_not_reused(scratch, tmp_path):
    scratch.add("needy", requirements='["absent"]')
    for _ in range(2):
        result = scratch.shardbook("run", "needy", PIP_NO_INDEX=1, XDG_CACHE_HOME=tmp_path)
        assert result.returncode == 1
        assert "needy: could not install its requirements" in result.stdout
        assert "No matching distribution found for absent" in result.stdout
    assert list(tmp_path.glob("shardbook/*/")) == []


def test_running_zips_imports_neither_mkdocs_nor_torch(scratch):
    scratch.add("good")
    barred = "mkdocs", "markdown", "matplotlib", "torch", "numpy"
    program = f"import sys; sys.modules.update(dict.fromkeys({barred})); import shardbook.__main__"
    result = run(sys.executable, "-c", program, "run", "good", cwd=scratch.root)
    assert result.returncode == 0, result.stdout


def test_a_failed_download_stops_the_preparation(scratch):
    scratch.add("offline", 'prepare = "train.py"', script="raise SystemExit('no such model')")
    result = scratch.shardbook("run", "offline", "--prepare-only")
    assert result.returncode == 1
    assert "offline: train.py failed\nno such model" in result.stdout

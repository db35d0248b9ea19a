"""Check that the tool passes three scripts when they are right, and says why when one is not."""

from common.checking import Run, check

EXPECTED = {
    "cnn": (0, ["SAME", "50% of the batch, and 100% of the weights"]),
    "gpt2": (0, ["SAME", "50% of the batch, and 50% of the weights"]),
    "first_try": (1, ["DIFFERENT", "the data differs", "is dropout on?"]),
    "second_try": (0, ["SAME"]),
}


def verify(run: Run) -> None:
    for name, (status, phrases) in EXPECTED.items():
        result = run.figures[0][name]
        run.expect(f"{name}: the status", result["status"], status)
        for phrase in phrases:
            run.expect(f"{name}: whether it says {phrase!r}", phrase in result["output_here"], True)


if __name__ == "__main__":
    check(verify, ranks=1, script="try_it.py", torchrun=False)

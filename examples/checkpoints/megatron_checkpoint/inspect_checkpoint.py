"""Show what is in a Megatron or torch distributed checkpoint, or convert it to safetensors.

It needs only NumPy, runs no code from the checkpoint, and never changes it.
"""

import os
import signal
import sys
from argparse import ArgumentParser, Namespace
from fnmatch import fnmatchcase
from pathlib import Path

from archives import TYPES
from export import assemble, write_safetensors
from index import Tensor, read_checkpoint
from listing import describe
from problems import Problem, printable

parser = ArgumentParser(description=__doc__, allow_abbrev=False)
add = parser.add_argument
add("path", type=Path, help="a checkpoint's folder, a run's folder, or a file from torch.save")
add("--to-safetensors", type=Path, metavar="OUT", help="write the whole tensors to this new file")
add("--include", action="append", default=[], metavar="PATTERN", help="such as 'decoder.*'")
add("--exclude", action="append", default=[], metavar="PATTERN", help="such as 'optimizer.*'")
add("--checksums", action="store_true", help="read every tensor, to find damage inside a file")
add("--all-state", action="store_true", help="show every training argument and other value")
add("--follow-links", action="store_true", help="allow symbolic links that leave the folder")


def select(tensors: list[Tensor], include: list[str], exclude: list[str]) -> list[Tensor]:
    for pattern in include:
        if not any(fnmatchcase(tensor.name, pattern) for tensor in tensors):
            raise Problem(f"no tensor's name matches {pattern!r}. It must match whole: add a *.")
    for pattern in exclude:  # no error: the same command should suit a folder with no optimizer
        if not any(fnmatchcase(tensor.name, pattern) for tensor in tensors):
            print(f"note: no tensor's name matches {pattern!r}", file=sys.stderr)
    return [
        tensor
        for tensor in sorted(tensors, key=lambda tensor: tensor.name)
        if any(fnmatchcase(tensor.name, pattern) for pattern in include or ["*"])
        and not any(fnmatchcase(tensor.name, pattern) for pattern in exclude)
    ]


def inspect(options: Namespace) -> None:
    checkpoint = read_checkpoint(options.path, options.follow_links)
    tensors = select(checkpoint.tensors, options.include, options.exclude)
    if not options.to_safetensors:
        for line in describe(checkpoint, tensors, options.all_state):
            print(printable(line))
    if faults := checkpoint.faults:
        print("Whole: no", flush=True)
        raise Problem(*faults[:10], *[f"and {len(faults) - 10} more"] * (len(faults) > 10))

    if options.to_safetensors:
        if not tensors:
            raise Problem(f"{checkpoint.path} has no tensor left to write.")
        write_safetensors(tensors, options.to_safetensors)
        nbytes = sum(tensor.nbytes for tensor in tensors)
        print(f"Wrote {len(tensors):,} tensors, {nbytes:,} bytes, to {options.to_safetensors}")
    elif options.checksums:
        for tensor in tensors:
            if tensor.dtype in TYPES:
                assemble(tensor)
        print("Whole: yes, and the tensors' checksums are right")
    else:
        print("Whole: yes, every piece is there")


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that a part is cleared away
    try:
        inspect(parser.parse_args())
    except Problem as problem:
        sys.exit("\n".join(f"error: {printable(line)}" for line in problem.args))
    except BrokenPipeError:  # as after `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except OSError as error:
        sys.exit(f"error: {printable(error)}")
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()

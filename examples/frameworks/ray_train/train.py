"""Ray Train: one ordinary Python program asks Ray for workers, and each of them runs DDP."""

import tempfile

import torch

from common.ray_cluster import (
    connected,
)  # first: it has settings that Ray reads when it is imported

# isort: split
from ray.train import RunConfig, ScalingConfig, get_context
from ray.train.torch import TorchTrainer, prepare_model

from common.data import batches
from common.device import pick_device
from common.layout import require_divisible
from common.model import Transformer, next_token_loss
from common.options import Options, option_parser, parse_options, positive
from common.steplog import StepLog
from common.versions import note_version


def train(config: dict[str, Options]) -> None:
    """Runs in every worker. Ray has placed it, and has set up the process group."""
    options = config["options"]
    device = pick_device(options.device)
    note_version("ray")
    rank, world_size = get_context().get_world_rank(), get_context().get_world_size()

    torch.manual_seed(0)
    model = prepare_model(Transformer(options.size), move_to_device=device)  # wraps it in DDP
    optimizer = torch.optim.AdamW(model.parameters(), lr=options.lr, foreach=True)

    with StepLog(model, optimizer) as log:  # prints; also feeds check.py
        for batch in batches(options):
            loss = next_token_loss(model, batch.chunk(world_size)[rank].to(device))
            loss.backward()
            log.step(loss)
            optimizer.step()
            optimizer.zero_grad()


def main() -> None:
    parser = option_parser()
    parser.add_argument("--workers", type=positive, default=2)
    options = parse_options(parser)
    require_divisible(options.batch, "rows", options.workers, "workers", "--batch")

    with connected(options.workers, options.device), tempfile.TemporaryDirectory() as results:
        trainer = TorchTrainer(
            train,
            train_loop_config={"options": options},
            scaling_config=ScalingConfig(
                num_workers=options.workers,
                use_gpu=options.device == "cuda",
                placement_strategy="SPREAD",  # or CPU workers would all land on one node
            ),
            run_config=RunConfig(storage_path=results),  # for checkpoints: a shared folder
        )
        trainer.fit()


if __name__ == "__main__":
    main()

"""Check that buckets by hand train the model that one process would, with one call for each."""

from common.checking import Run, check
from common.costs import FLOAT32, model_parameters
from common.options import parse_options
from common.reference import train_reference
from train import parser


def verify(run: Run) -> None:
    options = parse_options(parser, run.arguments)
    reference = train_reference(options, run.scratch / "reference")
    run.matches(reference, data_share=1 / run.ranks, model_share=1)
    for figures in run.figures:
        sent = {"calls": figures["buckets"], "bytes": FLOAT32 * model_parameters(options.size)}
        run.expect("traffic a step", figures["traffic"], {"all_reduce": sent})


if __name__ == "__main__":
    check(verify, ranks=2)

"""How large a difference may be, and still count as rounding."""

import math
from dataclasses import dataclass

# By the coarsest type in use, the largest relative errors that count as rounding:
# of a gradient, and of how far a step has moved the weights.
BOUNDS = {
    "bfloat16": (5e-2, 0.5),
    "float16": (1e-2, 0.25),
    "float32": (1e-4, 2e-2),
    "float64": (1e-10, 1e-6),
}
EPSILON = {"bfloat16": 2**-8, "float16": 2**-11, "float32": 2**-24, "float64": 2**-53}

# Once only sketches are kept, the two runs go their own ways, and rounding adds up. An error then
# counts if it is this many times the largest so far. Values that need more room are not compared.
JUMP = 30
WIDEST = 0.25


@dataclass(frozen=True)
class Bounds:
    precision: str
    gradient: float
    movement: float

    @staticmethod
    def of(types: set[str], gradient: float | None = None) -> "Bounds":
        precision = next((name for name in BOUNDS if name in types), "float32")
        usual, movement = BOUNDS[precision]
        if gradient is None:
            return Bounds(precision, usual, movement)
        return Bounds(precision, gradient, max(movement, min(0.5, 200 * gradient)))


def kink_allowance(elements: int, steps: int) -> tuple[float, int]:
    """The largest error that a ReLU's kink explains, and in how many of the steps.

    An input within rounding of zero can fall on either side, which switches its gradient on or off.
    The more inputs there are, the more often that happens, and the less it matters.
    """
    if elements * steps < 5e4:
        return 0, 0
    return min(0.1, 30 / math.sqrt(elements)), math.ceil(1e-6 * elements * steps)

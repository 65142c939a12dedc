"""The semi-coherent statistic, from the Stokes parameters of the two antenna channels.

The channels Fa and Fb are mixed so that, summed over the span, their noise is independent and of unit power. A source
has one polarisation throughout, so its I, Q, U and V all add up from segment to segment. The power in the best
polarisation is (I + |Q, U, V|) / 2, whose mean in noise is near 1. For a single segment, that power is F.
"""

import math
from typing import Any

from numpy.typing import NDArray

from cw_dnn.compute.jit import inlined


@inlined
def stokes(a_real: Any, a_imag: Any, b_real: Any, b_imag: Any) -> tuple[Any, Any, Any, Any]:
    """Return I, Q, U / 2 and V / 2."""
    a, b = a_real * a_real + a_imag * a_imag, b_real * b_real + b_imag * b_imag
    return a + b, a - b, a_real * b_real + a_imag * b_imag, a_real * b_imag - a_imag * b_real


@inlined
def segments_counted(q: float, u: float, v: float, moments: NDArray) -> float:
    """Return the effective number of segments for a polarisation.

    `moments` is the sum over segments of the outer product of the I, Q and U that noise has on average.
    """
    norm = 1 / math.sqrt(q * q + u * u + v * v + 1e-30)
    q, u = q * norm, u * norm
    square = moments[1, 1] * q * q + 2 * moments[1, 2] * q * u + moments[2, 2] * u * u
    return 4 / (moments[0, 0] + 2 * (moments[0, 1] * q + moments[0, 2] * u) + square)


@inlined
def log_likelihood(power: float, segments: float) -> float:
    """Return the log-likelihood ratio of a polarisation's power, which has a gamma distribution in noise."""
    return segments * (power - 1 - math.log(power)) if power > 1 else 0.0

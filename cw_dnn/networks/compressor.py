"""The learned nonlinearity between the filter and track layers."""

import math

import torch
from jaxtyping import Float
from torch import Tensor, nn

from cw_dnn.core.candidates import CODES_PER_UNIT, Compression

MAX_POWER = 255 / CODES_PER_UNIT


def compress(power: Float[Tensor, "*shape"], knee: Tensor | float, slope: Tensor | float) -> Float[Tensor, "*shape"]:
    """Leave power alone up to the knee, and let it grow only as its log beyond."""
    ratio = power / knee
    return (knee * ratio.clamp(max=1) + slope * ratio.clamp(min=1).log()).clamp(max=MAX_POWER)


def significance(
    total: Float[Tensor, "*shape"],
    weight: Float[Tensor, "*#shape row"],
    mean: Tensor | float,
    variance: Tensor | float,
) -> Float[Tensor, "*shape"]:
    """Express weighted sums of compressed powers as normal deviates, by Wilson and Hilferty's cube root."""
    expected = weight.sum(-1) * mean
    spread = (weight.square().sum(-1) * variance).sqrt() / (3 * expected)
    return ((total / expected) ** (1 / 3) - 1 + spread**2) / spread


class Compressor(nn.Module):
    """Keeps one loud segment from lifting every track through it.

    A signal's power is shared among the rows, so the knee is learned as a function of their number.
    It stays above 8: any lower, it clips signals, and costs a point of detections in Gaussian noise.
    Untrained, the knee is at 16, far above noise, where it only makes room for very loud signals.
    """

    def __init__(self) -> None:
        super().__init__()
        self.knee = nn.Parameter(torch.tensor([math.log(2.0), 0.0]))
        self.slope = nn.Parameter(torch.zeros(1))

    def forward(self, rows: int) -> Float[Tensor, " 4"]:
        """Return the four numbers of a `Compression`."""
        knee = 8 + 12 * torch.sigmoid(self.knee[0] + self.knee[1] * math.log(rows / 16))
        slope = 0.5 + 2 * torch.sigmoid(self.slope[0])  # above zero, so that loud peaks keep their order
        power = torch.arange(0.005, 30, 0.01, device=knee.device)
        chance, value = torch.softmax(-power, 0), compress(power, knee, slope)
        mean = chance @ value
        return torch.stack([knee, slope, mean, chance @ (value - mean) ** 2])

    def frozen(self, rows: int) -> Compression:
        return Compression(*self(rows).tolist())

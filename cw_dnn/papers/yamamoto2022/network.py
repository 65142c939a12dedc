"""The network of Yamamoto, Miller, Sieniawska & Tanaka, Phys. Rev. D 106, 024025 (2022), and its decision rules."""

import torch
from jaxtyping import Bool, Complex, Float
from torch import Tensor, nn

from cw_dnn.data.settings import Settings
from cw_dnn.io.tensors import Format
from cw_dnn.io.weights import StoredNetwork

CLASSES = ("noise", "signal", "line", "both")
NOISE, SIGNAL, LINE, BOTH = range(4)
CHANNELS, POSITIONS = 64, 125  # of the convolutions' output


def second_fft(samples: Complex[Tensor, "*batch segment"]) -> Complex[Tensor, "*batch segment"]:
    """Transform each bin's series over the segments, with the frequencies in rising order (Eqs. 33 and 34)."""
    return torch.fft.fftshift(torch.fft.fft(samples, norm="forward"), -1)


def standardise(vectors: Complex[Tensor, "batch length"]) -> Float[Tensor, "batch 2 length"]:
    """Give each vector's real and imaginary parts together zero mean and unit variance (Eqs. 46-49)."""
    parts = torch.stack([vectors.real, vectors.imag], 1)
    parts = parts - parts.mean((1, 2), keepdim=True)
    return parts * (parts.square().mean((1, 2), keepdim=True) + 1e-30).rsqrt()


def signal_odds(logits: Float[Tensor, "*batch 4"]) -> Float[Tensor, "*batch"]:
    """Return the log-odds of a signal, with or without a line."""
    return logits[..., [SIGNAL, BOTH]].logsumexp(-1) - logits[..., [NOISE, LINE]].logsumexp(-1)


def both_odds(logits: Float[Tensor, "*batch 4"]) -> Float[Tensor, "*batch"]:
    """Return the log-odds of a signal beside a line. Unlike the probability, they do not round to 1."""
    return logits[..., BOTH] - logits[..., :BOTH].logsumexp(-1)


def likeliest_rule(logits: Float[Tensor, "*batch 4"]) -> Bool[Tensor, "*batch"]:
    """The paper's first rule: the most probable class holds a signal."""
    return logits.argmax(-1) % 2 == 1


def threshold_rule(logits: Float[Tensor, "*batch 4"], doubt: float = 1e-6) -> Bool[Tensor, "*batch"]:
    """The paper's second rule, for use beside lines: `both` has a probability of at least 1 - `doubt` (Eq. 57)."""
    return torch.sigmoid(-both_odds(logits).double()) <= doubt


class Convolutions(nn.Sequential):
    """Table 2, which misprints the third and fourth kernels as 16: its own sizes and counts need 8.

    A vector is treated as an image one pixel high with its channels last, which is faster on a CPU.
    """

    def __init__(self) -> None:
        super().__init__()
        for inputs, outputs, kernel in ((2, 16, 16), (16, 32, 8), (32, CHANNELS, 4)):
            first, second = nn.Conv2d(inputs, outputs, (1, kernel)), nn.Conv2d(outputs, outputs, (1, kernel))
            self.extend([first, nn.ReLU(inplace=True), second, nn.ReLU(inplace=True), nn.MaxPool2d((1, 4))])

    def forward(self, standardised: Float[Tensor, "batch 2 length"]) -> Float[Tensor, "batch 64 1 position"]:
        return super().forward(standardised[:, :, None].contiguous(memory_format=torch.channels_last))


class FourClassSettings(Settings, frozen=True):
    """The network has nothing to set."""


class FourClass(StoredNetwork):
    """From standardised vectors to logits, whose softmax is the probability of each of `CLASSES`."""

    form = Format("four-class weights", 1)
    table, settings_type, shipped = "fourclass", FourClassSettings, "doublefft-paper"
    stored_as = torch.float16

    def __init__(self, settings: FourClassSettings | None = None, seed: int = 0) -> None:
        super().__init__()
        self.settings = settings or FourClassSettings()
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            self.convolutions = Convolutions()
            self.dense = nn.Sequential(
                nn.Linear(CHANNELS * POSITIONS, 512), nn.ReLU(), nn.Linear(512, 64), nn.ReLU(), nn.Linear(64, 4)
            )

    def forward(self, standardised: Float[Tensor, "batch 2 8192"]) -> Float[Tensor, "batch 4"]:
        return self.dense(self.convolutions(standardised).flatten(1))

    @torch.no_grad()
    def classify(self, samples: Complex[Tensor, "detector batch 8192"]) -> Float[Tensor, "batch 4"]:
        """Return the mean of the detectors' logits, from each bin's series over the segments."""
        parts = samples.flatten(0, 1).to(next(self.parameters()).device).split(8)
        logits = torch.cat([self(standardise(second_fft(part))) for part in parts])
        return logits.view(len(samples), -1, 4).mean(0).cpu()

"""tracknet's learned parts, and its weights file."""

import math

import torch
from jaxtyping import Complex, Float
from torch import Tensor, nn

from cw_dnn.core.settings import TrackNetSettings
from cw_dnn.networks.compressor import Compressor
from cw_dnn.networks.head import Evidence, Head
from cw_dnn.networks.weights import StoredNetwork
from cw_dnn.store.tensors import Format

WEIGHTS = Format("tracknet weights", 1)


def _continuity(amplitude: Tensor, energy: Tensor, drifts: Tensor) -> Tensor:
    """Compare (candidate, block) amplitudes summed coherently over likely phase drifts with their moduli."""
    if amplitude.shape[1] == 1:
        return energy.new_zeros(len(energy))
    scaled = 2 * energy.sqrt() * amplitude
    total, each = scaled @ drifts, scaled.abs()
    modulus = (total.real.square() + total.imag.square()).sqrt()
    joined = modulus.logsumexp(1) - torch.log1p(2 * math.pi * modulus.amax(1)) / 2  # log I0, for large arguments
    return joined - math.log(drifts.shape[1]) - (torch.special.i0e(each).log() + each).sum(1)


class BlockHead(Head):
    """Its one hint is the log-odds that the blocks' phases join up, against their being free."""

    def __init__(self, hidden: int) -> None:
        super().__init__(hidden)
        self.continuity = nn.Parameter(torch.zeros(2))

    @property
    def hint_weights(self) -> Tensor:
        return self.continuity

    def weigh(
        self,
        sums: Float[Tensor, "batch detector block segment 7"],
        log_volume: Float[Tensor, " batch"],
        drifts: Complex[Tensor, "block drift"],
        exposure: float,
    ) -> Evidence:
        """`drifts` is `Plan.block_drifts`."""
        evidence, fitted = self.describe(sums, log_volume, exposure)
        return evidence._replace(hints=_continuity(fitted.amplitude, fitted.energy, drifts)[:, None])


class TrackNet(StoredNetwork):
    """The weights hold no geometry, so one set serves any epoch, frequency, gaps and detectors."""

    form, settings_type, shipped = WEIGHTS, TrackNetSettings, "tracknet"

    def __init__(self, settings: TrackNetSettings | None = None, seed: int = 0) -> None:
        """Build the untrained network, which is the plain likelihood for Gaussian noise."""
        super().__init__()
        self.settings = settings or TrackNetSettings()
        self.compressor = Compressor()
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            self.head = BlockHead(self.settings.hidden)

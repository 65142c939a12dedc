"""Training signals in batches."""

import numpy as np
import torch
from jaxtyping import Complex
from torch import Tensor

from cw_dnn.data.series import Sampling
from cw_dnn.data.sources import Sources
from cw_dnn.signal.antenna import pattern_basis
from cw_dnn.signal.phase import IsolatedStar
from cw_dnn.signal.projection import times

NODE_S = 120.0  # delays and patterns are exact this often and linear between, to 0.2 microseconds


class SignalGenerator:
    """Makes the positive-frequency half of the strain, heterodyned, on a search's time grid."""

    def __init__(self, model: IsolatedStar, sampling: Sampling, device: torch.device | str = "cpu") -> None:
        self.model, self.sampling, self.device = model, sampling, device
        self._stride = max(1, int(NODE_S / sampling.step_s))
        time_s = (
            sampling.time_s[0] + np.arange(-(-sampling.length // self._stride) + 1) * self._stride * sampling.step_s
        )
        detectors = np.arange(len(sampling.timestamps.detectors))
        self._nodes = model.positions(detectors.repeat(len(time_s)), np.tile(time_s, len(detectors)))

    def _between(self, start: Tensor, change: Tensor) -> Tensor:
        fraction = torch.arange(self._stride, device=self.device) / self._stride
        return (start[..., None] + change[..., None] * fraction).flatten(-2)[..., : self.sampling.length]

    def __call__(self, sources: Sources, heterodyne_hz: float) -> Complex[Tensor, "source detector sample"]:
        """Return s, such that the strain is Re(s exp(2 pi i heterodyne t)). Time and phi0 count from mid-span."""
        shape = len(sources), len(self.sampling.timestamps.detectors), -1
        cycles = self.model.phase(self.model.coordinates(sources.doppler), self._nodes, heterodyne_hz)
        turns = torch.from_numpy(cycles + sources.phi0_rad[:, None] / (2 * np.pi)).view(shape).to(self.device)
        angle = 2 * torch.pi * self._between(turns[..., :-1].frac().float(), turns.diff().float())
        response = times(sources.mixture, pattern_basis(sources.alpha_rad, sources.delta_rad)) @ self._nodes.tensor.T
        amplitude = torch.from_numpy(response.astype(np.complex64)).view(shape).to(self.device)
        return self._between(amplitude[..., :-1], amplitude.diff()) * torch.complex(angle.cos(), angle.sin())

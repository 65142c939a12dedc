"""A batched torch signal generator, fed by LAL's detector states."""

import numpy as np
import torch
from jaxtyping import Complex
from torch import Tensor

from cw_dnn.core.observation import DetectorStates
from cw_dnn.core.region import unit_vectors
from cw_dnn.core.series import Sampling
from cw_dnn.core.sources import Sources
from cw_dnn.geometry.antenna import pattern_basis
from cw_dnn.geometry.frame import AU_S, SHAPIRO_S, SOLAR_DISC

NODE_S = 120.0  # delays and patterns are exact this often and linear between, to 0.2 microseconds


class SignalGenerator:
    """Makes the positive-frequency half of the strain, heterodyned, on a search's time grid."""

    def __init__(self, states: DetectorStates, sampling: Sampling, device: torch.device | str = "cpu") -> None:
        self.sampling, self.device = sampling, device
        self._stride = max(1, int(NODE_S / sampling.step_s))
        nodes = np.arange(-(-sampling.length // self._stride) + 1) * self._stride
        time_s = sampling.time_s[0] + nodes * sampling.step_s
        gps = sampling.timestamps.middle_gps + time_s
        self._time_s = self._tensor(time_s)
        self._clock_s = self._tensor(states.clock_at(gps))
        self._position_s, self._sun_s, self._response = (
            self._tensor(table(gps)) for table in (states.position_at, states.sun_at, states.tensor_at)
        )

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.as_tensor(array, device=self.device)

    def _between(self, start: Tensor, change: Tensor) -> Tensor:
        fraction = torch.arange(self._stride, device=self.device) / self._stride
        return (start[..., None] + change[..., None] * fraction).flatten(-2)[..., : self.sampling.length]

    def __call__(self, sources: Sources, heterodyne_hz: float) -> Complex[Tensor, "source detector sample"]:
        """Return s, such that the strain is Re(s exp(2 pi i heterodyne t)) with t from the middle of the span."""
        direction = self._tensor(unit_vectors(sources.alpha_rad, sources.delta_rad))
        distance = self._sun_s.norm(dim=-1)
        closeness = (distance + torch.einsum("dtc,sc->sdt", self._sun_s, direction)).maximum(distance * SOLAR_DISC)
        delay = torch.einsum("dtc,sc->sdt", self._position_s, direction) + self._clock_s
        delay += SHAPIRO_S * (closeness / AU_S).log()

        lead_s = self.sampling.timestamps.middle_gps - sources.ref_time_gps
        drift_hz = sources.f1dot_hz_s * lead_s
        turns = sources.phi0_rad / (2 * np.pi) + (sources.freq_hz * lead_s % 1) + drift_hz * lead_s / 2
        middle = turns, sources.freq_hz + drift_hz, sources.f1dot_hz_s
        start, freq, spin = (self._tensor(values)[:, None, None] for values in middle)
        cycles = start + (freq - heterodyne_hz) * self._time_s + freq * delay + spin * (self._time_s + delay) ** 2 / 2
        angle = 2 * torch.pi * self._between(cycles[..., :-1].frac().float(), cycles.diff().float())

        weights = np.einsum("sp,spc->sc", sources.mixture, pattern_basis(sources.alpha_rad, sources.delta_rad))
        amplitude = torch.einsum("dtc,sc->sdt", self._response + 0j, self._tensor(weights)).to(torch.complex64)
        return self._between(amplitude[..., :-1], amplitude.diff()) * torch.complex(angle.cos(), angle.sin())

"""Neutron stars, in LAL's conventions."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cw_dnn.data.records import DOPPLER, Doppler, records
from cw_dnn.data.region import Band, Region
from cw_dnn.data.targets import Range


def _within(ends: Range, share: NDArray) -> NDArray[np.float64]:
    return ends[0] + (ends[1] - ends[0]) * share


@dataclass(frozen=True, eq=False)
class Sources:
    """A batch of sources. Frequency and phase hold at `ref_time_gps`."""

    freq_hz: NDArray[np.float64]
    f1dot_hz_s: NDArray[np.float64]
    alpha_rad: NDArray[np.float64]
    delta_rad: NDArray[np.float64]
    h0: NDArray[np.float64]
    cos_iota: NDArray[np.float64]
    psi_rad: NDArray[np.float64]
    phi0_rad: NDArray[np.float64]
    ref_time_gps: float
    further: dict[str, NDArray[np.float64]] = field(default_factory=dict)  # parameters beyond f1dot, by name
    transient_window: str | None = None

    @classmethod
    def draw(
        cls, rng: np.random.Generator, count: int, band: Band, region: Region, h0: float, ref_time_gps: float
    ) -> "Sources":
        """Draw sources that are isotropic in position and orientation, and uniform in the rest."""
        uniform = rng.random((count, 7))  # row by row, so that a longer draw extends a shorter one
        alpha, delta, _ = region.place(uniform[:, :3])
        freq, cos_iota, psi, phi0 = uniform[:, 3:].T
        freq_hz = band.low_hz + band.width_hz * freq
        f1dot = _within(region.ranges(freq_hz)["f1dot"], uniform[:, 2])
        ranges = {name: ends for name, ends in region.ranges(freq_hz, f1dot).items() if name not in DOPPLER}
        return cls(
            freq_hz=freq_hz,
            f1dot_hz_s=f1dot,
            alpha_rad=alpha,
            delta_rad=delta,
            h0=np.full(count, h0),
            cos_iota=2 * cos_iota - 1,
            psi_rad=(psi - 0.5) * np.pi / 2,
            phi0_rad=2 * np.pi * phi0,
            ref_time_gps=ref_time_gps,
            further={name: _within(ends, rng.random(count)) for name, ends in ranges.items()},
            transient_window=region.transient and region.transient.window,
        )

    def __len__(self) -> int:
        return len(self.freq_hz)

    @property
    def doppler(self) -> Doppler:
        return records(
            freq=self.freq_hz, alpha=self.alpha_rad, delta=self.delta_rad, f1dot=self.f1dot_hz_s, **self.further
        )

    @property
    def mixture(self) -> NDArray[np.complex128]:
        """(source, 2): the complex amplitudes of the antenna functions a and b."""
        plus, cross = self.h0 * (1 + self.cos_iota**2) / 2, -1j * self.h0 * self.cos_iota
        cos, sin = np.cos(2 * self.psi_rad), np.sin(2 * self.psi_rad)
        return np.stack([plus * cos - cross * sin, plus * sin + cross * cos], 1)

    def take(self, index: slice | list[int] | NDArray) -> "Sources":
        arrays: dict[str, Any] = {
            name: values[index] for name, values in vars(self).items() if isinstance(values, np.ndarray)
        }
        return replace(self, **arrays, further={name: values[index] for name, values in self.further.items()})

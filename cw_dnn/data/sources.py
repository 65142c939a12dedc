"""Isolated neutron stars, in LAL's conventions."""

from dataclasses import dataclass, fields, replace

import numpy as np
from numpy.typing import NDArray

from cw_dnn.data.records import Doppler, records
from cw_dnn.data.region import Band, Region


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

    @classmethod
    def draw(
        cls, rng: np.random.Generator, count: int, band: Band, region: Region, h0: float, ref_time_gps: float
    ) -> "Sources":
        """Draw sources that are isotropic in position and orientation, and uniform in the rest."""
        uniform = rng.random((count, 7))  # row by row, so that a longer draw extends a shorter one
        alpha, delta, f1dot = region.place(uniform[:, :3])
        freq, cos_iota, psi, phi0 = uniform[:, 3:].T
        return cls(
            freq_hz=band.low_hz + band.width_hz * freq,
            f1dot_hz_s=f1dot,
            alpha_rad=alpha,
            delta_rad=delta,
            h0=np.full(count, h0),
            cos_iota=2 * cos_iota - 1,
            psi_rad=(psi - 0.5) * np.pi / 2,
            phi0_rad=2 * np.pi * phi0,
            ref_time_gps=ref_time_gps,
        )

    def __len__(self) -> int:
        return len(self.freq_hz)

    @property
    def doppler(self) -> Doppler:
        return records(freq=self.freq_hz, alpha=self.alpha_rad, delta=self.delta_rad, f1dot=self.f1dot_hz_s)

    @property
    def mixture(self) -> NDArray[np.complex128]:
        """(source, 2): the complex amplitudes of the antenna functions a and b."""
        plus, cross = self.h0 * (1 + self.cos_iota**2) / 2, -1j * self.h0 * self.cos_iota
        cos, sin = np.cos(2 * self.psi_rad), np.sin(2 * self.psi_rad)
        return np.stack([plus * cos - cross * sin, plus * sin + cross * cos], 1)

    def take(self, index: slice | list[int] | NDArray) -> "Sources":
        names = [field.name for field in fields(self) if field.name != "ref_time_gps"]
        return replace(self, **{name: getattr(self, name)[index] for name in names})

"""From one cell's vectors to the best source in each: track sums, a coherent search around their peaks, and a fit."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import gammainccinv

from cw_dnn.core.region import Band, Region
from cw_dnn.features.lines import Cleaned
from cw_dnn.geometry.frame import BIN_HZ, STRETCH
from cw_dnn.geometry.orbits import ATOM, ATOMS, STRETCH_FFT, TRACK_HZ, Orbits, scatter
from cw_dnn.kernels.orbits import TUNINGS, atom_sums, loudest, to_channels, to_stretches, track_layer
from cw_dnn.networks.doublefft import DoubleFFT
from cw_dnn.networks.head import Evidence

_LISTED = 10  # track sums above the level, for each peak that is kept
_FIT_STEPS = 4
_AMPLITUDE_VOLUME = -1.0  # the log of the share of the prior in one amplitude


class Found(NamedTuple):
    """The best source in each vector."""

    source: NDArray[np.float64]  # (vector, 4), with the frequency at the reference time
    power: NDArray[np.float64]  # F
    curvature: NDArray[np.float64]  # (vector, 4, 4): of -F, in the source's parameters
    atoms: NDArray[np.complex64]  # (vector, detector, 2, atom): the two channels, summed along the source's phase


def nearest_within(curvature: NDArray, wanted: NDArray, low: NDArray, high: NDArray) -> NDArray:
    """Return about the points between `low` and `high` that are nearest to `wanted`, by each row's own metric."""
    scale = np.sqrt(np.einsum("nii->ni", curvature))
    unit, point, held = curvature / (scale[:, None] * scale[..., None]), wanted, np.zeros(wanted.shape, bool)
    while (outside := ((point < low) | (point > high)) & ~held).any():
        held, moved = held | outside, (np.clip(point, low, high) - wanted) * scale
        system = np.where(held[..., None], np.eye(wanted.shape[1]), unit)
        point = wanted + np.linalg.solve(system, (moved * held)[..., None])[..., 0] / scale
    return np.clip(point, low, high)


@dataclass(frozen=True, eq=False)
class CellSearch:
    """A fit may leave the cell, but not the band or the region. So cells that see the same peak agree on it."""

    orbits: Orbits
    variance: NDArray[np.float64]  # (detector, segment)
    band: Band
    region: Region
    lead_s: float  # from the reference time to the middle of the span
    width_hz: float = BIN_HZ  # of the frequencies that each vector answers for

    @cached_property
    def limits(self) -> NDArray[np.float64]:
        """(4, 2): of a source's parameters."""
        return np.vstack([self.band, self.region.limits])

    @cached_property
    def _covariance(self) -> NDArray[np.float64]:
        """(detector, stretch, 2, 2): of the noise in the sums against a and b."""
        pattern = self.orbits.frame.pattern.reshape(len(self.variance), 2, -1, STRETCH).transpose(0, 2, 1, 3)
        return pattern * self.variance.reshape(len(pattern), -1, 1, STRETCH) @ pattern.transpose(0, 1, 3, 2)

    @cached_property
    def _to_patterns(self) -> NDArray[np.float64]:
        whole = self._covariance.sum((0, 1))
        return np.linalg.cholesky(whole + 1e-6 * whole.trace() * np.eye(2))

    @cached_property
    def filters(self) -> NDArray[np.float32]:
        """(detector, 2, segment): mixtures of a and b whose two sums have independent noise of unit power."""
        return (np.linalg.inv(self._to_patterns) @ self.orbits.frame.pattern).astype(np.float32)

    @cached_property
    def _metric(self) -> NDArray[np.float64]:
        weight = (self.variance * (self.filters**2).sum(1)).sum(0).reshape(-1, ATOM).sum(1)
        return scatter(self.orbits.basis, weight)

    @cached_property
    def _shape(self) -> float:
        """The shape of the gamma distribution that track sums follow in noise. Their mean is 2."""
        inverse = np.linalg.inv(self._to_patterns)
        return 4 / np.square(inverse @ self._covariance.sum(0) @ inverse.T).sum()

    def channels(self, samples: NDArray, level: bool = True) -> NDArray[np.float32]:
        return to_channels(samples, self.variance.astype(np.float32), self.filters, level)

    def cycles(self, sources: NDArray, vector_hz: NDArray) -> NDArray[np.float64]:
        """Return (source, atom), for sources whose frequency holds at the reference time."""
        return self.orbits.cycles(sources + np.outer(sources[:, 3], [self.lead_s, 0, 0, 0]), vector_hz)

    def _windows(self, vector_hz: NDArray) -> NDArray[np.int64]:
        """Return (vector, 2): the first and last of the track layer's bins in which its own sources can peak."""
        slack_hz = 0.5 * np.abs(self.orbits.stencil[:, 0]).max() * np.array([-1, 1])
        limits_hz = middle_band(self.band, self.orbits.cell.region, self.lead_s) + slack_hz
        return np.rint(
            np.clip(limits_hz - vector_hz[:, None], -self.width_hz / 2, self.width_hz / 2) / TRACK_HZ
        ).astype(int)

    def _peaks(self, summed: NDArray, vector_hz: NDArray) -> tuple[NDArray, ...]:
        """Return the track, bin and polarisation of each vector's peaks, with shapes that start (vector, peak)."""
        orbits, rows, (firsts, lasts) = self.orbits, [], self._windows(vector_hz).T
        keep, counts = max(1, round(orbits.settings.peaks * self.width_hz / BIN_HZ)), lasts - firsts + 1
        shares = np.minimum(1, _LISTED * keep / (counts * len(orbits.tracks)))
        levels = 2 * gammainccinv(self._shape, shares) / self._shape
        padded = np.zeros((2, orbits.stretches, STRETCH_FFT), np.complex64)
        for channels, first, count, level in zip(summed[:, 0], firsts, counts, levels, strict=True):
            to_stretches(channels, padded)
            spectra = torch.fft.fft(torch.from_numpy(padded)).numpy()
            rows.append(track_layer(spectra, orbits.shifts, first, count, level, keep))
        return tuple(map(np.stack, zip(*rows, strict=True)))

    def _shortlist(self, summed: NDArray, vector_hz: NDArray) -> NDArray[np.float64]:
        """Return (vector, source, 4): the best points of the stencils around each vector's peaks."""
        orbits, (track, at, state) = self.orbits, self._peaks(summed, vector_hz)
        offset, power = np.empty(track.shape, np.int64), np.empty(track.shape, np.float32)
        batch = max(1, 2**17 // (len(orbits.stencil) * track.shape[1]))
        for first in range(0, len(track), batch):
            part = slice(first, first + batch)
            cycles = orbits.track_cycles[track[part].ravel()] + np.outer(at[part] * TRACK_HZ, orbits.time_s)
            vector = np.arange(len(track))[part].repeat(track.shape[1])
            atoms = (state[part].reshape(-1, 1, 2).conj() @ atom_sums(summed, vector, cycles, TUNINGS)[:, 0])[:, 0]
            offset[part].flat[:], power[part].flat[:] = loudest(atoms @ orbits.waves)
        count = math.ceil(orbits.settings.shortlist * self.width_hz / BIN_HZ)
        best = np.arange(len(track))[:, None], np.argsort(-power, 1)[:, :count]
        sources = orbits.tracks[track[best]]
        sources[..., 0] = vector_hz[:, None] + at[best] * TRACK_HZ
        sources = orbits.moved(sources.reshape(-1, 4), offset[best].ravel()).reshape(sources.shape)
        sources[..., 0] -= sources[..., 3] * self.lead_s
        return sources

    def _to_basis(self, sources: NDArray) -> NDArray[np.float64]:
        to_basis = self.orbits.to_basis(sources[:, 1], sources[:, 2])
        to_basis[:, 3, 0] = self.lead_s
        return to_basis

    def metric(self, sources: NDArray) -> NDArray[np.float64]:
        """Return (source, 4, 4): the share of a source's power that is lost by offsets in its parameters."""
        to_basis = self._to_basis(sources)
        return to_basis @ self._metric @ to_basis.transpose(0, 2, 1)

    def _fit(self, summed: NDArray, vector: NDArray, vector_hz: NDArray, sources: NDArray) -> tuple[NDArray, ...]:
        """Climb to the nearest maximum of F within the limits. Return the sources there, and F."""
        to_basis, stiff = self._to_basis(sources), self.metric(sources)
        # No step is to be much longer than a cell, however little F changes along it.
        widths, diagonal = np.r_[np.inf, np.ptp(self.orbits.cell.region.limits, axis=1)], np.arange(4)
        stiff[:, diagonal, diagonal] *= 1 + 1e-11
        stiff[:, diagonal, diagonal] += 0.05 / np.where(widths > 0, widths, [1, 1e-6, 1e-6, 1e-14]) ** 2
        sources = nearest_within(stiff, sources, *self.limits.T)
        start = self.cycles(sources, vector_hz)
        atoms = turned = atom_sums(summed, vector, start, TUNINGS)[:, 0]
        phases = self.orbits.basis - self.orbits.basis.mean(0)
        for _ in range(_FIT_STEPS):
            total = turned.sum(2)[:, None]
            pull = (total.conj() @ turned)[:, 0].imag / (np.abs(total[:, 0]) ** 2 + 1e-20).sum(1, keepdims=True)
            step = np.linalg.solve(stiff, to_basis @ (pull @ phases)[..., None])[..., 0]
            sources = nearest_within(stiff, sources + step, *self.limits.T)
            angle = (2 * np.pi * (self.cycles(sources, vector_hz) - start)).astype(np.float32)
            turned = atoms * (np.cos(angle) - 1j * np.sin(angle))[:, None]
        return sources, (np.abs(turned.sum(2)) ** 2).sum(1)

    def __call__(self, samples: NDArray, vector_hz: NDArray) -> Found:
        """Search (detector, vector, segment)."""
        channels, count = self.channels(samples), len(vector_hz)
        summed = channels if len(samples) == 1 else channels.sum(1, keepdims=True)
        starts = self._shortlist(summed, vector_hz)
        vector = np.arange(count).repeat(starts.shape[1])
        sources, power = self._fit(summed, vector, vector_hz[vector], starts.reshape(-1, 4))
        best = np.arange(count) * starts.shape[1] + power.reshape(count, -1).argmax(1)
        atoms = atom_sums(channels, np.arange(count), self.cycles(sources[best], vector_hz), TUNINGS)
        power = (np.abs(atoms.sum((1, 3))) ** 2).sum(1, dtype=float)
        return Found(sources[best], power, 2 * np.maximum(power, 1)[:, None, None] * self.metric(sources[best]), atoms)

    def log_volume(self, curvature: NDArray) -> NDArray[np.float64]:
        """Return the log of the share of the band and region that each peak fills."""
        widths = np.ptp(self.limits, axis=1)
        scaled = curvature * np.outer(widths, widths) / (2 * np.pi)
        return -np.linalg.slogdet(np.eye(4) + scaled * (1 + 1e-11 * np.eye(4)))[1] / 2

    def _disturbance(self, sources: NDArray, cleaned: Cleaned | None) -> NDArray[np.float32]:
        if cleaned is None or cleaned.removed is None:
            return np.zeros((len(sources), 2), np.float32)
        frame = self.orbits.frame
        timestamps, rate = frame.timestamps, 1 / np.diff(frame.detector_s[:, ::2]) / BIN_HZ
        time_s = timestamps.offset_s[cleaned.sfts] + (timestamps.timebase_s - timestamps.span_s) / 2
        segment = np.minimum(np.searchsorted(frame.detector_s[0, 2::2], time_s), frame.segments - 1)
        freq_hz = sources[:, :1] + sources[:, 3:] * (self.lead_s + time_s)
        return cleaned.disturbance(
            freq_hz * rate[timestamps.detector_index[cleaned.sfts], segment] * timestamps.timebase_s
        )

    def evidence(self, network: DoubleFFT, found: Found, cleaned: Cleaned | None = None) -> Evidence:
        count, detectors = found.atoms.shape[:2]
        amplitudes = self._to_patterns @ found.atoms.reshape(count, detectors, 2, -1, ATOMS).sum(4)
        parts = np.ascontiguousarray(amplitudes.transpose(0, 1, 3, 2)).view(float)
        noise = np.broadcast_to(self._covariance[..., [0, 1, 0], [0, 1, 1]], (*parts.shape[:3], 3))
        log_volume = self.log_volume(found.curvature) + _AMPLITUDE_VOLUME
        arrays = np.concatenate([parts, noise], 3), log_volume, self._disturbance(found.source, cleaned)
        sums, volume, disturbance = (
            torch.as_tensor(array, device=network.head.states.device).float() for array in arrays
        )
        return network.head.gather(sums, volume, disturbance, float(self.variance.sum()))


def middle_band(band: Band, region: Region, lead_s: float) -> Band:
    """Return the frequencies in the middle of the span of a band's sources."""
    drift_hz = sorted(f1dot * lead_s for f1dot in region.f1dot_hz_s)
    return Band(band.low_hz + drift_hz[0], band.high_hz + drift_hz[1])

"""Sources fitted to the data, with the odds that each is real."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import log_ndtr

from cw_dnn.core.region import Band, Region
from cw_dnn.geometry.antenna import angles
from cw_dnn.geometry.motion import F1DOT, NU, SKY, whitening
from cw_dnn.geometry.plan import BandGeometry, top_of
from cw_dnn.geometry.stencil import sky_edges
from cw_dnn.kernels.blocks import Atoms, segment_sums
from cw_dnn.kernels.fitting import Frame, climb
from cw_dnn.networks.layers import atom_spectra

_MIRROR_STEP = 0.4  # in the coherent metric. A mirror image within three of these is climbed too
EDGE_SIGMAS = 4.0  # a source this far outside a band, in its own frequency's errors, belongs to another
_POINT = np.array([1e-8, 1e-8, 1e-18])  # the widths that stand for a fixed alpha, sin(delta) and f1dot


@dataclass(frozen=True, eq=False)
class Fits:
    source: NDArray[np.float64]  # (fit, 4): nu counted from the heterodyne, alpha, delta and f1dot
    covariance: NDArray[np.float64]  # (fit, 4, 4)
    template: NDArray[np.float64]  # (fit, 5)
    freq_hz: NDArray[np.float64]
    power: NDArray[np.float64]  # F, which is half of 2F
    log_volume: NDArray[np.float64]  # log of the share of the search that the fit's errors cover, wherever it lies
    log_inside: NDArray[np.float64]  # log of the chance that it lies in the band; -inf beyond EDGE_SIGMAS
    sums: NDArray[np.float32]  # (fit, detector, segment, 7)

    def __len__(self) -> int:
        return len(self.power)

    @property
    def rows(self) -> NDArray[np.float64]:
        """(fit, 4): freq, alpha, delta and f1dot."""
        return np.column_stack([self.freq_hz, self.source[:, 1] % (2 * np.pi), self.source[:, 2:]])

    @property
    def strength(self) -> NDArray[np.float64]:
        """The log-odds, roughly, leaving the band's edges aside."""
        return self.power - 1.5 * np.log1p(self.power) + self.log_volume

    @property
    def log_odds(self) -> NDArray[np.float64]:
        return self.strength + self.log_inside

    def take(self, index: NDArray | slice | list[int]) -> "Fits":
        return Fits(*(values[index] for values in vars(self).values()))

    def __add__(self, other: "Fits") -> "Fits":
        return Fits(*map(np.concatenate, zip(vars(self).values(), vars(other).values(), strict=True)))


def prior_widths(region: Region) -> NDArray:
    """Return the ranges of alpha, sin(delta) and f1dot, over which sources are spread evenly."""
    return np.maximum(np.ptp(np.array([region.alpha_rad, np.sin(region.delta_rad), region.f1dot_hz_s]), 1), _POINT)


@dataclass(frozen=True, eq=False)
class BandAtoms:
    """One band's samples, for the sums along single templates."""

    geometry: BandGeometry
    band: Band
    samples: NDArray[np.complex64]

    @cached_property
    def atoms(self) -> Atoms:
        timeline = self.geometry.timeline
        return Atoms.of(atom_spectra(torch.from_numpy(self.samples), timeline).numpy(), timeline)

    def sums(self, templates: NDArray) -> NDArray[np.float32]:
        """Return (template, detector, segment, 7)."""
        return segment_sums(self.atoms, templates, self.geometry.timeline.segments)


class Fitter:
    """Climbs to the greatest F. Frequency is left free, and the rest are held inside the region."""

    def __init__(self, geometry: BandGeometry) -> None:
        self.geometry, region, motion = geometry, geometry.region, geometry.motion
        box = np.array([(-np.inf, np.inf), region.alpha_rad, region.delta_rad, region.f1dot_hz_s])
        if np.ptp(region.alpha_rad) >= 2 * np.pi:
            box[1] = -np.inf, np.inf
            box[2] = np.where(np.abs(box[2]) >= np.pi / 2, box[1], box[2])  # a climb may pass over a pole
        metric = motion.metric(1, True, top_of(geometry.typical_band).high_hz)
        self._across = sky_edges(metric, _MIRROR_STEP)[0, SKY] * (not region.is_sky_point)
        to_flat = whitening(metric)
        from_flat = np.linalg.inv(to_flat)
        phase = 2 * np.pi * from_flat @ np.hstack(tuple(geometry.timeline.atom_phase))
        phase = (phase - phase.mean(1, keepdims=True)).astype(np.float32)
        self._frame = Frame(box, 0.0, motion.clock_rate, motion.mean_velocity, to_flat, from_flat, phase)

    def _starts(self, run: BandAtoms, templates: NDArray) -> tuple[NDArray, NDArray]:
        """Return points on the sky from which to climb, and which template each is for.

        A lattice cell is long across the ecliptic, and may hold both a source and its mirror image.
        """
        k, across = templates[:, SKY], self._across
        index, square = np.arange(len(k)), across @ across
        if square:
            middle = -k @ across / square
            root = np.sqrt(
                np.maximum(middle**2 - ((k**2).sum(1) - self.geometry.arriving_hz(run.band) ** 2) / square, 0)
            )
            near, far = middle - np.sign(middle) * root, middle + np.sign(middle) * root
            both = (root > 0) & (np.abs(far) < 3)
            index = np.concatenate([index, index[both]])
            k = k[index] + np.clip(np.concatenate([near, far[both]]), -3, 3)[:, None] * across
        alpha, delta = angles(k)
        middle = np.mean(self.geometry.region.alpha_rad)
        alpha = middle + (alpha - middle + np.pi) % (2 * np.pi) - np.pi
        sources = np.column_stack([templates[index, NU], alpha, delta, templates[index, F1DOT]])
        return np.clip(sources, *self._frame.box.T), index

    def _covariance(self, sources: NDArray, curvature: NDArray) -> tuple[NDArray, NDArray]:
        """Return the errors, and the log of the share of the region, times a frequency, that they cover.

        This is Laplace's approximation, with a Gaussian of the same height for the prior on each parameter.
        """
        widths = np.tile(prior_widths(self.geometry.region), (len(sources), 1))
        widths[:, 1] /= np.maximum(np.cos(sources[:, 2]), 1e-3)
        precision = curvature.copy()
        precision[:, [1, 2, 3], [1, 2, 3]] += 2 * np.pi / widths**2
        scale = np.diagonal(precision, 0, 1, 2) ** -0.5
        outer = scale[:, :, None] * scale[:, None]
        log_root = np.log(scale).sum(1) - np.linalg.slogdet(precision * outer)[1] / 2
        return np.linalg.inv(precision * outer) * outer, 2 * math.log(2 * math.pi) + log_root - np.log(widths).sum(1)

    def _edges(self, run: BandAtoms, sources: NDArray, covariance: NDArray) -> tuple[NDArray, NDArray, NDArray]:
        """Return each source's frequency, the width of the band as it counts for that source, and `log_inside`."""
        nudge = np.diag([1e-6, 1e-4, 1e-4, 1e-12])
        absolute = sources + np.array([self.geometry.heterodyne_hz(run.band), 0, 0, 0])
        freq_hz = self.geometry.motion.source_hz(*absolute.T)
        slope = (self.geometry.motion.source_hz(*(absolute + nudge[:, None]).T) - freq_hz[:, None]) / np.diag(nudge)
        error_hz = np.sqrt(np.einsum("np,npq,nq->n", slope, covariance, slope))
        width_hz = np.maximum(run.band.width_hz, error_hz / 100)
        beyond = (np.abs(freq_hz - np.mean(run.band)) - width_hz / 2) / error_hz
        near, far = log_ndtr(-beyond), log_ndtr(-beyond - width_hz / error_hz)
        return freq_hz, width_hz, np.where(beyond < EDGE_SIGMAS, near + np.log1p(-np.exp(far - near)), -np.inf)

    def __call__(self, run: BandAtoms, starts: NDArray) -> Fits:
        """`starts` are templates."""
        sources, index = self._starts(run, starts)
        frame = self._frame._replace(heterodyne_hz=self.geometry.heterodyne_hz(run.band))
        templates, power, curvature = climb(run.atoms, frame, starts[index], sources)
        over = np.cos(sources[:, 2]) < 0  # past a pole
        sources[over, 1] += np.pi
        curvature[over] *= np.outer([1, 1, -1, 1], [1, 1, -1, 1])
        sources[:, 2] = np.where(np.abs(sources[:, 2]) > np.pi / 2, np.arcsin(np.sin(sources[:, 2])), sources[:, 2])
        covariance, log_volume = self._covariance(sources, curvature)
        freq_hz, width_hz, log_inside = self._edges(run, sources, covariance)
        log_volume -= np.log(width_hz)
        return Fits(sources, covariance, templates, freq_hz, power, log_volume, log_inside, run.sums(templates))

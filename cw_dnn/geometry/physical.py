"""From templates back to source parameters."""

import numpy as np
from numpy.typing import NDArray

from cw_dnn.core.region import Band
from cw_dnn.geometry.antenna import angles
from cw_dnn.geometry.motion import F1DOT, SKY, whitening
from cw_dnn.geometry.plan import Plan

_NUDGE = np.array([1e-7, 1e-7, 1e-7, 1e-15])  # for derivatives; also the scale of each parameter


def nearest_sources(plan: Plan, templates: NDArray, bands: list[Band]) -> NDArray:
    """Return (template, 4): freq, alpha, delta and f1dot of the best match inside the region and band.

    A template is the centre of a lattice cell, and need not belong to any real source. The fit is
    Levenberg-Marquardt in the block layer's metric, on all templates at once.
    """
    region, motion, to_flat = plan.region, plan.motion, whitening(plan.fine)
    box = np.empty((len(templates), 4, 2))
    box[:, 0], box[:, 1:] = bands, [region.alpha_rad, region.delta_rad, region.f1dot_hz_s]
    if np.ptp(region.alpha_rad) >= 2 * np.pi:
        box[:, 1] = -np.inf, np.inf
    low, high = box[..., 0], box[..., 1]

    def residual(sources: NDArray) -> NDArray:
        return (motion.templates(*np.moveaxis(sources, -1, 0)) - templates) @ to_flat

    alpha, delta = angles(templates[:, SKY])
    middle = np.mean(region.alpha_rad)
    alpha = middle + (alpha - middle + np.pi) % (2 * np.pi) - np.pi
    best = np.column_stack([templates @ motion.source_frequency, alpha, delta, templates[:, F1DOT]])
    best = np.clip(best, low, high)
    damping = np.full((len(best), 1, 1), 1e-6)
    for _ in range(16):
        error = residual(best)
        slope = (residual(best + np.diag(_NUDGE)[:, None]) - error).transpose(1, 0, 2)
        downhill = -np.einsum("npc,nc->np", slope, error)
        pinned = ((best <= low) & (downhill <= 0)) | ((best >= high) & (downhill >= 0))
        scale = np.where(pinned, 0, 1 / (np.linalg.norm(slope, axis=2) + 1e-30))
        slope *= scale[..., None]
        step = np.linalg.solve(slope @ slope.mT + damping * np.eye(4), (downhill * scale)[..., None])[..., 0]
        trial = np.clip(best + step * scale * _NUDGE, low, high)
        better = (residual(trial) ** 2).sum(1) < (error**2).sum(1)
        best[better] = trial[better]
        damping *= np.where(better, 0.2, 10)[:, None, None]
    best[:, 1] %= 2 * np.pi
    return best

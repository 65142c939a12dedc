"""How many separate fits noise gives above some F, in the region from which the candidates were picked.

By Rice's formula, each direction in which that region is L widths of a peak long multiplies the chance (1 + F) exp(-F)
of one template by 1 + L. This is the count for a coherent search of the whole region. A first search and a ladder
visit only some of those peaks, so it errs high, whatever picked the candidates.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from cw_dnn.data.region import Region
from cw_dnn.engine.errors import FIXED, covariance_of
from cw_dnn.engine.fit import inverse
from cw_dnn.signal.phase import IsolatedStar
from cw_dnn.signal.projection import times

_BOX_WIDTH = 3.0  # in its own radii, with what a ladder wanders beyond it
_SIGMAS = 2.0


def log_count(power: NDArray, log_trials: NDArray) -> NDArray[np.float64]:
    power = np.maximum(power, 0)
    return np.log1p(power) - power + log_trials


def pvalue_of(log_count: NDArray) -> NDArray[np.float64]:
    return -np.expm1(-np.exp(np.clip(log_count, -690, 10)))


@dataclass(frozen=True, eq=False)
class Trials:
    model: IsolatedStar  # whose region holds all that the follow-up can reach
    picked_from: Region
    band_hz: float
    box: NDArray[np.float64]  # the metric in the coordinates that is 1 at the edge of a box
    is_fresh: bool  # whether the first search saw none of these data

    def is_near(self, offsets: NDArray, curvature: NDArray) -> NDArray[np.bool_]:
        """Say which fits, at some offsets from their candidates, are within their own errors of those boxes."""
        spread = inverse(self.box) + _SIGMAS**2 * inverse(curvature)
        return (times(offsets, inverse(spread)) * offsets).sum(1) < (_BOX_WIDTH / 2) ** 2

    def __call__(self, coordinates: NDArray, curvature: NDArray, is_near: NDArray, rivals: NDArray) -> NDArray:
        """Return the log of the trials for each fit, with the `curvature` of its log-likelihood.

        In fresh data, a fit that `is_near` its candidate has only the boxes of the band's `rivals` to answer for.
        """
        model, doppler = self.model, self.model.doppler(coordinates)
        reached, picked = model.prior_widths(doppler), replace(model, region=self.picked_from).prior_widths(doppler)
        widths = np.where(is_near[:, None], 0 if self.is_fresh else picked, np.maximum(picked, reached))
        widths[:, 0] = self.band_hz * ~(is_near & self.is_fresh)
        spread = _BOX_WIDTH**2 * covariance_of(model, doppler, self.box)
        np.einsum("sii->si", spread)[:] += widths**2
        scale = np.sqrt(np.einsum("sii->si", spread))
        axes = np.linalg.cholesky(spread / scale[:, :, None] / scale[:, None] + 1e-12 * np.eye(widths.shape[1]))
        axes = model.jacobian(doppler) @ (axes * (scale * (reached > FIXED))[:, :, None])
        lengths = np.sqrt(np.maximum(np.linalg.eigvalsh(axes.mT @ curvature @ axes), 0) / (2 * np.pi))
        return np.log1p(lengths).sum(1) + np.log(rivals) * (is_near & self.is_fresh)

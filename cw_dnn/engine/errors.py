"""The errors of a fit's parameters, by Laplace's approximation."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr

from cw_dnn.data.records import Doppler
from cw_dnn.data.region import Region
from cw_dnn.engine.fit import inverse
from cw_dnn.signal.phase import IsolatedStar

FIXED = 1e-30  # the width that stands for a parameter that is not searched
_UNCONSTRAINED = 0.25  # of its range: a parameter's error. An even spread has 0.29 around its middle
_FLAT = 1e-4  # the least precision that the data are taken to give, in units of a parameter's range


def covariance_of(model: IsolatedStar, doppler: Doppler, curvature: NDArray) -> NDArray[np.float64]:
    """Return the covariance of the parameters, from each log-likelihood's curvature in the coordinates.

    The region counts as a Gaussian prior of the same height.
    """
    jacobian = model.jacobian(doppler)
    precision = jacobian.mT @ curvature @ jacobian
    np.einsum("sii->si", precision)[:] += 2 * np.pi / np.maximum(model.prior_widths(doppler), FIXED) ** 2
    return inverse(precision)


def stated_errors(model: IsolatedStar, doppler: Doppler, covariance: NDArray) -> NDArray[np.float64]:
    """Return the root mean square distance from each fit to its source, for a `covariance_of` it.

    Beyond the sky, the Gaussian prior gives way to the region's flat one. So a parameter that the data do not
    constrain, and whose fit is at one end of its range, has an error that reaches towards the other.
    """
    widths, limits, covariance = model.prior_widths(doppler), model.limits(doppler), covariance.copy()
    for index, name in enumerate(model.parameters):
        if name in ("freq", "alpha", "delta") or not (widths[:, index] > FIXED).all():
            continue
        variance, width = covariance[:, index, index].copy(), widths[:, index]
        scatter = np.maximum(1 / variance - 2 * np.pi / width**2, _FLAT / width**2) ** -0.5
        low, high = (limits[:, index].T - doppler[name]) / scatter
        ends = np.stack([np.minimum(low, 0), np.maximum(high, 0)])
        cut = np.diff(ends * np.exp(-(ends**2) / 2), axis=0)[0] / np.sqrt(2 * np.pi) / np.diff(ndtr(ends), axis=0)[0]
        slope = covariance[:, index] / variance[:, None]
        covariance += (scatter**2 * (1 - cut) - variance)[:, None, None] * slope[:, :, None] * slope[:, None]
    return np.sqrt(np.maximum(np.einsum("sii->si", covariance), 0)) * (widths > FIXED)


def unconstrained(region: Region, doppler: Doppler, errors: Mapping[str, NDArray]) -> dict[str, NDArray[np.bool_]]:
    """Say of each parameter that has an `_error` whether it is known hardly better than its range says."""
    return {
        f"{name}_unconstrained": errors[f"{name}_error"] > _UNCONSTRAINED * (high - low)
        for name, (low, high) in region.ranges(doppler["freq"], doppler["f1dot"]).items()
        if f"{name}_error" in errors
    }

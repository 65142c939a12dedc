"""What a strain says of a star's shape, for a wave at twice its spin (Jaranowski, Krolak & Schutz 1998, Eq. 23)."""

import numpy as np
from numpy.typing import NDArray
from scipy.constants import G, c, parsec

from cw_dnn.data.errors import InputError

INERTIA_KG_M2 = 1e38
REACHED_ELLIPTICITY = 1e-6  # for which the distance reached is stated
_KPC_M = 1e3 * parsec


def require_distance(distance_kpc: float) -> None:
    if not 1e-3 <= distance_kpc <= 1e5:
        raise InputError(f"`distance` is {distance_kpc:g}. Give kiloparsecs, from 0.001 to 100000.")


def ellipticity(h0: NDArray, freq_hz: NDArray, distance_kpc: float) -> NDArray[np.float64]:
    return h0 * c**4 * distance_kpc * _KPC_M / (4 * np.pi**2 * G * INERTIA_KG_M2 * freq_hz**2)


def spin_down_h0(rate_per_s: NDArray | float, distance_kpc: float) -> NDArray[np.float64]:
    """Return the h0 at which waves take all the energy that a star loses. The rate is -f1dot / freq."""
    return np.sqrt(2.5 * G * INERTIA_KG_M2 * rate_per_s / c**3) / (distance_kpc * _KPC_M)

"""The parameter space of a search, and the limits of what is supported."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cw_dnn.data.errors import InputError
from cw_dnn.data.observation import require_timebase
from cw_dnn.data.records import DOPPLER, ORBIT, TRANSIENT
from cw_dnn.data.targets import Orbit, Range, Remnant, Transient

BAND_HZ = 0.05
FREQ_LIMITS_HZ = (10.0, 2000.0)
MAX_F1DOT_HZ_S = 1e-7
_ROUNDING_RAD = 2e-3  # lets 1.571 and 6.284 stand for pi/2 and 2 pi

BLOCKS_PER_OCTAVE = 6
_ANCHOR_HZ = 99.0  # so that searches from 20, 50, 100, 200, 500 or 1000 Hz start near the foot of a frequency block


class Band(NamedTuple):
    """Source frequencies at the reference time that get one score and one p-value."""

    low_hz: float
    high_hz: float

    @property
    def width_hz(self) -> float:
        """The width, free of the rounding error of the subtraction."""
        return round(self.high_hz - self.low_hz, 9)

    @property
    def block(self) -> "Band":
        """Its frequency block: the fixed interval, 12% wide, whose bands share their stages and calibration."""
        index = math.floor(BLOCKS_PER_OCTAVE * math.log2(self.low_hz / _ANCHOR_HZ))
        return Band(*(_ANCHOR_HZ * 2 ** (i / BLOCKS_PER_OCTAVE) for i in (index, index + 1)))

    @property
    def mid_block(self) -> "Band":
        """A band of the same width in the middle of that block, where calibrations are made."""
        middle_hz = math.sqrt(math.prod(self.block))
        return Band(middle_hz, middle_hz + self.width_hz)

    @property
    def above_block(self) -> "Band":
        """A band of the same width just above that block, whose needs no band of the block exceeds."""
        return Band(self.block.high_hz, self.block.high_hz + self.width_hz)

    def widened(self, margin_hz: float) -> "Band":
        return Band(self.low_hz - margin_hz, self.high_hz + margin_hz)

    def bins(self, timebase_s: float) -> range:
        return range(round(self.low_hz * timebase_s), round(self.high_hz * timebase_s))


def as_range(name: str, value: float | Range) -> Range:
    """Return a point or a pair as finite (low, high)."""
    ends = np.asarray(value, dtype=float).ravel()
    if ends.size not in (1, 2) or not np.isfinite(ends).all():
        raise InputError(f"`{name}` is {value}. Give a finite number, or two for a range.")
    return float(ends.min()), float(ends.max())


def split_bands(freq_hz: float | Range) -> list[Band]:
    """Cut a frequency range into 50 mHz bands from its low end. The last may be narrower."""
    low, high = as_range("freq", freq_hz)
    if low < FREQ_LIMITS_HZ[0] or high > FREQ_LIMITS_HZ[1] + BAND_HZ + 1e-9:
        raise InputError(
            f"`freq` runs from {low:g} to {high:g} Hz. Choose a range within the supported "
            f"{FREQ_LIMITS_HZ[0]:g} to {FREQ_LIMITS_HZ[1]:g} Hz, written as start,end or start/width."
        )
    count = max(1, math.ceil((high - low) / BAND_HZ - 1e-6))
    edges = [round(min(low + i * BAND_HZ, high), 9) for i in range(count + 1)]
    return [Band(edges[i], edges[i + 1]) for i in range(count)]


def sft_bins(freq_hz: Range, timebase_s: float) -> range:
    """Check the frequencies and length of SFTs that are to be made, and return their bins."""
    low, high = as_range("freq", freq_hz)
    require_timebase(timebase_s)
    if not 1 <= low < high <= 8192:
        raise InputError(f"`freq` runs from {low:g} to {high:g} Hz. Give a range within 1 to 8192 Hz, such as 99/2.")
    return range(math.floor(low * timebase_s + 1e-6), math.ceil(high * timebase_s - 1e-6))


def unit_vectors(alpha_rad: NDArray | float, delta_rad: NDArray | float) -> NDArray:
    """Return equatorial unit vectors, along a new last axis."""
    cos = np.cos(delta_rad)
    return np.stack([cos * np.cos(alpha_rad), cos * np.sin(alpha_rad), np.sin(delta_rad)], axis=-1)


@dataclass(frozen=True)
class Region:
    """A range in each parameter but the frequency. Any may have zero width."""

    alpha_rad: Range = (0.0, 2 * math.pi)
    delta_rad: Range = (-math.pi / 2, math.pi / 2)
    f1dot_hz_s: Range = (-1e-10, 0.0)
    f2dot_hz_s2: Range | None = None
    remnant: Remnant | None = None  # in place of those two
    orbit: Orbit | None = None
    transient: Transient | None = None

    @classmethod
    def checked(cls, alpha: float | Range | None, delta: float | Range | None, f1dot: float | Range) -> "Region":
        """Build a region from a user's values. An angle left out takes its whole range."""
        west, east = cls.alpha_rad if alpha is None else as_range("alpha", alpha)
        south, north = cls.delta_rad if delta is None else as_range("delta", delta)
        spin = as_range("f1dot", f1dot)
        turn, pole = 2 * math.pi, math.pi / 2
        if west < -math.pi - _ROUNDING_RAD or east > turn + 1 or max(west, east - west) > turn + _ROUNDING_RAD:
            raise InputError(
                f"`alpha` runs from {west:g} to {east:g}, outside 0 to 2 pi. Give radians, not degrees "
                f"({west:g},{east:g} degrees is {math.radians(west):.6g},{math.radians(east):.6g})."
            )
        if max(-south, north) > pole + _ROUNDING_RAD:
            raise InputError(
                f"`delta` runs from {south:g} to {north:g}, outside -pi/2 to pi/2. Give radians, not degrees "
                f"({south:g},{north:g} degrees is {math.radians(south):.6g},{math.radians(north):.6g})."
            )
        if max(map(abs, spin)) > MAX_F1DOT_HZ_S:
            raise InputError(
                f"`f1dot` runs from {spin[0]:g} to {spin[1]:g} Hz/s. "
                f"Choose a range within the supported -{MAX_F1DOT_HZ_S:g} to {MAX_F1DOT_HZ_S:g}."
            )
        south, north = (min(max(angle, -pole), pole) for angle in (south, north))
        return cls((west, min(east, west + turn)), (south, north), spin)

    def ranges(self, freq_hz: Any = math.nan, f1dot: Any = math.nan) -> dict[str, tuple[Any, Any]]:
        """Return each parameter's, by name. For a remnant they depend on the parameters before them."""
        ranges = {"alpha": self.alpha_rad, "delta": self.delta_rad, "f1dot": self.f1dot_hz_s}
        if self.remnant:
            ranges |= {"f1dot": self.remnant.f1dot(freq_hz), "f2dot": self.remnant.f2dot(freq_hz, f1dot)}
        elif self.f2dot_hz_s2:
            ranges["f2dot"] = self.f2dot_hz_s2
        if self.orbit:
            ranges |= dict(zip(ORBIT, self.orbit.ranges, strict=True))
        if self.transient:
            ranges |= dict(zip(TRANSIENT, self.transient[:2], strict=True))
        return ranges

    def hull(self, band: Band) -> dict[str, Range]:
        """Return the range of every parameter over all of a band's sources."""
        freq_hz = np.array(band)
        f1dot = np.reshape(self.ranges(freq_hz)["f1dot"], (2, -1))
        ranges = {"freq": band, **self.ranges(freq_hz, f1dot)}
        return {name: (float(np.min(low)), float(np.max(high))) for name, (low, high) in ranges.items()}

    @property
    def parameters(self) -> tuple[str, ...]:
        return "freq", *self.ranges()

    @property
    def is_plain(self) -> bool:
        """Whether it has only the sky and one spin-down."""
        return self.parameters == DOPPLER

    @property
    def is_point(self) -> bool:
        """Whether it has one phase at each frequency, whatever its windows."""
        return all(low == high for name, (low, high) in self.ranges().items() if name not in TRANSIENT)

    @property
    def limits(self) -> NDArray[np.float64]:
        """The ranges of alpha, delta and f1dot, as rows."""
        return np.array([self.alpha_rad, self.delta_rad, self.f1dot_hz_s])

    @property
    def is_sky_point(self) -> bool:
        return self.alpha_rad[0] == self.alpha_rad[1] and self.delta_rad[0] == self.delta_rad[1]

    @property
    def is_all_sky(self) -> bool:
        return self.alpha_rad[1] - self.alpha_rad[0] >= 2 * np.pi and self.delta_rad[1] - self.delta_rad[0] >= np.pi

    def place(self, uniform: NDArray) -> tuple[NDArray, NDArray, NDArray]:
        """Map points of the unit cube, shape (..., 3), to isotropic alpha and delta and uniform f1dot."""
        alpha = np.interp(uniform[..., 0], (0, 1), self.alpha_rad)
        delta = np.arcsin(np.interp(uniform[..., 1], (0, 1), np.sin(self.delta_rad)))
        return alpha, delta, np.interp(uniform[..., 2], (0, 1), self.f1dot_hz_s)

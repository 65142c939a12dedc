"""The windows with which SFTs were made."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

WITH_PARAMETER = ("creighton", "gauss", "kaiser", "tukey")


class Window(NamedTuple):
    name: str = "rectangular"  # as LAL spells it
    parameter: float = 0.0
    gain: float = 1.0  # the share of a tone's amplitude, beside the noise, that it keeps: 0.82 for Hann
    shape: bytes = np.ones(1).tobytes()  # doubles: its values in the middles of equal parts of an SFT

    def __str__(self) -> str:
        """Spell it as `sft_window` does."""
        return f"{self.name}:{self.parameter:g}" if self.name in WITH_PARAMETER else self.name


@dataclass(frozen=True, eq=False)
class Windows:
    """The window of each SFT in a set. If there is only one kind, `index` may be a single zero that stands for all."""

    kinds: tuple[Window, ...] = (Window(),)
    index: NDArray[np.int64] = field(default_factory=lambda: np.zeros(1, np.int64))  # (sft,): into `kinds`

    @classmethod
    def of(cls, each: Sequence[Window]) -> "Windows":
        """Build from one window for each SFT."""
        kinds = {kind: index for index, kind in enumerate(dict.fromkeys(each))}
        return cls(tuple(kinds), np.array([kinds[window] for window in each]))

    @property
    def gain(self) -> NDArray[np.float64]:
        """Each SFT's `Window.gain`."""
        return np.array([kind.gain for kind in self.kinds])[self.index]

    @property
    def spread(self) -> float:
        """How many times a window raises the variance of a sum of neighbouring bins' power: 1.94 for Hann."""
        return float(self.gain.min() ** -3.3)

    def tapers(self, width: int) -> NDArray[np.float64]:
        """Return each SFT's window, or one for all, at `width` times. Like LAL's SFTs, it has unit mean square."""
        shapes = [np.frombuffer(kind.shape) for kind in self.kinds]
        places = [((np.arange(width) + 0.5) * len(shape) / width - 0.5, np.arange(len(shape))) for shape in shapes]
        tapers = np.array([np.interp(*place, shape) for place, shape in zip(places, shapes, strict=True)])
        return (tapers / np.sqrt(np.mean(tapers**2, 1, keepdims=True)))[self.index]

    def rows(self, count: int) -> dict[Window, NDArray[np.bool_]]:
        """Return which of the set's `count` SFTs have each window."""
        return {kind: np.broadcast_to(self.index == index, count) for index, kind in enumerate(self.kinds)}

    def coherent_gain(self, bins: NDArray[np.complex64], used: NDArray[np.bool_]) -> float:
        """Return the gain in a sum over some of the SFTs `bins`, each weighted by its inverse noise as in F."""
        weight = np.median(np.abs(bins[used]), axis=1).astype(float) ** -2
        return float(np.average(np.broadcast_to(self.gain, len(used))[used], weights=weight))

"""The windows with which SFTs were made."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class Window(NamedTuple):
    name: str = "rectangular"  # as LAL spells it
    parameter: float = 0.0
    gain: float = 1.0  # the share of a tone's amplitude, beside the noise, that it keeps: 0.82 for Hann


@dataclass(frozen=True, eq=False)
class Windows:
    """The window of each SFT in a set. If there is only one kind, `index` may be a single zero that stands for all."""

    kinds: tuple[Window, ...] = (Window(),)
    index: NDArray[np.int64] = field(default_factory=lambda: np.zeros(1, np.int64))  # (sft,): into `kinds`

    @property
    def gain(self) -> NDArray[np.float64]:
        """Each SFT's `Window.gain`."""
        return np.array([kind.gain for kind in self.kinds])[self.index]

    @property
    def spread(self) -> float:
        """How many times a window raises the variance of a sum of neighbouring bins' power: 1.94 for Hann."""
        return float(self.gain.min() ** -3.3)

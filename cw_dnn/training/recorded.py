"""A user's own noise, for a head to be fine-tuned on."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cw_dnn.data.observation import DetectorStates, Timestamps
from cw_dnn.data.region import Band
from cw_dnn.data.series import Spectra

HELD_OUT = 5  # one band in so many


class Stretch(NamedTuple):
    band: Band
    white: Spectra  # as a search would see it: whitened, and without its lines
    weight: NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class RecordedNoise:
    timestamps: Timestamps
    states: DetectorStates
    stretches: list[Stretch]
    digest: str

    def split(self, validation: bool) -> "RecordedNoise":
        kept = [each for i, each in enumerate(self.stretches) if (i % HELD_OUT == HELD_OUT // 2) == validation]
        return replace(self, stretches=kept)

    def one_block(self, rng: np.random.Generator) -> "RecordedNoise":
        block = self.stretches[rng.integers(len(self.stretches))].band.block
        return replace(self, stretches=[each for each in self.stretches if each.band.block == block])

    def bins(self, rng: np.random.Generator, count: int) -> NDArray[np.complex64]:
        """Return so many bins around a band at random, in place of Gaussian noise."""
        bins = self.stretches[rng.integers(len(self.stretches))].white.bins
        return bins.take(np.arange(count) + (bins.shape[1] - count) // 2, 1, mode="wrap")

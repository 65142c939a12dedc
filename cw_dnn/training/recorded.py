"""A user's own noise, for tracknet and the cascade to be fine-tuned on."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cw_dnn.core.region import Band
from cw_dnn.core.series import Sampling, Spectra
from cw_dnn.features.rebuild import Rebuilder
from cw_dnn.geometry.motion import Motion
from cw_dnn.geometry.plan import rung_of

HELD_OUT = 5  # one band in so many


class Stretch(NamedTuple):
    band: Band
    white: Spectra  # as a search would see it: whitened, and without its lines
    weight: NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class RecordedNoise:
    motion: Motion
    stretches: list[Stretch]
    digest: str

    def split(self, validation: bool) -> "RecordedNoise":
        kept = [each for i, each in enumerate(self.stretches) if (i % HELD_OUT == HELD_OUT // 2) == validation]
        return replace(self, stretches=kept)

    def one_rung(self, rng: np.random.Generator) -> "RecordedNoise":
        rung = rung_of(self.stretches[rng.integers(len(self.stretches))].band)
        return replace(self, stretches=[each for each in self.stretches if rung_of(each.band) == rung])

    def samples(self, rng: np.random.Generator, sampling: Sampling) -> NDArray[np.complex64]:
        """Return a band at random, in place of Gaussian noise."""
        band, white, _ = self.stretches[rng.integers(len(self.stretches))]
        first = round(sum(band) / 2 * sampling.timestamps.timebase_s - sampling.bins / 2)
        return Rebuilder(sampling)(white, first).samples

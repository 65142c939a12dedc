"""What the stages pass to one another."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class Candidates:
    coordinates: NDArray[np.float64]  # (candidate, coordinate)
    score: NDArray[np.float64]  # the log-likelihood ratio at the last stage passed
    scramble: NDArray[np.float32]  # (candidate, segment): cycles that calibration adds; with no columns in a search

    @classmethod
    def at(cls, coordinates: NDArray, score: NDArray | None = None) -> "Candidates":
        count = len(coordinates)
        return cls(coordinates, np.zeros(count) if score is None else score, np.zeros((count, 0), np.float32))

    @classmethod
    def joined(cls, parts: Sequence["Candidates"]) -> "Candidates":
        fields = zip(*((part.coordinates, part.score, part.scramble) for part in parts), strict=True)
        return cls(*map(np.concatenate, fields))

    def __len__(self) -> int:
        return len(self.score)

    def take(self, index: slice | NDArray) -> "Candidates":
        return Candidates(self.coordinates[index], self.score[index], self.scramble[index])

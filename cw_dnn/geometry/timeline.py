"""How the span is divided: into blocks, blocks into segments, and segments into atoms."""

import copy
import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from cw_dnn.core.series import Sampling, fast_length
from cw_dnn.core.settings import TrackNetSettings
from cw_dnn.geometry.motion import Motion


@dataclass(frozen=True, eq=False)
class Timeline:
    """An atom is short enough that a signal is a pure tone of constant amplitude within it."""

    motion: Motion
    sampling: Sampling
    blocks: int
    segments_per_block: int
    atoms_per_segment: int
    padding: int = 5  # of an atom's FFT. The nearest bin stands for any frequency, at a loss of 0.27 / padding^2

    @classmethod
    def divide(
        cls, motion: Motion, weight: NDArray, bins: int, freq_hz: float, settings: TrackNetSettings
    ) -> "Timeline":
        timestamps = motion.timestamps
        blocks = math.ceil(timestamps.span_s / settings.block_s)
        segments = max(2, round(timestamps.span_s / blocks / settings.segment_s))
        atoms = 8 if freq_hz < 1200 else 12
        count = blocks * segments * atoms * settings.atom_split
        length = count * math.ceil((timestamps.span_s / timestamps.timebase_s * bins + 1) / count)
        return cls(motion, Sampling(timestamps, weight, bins, length), blocks, segments, atoms)

    def reweighted(self, weight: NDArray) -> "Timeline":
        """Return the same division with other noise weights, keeping the geometry that has been computed."""
        other = copy.copy(self)
        vars(other).pop("atom_weight", None)
        vars(other)["sampling"] = replace(self.sampling, weight=weight)
        return other

    @property
    def segments(self) -> int:
        return self.blocks * self.segments_per_block

    @property
    def atoms(self) -> int:
        return self.segments * self.atoms_per_segment

    @property
    def atom_samples(self) -> int:
        return self.sampling.length // self.atoms

    @property
    def segment_samples(self) -> int:
        return self.sampling.length // self.segments

    @property
    def segment_s(self) -> float:
        return self.segment_samples * self.sampling.step_s

    @property
    def atom_fft(self) -> int:
        return fast_length(self.padding * self.atom_samples)

    def centres_s(self, stretches: int) -> NDArray:
        """Return the middle of each of that many equal stretches."""
        return self.sampling.time_s.reshape(stretches, -1).mean(1)

    @cached_property
    def atom_legendre(self) -> NDArray:
        """(detector, atom, order, 5): each template coordinate's phase within an atom."""
        return self.motion.legendre(self.centres_s(self.atoms), self.segment_s / self.atoms_per_segment)

    @cached_property
    def atom_phase(self) -> NDArray:
        """(detector, 5, atom): the mean phase in cycles, per unit of each coordinate."""
        return np.ascontiguousarray(self.atom_legendre[:, :, 0].transpose(0, 2, 1))

    @cached_property
    def atom_bin(self) -> NDArray:
        """(detector, 5, atom): the frequency in bins of the atom's FFT, per unit of each coordinate."""
        per_bin = 2 * self.atom_fft / self.atom_samples
        return np.ascontiguousarray(self.atom_legendre[:, :, 1].transpose(0, 2, 1) * per_bin)

    @cached_property
    def atom_weight(self) -> NDArray[np.float32]:
        """(detector, atom): the noise variance of the sum of an atom's samples."""
        return self.sampling.sample_weight.reshape(-1, self.atoms, self.atom_samples).sum(2)

    @cached_property
    def atom_tensor(self) -> NDArray[np.float32]:
        """(detector, 6, atom): the response tensor."""
        tensor = self.motion.states.tensor_at(self.motion.timestamps.middle_gps + self.centres_s(self.atoms))
        return np.ascontiguousarray(tensor.transpose(0, 2, 1), np.float32)

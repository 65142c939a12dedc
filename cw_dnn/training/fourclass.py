"""What the 2022 paper's network learns from: fresh vectors of its four classes."""

import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from cw_dnn.core.errors import InputError
from cw_dnn.core.observation import DetectorStates, Timestamps
from cw_dnn.geometry.frame import SEGMENT_S, WINDOW_POWER, Frame
from cw_dnn.geometry.skygrid import Cell, Point
from cw_dnn.networks.fourclass import LENGTH, LINE, NOISE, SIGNAL, FourClass, second_fft, signal_odds, standardise
from cw_dnn.simulate.noise import complex_noise
from cw_dnn.simulate.populations import (
    BIN,
    GRID,
    LINE_AMPLITUDE,
    SIGNAL_AMPLITUDE,
    VECTOR_HZ,
    log_uniforms,
    paper_sources,
)
from cw_dnn.simulate.tones import line_vectors, source_vectors
from cw_dnn.training.recipe import FourClassTraining
from cw_dnn.training.tied import Tied

_TRAINING, _VALIDATION = range(2)
_PLACES_PER_STEP = 4  # grid points that a step's vectors share
_CROP, _SLACK = 2048, 400  # bins


class Batch(NamedTuple):
    vectors: Tensor
    label: Tensor
    middle: Tensor  # the bin of the signal, or any bin


class FourClassTask:
    def __init__(
        self, recipe: FourClassTraining, epochs: list[DetectorStates], model: Path | None, device: torch.device | str
    ) -> None:
        if model if recipe.tied else recipe.cropped_share:
            raise InputError(
                "The recipe's tied = 1 does not go with --model, and cropped_share needs it. "
                "To fine-tune, use --recipe=doublefft-paper-spin-down."
            )
        self.recipe, self.epochs, self.device = recipe, epochs, device
        self.rounds, self.validate_every = recipe.rounds, recipe.validate_every
        self.network = (
            Tied(recipe.seed) if recipe.tied else FourClass.load(model) if model else FourClass(seed=recipe.seed)
        ).to(device)
        self.network.convolutions.requires_grad_(recipe.convolution_rate > 0)
        self.class_weight = torch.tensor([recipe.noise_weight, 1.0, 1.0, 1.0], device=device)

    def parameter_groups(self) -> list[dict[str, Any]]:
        early, rate = self.network.convolutions.parameters(), self.recipe.learning_rate
        dense = [value for name, value in self.network.named_parameters() if not name.startswith("convolutions.")]
        return [
            {"params": dense, "lr": rate, "weight_decay": 0.0},
            {"params": list(early), "lr": rate * self.recipe.convolution_rate, "weight_decay": 0.0},
        ]

    def _place(self, rng: np.random.Generator) -> tuple[Frame, Cell]:
        states = self.epochs[rng.integers(len(self.epochs))]
        timestamps = Timestamps.from_gps(
            {states.detectors[0]: states.gps[3] + SEGMENT_S * np.arange(LENGTH)}, SEGMENT_S
        )
        _, cell = GRID.around(Point(*map(float, GRID.region.place(rng.random(3)))))
        return Frame(states, timestamps, cell.point, LENGTH), cell

    def _draw(self, rng: np.random.Generator, place: tuple[Frame, Cell], count: int) -> Batch:
        (frame, cell), recipe = place, self.recipe
        has_signal, has_line = rng.random(count) < 0.5, rng.random(count) < recipe.line_share
        faint = (rng.random(count) < recipe.faint_share) & ~has_line
        h0 = np.where(faint, log_uniforms(rng, recipe.faint, count), log_uniforms(rng, SIGNAL_AMPLITUDE, count))
        sources = replace(paper_sources(rng, count, cell.region, frame.timestamps.middle_gps), h0=h0)
        if recipe.f1dot_hz_s[0] > 0:
            sources = replace(
                sources, f1dot_hz_s=rng.choice([-1, 1], count) * log_uniforms(rng, recipe.f1dot_hz_s, count)
            )
        samples = complex_noise(rng, (count, LENGTH)) * math.sqrt(WINDOW_POWER)
        if has_signal.any():
            samples[has_signal] += source_vectors(frame, cell.point, sources.take(has_signal), VECTOR_HZ)
        if lines := int(has_line.sum()):
            amplitude = log_uniforms(rng, LINE_AMPLITUDE, lines) * np.exp(2j * np.pi * rng.random(lines))
            samples[has_line] += line_vectors(frame, rng.uniform(*BIN, lines), amplitude, VECTOR_HZ)
        middle = np.round((sources.freq_hz - BIN.low_hz) * SEGMENT_S * LENGTH).astype(np.int64)
        vectors = standardise(second_fft(torch.from_numpy(samples).to(self.device)))
        return Batch(vectors, torch.as_tensor(SIGNAL * has_signal + LINE * has_line), torch.as_tensor(middle))

    def losses(self, index: int) -> Iterator[Tensor]:
        recipe, rng = self.recipe, np.random.default_rng([0x2022, self.recipe.seed, _TRAINING, index])
        places = [self._place(rng) for _ in range(max(_PLACES_PER_STEP, recipe.steps_per_round))]
        for _ in range(recipe.steps_per_round):
            chosen = rng.choice(len(places), _PLACES_PER_STEP, replace=False)
            parts = [self._draw(rng, places[i], recipe.batch // _PLACES_PER_STEP) for i in chosen]
            vectors, label, middle = map(torch.cat, zip(*parts, strict=True))
            if index < recipe.cropped_share * self.rounds:
                starts = (middle.numpy() - _CROP // 2 + rng.integers(-_SLACK, _SLACK, len(label))).clip(
                    0, LENGTH - _CROP
                )
                vectors = torch.stack([row[:, at : at + _CROP] for row, at in zip(vectors, starts, strict=True)])
            yield cross_entropy(self.network(vectors), label.to(self.device), self.class_weight)

    def validate(self) -> dict[str, float]:
        rng, rows = np.random.default_rng([0x2022, self.recipe.seed, _VALIDATION]), []
        for _ in range(math.ceil(self.recipe.validation_vectors / 8)):
            batch = self._draw(rng, self._place(rng), 8)
            rows.append((self.network(batch.vectors).cpu(), batch.label))
        logits, label = map(torch.cat, zip(*rows, strict=True))
        odds, quiet = signal_odds(logits), label == NOISE
        level = odds[quiet].quantile(0.98) if quiet.any() else math.inf
        return {
            "loss": cross_entropy(logits, label, self.class_weight.cpu()).item(),
            "found_at_2%": (odds[label == SIGNAL] > level).float().mean().nan_to_num().item(),
            "lines_right": ((logits.argmax(1) >= LINE) == (label >= LINE)).float().mean().item(),
        }

"""What the 2022 paper's network learns from: fresh vectors of its four classes."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from cw_dnn.data.errors import InputError
from cw_dnn.data.observation import Timestamps
from cw_dnn.data.settings import within
from cw_dnn.papers.yamamoto2022.frame import LENGTH, SEGMENT_S, WINDOW_POWER, Frame
from cw_dnn.papers.yamamoto2022.network import (
    BOTH,
    LINE,
    NOISE,
    SIGNAL,
    FourClass,
    likeliest_rule,
    second_fft,
    signal_odds,
    standardise,
)
from cw_dnn.papers.yamamoto2022.populations import (
    BIN,
    GRID,
    LINE_AMPLITUDE,
    SIGNAL_AMPLITUDE,
    VECTOR_HZ,
    line_vectors,
    paper_sources,
    source_vectors,
)
from cw_dnn.papers.yamamoto2022.skygrid import PAPER_SPAN_S, Cell, Point
from cw_dnn.papers.yamamoto2022.tied import Tied
from cw_dnn.signal.disturbances import log_uniform
from cw_dnn.signal.phase import IsolatedStar
from cw_dnn.training.loop import Given, Recipe, Training, TrainingTask
from cw_dnn.training.steps import for_steps, noise_on

_TRAINING, _VALIDATION = range(2)
_PER_PLACE = 16  # signals and lines that share a grid point
_CROP, _SLACK = 2048, 400  # bins


class FourClassTraining(Training, frozen=True):
    """The defaults are the paper's populations."""

    steps_per_round: Annotated[int, within(1, 1000)] = 25
    batch: Annotated[int, within(4, 10**4)] = 128
    stock: Annotated[int, within(1, 10**4)] = 400  # signals made for each round, and as many lines
    bfloat16: Annotated[int, within(0, 1)] = 0
    validation_vectors: Annotated[int, within(8, 10**6)] = 8000
    tied: Annotated[int, within(0, 1)] = 0  # 1 shares the dense layers' weights between positions
    cropped_share: Annotated[float, within(0, 1)] = (
        0.0  # of the rounds, which see only the quarter of a vector around its signal
    )
    convolution_rate: Annotated[float, within(0, 10)] = 1.0  # their learning rate, relative to the rest; 0 freezes them
    line_share: Annotated[float, within(0, 1)] = 0.5
    faint_share: Annotated[float, within(0, 1)] = 0.0  # of the signals without a line, whose h0 is drawn from `faint`
    faint: tuple[Annotated[float, within(1e-4, 10)], Annotated[float, within(1e-4, 10)]] = (0.01, 0.1)
    noise_weight: Annotated[float, within(0.01, 1000)] = 1.0
    f1dot_hz_s: tuple[Annotated[float, within(0, 1e-9)], Annotated[float, within(0, 1e-9)]] = (
        0.0,
        0.0,
    )  # of its size, uniform in the log; from 0, none


class Stock(NamedTuple):
    """Signals and lines of unit amplitude, as (each, segment)."""

    signals: Tensor
    lines: Tensor
    middle: Tensor  # the bin of each signal


class Batch(NamedTuple):
    vectors: Tensor
    label: Tensor
    middle: Tensor  # the bin of the signal, or any bin


class FourClassTask(TrainingTask):
    network_type, training_type = FourClass, FourClassTraining

    @staticmethod
    def span_s(recipe: Recipe) -> float:
        return PAPER_SPAN_S

    def __init__(self, whole: Recipe, given: Given) -> None:
        (epochs, model, device, _, _), recipe = given, whole.training
        if recipe.cropped_share and not recipe.tied:
            raise InputError("The recipe's cropped_share needs tied = 1.")
        self.recipe, self.epochs, self.device = recipe, epochs, device
        if model:
            self.network = Tied.of(FourClass.load(model)) if recipe.tied else FourClass.load(model)
        else:
            self.network = Tied(recipe.seed) if recipe.tied else FourClass(seed=recipe.seed)
        self._learning = for_steps(self.network.to(device), device, bool(recipe.bfloat16))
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
        return Frame(IsolatedStar(states, timestamps, timestamps.middle_gps, cell.region), cell.point), cell

    def _stock_at(self, rng: np.random.Generator, count: int) -> Stock:
        (frame, cell), f1dot_hz_s = self._place(rng), self.recipe.f1dot_hz_s
        sources = paper_sources(rng, count, cell.region, frame.model.timestamps.middle_gps)
        if f1dot_hz_s[0] > 0:
            sources = replace(sources, f1dot_hz_s=rng.choice([-1, 1], count) * log_uniform(rng, f1dot_hz_s, count))
        signals = source_vectors(frame, cell.point, sources, VECTOR_HZ)
        lines = line_vectors(frame, rng.uniform(*BIN, count), np.ones(count), VECTOR_HZ)
        middle = np.round((sources.freq_hz - BIN.low_hz) * SEGMENT_S * LENGTH).astype(np.int64)
        return Stock(*map(torch.from_numpy, (signals, lines, middle)))

    def _stock(self, rng: np.random.Generator, count: int) -> Stock:
        parts = [self._stock_at(rng, _PER_PLACE) for _ in range(math.ceil(count / _PER_PLACE))]
        return Stock(*(torch.cat(each).to(self.device) for each in zip(*parts, strict=True)))

    def _draw(self, rng: np.random.Generator, stock: Stock, count: int) -> Batch:
        """Add signals and lines from the stock, at fresh amplitudes and phases, to fresh noise."""
        recipe = self.recipe
        has_signal, has_line = rng.random(count) < 0.5, rng.random(count) < recipe.line_share
        faint = (rng.random(count) < recipe.faint_share) & ~has_line
        h0 = np.where(faint, log_uniform(rng, recipe.faint, count), log_uniform(rng, SIGNAL_AMPLITUDE, count))
        sizes = np.stack([h0 * has_signal, log_uniform(rng, LINE_AMPLITUDE, count) * has_line])
        amplitudes = (sizes * np.exp(2j * np.pi * rng.random(sizes.shape))).astype(np.complex64)
        amplitude = torch.from_numpy(amplitudes[..., None]).to(self.device)
        signal, line = torch.from_numpy(rng.integers(len(stock.signals), size=(2, count))).to(self.device)
        samples = noise_on(self.device, rng, count, LENGTH) * math.sqrt(WINDOW_POWER)
        samples += stock.signals[signal] * amplitude[0] + stock.lines[line] * amplitude[1]
        label = torch.as_tensor(SIGNAL * has_signal + LINE * has_line, device=self.device)
        return Batch(standardise(second_fft(samples)), label, stock.middle[signal])

    def losses(self, index: int) -> Iterator[Tensor]:
        recipe = self.recipe
        rng = np.random.default_rng([0x2022, self.recipe.seed, _TRAINING, index])
        stock = self._stock(rng, min(recipe.stock, recipe.steps_per_round * recipe.batch))
        for _ in range(recipe.steps_per_round):
            vectors, label, middle = self._draw(rng, stock, recipe.batch)
            if index < recipe.cropped_share * recipe.rounds:
                starts = middle.cpu().numpy() - _CROP // 2 + rng.integers(-_SLACK, _SLACK, len(label))
                starts = starts.clip(0, LENGTH - _CROP)
                vectors = torch.stack([row[:, at : at + _CROP] for row, at in zip(vectors, starts, strict=True)])
            yield cross_entropy(self._learning(vectors).float(), label, self.class_weight)

    def validate(self) -> dict[str, float]:
        recipe, rows = self.recipe, []
        rng = np.random.default_rng([0x2022, recipe.seed, _VALIDATION])
        stock = self._stock(rng, min(recipe.stock, recipe.validation_vectors))
        for _ in range(math.ceil(recipe.validation_vectors / recipe.batch)):
            batch = self._draw(rng, stock, recipe.batch)
            rows.append((self.network(batch.vectors).cpu(), batch.label.cpu()))
        logits, label = map(torch.cat, zip(*rows, strict=True))
        odds, quiet = signal_odds(logits), label == NOISE
        level = odds[quiet].quantile(0.98) if quiet.any() else math.inf
        return {
            "loss": cross_entropy(logits, label, self.class_weight.cpu()).item(),
            "found_at_2%": (odds[label == SIGNAL] > level).float().mean().nan_to_num().item(),
            "found_beside_lines": likeliest_rule(logits[label == BOTH]).float().mean().nan_to_num().item(),
            "lines_right": ((logits.argmax(1) >= LINE) == (label >= LINE)).float().mean().item(),
        }

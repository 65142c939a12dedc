"""Recipe files: TOML with a table named after the network, and a [training] table."""

import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cw_dnn.core.errors import InputError
from cw_dnn.core.observation import DETECTORS
from cw_dnn.core.settings import (
    CascadeSettings,
    DoubleFFTSettings,
    FourClassSettings,
    ResNetSettings,
    TrackNetSettings,
    bounded,
    read_settings,
)
from cw_dnn.core.text import read_text
from cw_dnn.geometry.skygrid import PAPER_SPAN_S

SHIPPED = Path(__file__).parents[1] / "recipes"


@dataclass(frozen=True)
class Training:
    seed: int = bounded(0, 0, 2**32)
    rounds: int = bounded(40, 1, 10**7)
    validate_every: int = bounded(2, 1, 10**7)
    learning_rate: float = bounded(2e-3, 1e-7, 1)
    epochs: int = bounded(12, 1, 366)  # start times, spread over a year
    first_gps: float = bounded(1.0e9, 6.4e8, 1.85e9)


@dataclass(frozen=True)
class TrackNetTraining(Training):
    scenes: int = bounded(120, 1, 2000)
    validation_scenes: int = bounded(24, 1, 2000)
    span_s: tuple[float, float] = bounded((5e4, 2e6), 5e4, 2e6)
    freq_hz: tuple[float, float] = bounded((15.0, 1500.0), 10, 2000)
    all_sky_below_hz: float = bounded(120.0, 10, 2000)  # above it, sky patches of about the same cost
    glitchy_share: float = bounded(0.25, 0, 1)
    glitches_per_day: tuple[float, float] = bounded((0.1, 3.0), 1e-3, 100)
    signals_per_band: int = bounded(16, 1, 256)
    bands_per_round: int = bounded(200, 1, 10**4)
    validation_bands: int = bounded(400, 1, 10**4)
    passes: int = bounded(3, 1, 100)
    batch: int = bounded(6, 1, 10**4)
    false_alarm_cost: float = bounded(0.8, 1e-3, 1e3)  # of a flagged noise band, beside a band of missed signals
    meddling_cost: float = bounded(0.6, 0, 1e3)  # per unit that the head moves a signal's score in Gaussian noise


@dataclass(frozen=True)
class ResNetTraining(Training):
    depth: float = bounded(11.4, 0.1, 1000)
    loud_start: float = bounded(1.0, 1, 100)  # signals start this many times louder, and fade by half time
    signals: int = bounded(10000, 1, 10**6)
    validation_signals: int = bounded(1000, 10, 10**6)
    stem_from_signals: int = bounded(1, 0, 1)  # 1 starts the stem as pieces of signals, 0 as pure tones
    stem_rate: float = bounded(0.1, 0, 10)  # the stem's learning rate, relative to the rest
    noise_weight: float = bounded(4.0, 0.01, 1000)  # of a noise window in the loss, beside a signal window
    bfloat16: int = bounded(0, 0, 1)  # 1 is about twice as fast on processors that have it, and slower on others
    steps_per_round: int = bounded(100, 1, 10**6)
    batch: int = bounded(128, 2, 10**5)


@dataclass(frozen=True)
class DoubleFFTTraining(TrackNetTraining):
    """Its disturbed bands hold lines, and it has no use for `all_sky_below_hz` or `glitches_per_day`."""

    span_s: tuple[float, float] = bounded((2.0**22, 2.0**25), 2.0**22, 2.0**25)
    freq_hz: tuple[float, float] = bounded((15.0, 150.0), 10, 2000)
    line_amplitude: tuple[float, float] = bounded((0.02, 10.0), 1e-3, 1e3)  # in sqrt(Sn)


@dataclass(frozen=True)
class FourClassTraining(Training):
    """The defaults are the paper's populations."""

    steps_per_round: int = bounded(25, 1, 1000)
    batch: int = bounded(128, 4, 10**4)
    validation_vectors: int = bounded(8000, 8, 10**6)
    tied: int = bounded(0, 0, 1)  # 1 shares the dense layers' weights between positions
    cropped_share: float = bounded(0.0, 0, 1)  # of the rounds, which see only the quarter of a vector around its signal
    convolution_rate: float = bounded(1.0, 0, 10)  # their learning rate, relative to the rest; 0 freezes them
    line_share: float = bounded(0.5, 0, 1)
    faint_share: float = bounded(0.0, 0, 1)  # of the signals without a line, whose h0 is drawn from `faint`
    faint: tuple[float, float] = bounded((0.01, 0.1), 1e-4, 10)
    noise_weight: float = bounded(1.0, 0.01, 1000)
    f1dot_hz_s: tuple[float, float] = bounded((0.0, 0.0), 0, 1e-9)  # of its size, uniform in the log; from 0, none


@dataclass(frozen=True)
class Recipe:
    network: str
    detectors: tuple[str, ...]
    settings: Any
    training: Any

    @property
    def span_s(self) -> float:
        """The longest span that training needs detector states for."""
        if self.network == "fourclass":
            return PAPER_SPAN_S
        return self.settings.span_s if self.network == "resnet" else max(self.training.span_s)


_NETWORKS = {
    "cascade": (CascadeSettings, TrackNetTraining),
    "tracknet": (TrackNetSettings, TrackNetTraining),
    "resnet": (ResNetSettings, ResNetTraining),
    "doublefft": (DoubleFFTSettings, DoubleFFTTraining),
    "fourclass": (FourClassSettings, FourClassTraining),
}


def find_recipe(name: str) -> Path:
    """Return the file of that name, or else the shipped recipe."""
    for path in (Path(name), SHIPPED / f"{name}.toml"):
        if path.is_file():
            return path
    shipped = ", ".join(sorted(path.stem for path in SHIPPED.glob("*.toml")))
    raise InputError(f"--recipe: '{name}' is neither a file nor a shipped recipe. Those are: {shipped}.")


def _parse(text: str, origin: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{origin} is not valid TOML: {error}. Correct it.") from error


def _lowered(value: Any) -> Any:
    return {key.lower(): _lowered(item) for key, item in value.items()} if isinstance(value, dict) else value


def read_recipe(path: Path, changes: tuple[str, ...] = ()) -> Recipe:
    """Read a recipe. Each change is a line of TOML, such as `training.rounds=10`, that overrides it."""
    tables = _lowered(_parse(read_text(path, "--recipe"), str(path)))
    for change in changes:
        for key, value in _lowered(_parse(change, f"--set={change}")).items():
            both = isinstance(value, dict) and isinstance(tables.get(key), dict)
            tables[key] = tables[key] | value if both else value
    named = [name for name in _NETWORKS if name in tables]
    if unknown := sorted(set(tables) - {"detectors", "training", *named[:1]}):
        raise InputError(
            f"{path} has the unknown key '{unknown[0]}'. A recipe holds detectors, [training] "
            f"and one of {', '.join(f'[{name}]' for name in _NETWORKS)}."
        )
    if not named:
        raise InputError(f"{path} names no network. Add one of {', '.join(f'[{name}]' for name in _NETWORKS)}.")
    detectors = tables.get("detectors", ["H1"])
    if (
        not isinstance(detectors, list)
        or not detectors
        or any(str(name).upper() not in DETECTORS for name in detectors)
    ):
        raise InputError(f"{path}: 'detectors' is {detectors!r}. Give a list of some of {list(DETECTORS)}.")
    settings, training = _NETWORKS[named[0]]
    return Recipe(
        named[0],
        tuple(sorted({name.upper() for name in detectors})),
        read_settings(settings, tables[named[0]], f"{path} [{named[0]}]"),
        read_settings(training, tables.get("training", {}), f"{path} [training]"),
    )

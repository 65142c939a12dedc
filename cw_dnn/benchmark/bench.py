"""Where and how a benchmark runs."""

import math
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from cw_dnn.band.setup import Setup
from cw_dnn.band.statistic import Scan
from cw_dnn.compute.cluster import Cluster
from cw_dnn.data.records import doppler_of
from cw_dnn.data.region import Band
from cw_dnn.data.series import Spectra
from cw_dnn.data.sources import Sources
from cw_dnn.io.lal.fakedata import write_sfts
from cw_dnn.search.choices import Choices
from cw_dnn.search.result import SearchResult
from cw_dnn.search.run import search
from cw_dnn.search.target import options_for
from cw_dnn.training.epochs import detector_epochs
from cw_dnn.training.recipe import find_recipe, read_recipe
from cw_dnn.training.train import train

_MATCH_HZ = 5e-4, 1e-6, 3e-5  # over days; over months; and there for a target, whose frequency may be less sure
T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Bench:
    folder: Path
    models: list[str]
    choices: Choices  # with the networks of those
    pool: Executor
    threads: int
    cluster: Cluster | None
    progress: bool

    def map(self, label: str, function: Callable[[Any], T], items: Sequence) -> list[T]:
        return list(tqdm(self.pool.map(function, items), label, len(items), disable=not self.progress))

    def scan(self, name: str, setup: Setup, band: Band) -> Any:
        """Make a statistic ready as a search does, with weights that know nothing of the noise."""
        return self.choices.build(name, setup).scan(band, np.ones(len(setup.timestamps)))

    def threshold(self, scan: Scan, false_alarm: float, score: str = "score") -> float:
        return scan.noise(self.pool, self.progress)[score].threshold(false_alarm)

    def trained(self, recipe_name: str, changes: tuple[str, ...] = (), model: Path | None = None) -> Path:
        """Train a network into the benchmark's folder, unless it is there already."""
        path = self.folder.absolute() / "trials" / f"{'-'.join([recipe_name, *changes])}.safetensors"
        if not path.exists():
            path.parent.mkdir(exist_ok=True)
            recipe = read_recipe(find_recipe(recipe_name), changes)
            train(
                recipe, detector_epochs(recipe), path, model, self.choices.options.device, self.threads, self.progress
            )
        return path

    def search(
        self, setup: Setup, spectra: Spectra, band: Band, window: str = "rectangular", **options: Any
    ) -> SearchResult:
        """Write SFT files, and search them."""
        options |= options_for(setup.region)
        if math.isfinite(longest_s := self.choices.options.max_coherence_s):
            options["max_coherence"] = longest_s
        with tempfile.TemporaryDirectory(prefix="cwdnn-benchmark-") as folder:
            write_sfts(setup.timestamps, spectra, Path(folder), window)
            return search(f"{folder}/*.sft", band, threads=self.threads, effort=self.choices.options.effort, **options)


def are_found(setup: Setup, sources: Sources, toplist: Any) -> NDArray[np.bool_]:
    """Say which sources have a row in a toplist: one with their frequency, which over days is that at the detector."""
    if setup.timestamps.is_days:
        distance_hz = setup.model.mean_hz(sources.doppler)[:, None] - setup.model.mean_hz(doppler_of(toplist))
    else:
        distance_hz = sources.freq_hz[:, None] - np.array(toplist["freq"])
    return (
        np.abs(distance_hz).min(1, initial=np.inf)
        < _MATCH_HZ[0 if setup.timestamps.is_days else 1 + (not setup.region.is_plain)]
    )

"""The detector states that training needs, in a file for machines without LALSuite."""

from dataclasses import fields
from pathlib import Path

import numpy as np

from cw_dnn.data.errors import InputError
from cw_dnn.data.observation import DetectorStates
from cw_dnn.io.tensors import Format, read_tensors, write_tensors
from cw_dnn.training.loop import Recipe

STATES = Format("detector states", 1)
YEAR_S = 31557600
_TABLES = [field.name for field in fields(DetectorStates) if field.name != "detectors"]


def start_times(recipe: Recipe) -> list[int]:
    """Spread start times over a year, and over the time of day by golden-ratio steps."""
    index = np.arange(recipe.training.epochs)
    return (
        (recipe.training.first_gps + YEAR_S * index / len(index) + 86400 * (0.618034 * index % 1)).astype(int).tolist()
    )


def _description(recipe: Recipe) -> list:
    return [list(recipe.detectors), recipe.task.span_s(recipe), start_times(recipe)]


def write_epochs(path: Path, recipe: Recipe, epochs: list[DetectorStates]) -> None:
    arrays = {name: np.stack([getattr(states, name) for states in epochs]) for name in _TABLES}
    write_tensors(path, STATES, arrays, made_for=_description(recipe))


def read_epochs(path: Path, recipe: Recipe) -> list[DetectorStates]:
    arrays, metadata = read_tensors(path, STATES)
    if metadata["made_for"] != _description(recipe):
        raise InputError(f"`states_file`: {path} was made for other detectors, spans or epochs. Choose a new name.")
    return [
        DetectorStates(recipe.detectors, *tables) for tables in zip(*(arrays[name] for name in _TABLES), strict=True)
    ]


def detector_epochs(recipe: Recipe, path: Path | None = None) -> list[DetectorStates]:
    """Read the file if it exists. Otherwise ask LALSuite, and write it."""
    if path and path.exists():
        return read_epochs(path, recipe)
    from cw_dnn.io.lal.states import detector_states  # only here, so that the file can stand in for LALSuite

    epochs = [detector_states(recipe.detectors, start, recipe.task.span_s(recipe)) for start in start_times(recipe)]
    if path:
        write_epochs(path, recipe, epochs)
    return epochs

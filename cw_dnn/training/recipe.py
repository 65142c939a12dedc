"""Recipe files: TOML with a table named after the network, and a [training] table."""

import tomllib
from pathlib import Path
from typing import Any

from cw_dnn.data.errors import InputError
from cw_dnn.data.observation import DETECTORS
from cw_dnn.io.text import read_text
from cw_dnn.registry import modules
from cw_dnn.training.loop import Recipe

SHIPPED = Path(__file__).parents[1] / "recipes"


def find_recipe(name: str) -> Path:
    """Return the file of that name, or else the shipped recipe."""
    for path in (Path(name), SHIPPED / f"{name}.toml"):
        if path.is_file():
            return path
    shipped = ", ".join(sorted(path.stem for path in SHIPPED.glob("*.toml")))
    raise InputError(f"`recipe`: '{name}' is neither a file nor a shipped recipe. Those are: {shipped}.")


def _parse(text: str, origin: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{origin} is not valid TOML: {error}. Correct it.") from error


def _lowered(value: Any) -> Any:
    return {key.lower(): _lowered(item) for key, item in value.items()} if isinstance(value, dict) else value


def read_recipe(path: Path, changes: tuple[str, ...] = ()) -> Recipe:
    """Read a recipe. Each change is a line of TOML, such as `training.rounds=10`, that overrides it."""
    tables = _lowered(_parse(read_text(path, "`recipe`"), str(path)))
    for change in changes:
        for key, value in _lowered(_parse(change, f"`set` {change}")).items():
            both = isinstance(value, dict) and isinstance(tables.get(key), dict)
            tables[key] = tables[key] | value if both else value
    tasks = {task.network_type.table: task for module in modules() for task in getattr(module, "TASKS", ())}
    named = [name for name in tasks if name in tables]
    if unknown := sorted(set(tables) - {"detectors", "training", *named[:1]}):
        raise InputError(
            f"{path} has the unknown key '{unknown[0]}'. A recipe holds detectors, [training] "
            f"and one of {', '.join(f'[{name}]' for name in tasks)}."
        )
    if not named:
        raise InputError(f"{path} names no network. Add one of {', '.join(f'[{name}]' for name in tasks)}.")
    detectors = tables.get("detectors", ["H1"])
    if (
        not isinstance(detectors, list)
        or not detectors
        or any(str(name).upper() not in DETECTORS for name in detectors)
    ):
        raise InputError(f"{path}: 'detectors' is {detectors!r}. Give a list of some of {list(DETECTORS)}.")
    task = tasks[named[0]]
    return Recipe(
        task,
        tuple(sorted({name.upper() for name in detectors})),
        task.network_type.settings_type.read(tables[named[0]], f"{path} [{named[0]}]"),
        task.training_type.read(tables.get("training", {}), f"{path} [training]"),
    )

"""LAL's syntax for naming files: globs and `list:FILE`, joined by semicolons."""

import glob
import os
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import lalpulsar

from cw_dnn.data.errors import InputError
from cw_dnn.io.lal.calls import LALError, capture
from cw_dnn.io.text import content_lines


def _found(pattern: str) -> list[str]:
    """Return what LAL finds. It takes a folder literally, and gives back a plain name unchecked."""
    with suppress(LALError):
        return list(map(str, capture(lalpulsar.FindFiles, pattern)[0].data))
    return []


def _matching(pattern: Path) -> list[str]:
    if pattern.parent.is_dir():
        return _found(str(pattern))
    folders = sorted(glob.glob(f"{pattern.parent}/"))  # noqa: PTH207 (pathlib takes no absolute pattern)
    return [name for folder in folders for name in _found(folder + pattern.name) if Path(name).exists()]


def _unwrapped(line: str) -> str:
    return line.strip("\"'").removeprefix("file://localhost").removeprefix("file://")


def _listed(path: Path, option: str) -> Iterator[str]:
    """Take a line whole if it names a file. LAL reads the others, which may hold a comment or several names."""
    for line in content_lines(path, option):
        if os.path.exists(_unwrapped(line)):  # noqa: PTH110 (pathlib raises at a long line)
            yield _unwrapped(line)
            continue
        with tempfile.NamedTemporaryFile("w", encoding="utf-8") as listing:
            print(line, file=listing, flush=True)
            yield from map(_unwrapped, _found(f"list:{listing.name}"))


def expand(pattern: str, option: str) -> Iterator[str]:
    """Yield the names in a pattern, whose folders may have wildcards too. `option` names it in messages."""
    for part in filter(None, map(str.strip, pattern.split(";"))):
        if part.startswith("list:"):
            yield from _listed(Path(part.removeprefix("list:")).expanduser(), option)
        elif names := _matching(Path(part).expanduser()):
            yield from names
        else:
            raise InputError(f"{option}: no file matches '{part}'. Check the folder and pattern.")


def find_files(pattern: str, option: str = "`sft_files`", example: str = "*.sft") -> list[Path]:
    """Return the files that a pattern names. There must be some, and each must exist."""
    paths = [Path(name) for name in expand(pattern, option)]
    if not paths:
        raise InputError(f"{option}: '{pattern}' names no file. Give a pattern such as 'data/{example}'.")
    for path in paths:
        if path.is_dir():
            raise InputError(f"{option}: {path} is a folder. Give a pattern such as '{path}/{example}'.")
        if not path.exists():
            raise InputError(f"{option}: no file matches '{path}'. Check the folder and the name.")
    return paths

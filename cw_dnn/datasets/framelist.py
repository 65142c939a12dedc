"""Which files `frame_files` names: globs, LAL's caches and Virgo's frame lists (FFL).

gwpy's and LAL's readers each refuse some of what users have: comments, plain paths, spaces, or `-` for a field.
"""

import glob
import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

from cw_dnn.data.errors import InputError
from cw_dnn.io.text import content_lines

HDF5_SUFFIXES = (".hdf5", ".h5", ".hdf")
_FRAME_SUFFIXES = (".gwf", *HDF5_SUFFIXES)
_CACHE_SUFFIXES = (".lcf", ".cache", ".ffl", ".txt", ".lst")
_ENTRY = re.compile(
    r"""(?P<ffl>.+?) (?:\s+[\d.]+){4}                       # start, duration, first and last event
      | (?P<nested>.+?) (?:\s+[\d.]+){2,3}                  # start and duration of another list
      | \S+ \s+ \S+ (?:\s+(?:[\d.]+|-)){2} \s+ (?P<lal>.+)  # observatory, description, start and duration
      | (?P<plain>.+)""",
    re.VERBOSE,
)


def _entry_path(name: str, cache: Path) -> Path:
    name = name.strip("\"'")
    if name.startswith("file:"):
        name = unquote(re.sub(r"^file:(//(localhost)?)?", "", name))
    path = Path(name)
    return path if path.exists() else cache.parent / path


def _listed(cache: Path, outer: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Yield the frames of a list, and of the lists that it names. `outer` are those that led to it."""
    if cache.resolve() in outer:
        raise InputError(f"`frame_files`: {cache} lists itself, by way of {outer[-1]}. Remove that line.")
    for line in content_lines(cache, "`frame_files`"):
        entry = _ENTRY.fullmatch(line)
        assert entry and entry.lastgroup
        path = _entry_path(entry[entry.lastgroup], cache)
        suffix = path.suffix.lower()
        if not path.is_file():
            raise InputError(f"`frame_files`: {cache} has the line '{line}', and {path} is not a file. Correct it.")
        if suffix in _CACHE_SUFFIXES or (entry["nested"] and suffix not in _FRAME_SUFFIXES):
            yield from _listed(path, (*outer, cache.resolve()))
        else:
            yield path


def find_frames(pattern: str) -> list[Path]:
    """Expand globs and cache files, joined by semicolons."""
    paths: list[Path] = []
    for part in filter(None, map(str.strip, pattern.split(";"))):
        name = str(Path(part.removeprefix("list:")).expanduser())
        if not (found := [name] if Path(name).exists() else sorted(glob.glob(name))):  # noqa: PTH207
            raise InputError(f"`frame_files`: no file matches '{part}'. Check the folder and pattern.")
        for path in map(Path, found):
            paths += _listed(path) if part.startswith("list:") or path.suffix.lower() in _CACHE_SUFFIXES else [path]
    for path in paths:
        if not path.is_file():
            raise InputError(
                f"`frame_files`: {path} is not a file. Give a pattern such as 'frames/*.gwf', or a cache file."
            )
    if not paths:
        raise InputError(f"`frame_files`: '{pattern}' names no file. Give a pattern such as 'frames/*.gwf'.")
    return list(dict.fromkeys(path.resolve() for path in paths))

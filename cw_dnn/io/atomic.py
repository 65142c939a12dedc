"""Files that appear whole or not at all."""

import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from cw_dnn.data.errors import InputError


def _draft(path: Path) -> Path:
    return path.with_name(f".{uuid.uuid4().hex}.part")


def require_writable(path: Path, option: str) -> None:
    """Fail now, and not after the work is done, if `path` could not be written."""
    try:
        if path.exists() and not path.is_file():
            raise InputError(f"{option}: {path} is a folder or a device. Give the name of a file.")
        if path.exists() and not os.access(path, os.W_OK):
            raise InputError(f"{option}: {path} is read-only. Choose another name.")
        draft = _draft(path.resolve())
        draft.touch()
        draft.unlink()
    except OSError as error:
        raise InputError(
            f"{option}: cannot write {path}: {error.strerror}. Choose a folder that exists and is writable."
        ) from error


def require_outputs(outputs: dict[str, Path | None], inputs: Iterable[Path]) -> None:
    """Check files by their options. The first is required, and none may be an input or another output."""
    if next(iter(outputs.values())) is None:
        raise InputError(f"{next(iter(outputs))} is required. Name the file to write.")
    taken = {os.path.realpath(path) for path in inputs}
    for option, path in ((option, path) for option, path in outputs.items() if path):
        require_writable(path, option)
        if os.path.realpath(path) in taken:
            raise InputError(f"{option}: {path} is one of the input files, or another output. Choose another name.")
        taken.add(os.path.realpath(path))


def require_folder(path: Path, option: str) -> None:
    """Make a folder if need be, and check that files can be written in it."""
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{option}: cannot make the folder {path}: {error.strerror}. Choose another.") from error
    require_writable(_draft(path / "any"), option)


@contextmanager
def atomic_write(path: Path) -> Iterator[IO[bytes]]:
    """Write beside `path`, and replace it only once every byte is on disk."""
    target = path.resolve()
    draft = _draft(target)
    try:
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise InputError(
            f"Cannot write {path}: {error.strerror or error}. Free some space, or choose another folder."
        ) from error
    finally:
        draft.unlink(missing_ok=True)

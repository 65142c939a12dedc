"""Arrays with their settings, as safetensors files whose metadata is JSON."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors
import safetensors.numpy
from numpy.typing import NDArray

from cw_dnn import __version__
from cw_dnn.data.errors import InputError, require_readable
from cw_dnn.io.atomic import atomic_write


class Format(NamedTuple):
    kind: str
    version: int


def write_tensors(path: Path, form: Format, arrays: dict[str, NDArray], **metadata: Any) -> None:
    header = {"kind": form.kind, "format_version": form.version, "written_by": __version__, **metadata}
    packed = {name: np.array(array, order="C") for name, array in arrays.items()}
    with atomic_write(path) as file:
        file.write(safetensors.numpy.save(packed, {"cw_dnn": json.dumps(header)}))


@contextmanager
def _opened(path: Path) -> Iterator[tuple[Any, dict[str, Any]]]:
    if not path.is_file():
        raise InputError(f"{path} is not a file. Check the path.")
    try:
        with safetensors.safe_open(path, "numpy") as file:
            header = json.loads((file.metadata() or {}).get("cw_dnn", "{}"))
            yield file, {"kind": "tensors from another program", **header}
    except (OSError, safetensors.SafetensorError, json.JSONDecodeError) as error:
        raise InputError(
            f"{path} is truncated, or is not a safetensors file ({error}). Copy or make it again."
        ) from error


def read_kind(path: Path) -> str:
    with _opened(path) as (_, header):
        return header["kind"]


def read_tensors(path: Path, form: Format) -> tuple[dict[str, NDArray], dict[str, Any]]:
    """Return the arrays and metadata of a file of this kind."""
    with _opened(path) as (file, header):
        if header["kind"] != form.kind:
            raise InputError(f"{path} holds {header['kind']}, not {form.kind}. Choose another file.")
        require_readable(path, header["format_version"], form.version)
        return {name: file.get_tensor(name) for name in file.keys()}, header  # noqa: SIM118


def read_digest(path: Path) -> str:
    """Return a file's SHA-256, as `sha256sum` prints it."""
    return hashlib.sha256(path.read_bytes()).hexdigest()

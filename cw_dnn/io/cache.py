"""A cache of arrays on disk. It can be deleted at any time, and shared by jobs."""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
import platformdirs
from numpy.typing import NDArray

from cw_dnn import __version__
from cw_dnn.data.errors import InputError
from cw_dnn.io.tensors import Format, read_tensors, write_tensors

_FORMAT = Format("cache entry", 1)


def cache_folder() -> Path:
    return Path(os.environ.get("CWDNN_CACHE") or platformdirs.user_cache_dir("cw_dnn"))


@cache
def _code_digest() -> bytes:
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).digest()


def digest_of(*parts: object, salt: str = "") -> str:
    """Hash arrays and plain values."""
    digest = hashlib.sha256(salt.encode())
    for part in parts:
        digest.update(hashlib.sha256(part.tobytes() if isinstance(part, np.ndarray) else repr(part).encode()).digest())
    return digest.hexdigest()[:32]


def fingerprint(*parts: object) -> str:
    """Hash them with cw_dnn's version and source, so that no stored score outlives the code that made it."""
    return digest_of(_code_digest(), *parts, salt=__version__)


def cache_path(name: str, key: str) -> Path:
    return cache_folder() / f"{name}-{key}.safetensors"


def cached(name: str, key: str, compute: Callable[[], dict[str, NDArray]]) -> dict[str, NDArray]:
    """Return the stored arrays, or compute and store them. A cache that fails only costs time."""
    path = cache_path(name, key)
    with suppress(InputError, OSError):
        return read_tensors(path, _FORMAT)[0]
    arrays = compute()
    with suppress(InputError, OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        write_tensors(path, _FORMAT, arrays)
    return arrays

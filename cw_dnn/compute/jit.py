"""How cw_dnn compiles with Numba: cached on disk, and without the GIL, so that threads run side by side."""

from collections.abc import Callable
from functools import partial
from typing import Any

from numba import njit

_OPTIONS: dict[str, Any] = {"nogil": True, "fastmath": True, "error_model": "numpy"}


def _compile(function: Callable[..., Any], **options: Any) -> Any:
    try:
        return njit(cache=True, **_OPTIONS, **options)(function)
    except RuntimeError:  # Numba can write neither beside the source nor in the home folder, so each run compiles
        return njit(**_OPTIONS, **options)(function)


compiled: Any = _compile
inlined: Any = partial(_compile, inline="always")

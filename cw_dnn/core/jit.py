"""How cw_dnn compiles with Numba: cached on disk, and without the GIL, so that threads run side by side."""

from typing import Any

from numba import njit

_OPTIONS: dict[str, Any] = {"cache": True, "nogil": True, "fastmath": True, "error_model": "numpy"}

compiled: Any = njit(**_OPTIONS)
inlined: Any = njit(**_OPTIONS, inline="always")

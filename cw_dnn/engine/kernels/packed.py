"""Complex numbers in 32 bits, with 8 significant bits in each part. They halve the traffic to memory."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from cw_dnn.compute.jit import compiled, inlined
from cw_dnn.compute.simd import view

_HALF_STEP, _UPPER = 0x8000, 0xFFFF0000


@compiled
def pack(values: NDArray[np.complex64], out: NDArray[np.uint32]) -> None:
    """Fill the start of each row. The real part reads the imaginary one as its last bits, and allows for them."""
    for row in range(len(values)):
        bits = values[row].view(np.uint32)
        for i in range(values.shape[1]):
            imaginary = (bits[2 * i + 1] + _HALF_STEP) >> 16
            real = max(bits[2 * i] & 0x7FFFFFFF, 0x10000) | (bits[2 * i] & 0x80000000)
            out[row, i] = ((real + _HALF_STEP - imaginary) & _UPPER) | imaginary


@inlined
def unpack(words: Any) -> tuple[Any, Any]:
    return view(words, np.float32), view(words << 16, np.float32)


def unpacked(table: NDArray[np.uint32], first: NDArray[np.int64], count: int) -> NDArray[np.complex64]:
    """Return `count` values of each row, from its `first` on. Beyond a row, they are zero."""
    column = first[:, None] + np.arange(count)
    words = np.take_along_axis(table, np.where(column < 0, -1, np.minimum(column, table.shape[1] - 1)), 1)
    return np.stack([words, words << 16], -1).view(np.complex64)[..., 0]
